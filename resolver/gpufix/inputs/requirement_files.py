"""Requirements files, read as pip reads them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpufix.errors import InputError
from gpufix.files import read_text
from gpufix.inputs.budget import Budget
from gpufix.inputs.lines import Kind, Line

__all__ = ["Line", "lines_in", "logical_lines", "read_lines"]

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"}
_SHORT |= {"-i": "--index-url", "-f": "--find-links"}
_INCLUDES: dict[str, Kind] = {"--requirement": "requirement", "--constraint": "constraint"}
_BESIDE_A_REQUIREMENT = (*_INCLUDES, "--find-links", "--no-index")
#: A line with its continuations. A package may have some hundreds of hashes.
_MAX_LINE = 200_000


def read_lines(path: Path, budget: Budget | None = None) -> list[Line]:
    """The lines of a requirements file, and of the files that it includes."""
    return lines_in(read_text(path), path, budget)


def lines_in(text: str, path: Path, budget: Budget | None = None) -> list[Line]:
    """The lines of text in pip's format. What it includes is looked for beside `path`."""
    return list(_lines(text, path, "requirement", (), budget or Budget(path)))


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
    text: str, path: Path, kind: Kind, parents: tuple[Path, ...], budget: Budget
) -> Iterator[Line]:
    budget.count_file(text)
    if path.resolve() in parents:
        raise InputError(f"{path} includes itself")
    for number, whole in logical_lines(text):
        for line in _statements(Line(whole, kind, file=path, number=number), budget):
            budget.count_line(line)
            if line.option not in _INCLUDES:
                yield line
                continue
            if "://" in line.text:
                raise InputError(f"{line.where}gpufix does not download files; save that one first")
            included, within = _beside(path, line.text), (*parents, path.resolve())
            yield from _lines(read_text(included), included, _INCLUDES[line.option], within, budget)


def _statements(line: Line, budget: Budget) -> Iterator[Line]:
    """A line's requirement with its hashes, or else each of its options."""
    if len(line.text) > _MAX_LINE:
        raise InputError(f"{line.where}this is past the limit of {_MAX_LINE} characters")
    # Options start at the first word that starts with a dash, and there may be several.
    requirement, *words = (part.strip() for part in re.split(r"(?:^|\s)(?=--?[a-z])", line.text))
    budget.count_options(len(words))
    options = list(map(_option, words))
    hashes = tuple(value for option, value in options if option == "--hash")
    if requirement:
        yield replace(line, text=requirement, hashes=hashes)
    elif hashes:
        raise InputError(
            f"{line.where}this --hash follows no requirement that can have one; "
            "does the line before it lack its backslash?"
        )
    for option, value in options:
        if requirement and option not in _BESIDE_A_REQUIREMENT:
            continue
        is_folder = option == "--find-links" and "://" not in value
        text = str(_beside(line.file or Path(), value)) if is_folder else value
        yield Line(text, option=option, file=line.file, number=line.number)


def _beside(file: Path, name: str) -> Path:
    """What a file names, which it may do with Windows' backslashes."""
    return file.parent / name.replace("\\", "/")


def _option(text: str) -> tuple[str, str]:
    """The long name and the value of `-rFILE`, `-r FILE` or `--requirement=FILE`."""
    name, value = re.split(r"[=\s]|$|(?<=^-\w)", text, maxsplit=1)
    value = value.lstrip("= \t")
    if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
        value = value[1:-1]
    return _SHORT.get(name, name), value
