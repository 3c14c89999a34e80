"""What `[tool.uv]` adds to a project's requirements: limits, overrides, sources and indexes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Optional, Union

from msgspec import Struct
from packaging.utils import canonicalize_name

from gpufix.config import PROJECT, without_login
from gpufix.environment.uv_workspace import nearest_project
from gpufix.errors import InputError
from gpufix.inputs.budget import Budget
from gpufix.inputs.lines import Line, location_of
from gpufix.inputs.toml_tables import TomlFile, read_project_file

#: The indexes that gpufix names, and so may take away again.
OWN_INDEX = "gpufix-"


class _Index(Struct):
    url: str
    name: str = ""
    explicit: bool = False
    default: bool = False
    format: str = "simple"


class _Source(Struct):
    index: Optional[str] = None
    git: Optional[str] = None
    rev: Optional[str] = None
    tag: Optional[str] = None
    branch: Optional[str] = None
    url: Optional[str] = None
    subdirectory: Optional[str] = None
    path: Optional[str] = None
    workspace: bool = False
    editable: Optional[bool] = None
    marker: Optional[str] = None
    #: It holds only where this extra, or this group, is chosen.
    extra: Optional[str] = None
    group: Optional[str] = None


def uv_lines(file: TomlFile, names: Collection[str], chosen: Collection[str]) -> Iterator[Line]:
    """The settings that bear on the packages in `names`. `chosen` are the extras and groups."""
    yield from file.lines("tool.uv.constraint-dependencies", "constraint")
    yield from file.lines("tool.uv.override-dependencies", "override")
    yield from (_index_line(file, index) for index in _indexes(file) if _is_general(index))
    workspace = _Workspace(file)
    for name, (home, sources) in workspace.sources().items():
        for source in sources if name in names else ():
            condition = source.extra or source.group
            if condition and canonicalize_name(condition) not in chosen:
                continue
            for line in _source_lines(home, name, source, workspace):
                yield replace(line, marker=source.marker, project=name)


class _Workspace:
    """A project with its workspace's root, whose sources and indexes hold for every member."""

    def __init__(self, file: TomlFile) -> None:
        self._project = (
            nearest_project(file.path.parent) if file.path.name == PROJECT.name else None
        )
        self._files = [file]
        if self._project and self._project.root != self._project.folder:
            self._files.insert(0, _read(self._project.root / PROJECT))

    def sources(self) -> dict[str, tuple[TomlFile, list[_Source]]]:
        """Each package's sources, with the file that gives them. The member's own win."""
        found = {}
        for file in self._files:
            shape = dict[str, Union[_Source, list[_Source]]]
            table: dict[str, _Source | list[_Source]] = file.get("tool.uv.sources", shape, {})
            for name, given in table.items():
                listed = given if isinstance(given, list) else [given]
                found[str(canonicalize_name(name))] = (file, listed)
        return found

    @cached_property
    def indexes(self) -> dict[str, Line]:
        """The indexes by their names."""
        return {each.name: _index_line(f, each) for f in self._files for each in _indexes(f)}

    @cached_property
    def members(self) -> dict[str, Path]:
        """The members' folders by their names."""
        paths = self._project.files if self._project else []
        return {canonicalize_name(_read(p).get("project.name", str, "")): p.parent for p in paths}


def _read(path: Path) -> TomlFile:
    return read_project_file(path, Budget(path))


def _indexes(file: TomlFile) -> list[_Index]:
    return file.get("tool.uv.index", list[_Index], list[_Index]())


def _is_general(index: _Index) -> bool:
    """Whether an index is the user's own, and serves any package."""
    return not index.explicit and not index.name.startswith(OWN_INDEX)


def index_line(file: TomlFile, option: str, url: str) -> Line:
    """An index of the project as pip's option. Its login stays in the file."""
    if "://" not in url:
        return replace(file.line(location_of(file.path.parent / url)), option="--find-links")
    return replace(file.line(without_login(url)), option=option)


def _index_line(file: TomlFile, index: _Index) -> Line:
    if index.format == "flat":
        return index_line(file, "--find-links", index.url)
    is_default = index.default and not index.explicit
    return index_line(file, "--index-url" if is_default else "--extra-index-url", index.url)


def _source_lines(
    file: TomlFile, name: str, source: _Source, workspace: _Workspace
) -> Iterator[Line]:
    fragment = f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
    where = f"{file.path}: tool.uv.sources.{name}"
    if source.index:
        if source.index.startswith(OWN_INDEX):
            return
        if source.index not in workspace.indexes:
            raise InputError(f"{where}: tool.uv.index has no index named {source.index[:80]!r}")
        yield workspace.indexes[source.index]
    elif source.git:
        reference = source.rev or source.tag or source.branch
        url = f"git+{source.git.removeprefix('git+')}" + (f"@{reference}" if reference else "")
        yield file.line(url + fragment, "source")
    elif source.url:
        yield file.line(source.url + fragment, "source")
    elif path := file.path.parent / source.path if source.path else workspace.members.get(name):
        is_editable = source.workspace if source.editable is None else source.editable
        line = file.line(location_of(path), "source")
        yield replace(line, option="--editable" if is_editable else None)
    else:
        raise InputError(f"{where}: no member of this workspace has the name; give its `path`")
