"""Python's tracebacks as values: the frames, and what an error says is lacking."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal["module", "name", "attribute", "argument"]

#: A frame as Python, IPython 8, older IPython, rich and pytest print it.
_FRAMES = (
    re.compile(r'File "(?P<file>[^"]{1,500})", line \d+'),
    re.compile(r"^\s*File (?P<file>[^\"]{1,500}?\.pyx?):\d+"),
    re.compile(r"^\s*(?P<file>\S.{0,500}?\.pyx?)(?::\d+:?)? in (?:<|\w)"),
    re.compile(r"^\s*(?P<file><ipython-input-[\w-]+>|(?:Cell|Input) In ?\[)"),
)
_TRACEBACK = "Traceback (most recent call last)"
_INSTALLED = re.compile(r"/(?:site|dist)-packages/(?:[^/]+\.egg/)?([\w/]+)")
_STANDARD = re.compile(r"^<frozen |/lib(?:64)?/python3[.\d]*t?/|/Lib/|/lib/importlib/")
_EXCEPTION = re.compile(r"\s*[\w.]{0,80}(?:Error|Exception)(?::|\s*$)")

_NAME = r"[A-Za-z_]\w{0,100}"
_DOTTED = rf"{_NAME}(?:\.{_NAME}){{0,12}}"
#: The wordings of Python and of the libraries that word it themselves. The first match counts.
_WORDINGS: tuple[tuple[Kind, str], ...] = (
    ("module", rf"No module named '?(?P<module>{_DOTTED})"),
    (
        "name",
        rf"cannot import name '?(?P<name>{_NAME})'?(?: from "
        rf"(?P<circular>partially initialized module )?'(?P<module>{_DOTTED})'"
        r"(?: \((?P<location>.{1,500}\.\w{2,3}|unknown location)\))?)?",
    ),
    (
        "attribute",
        rf"(?P<circular>partially initialized )?[Mm]odule '?(?P<module>{_DOTTED})'? "
        rf"has no attribute '?(?P<name>{_NAME})",
    ),
    ("attribute", rf"`(?P<module>np)\.(?P<name>{_NAME})` was removed in the NumPy"),
    (
        "attribute",
        rf"(?P<module>jax(?:\.{_NAME}){{0,4}})\.(?P<name>{_NAME}) was (?:removed|deprecated) in",
    ),
    ("attribute", rf"'(?P<owner>{_DOTTED})' object has no attribute '(?P<name>{_NAME})'"),
    ("attribute", rf"type object '(?P<owner>{_DOTTED})' has no attribute '(?P<name>{_NAME})'"),
    (
        "argument",
        rf"(?:(?P<owner>{_DOTTED})\(\) )?got an unexpected keyword argument '(?P<name>{_NAME})'",
    ),
    ("argument", rf"ValueError: Unknown argument: (?P<name>{_NAME})"),
)
_PATTERNS = [(kind, re.compile(wording, re.ASCII)) for kind, wording in _WORDINGS]
_MAX_LINE = 2000


@dataclass(frozen=True)
class Frame:
    """One call of a traceback."""

    #: With forward slashes, whatever the system.
    file: str
    #: The line of code, where the traceback shows it.
    source: str = ""

    @property
    def module(self) -> str | None:
        """The installed module that it is in, such as 'diffusers.utils.hub'; None for any other."""
        return installed_module(self.file)

    @property
    def package(self) -> str | None:
        """The top-level import name of that module."""
        return self.module.partition(".")[0] if self.module else None

    @property
    def is_standard(self) -> bool:
        """Whether it is in Python's own library."""
        return self.module is None and bool(_STANDARD.search(self.file))


@dataclass(frozen=True)
class Lack:
    """Something that code asked for and did not find. Every name in it is an ASCII identifier."""

    kind: Kind
    #: The missing module itself, or the one that lacks the name; '' if the error names none.
    module: str = ""
    #: The missing name, attribute or argument; '' for a module.
    name: str = ""
    #: The class that lacks the attribute, or the function that lacks the argument, if it is named.
    owner: str = ""
    #: The file of the module that lacks the name, 'unknown location', or ''.
    location: str = ""
    #: Whether the module was only half imported, as in an import cycle.
    is_circular: bool = False
    #: The calls that led to it, the outermost first.
    frames: tuple[Frame, ...] = ()
    #: The error's line, and where that starts in the text.
    line: str = ""
    position: int = 0

    @property
    def top(self) -> str:
        """The top-level import name of `module`."""
        return self.module.partition(".")[0]

    @property
    def dotted(self) -> str:
        """What is lacking, as far as the error names it: 'huggingface_hub.cached_download'."""
        return ".".join(filter(None, (self.module or self.owner, self.name)))

    @property
    def caller(self) -> Frame | None:
        """The deepest frame that is neither Python's own nor in the package that lacks it."""
        for frame in reversed(self.frames):
            if not frame.is_standard and frame.package != self.top:
                return frame
        return None


def installed_module(file: str) -> str | None:
    """The module that a file in site-packages holds; None for a file that is anywhere else."""
    found = _INSTALLED.findall(file.replace("\\", "/"))
    return found[-1].removesuffix("/__init__").strip("/").replace("/", ".") if found else None


def lacks_in(text: str) -> list[Lack]:
    """Every error in a text that says that something is lacking, in order, each with its frames.

    Errors that were caught and only printed are among them. `position` tells which came last.
    """
    lacks = []
    frames: list[Frame] = []
    for line, position in _lines(text):
        if _TRACEBACK in line:
            frames = []
        if frame := _frame(line):
            frames.append(frame)
        elif lack := _lack(line):
            lacks.append(replace(lack, frames=tuple(frames), line=line.strip(), position=position))
            frames = []
        elif frames and not frames[-1].source and not _EXCEPTION.match(line):
            frames[-1] = replace(frames[-1], source=line.strip())
    return lacks


def _lines(text: str) -> Iterator[tuple[str, int]]:
    for found in re.finditer(r"\S.*", text):
        yield found[0][:_MAX_LINE], found.start()


def _frame(line: str) -> Frame | None:
    if _EXCEPTION.match(line):
        return None
    for pattern in _FRAMES:
        if found := pattern.search(line):
            return Frame(found["file"].replace("\\", "/"))
    return None


def _lack(line: str) -> Lack | None:
    if re.match(r"(?:-*> *)?\d* *(?:raise|if|elif|assert|except|f?[\"'])", line):
        return None  # Source code holds messages that were never raised.
    for kind, pattern in _PATTERNS:
        if found := pattern.search(line):
            parts = {key: value for key, value in found.groupdict().items() if value}
            module = parts.get("module", "")
            return Lack(
                kind,
                module="numpy" if module == "np" and kind == "attribute" else module,
                name=parts.get("name", ""),
                owner=parts.get("owner", ""),
                location=parts.get("location", "").replace("\\", "/"),
                is_circular="circular" in parts,
            )
    return None
