"""The modules and names that a wheel has, from its list of files and its source. Nothing is run."""

from __future__ import annotations

import ast
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_MODULE_FILE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:\w+/)*\w+)(?:\.[\w-]+(?=\.so|\.pyd))?\.(py|pyi|so|pyd)"
)
#: Signs that a module makes names as it runs.
_DYNAMIC = re.compile(
    r"^\s*(def __getattr__\((?!self)|__getattr__\b)|\b(globals|locals|vars)\(\)|sys\.modules\b"
    r"|\bexec\(|__path__",
    re.MULTILINE,
)
_MAX_SOURCE = 4 << 20
#: How many modules one question may lead through.
_MAX_STEPS = 40
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class _Imported(NamedTuple):
    """A name that an import statement binds."""

    dotted: str


@dataclass
class _Scope:
    """What one file binds as it is imported."""

    names: dict[str, ast.stmt | _Imported] = field(default_factory=dict)
    #: The modules that it imports everything from.
    stars: list[str] = field(default_factory=list)
    is_dynamic: bool = False


@dataclass
class _Question:
    keyword: str | None
    #: Unset, it is enough to learn that the answer is not False.
    is_thorough: bool
    asked: set[tuple[str, ...]] = field(default_factory=set)


class WheelNames:
    """Reads only the files that a question leads to, so the wheel may be on a server."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        #: Module -> kind of file -> its path. A folder with no `__init__` has no files.
        self._modules: dict[str, dict[str, str]] = {}
        self._scopes: dict[str, _Scope] = {}
        for found in filter(None, map(_MODULE_FILE.fullmatch, archive.namelist())):
            module = found[1].removesuffix("/__init__").replace("/", ".")
            self._modules.setdefault(module, {})[found[2]] = found[0]
            while (module := module.rpartition(".")[0]) and module not in self._modules:
                self._modules[module] = {}

    def has(self, dotted: str, keyword: str | None = None) -> bool | None:
        """Whether it has a module or a name, which takes `keyword` if that is given.

        None means that only an import would tell. Even False may be wrong, since other code can
        put a name into a module.
        """
        return self._find(dotted.split("."), _Question(keyword, is_thorough=True))

    def lacks(self, dotted: str, keyword: str | None = None) -> bool:
        """Whether `has` is False. This reads fewer files."""
        return self._find(dotted.split("."), _Question(keyword, is_thorough=False)) is False

    @property
    def modules(self) -> Collection[str]:
        """Every module that it has a file or a folder for."""
        return self._modules.keys()

    def names_in(self, module: str) -> set[str]:
        """The names that a module binds, with the public ones that `import *` gives it."""
        names, queue = set[str](), [module]
        for each in queue:
            for scope in self._scopes_of(each):
                names.update(n for n in scope.names if each == module or not n.startswith("_"))
                queue += [star for star in dict.fromkeys(scope.stars) if star not in queue]
        return names

    def source_of(self, module: str) -> str:
        """A module's Python source; empty if it has none."""
        path = self._modules.get(module, {}).get("py")
        return self._text(path) if path else ""

    def _text(self, path: str) -> str:
        with self.archive.open(path) as file:
            return file.read(_MAX_SOURCE).decode("utf-8-sig", "replace")

    def _find(self, parts: Sequence[str], question: _Question) -> bool | None:
        return (
            self._in_module(parts[0], parts[1:], question) if parts[0] in self._modules else False
        )

    def _in_module(self, module: str, parts: Sequence[str], question: _Question) -> bool | None:
        if not parts:
            return None if question.keyword else True
        if (module, *parts) in question.asked:
            return False
        question.asked.add((module, *parts))
        if len(question.asked) > _MAX_STEPS:
            return None
        return _best(self._answers(module, parts, question))

    def _answers(
        self, module: str, parts: Sequence[str], question: _Question
    ) -> Iterator[bool | None]:
        """What each of the places says from which a module may get a name."""
        files, submodule = self._modules[module], f"{module}.{parts[0]}"
        if submodule in self._modules:
            yield self._in_module(submodule, parts[1:], question)
        elif "py" not in files:
            yield None  # It is compiled, or is a folder that other distributions add to.
        for scope in self._scopes_of(module):
            if parts[0] in scope.names:
                yield self._in_binding(scope.names[parts[0]], parts[1:], question)
                return
            if submodule not in self._modules:
                yield from self._unbound(scope, parts, question)

    def _unbound(
        self, scope: _Scope, parts: Sequence[str], question: _Question
    ) -> Iterator[bool | None]:
        if scope.is_dynamic:
            yield None
            if not question.is_thorough:
                return
        # Among hundreds, GPT2Model is most likely to come from gpt2.
        name = parts[0].lower()
        for star in sorted(scope.stars, key=lambda each: _last_word(each) not in name):
            yield self._in_module(star, parts, question) if star in self._modules else None

    def _in_binding(
        self, binding: ast.stmt | _Imported, parts: Sequence[str], question: _Question
    ) -> bool | None:
        if not parts and question.keyword is None:
            return True
        if not isinstance(binding, _Imported):
            return _in_definition(binding, parts, question.keyword)
        source = binding.dotted.split(".")
        return self._find([*source, *parts], question) if source[0] in self._modules else None

    def _scopes_of(self, module: str) -> Iterator[_Scope]:
        """Its source; then its stub, which may be out of date, where the source does not tell."""
        files = self._modules.get(module, {})
        for path in filter(None, map(files.get, ("py", "pyi"))):
            if path not in self._scopes:
                package = module if "/__init__." in path else module.rpartition(".")[0]
                self._scopes[path] = _scope_of(self._text(path), package)
            yield self._scopes[path]
            if not self._scopes[path].is_dynamic:
                return


