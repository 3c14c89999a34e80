"""A user's TOML file, looked into so that a value of the wrong type is named."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from gpufix.errors import InputError
from gpufix.files import read_file, read_toml
from gpufix.inputs.budget import Budget
from gpufix.inputs.lines import Kind, Line

T = TypeVar("T")
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class TomlFile:
    """The contents of a pyproject.toml, with its path."""

    path: Path
    contents: dict[str, Any]
    #: What it, and the files that it names, are counted against.
    budget: Budget

    def has(self, key: str) -> bool:
        """Whether there is a value at a dotted key, such as 'tool.uv.sources'."""
        return self._at(key) is not None

    def get(self, key: str, shape: Any, default: T) -> T:
        """The value at a dotted key, as the type `shape`."""
        value = self._at(key)
        if value is None:
            return default
        try:
            return cast(T, msgspec.convert(value, shape))
        except msgspec.ValidationError as error:
            cause = str(error).replace("`", "").replace("at $", f"at {key}")
            raise InputError(f"{self.path}: {key} is not as it should be: {cause}") from None

    def lines(self, key: str, kind: Kind = "requirement") -> list[Line]:
        """The array of requirements at a dotted key."""
        return [self.line(text, kind) for text in self.get(key, list[str], list[str]())]

    def line(self, text: str, kind: Kind = "requirement") -> Line:
        """A line that stands in this file."""
        return Line(text, kind, file=self.path)

    def _at(self, key: str) -> object:
        value: Any = self.contents
        parts = key.split(".")
        for depth, part in enumerate(parts):
            if not isinstance(value, dict):
                raise InputError(f"{self.path}: {'.'.join(parts[:depth])} must be a table")
            value = value.get(part)
            if value is None:
                break
        return value


def read_project_file(path: Path, budget: Budget) -> TomlFile:
    """Read a pyproject.toml. Raises InputError."""
    if os.path.isfile(path):
        if os.path.getsize(path) > _MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {_MAX_BYTES >> 20} MiB")
        budget.count_file(read_file(path))
    return TomlFile(path, read_toml(path), budget)
