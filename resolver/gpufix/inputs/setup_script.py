"""The arguments of a setup.py's `setup()` call, as far as they can be told without running it."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpufix.inputs.budget import Budget
from gpufix.inputs.lines import Line
from gpufix.inputs.requirement_files import lines_in, read_lines

#: How many variables and operators a value is followed through, for all arguments together.
_MAX_STEPS = 2000
_MAX_DEPTH = 50
_LIST_FILE = re.compile(r"(req|dep).*\.(txt|in|pip)$", re.IGNORECASE)


def parsed_source(source: str | bytes) -> ast.Module | None:
    """The syntax tree of somebody's code. None if this Python cannot parse it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class SetupScript:
    """A parsed setup.py. Each method answers None for what only a run would reveal."""

    def __init__(self, text: str, path: Path, budget: Budget) -> None:
        self._path, self._budget, self._steps = path, budget, 0
        module = parsed_source(text) or ast.Module([], [])
        #: Each name -> the statements that give it a value or add to it, in order.
        self._statements: dict[str, list[ast.stmt]] = {}
        for statement in _always_run(module.body):
            for name in set(_changed_names(statement)):
                self._statements.setdefault(name, []).append(statement)
        call = next(filter(_is_setup_call, ast.walk(module)), None)
        #: The call's keyword arguments. None if there is no call, or they cannot all be seen.
        self.arguments = self._keywords(call) if isinstance(call, ast.Call) else None
        self.calls_setup = call is not None

    def text(self, node: ast.expr | None) -> str | None:
        """The string that an expression comes to."""
        value = self._followed(node)
        if isinstance(value, ast.Constant) and isinstance(value.value, str):
            return value.value
        return None

    def table(self, node: ast.expr | None) -> dict[str, ast.expr] | None:
        """The entries of a dict that is written out."""
        value = self._followed(node)
        if isinstance(value, ast.Call) and _called_name(value) == "dict":
            return {each.arg: each.value for each in value.keywords if each.arg}
        if not isinstance(value, ast.Dict):
            return None
        keys = map(self.text, value.keys)
        return {key: entry for key, entry in zip(keys, value.values) if key}

    def requirements(self, node: ast.expr, depth: int = 0) -> list[Line] | None:
        """The requirements that an expression comes to: written out, or read from a file."""
        self._steps += 1
        if self._steps > _MAX_STEPS or depth > _MAX_DEPTH:
            return None
        if (text := self.text(node)) is not None:
            return self._written(text, node)
        parts = self._parts(node)
        lines: list[Line] | None = None
        if parts is not None:
            found = [self.requirements(part, depth + 1) for part in parts]
            lines = None if None in found else [line for each in found for line in each or ()]
        if not lines and (file := self._file_behind(node)):
            return read_lines(file, self._budget)
        return lines

    def _written(self, text: str, node: ast.expr) -> list[Line]:
        return [replace(line, number=node.lineno) for line in lines_in(text, self._path)]

    def _parts(self, node: ast.expr) -> list[ast.expr] | None:
        """The expressions that a list is put together from."""
        if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            return list(node.elts)
        if isinstance(node, ast.Starred):
            return [node.value]
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return [node.left, node.right]
        if isinstance(node, ast.Subscript):
            entry = (self.table(node.value) or {}).get(self.text(node.slice) or "")
            return [entry] if entry else None
        if isinstance(node, ast.Name):
            values = map(_added_value, self._statements.get(node.id, ()))
            return [value for value in values if value] or None
        return None

    def _followed(self, node: ast.expr | None) -> ast.expr | None:
        """A variable's value, if it is given one just once."""
        if not isinstance(node, ast.Name):
            return node
        statements = self._statements.get(node.id, [])
        return _added_value(statements[0]) if len(statements) == 1 else None

    def _keywords(self, call: ast.Call) -> dict[str, ast.expr] | None:
        arguments: dict[str, ast.expr] = {}
        for keyword in call.keywords:
            more = {keyword.arg: keyword.value} if keyword.arg else self.table(keyword.value)
            if more is None:
                return None
            arguments.update(more)
        return arguments

    def _file_behind(self, node: ast.expr) -> Path | None:
        """The nearest requirements file that an expression, or the code that it uses, names."""
        pending: list[ast.AST] = [node]
        seen: set[str] = set()
        for code in pending:
            nodes = list(ast.walk(code))
            self._steps += 1
            if self._steps > _MAX_STEPS:
                return None
            if file := self._named_file(nodes):
                return file
            for name in sorted({each.id for each in nodes if isinstance(each, ast.Name)} - seen):
                seen.add(name)
                pending += self._statements.get(name, ())
        return None

    def _named_file(self, nodes: list[ast.AST]) -> Path | None:
        """A path may be in two pieces, as in `os.path.join("requirements", "base.txt")`."""
        constants = [each for each in nodes if isinstance(each, ast.Constant)]
        constants.sort(key=lambda each: (each.lineno, each.col_offset))
        texts = [str(each.value).lstrip("/")[:200] for each in constants]
        for before, text in zip(["", *texts], texts):
            for name in (os.path.join(before, text), text):
                if _LIST_FILE.search(name) and os.path.isfile(self._path.parent / name):
                    return self._path.parent / name
        return None


def _always_run(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a script, with those of its main block, and less those under an `if`."""
    for statement in body:
        if isinstance(statement, (ast.If, ast.FunctionDef)) and _holds_setup(statement):
            yield from _always_run(statement.body)
        elif not isinstance(statement, ast.If):
            yield statement


def _changed_names(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef):
        yield statement.name
        return
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend"):
            yield getattr(node.value, "id", "")


def _added_value(statement: ast.stmt) -> ast.expr | None:
    """What `x = ...`, `x += ...` or `x.append(...)` gives to x."""
    if isinstance(statement, (ast.Assign, ast.AnnAssign, ast.AugAssign)):
        return statement.value
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return next(iter(statement.value.args), None)
    return None


def _holds_setup(statement: ast.stmt) -> bool:
    return any(map(_is_setup_call, ast.walk(statement)))


def _is_setup_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and _called_name(node) == "setup"


def _called_name(call: ast.Call) -> str:
    return getattr(call.func, "id", "") or getattr(call.func, "attr", "")
