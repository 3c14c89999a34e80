"""The environment that a project goes into, which may not be there yet."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from gpufix.environment import inspect_interpreter, project_venv, python_version
from gpufix.environment.uv_workspace import locked_project
from gpufix.errors import InputError
from gpufix.files import real_destination
from gpufix.install.fix.destination import is_isolated
from gpufix.install.setup.python_order import Python
from gpufix.model import Environment


@dataclass(frozen=True)
class Target:
    """Where the packages go."""

    prefix: str
    exists: bool
    #: What the user said to make it from: a version, or an interpreter too.
    asked: Python | None = None

    @property
    def python(self) -> str:
        """The interpreter that it has once it is made."""
        inside = "Scripts/python.exe" if os.name == "nt" else "bin/python"
        return str(Path(self.prefix, inside))

    def empty(self) -> Environment:
        """What it holds just after it is made."""
        project = locked_project()
        return Environment(
            python=self.python,
            prefix=os.path.abspath(self.prefix),
            installer="uv",
            in_uv_project=bool(project and project.owns(self.prefix)),
        )


def find_target(python: str | None) -> Target:
    """The environment that `--python` names; otherwise the working folder's own.

    The folder's own may have come with a clone, so it is only read until the user agrees.
    """
    if python is None and (embedded := project_venv.find_embedded()):
        return Target(embedded, exists=True)
    asked = None
    if version := python_version(python or ""):
        asked = Python(*version)
    elif python is not None:
        interpreter = inspect_interpreter(python)
        if is_isolated(Path(interpreter.prefix)):
            return Target(interpreter.prefix, exists=True)
        asked = Python(interpreter.python, interpreter.python_full, interpreter.executable)
    project = locked_project()
    prefix = project.environment if project else Path(".venv")
    real_destination(prefix)  # It refuses a link that leaves the project.
    if not os.path.lexists(prefix) or (prefix.is_dir() and not any(prefix.iterdir())):
        return Target(str(prefix), exists=False, asked=asked)
    _check_usable(prefix, asked)
    return Target(str(prefix), exists=True)


def _check_usable(prefix: Path, asked: Python | None) -> None:
    advice = "delete it or move it away, or name another environment with --python"
    has_python = os.path.isfile(Target(str(prefix), exists=True).python)
    if not has_python or not (prefix / "pyvenv.cfg").is_file():
        raise InputError(f"{prefix} is in the way, and is no working virtual environment; {advice}")
    project_venv.distrust(prefix)
    present = inspect_interpreter(str(prefix)).python
    if asked and asked.version != present:
        raise InputError(f"{prefix} has Python {present}, and not {asked.version}; {advice}")
