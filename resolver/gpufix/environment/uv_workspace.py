"""The project that `uv run` would keep an environment in step with, found as uv finds it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpufix.config import PROJECT
from gpufix.errors import InputError
from gpufix.files import read_toml


@dataclass(frozen=True)
class UvProject:
    """A project's folder, and its workspace's. They are one where there is no workspace."""

    folder: Path
    root: Path

    @property
    def file(self) -> Path:
        """The project's own pyproject.toml."""
        return self.folder / PROJECT

    @property
    def lock(self) -> Path:
        """The lock, which the whole workspace shares."""
        return self.root / "uv.lock"

    @property
    def environment(self) -> Path:
        """The environment, which the whole workspace shares."""
        return self.root / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")

    @property
    def files(self) -> list[Path]:
        """Every pyproject.toml of the workspace, with the project's own first."""
        folders = dict.fromkeys([self.folder, self.root, *_members(self.root)])
        return [folder / PROJECT for folder in folders]

    def owns(self, prefix: str | Path) -> bool:
        """Whether `prefix` is its environment."""
        return os.path.realpath(prefix) == os.path.realpath(self.environment)


def nearest_project(start: Path | None = None) -> UvProject | None:
    """The project of a folder, by default the working one. It may have no lock yet."""
    start = _short(start or Path(os.environ.get("UV_PROJECT", "")))
    folder = next(filter(_has_file, (start, *_above(start))), None)
    if folder is None or _setting(folder, "tool", "uv", "managed") is False:
        return None
    return UvProject(folder, _root_of(folder))


def locked_project(prefix: str | Path | None = None) -> UvProject | None:
    """The project with a lock that owns `prefix`; failing that, the working folder's."""
    here = nearest_project()
    if here and not os.path.isfile(here.lock):
        here = None
    if prefix is None or (here and here.owns(prefix)):
        return here
    beside = Path(prefix).parent
    there = nearest_project(beside) if os.path.isfile(beside / "uv.lock") else None
    return there if there and there.owns(prefix) else here


def project_file(prefix: str | None = None) -> Path:
    """The pyproject.toml that governs an environment; by default, the working folder's."""
    project = locked_project(prefix)
    return project.file if project else PROJECT


def _root_of(folder: Path) -> Path:
    """The search ends at the first workspace or project, whether or not it takes this one in."""
    if _is_workspace(folder) or _setting(folder, "project") is None:
        return folder
    for above in filter(_has_file, _above(folder)):
        if _is_workspace(above):
            return above if folder in _members(above) else folder
        if _setting(above, "project") is not None:
            break
    return folder


def _members(root: Path) -> list[Path]:
    excluded = _matches(root, "exclude")
    return [each for each in _matches(root, "members") if each not in excluded and _has_file(each)]


def _matches(root: Path, key: str) -> list[Path]:
    import glob

    patterns = _setting(root, "tool", "uv", "workspace", key)
    found: list[str] = []
    for pattern in patterns if isinstance(patterns, list) else ():
        found += glob.glob(os.path.join(glob.escape(str(root)), str(pattern)), recursive=True)
    return sorted(_short(Path(each)) for each in found)


def _is_workspace(folder: Path) -> bool:
    return _setting(folder, "tool", "uv", "workspace") is not None


def _has_file(folder: Path) -> bool:
    return os.path.isfile(folder / PROJECT)


def _setting(folder: Path, *keys: str) -> Any:
    """A value of a folder's pyproject.toml. Whoever needs more of a bad file reports its fault."""
    try:
        value: Any = read_toml(folder / PROJECT)
    except InputError:
        return None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _above(folder: Path) -> list[Path]:
    return [_short(parent) for parent in Path(os.path.abspath(folder)).parents]


def _short(path: Path) -> Path:
    """A path as seen from the working folder, which is how messages and commands give it."""
    try:
        return Path(os.path.relpath(path))
    except ValueError:  # It is on another of Windows' drives.
        return path
