"""Requirements files, read as pip reads them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from gpufix.errors import InputError
from gpufix.files import read_text
from gpufix.solver.inputs.lines import Kind, Line

__all__ = ["Line", "lines_in", "logical_lines", "read_lines"]

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"}
_SHORT |= {"-i": "--index-url", "-f": "--find-links"}
_INCLUDES: dict[str, Kind] = {"--requirement": "requirement", "--constraint": "constraint"}
_MAX_LINES = 50_000
_MAX_FILES = 200


def read_lines(path: Path) -> list[Line]:
    """The lines of a requirements file, and of the files that it includes."""
    return lines_in(read_text(path), path)


def lines_in(text: str, path: Path) -> list[Line]:
    """The lines of text in pip's format. What it includes is looked for beside `path`."""
    lines = list(islice(_lines(text, path, "requirement", (), count(1)), _MAX_LINES + 1))
    if len(lines) > _MAX_LINES:
        raise InputError(f"{path} has more than the limit of {_MAX_LINES} requirements")
    return lines


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its number, less comments, and joined to those that continue it."""
    pending, start = list[str](), 1
    # Text copied from a web page or a chat brings no-break and zero-width spaces along.
    text = re.sub("[\u200b\ufeff\x1a]", "", text).replace("\xa0", " ")
    for number, line in enumerate([*text.split("\n"), ""], 1):
        start = start if pending else number
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        pending.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(pending).strip():
                yield start, whole
            pending = []


def _lines(
    text: str, path: Path, kind: Kind, parents: tuple[Path, ...], files: Iterator[int]
) -> Iterator[Line]:
    if next(files) > _MAX_FILES:
        raise InputError(f"{parents[0]} includes more than the limit of {_MAX_FILES} files")
    if path.resolve() in parents:
        raise InputError(f"{path} includes itself")
    for number, line in logical_lines(text):
        # Options start at the first word that starts with a dash, and there may be several.
        requirement, *options = (part.strip() for part in re.split(r"(?:^|\s)(?=--?[a-z])", line))
        given = list(map(_option, options))
        hashes = tuple(value for option, value in given if option == "--hash")
        if requirement:
            yield Line(requirement, kind, file=path, number=number, hashes=hashes)
        elif hashes:
            raise InputError(
                f"{path}:{number}: this --hash follows no requirement that can have one; "
                "does the line before it lack its backslash?"
            )
        for option, value in given:
            if option in _INCLUDES:
                if "://" in value:
                    raise InputError(
                        f"{path}:{number}: gpufix does not download files; save that one first"
                    )
                included, within = path.parent / value, (*parents, path.resolve())
                yield from _lines(read_text(included), included, _INCLUDES[option], within, files)
            elif option == "--find-links" and "://" not in value:
                yield Line(str(path.parent / value), option=option, file=path, number=number)
            elif not requirement:  # Beside a requirement, pip too ignores any other.
                yield Line(value, option=option, file=path, number=number)


def _option(text: str) -> tuple[str, str]:
    """The long name and the value of `-rFILE`, `-r FILE` or `--requirement=FILE`."""
    name, value = re.split(r"[=\s]|$|(?<=^-\w)", text, maxsplit=1)
    value = value.lstrip("= \t")
    if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
        value = value[1:-1]
    return _SHORT.get(name, name), value
