"""`[tool.poetry]`, as ordinary requirements. Poetry's own library reads its version ranges."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Union

from msgspec import Struct, field
from packaging.utils import canonicalize_name
from poetry.core.constraints.version import VersionConstraint, parse_constraint
from poetry.core.factory import Factory

from gpufix.errors import InputError
from gpufix.inputs.budget import Budget
from gpufix.inputs.lines import Line, check_clauses, check_text, location_of
from gpufix.inputs.toml_tables import TomlFile
from gpufix.inputs.uv_tables import index_line

_Dependencies = dict[str, Union[str, dict[str, Any], list[dict[str, Any]]]]


class _Group(Struct):
    dependencies: _Dependencies = field(default_factory=dict)


class _Source(Struct):
    name: str
    url: str = ""
    priority: str = "primary"
    secondary: bool = False


class PoetryTables:
    """The dependencies, extras and groups of a Poetry project."""

    def __init__(self, file: TomlFile, chosen_extras: Collection[str]) -> None:
        self._file, self._chosen = file, set(chosen_extras)
        self._main: _Dependencies = dict(file.get("tool.poetry.dependencies", _Dependencies, {}))
        self._python = self._main.pop("python", None)
        self._groups: dict[str, _Group] = file.get("tool.poetry.group", dict[str, _Group], {})
        self._sources = file.get("tool.poetry.source", list[_Source], list[_Source]())
        self._urls = {source.name.lower(): source.url for source in self._sources}

    def dependencies(self) -> list[Line]:
        """What every install of the project needs."""
        return self._lines(self._main, is_optional=False)

    def extras(self) -> dict[str, list[Line]]:
        """Each extra's lines. An extra only names dependencies that are declared with the rest."""
        extras: dict[str, list[str]] = self._file.get(
            "tool.poetry.extras", dict[str, list[str]], {}
        )
        optional: dict[str, list[Line]] = {
            Line(name).name: self._lines({name: each}, is_optional=True)
            for name, each in self._main.items()
        }
        found, budget = {}, Budget(self._file.path)
        for extra, texts in extras.items():
            names = dict.fromkeys(Line(text).name for text in texts)
            found[extra] = [line for name in names for line in optional.get(name, ())]
            for line in found[extra]:
                budget.count_line(line)
        return found

    def groups(self) -> dict[str, list[Line]]:
        """Each group's lines. The older `dev-dependencies` belong to the group `dev`."""
        found = {name: self._lines(group.dependencies) for name, group in self._groups.items()}
        older: _Dependencies = self._file.get("tool.poetry.dev-dependencies", _Dependencies, {})
        if older:
            found["dev"] = [*found.get("dev", ()), *self._lines(older)]
        return found

    def refinements(self) -> Iterator[Line]:
        """Beside `project.dependencies`, Poetry's table only narrows them and gives sources."""
        for line in self._lines(self._main):
            yield replace(line, kind="constraint") if line.is_requirement else line

    def settings(self) -> Iterator[Line]:
        """The range of Pythons, and the indexes that any package may come from."""
        if isinstance(self._python, str):
            try:
                _check(self._python, "python")
                ranges = parse_constraint(self._python).flatten()
            except (ValueError, InputError):
                raise self._invalid("python") from None
            yield self._file.line(" || ".join(map(_specifier, ranges)), "python")
        has_pypi = any(source.name.lower() == "pypi" for source in self._sources)
        for source in self._sources:
            if source.url and not self._is_on_demand(source):
                is_primary = source.priority in ("primary", "default") and not source.secondary
                option = "--index-url" if is_primary and not has_pypi else "--extra-index-url"
                has_pypi = has_pypi or is_primary
                yield index_line(self._file, option, source.url)

    def _is_on_demand(self, source: _Source) -> bool:
        """Whether a source is there only for the dependencies that name it."""
        is_named = source.name in self._named_sources
        return source.priority == "explicit" or (source.priority == "supplemental" and is_named)

    @cached_property
    def _named_sources(self) -> set[str]:
        tables = (self._main, *(group.dependencies for group in self._groups.values()))
        details = (each for table in tables for value in table.values() for each in _details(value))
        return {str(each.get("source")) for each in details}

    def _index_of(self, name: str, source: str | None) -> str | None:
        """The URL of the source that a dependency names. None for PyPI."""
        if not source or source.lower() == "pypi":
            return None
        if source.lower() not in self._urls:
            cause = f"{name[:80]} comes from {source[:80]!r}, which tool.poetry.source lacks"
            raise InputError(f"{self._file.path}: {cause}")
        return self._urls[source.lower()]

    def _lines(self, table: _Dependencies, is_optional: bool | None = None) -> list[Line]:
        lines: list[Line] = []
        for name, listed in table.items():
            for details in _details(listed):
                if is_optional in (None, bool(details.get("optional"))):
                    try:
                        lines += self._dependency(name, details)
                    except (ValueError, TypeError, AttributeError):
                        raise self._invalid(name) from None
        return lines

    def _dependency(self, name: str, details: dict[str, Any]) -> Iterator[Line]:
        for value in details.values():
            _check(str(value), name)
        path = details.get("path") or details.get("file")
        others = {key: value for key, value in details.items() if key not in ("path", "file")}
        dependency = Factory.create_dependency(name, others)
        if not dependency.marker.only("extra").validate({"extra": self._chosen}):
            return
        line = Line(
            "", file=self._file.path, marker=str(dependency.marker.without_extras()) or None
        )
        source = replace(line, kind="source", project=canonicalize_name(name))
        if path:
            option = "--editable" if details.get("develop") else None
            yield replace(source, text=location_of(self._file.path.parent / path), option=option)
        elif dependency.is_direct_origin():
            yield replace(source, text=dependency.base_pep_508_name.partition(" @ ")[2])
        if url := self._index_of(name, details.get("source")):
            found = index_line(self._file, "--extra-index-url", url)
            yield replace(found, marker=line.marker, project=source.project)
        specifier = _specifier(dependency.constraint)
        if "||" in specifier:
            specifier = _specifier(dependency.constraint.flatten()[-1])
            note = f"{name}'s older ranges: pip takes only one, so it is {specifier}"
            yield replace(line, text=note, kind="note")
        yield replace(line, text=dependency.complete_pretty_name + specifier)

    def _invalid(self, name: str) -> InputError:
        return InputError(f"{self._file.path}: Poetry would not take what is given for {name[:80]}")


def _check(text: str, name: str) -> None:
    """Poetry's library takes quadratic time over the clauses of a range."""
    check_text(text)
    check_clauses(len(re.findall(r"[^\s,|]+", text)), name)


def _details(value: str | dict[str, Any] | list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A dependency in its longest form: a table for each platform or Python."""
    if isinstance(value, str):
        return [{"version": value}]
    return value if isinstance(value, list) else [value]


def _specifier(constraint: VersionConstraint) -> str:
    """A range of Poetry's in PEP 440's terms, which allow a tag such as +cu121 only after `==`."""
    if constraint.is_empty():
        return "<0"
    text = "" if constraint.is_any() else str(constraint)
    if text[:1].isdigit() and "||" not in text:
        return f"=={text}"
    return re.sub(r"\+[\w.]+", "", text)
