"""Import modules, and look up names in them.

The argument is JSON, whose "file" names a JSON file with the job:

    targets   [module, name, attributes, keywords, first use] lists. The name may be null, and so
              may the first use, which is one of first_uses/.
    project   A folder whose code must not run, or null. The environment may be inside it.
    known     The errors that a fresh process has already raised.

Each target is one stage, reported as compute.py reports its own. An import may fail only because
of what was imported before it. So a new error ends the process, unless it is the first target's,
and the next process starts with that target.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import importlib.util
import inspect
import json
import os
import re
import sys
import traceback
import types
from typing import Any

HERE = os.path.dirname(os.path.realpath(__file__))
MARK = "@gpufix "
_NEEDS_TORCH = re.compile(r"lib(c10|torch)\w*\.(so|dylib)|DLL load failed")
_MAX_TRACE = 30_000
#: setuptools acts on a mere search for these. After one for pip, it can no longer be imported.
_WATCHED = {"pip", "distutils"}


def is_inside(path: str, folder: str) -> bool:
    """Whether a path is a folder, or lies under it."""
    path, folder = (os.path.normcase(os.path.realpath(each)) for each in (path, folder))
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def is_projects(path: str, project: str) -> bool:
    """Whether a path is among a project's files, and not in an environment that it holds."""
    prefixes = [each for each in (sys.prefix, sys.base_prefix) if not is_inside(project, each)]
    is_installed = "site-packages" in path or any(is_inside(path, each) for each in prefixes)
    return is_inside(path, project) and not is_installed


def comes_from(project: str, top_level: str) -> bool:
    """Whether importing a module would run the project's code, as after an editable install."""
    try:
        spec = importlib.util.find_spec(top_level)
    except (ImportError, ValueError):
        return False
    if spec is None or not spec.has_location:
        return False
    return is_projects(str(spec.origin), project)


def load(module: str) -> Any:
    """Import a module. Many an extension leaves it to the program to import torch first."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        may_help = "torch" not in sys.modules and _NEEDS_TORCH.search(str(error))
        if not may_help or importlib.util.find_spec("torch") is None:
            raise
    importlib.import_module("torch")
    return importlib.import_module(module)


def imported_from(module: str, name: str) -> Any:
    """`from module import name`, with Python's own error."""
    if not all(part.isidentifier() for part in [*module.split("."), name]):
        raise ValueError(f"{module}.{name} is not a name")
    scope: dict[str, Any] = {}
    exec(f"from {module} import {name} as found", scope)
    return scope["found"]


def attribute_of(module: types.ModuleType, name: str) -> Any:
    """A module's attribute. It may be a submodule, which a program imports somewhere else."""
    try:
        return getattr(module, name)
    except AttributeError:
        submodule = f"{module.__name__}.{name}"
        if not hasattr(module, "__path__") or importlib.util.find_spec(submodule) is None:
            raise
    return importlib.import_module(submodule)


def check_keywords(called: Any, dotted: str, keywords: list[str]) -> None:
    """Raise what the call would, where the function's own code rules a keyword out."""
    if inspect.isclass(called):
        is_plain = type(called).__call__ is type.__call__ and called.__new__ is object.__new__
        called = called.__init__ if is_plain else None
    if not isinstance(called, types.FunctionType):
        return
    # A wrapper's signature may be that of what it wraps, and it may take an old name too.
    arguments = inspect.getargs(called.__code__)
    for keyword in keywords:
        if arguments.varkw is None and keyword not in arguments.args:
            raise TypeError(f"{dotted}() got an unexpected keyword argument '{keyword}'")


def look_up(module: str, name: str | None, attributes: list[str], keywords: list[str]) -> None:
    """Follow a use as far as it leads through modules. Any other object may gain attributes."""
    found = imported_from(module, name) if name else sys.modules[module]
    for attribute in attributes:
        if not isinstance(found, types.ModuleType):
            return
        found = attribute_of(found, attribute)
    if keywords:
        check_keywords(found, ".".join(filter(None, [module, name, *attributes])), keywords)


def first_uses() -> Any:
    """The package of that name, whose folder is not on the path."""
    spec = importlib.util.spec_from_file_location(
        "_gpufix_first_uses", os.path.join(HERE, "first_uses", "__init__.py")
    )
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def is_plain_lack(error: BaseException) -> bool:
    """Whether the target itself is absent, so that no package's code has failed halfway."""
    is_lack = isinstance(error, (ModuleNotFoundError, AttributeError, TypeError))
    if error.__cause__ or not (is_lack or str(error).startswith("cannot import name")):
        return False
    frames = traceback.extract_tb(error.__traceback__)
    return all(frame.name != "<module>" or frame.filename == "<string>" for frame in frames)


class Run:
    """One job, and the channel on which its stages are reported."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.targets, self.known = job["targets"], set(job["known"])
        self.channel = os.dup(1)  # A package may close or redirect stdout.
        self.process = os.getpid()
        #: Each module that did not import -> what was reported of it.
        self.failed: dict[str, dict[str, Any]] = {}
        self.own: set[str] = set()
        if job["project"]:
            tops = {target[0].partition(".")[0] for target in self.targets} - _WATCHED
            self.own = {top for top in tops if comes_from(job["project"], top)}
            sys.path[:] = [each for each in sys.path if not is_projects(each, job["project"])]

    def report(self, **event: object) -> None:
        """Tell the parent process."""
        if os.getpid() != self.process:  # An import has forked.
            os._exit(0)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os.write(self.channel, f"\n{MARK}{json.dumps(event)}\n".encode())

    def check(self, module: str, use: list[Any], first_use: str | None) -> dict[str, Any]:
        """What became of one target."""
        top_level = module.partition(".")[0]
        if top_level in self.own:
            return {"own": True}
        if top_level in self.failed or module in self.failed:
            return self.failed.get(top_level) or self.failed[module]
        try:
            load(module)
            look_up(module, *use)
            if first_use:
                first_uses().run(module, first_use)
        except BaseException as error:
            told = "".join(traceback.format_exception_only(type(error), error))
            facts = {"error": told[:8000], "trace": traceback.format_exc()[-_MAX_TRACE:]}
            if module not in sys.modules:
                self.failed[module if top_level in sys.modules else top_level] = facts
            is_plain = is_plain_lack(error) and not first_use
            return {**facts, "is_new": not is_plain and told not in self.known}
        return {}

    def run(self) -> None:
        """Do the job, and end the process at once: some packages crash as they are unloaded."""
        for index, (module, *use, first_use) in enumerate(self.targets):
            self.report(start=[module, "import", "import"])
            facts = self.check(module, use, first_use)
            self.report(end=facts)
            if facts.get("is_new"):
                if index > 0:
                    break
                self.known.add(facts["error"])
        self.report(done=True)
        os._exit(0)


def main() -> None:
    """Run the job in the folder of its file, since some packages write files as they load."""
    file = json.loads(sys.argv[1])["file"]
    with open(file, encoding="utf-8") as text:
        job = json.load(text)
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != HERE]
    del sys.argv[1:]
    os.chdir(os.path.dirname(file))
    faulthandler.enable()
    Run(job).run()


if __name__ == "__main__":
    main()
