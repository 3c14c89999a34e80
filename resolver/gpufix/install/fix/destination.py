"""The folders that an install for the target interpreter writes to."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpufix import process
from gpufix.environment.portable import embedded_version
from gpufix.environment.project_venv import require_runnable
from gpufix.errors import InputError
from gpufix.indexes.pip_settings import pip_settings
from gpufix.model import Interpreter

_TIMEOUT = 60
_TRUE = ("1", "y", "yes", "t", "true", "on")


@dataclass(frozen=True)
class Destination:
    """Where packages go: into the environment, or for a system's Python the user's own folder."""

    #: By a wheel's names for them: purelib, platlib, scripts, data and headers.
    folders: Mapping[str, Path]
    #: Every folder from which an installer may remove a package.
    sites: tuple[Path, ...]
    is_user: bool = False

    @property
    def site(self) -> Path:
        """The site-packages folder."""
        return self.folders["purelib"]

    @property
    def prefix(self) -> Path:
        """The folder that holds all the others."""
        return self.folders["data"]


def is_isolated(prefix: Path) -> bool:
    """Whether `prefix` is a virtual environment, one of conda's, or an embedded Python."""
    if embedded_version(prefix):
        return True
    return (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").is_dir()


def is_writable(path: Path) -> bool:
    """Whether `path` can be written to, or made."""
    return os.access(next(each for each in (path, *path.parents) if each.exists()), os.W_OK)


def _install_paths(interpreter: Interpreter) -> tuple[dict[str, str], dict[str, str]]:
    """The interpreter's own folders; and the user's, if it has any."""
    if not interpreter.may_run and interpreter.site_folders:  # It is a virtual environment.
        site, scripts = interpreter.site_folders[0], os.path.dirname(interpreter.executable)
        own = {"purelib": site, "platlib": site, "scripts": scripts, "data": interpreter.prefix}
        return own, {}
    require_runnable(interpreter.executable)
    argv = [interpreter.executable, str(process.PROBES / "install_paths.py")]
    answers = process.run(argv, _TIMEOUT).events()
    if not answers:
        raise InputError(f"{interpreter.executable} does not say where its packages go")
    return answers[-1]["own"], answers[-1]["user"] or {}


def find_destination(interpreter: Interpreter) -> Destination:
    """Choose as pip does, except that PIP_USER never leads out of an isolated environment."""
    own, user = _install_paths(interpreter)
    prefix = Path(interpreter.prefix)
    is_user = False
    if user and not is_isolated(prefix):
        asked = pip_settings(interpreter.prefix).get("user", "").lower()
        is_user = asked in _TRUE or not is_writable(Path(own["purelib"]))
    paths = user if is_user else own
    folders = {key: Path(paths[key]).resolve() for key in ("purelib", "platlib", "scripts", "data")}
    if (prefix / "pyvenv.cfg").exists():
        folders["headers"] = folders["data"] / "include" / "site" / f"python{interpreter.python}"
    else:
        folders["headers"] = Path(paths["include"])
    sites = [folders["purelib"], folders["platlib"]]
    if not (prefix / "pyvenv.cfg").exists():
        others = (Path(entry) for entry in interpreter.path if entry.endswith("-packages"))
        sites += [site.resolve() for site in others if is_writable(site)]
    return Destination(folders, tuple(dict.fromkeys(sites)), is_user)
