"""Reading a matrix file into typed rows, so that a mistake names the file and the key.

msgspec does the checking. The types here are the matrices' own: lists written as words, version
specifiers, and names that another file defines.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec
import tomli
from packaging.specifiers import SpecifierSet

from gpufix.errors import MatrixError
from gpufix.versions import parsed_requirement

FORMAT = 1

T = TypeVar("T")
Text = Annotated[str, msgspec.Meta(min_length=1)]
Number = Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)*$")]
Known = Literal["seen", "reported", "planned", "guessed"]


class Row(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """The base of every table in the matrices. A key that it does not declare is a mistake."""


class Specifier(str):
    """A version specifier, such as '>=2.4,<2.9'."""

    @classmethod
    def parse(cls, text: str) -> Specifier:
        """Raises ValueError if it is not one."""
        SpecifierSet(text)
        return cls(text)


class RequirementLine(str):
    """A requirement as PEP 508 writes it, such as 'numpy<2'."""

    @classmethod
    def parse(cls, text: str) -> RequirementLine:
        """Raises ValueError if it is not one."""
        parsed_requirement(text)
        return cls(text)


class Words(tuple[str, ...]):
    """A list that is written with spaces between its items. A subclass limits the items."""

    PATTERN: ClassVar[str] = r"\S+"
    WHAT: ClassVar[str] = "words"

    @classmethod
    def parse(cls, text: str) -> Words:
        """Raises ValueError if an item is not of this kind."""
        for word in text.split() or [""]:
            if not re.fullmatch(cls.PATTERN, word):
                raise ValueError(f"must be {cls.WHAT}; found {word!r}")
        return cls(text.split())


class SourceIds(Words):
    """Ids from sources.toml, or from the file's own [sources]."""

    WHAT = "an id from sources.toml"


class OriginNames(Words):
    """Names from origins.toml."""

    WHAT = "a name from origins.toml"


class PackageNames(Words):
    """Names from packages.toml."""

    WHAT = "a name from packages.toml"


class Sourced(Row, kw_only=True):
    """A row that says how it is known."""

    known: Known
    source: SourceIds


#: A kind of words -> those that exist.
Names = Mapping[type[Words], Collection[str]]


def load(
    file: Path,
    kind: type[T],
    names: Names | None = None,
    upgrade: Callable[[dict[str, Any]], None] | None = None,
) -> T:
    """Read a matrix file as a `kind`. Raises MatrixError.

    A file whose format has changed since the first has an `upgrade`, which rewrites the old values.
    """
    try:
        values = tomli.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as problem:
        raise MatrixError(f"{file}: {problem}") from None
    stated, newest = values.pop("format", None), FORMAT + 1 if upgrade else FORMAT
    if upgrade and stated == FORMAT:
        upgrade(values)
    elif stated != newest:
        raise error(file, "format", f"must be {newest}")
    names = dict(names or {})
    if SourceIds in names and isinstance(values.get("sources"), dict):
        names[SourceIds] = {*names[SourceIds], *values["sources"]}
    decode = _decoder(names)

    def convert() -> T:
        return msgspec.convert(values, kind, dec_hook=decode)

    try:
        return convert()
    except msgspec.ValidationError as mistake:
        raise _located(file, str(mistake), values, convert) from None


def error(file: Path, key: str, problem: str) -> MatrixError:
    """The error for a mistake that no type can express."""
    return MatrixError(f"{file}: {key}: {problem}")


def check_names(file: Path, key: str, names: Iterable[str], known: Collection[str]) -> None:
    """Raise MatrixError if a key names something that its own file does not define."""
    for name in names:
        if name not in known:
            raise error(file, key, f"must be one of {', '.join(known)}; found {name!r}")


def given(row: msgspec.Struct, *omitted: str) -> dict[str, Any]:
    """The keys that a row sets, less those named, with their values."""
    values = msgspec.structs.asdict(row).items()
    return {key: value for key, value in values if value is not None and key not in omitted}


def _decoder(names: Names) -> Callable[[Any, Any], Any]:
    """msgspec's hook for the types that have a `parse`. Rows repeat their values, so it caches."""

    @cache
    def parse(kind: Any, text: str) -> Any:
        value = kind.parse(text)
        if kind in names:
            for word in value:
                if word not in names[kind]:
                    raise ValueError(f"must be {kind.WHAT}; found {word!r}")
        return value

    def decode(kind: Any, value: Any) -> Any:
        if not isinstance(value, str):
            raise ValueError(f"must be text in quotes; found {value!r}")
        return parse(kind, value)

    return decode


def _located(file: Path, message: str, values: Any, convert: Callable[[], object]) -> MatrixError:
    """Restate msgspec's message with the whole key.

    It writes `[...]` for an entry of a table, as in `$.origin[...].builds[1].glibc`. The entry
    meant is the one that gives the same message when it stands in the table alone.
    """

    def fails_alike(table: dict[str, Any], name: str, entry: object) -> bool:
        table.clear()
        table[name] = entry
        try:
            convert()
        except msgspec.ValidationError as mistake:
            return str(mistake) == message
        return False

    problem, _, path = message.partition(" - at `")
    key = ""
    for name, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", path):
        if index == "...":
            name = next(n for n, entry in list(values.items()) if fails_alike(values, n, entry))
        values = values[name] if name else values[int(index)]
        key += f".{name}" if name else f"[{index}]"
    return error(file, key.lstrip(".") or "at the top", problem[0].lower() + problem[1:])
