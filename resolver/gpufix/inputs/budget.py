"""How much one request may make gpufix read, however its files include and repeat each other."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from gpufix.errors import InputError
from gpufix.files import MAX_BYTES
from gpufix.inputs.lines import Line

_MAX_REQUIREMENTS = 50_000
#: Requirements and their markers, without comments and hashes, which cost little to read.
_MAX_TEXT = 2 << 20
_MAX_LINES = 500_000
_MAX_OPTIONS = 500_000
_MAX_FILES = 200


@dataclass
class Budget:
    """What has been read so far. Each method raises InputError once a limit is passed."""

    #: What a message blames: the file that includes the others, or the request.
    whole: Path | str
    _files: int = 0
    _characters: int = 0
    _lines: int = 0
    _options: int = 0
    _requirements: int = 0
    _text: int = 0

    def count_file(self, text: str) -> None:
        """Count a file's text, before it is parsed."""
        self._files += 1
        self._characters += len(text)
        self._lines += text.count("\n")
        self._check(self._files, _MAX_FILES, f"{_MAX_FILES} files")
        self._check(self._characters, MAX_BYTES, f"{MAX_BYTES >> 20} MiB")
        self._check(self._lines, _MAX_LINES, f"{_MAX_LINES} lines")

    def count_options(self, number: int) -> None:
        """Count a line's options, such as its hashes."""
        self._options += number
        self._check(self._options, _MAX_OPTIONS, f"{_MAX_OPTIONS} options")

    def count_line(self, line: Line) -> None:
        """Count a requirement, or any other statement."""
        self._requirements += 1
        self._text += len(line.text) + len(line.marker or "")
        self._check(self._requirements, _MAX_REQUIREMENTS, f"{_MAX_REQUIREMENTS} requirements")
        self._check(self._text, _MAX_TEXT, f"{_MAX_TEXT >> 20} MiB of requirements")

    def _check(self, used: int, limit: int, words: str) -> None:
        if used > limit:
            raise InputError(f"{self.whole} comes to more than the limit of {words}")