def _best(answers: Iterable[bool | None]) -> bool | None:
    """True as soon as one is; else None if one is."""
    best: bool | None = False
    for answer in answers:
        if answer:
            return True
        if answer is None:
            best = None
    return best


def _last_word(module: str) -> str:
    return module.rpartition(".")[2].replace("_", "")


def _scope_of(source: str, package: str) -> _Scope:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Such as for an invalid escape in a string.
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _Scope(is_dynamic=True)
    scope = _Scope(is_dynamic=bool(_DYNAMIC.search(source)))
    for statement in _statements(tree.body):
        for name, binding in _bindings(statement, package):
            if name == "*" and isinstance(binding, _Imported):
                scope.stars.append(binding.dotted.removesuffix(".*"))
            elif scope.names.setdefault(name, binding) != binding:
                scope.names[name] = ast.Pass()  # Which of the two counts is decided as it runs.
    return scope


def _statements(body: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """The statements of a block and of the blocks in it, less those of functions and classes."""
    for node in body:
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.expr)):
            yield from _statements(ast.iter_child_nodes(node))


def _bindings(statement: ast.stmt, package: str) -> Iterator[tuple[str, ast.stmt | _Imported]]:
    if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        yield statement.name, statement
    elif isinstance(statement, ast.Import):
        for alias in statement.names:
            top_level = alias.name.partition(".")[0]
            yield alias.asname or top_level, _Imported(alias.name if alias.asname else top_level)
    elif isinstance(statement, ast.ImportFrom):
        base = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
        source = ".".join(filter(None, (base, statement.module)))
        for alias in statement.names:
            yield alias.asname or alias.name, _Imported(f"{source}.{alias.name}")
    elif isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        for node in (node for target in targets for node in ast.walk(target)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id, statement


def _in_definition(node: ast.stmt, parts: Sequence[str], keyword: str | None) -> bool | None:
    """A class is never sure to lack something, since it may inherit it."""
    if isinstance(node, _FUNCTIONS) and not parts:
        return keyword is None or _takes(node, keyword)
    if not isinstance(node, ast.ClassDef) or len(parts) > 1:
        return None
    member = parts[0] if parts else "__init__"
    for statement in _statements(node.body):
        if isinstance(statement, _FUNCTIONS) and statement.name == member:
            return keyword is None or _takes(statement, keyword)
        if keyword is None and member in dict(_bindings(statement, "")):
            return True
    stored = (each for each in ast.walk(node) if isinstance(each, ast.Attribute))
    is_set = any(each.attr == member and isinstance(each.ctx, ast.Store) for each in stored)
    return True if is_set and keyword is None else None


def _takes(function: ast.FunctionDef | ast.AsyncFunctionDef, keyword: str) -> bool | None:
    arguments = function.args
    if any(each.arg == keyword for each in (*arguments.args, *arguments.kwonlyargs)):
        return True
    return None if arguments.kwarg or function.decorator_list else False
