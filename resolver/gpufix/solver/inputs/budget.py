"""How much one request may make gpufix read, however its files include and repeat each other."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from gpufix.errors import InputError
from gpufix.files import MAX_BYTES

MAX_REQUIREMENTS = 50_000
_MAX_LINES = 500_000
_MAX_FILES = 200


@dataclass
class Budget:
    """What has been read so far. Each method raises InputError once a limit is passed."""

    #: What a message blames: the file that includes the others, or the request.
    whole: Path | str
    _files: int = 0
    _characters: int = 0
    _lines: int = 0
    _requirements: int = 0

    def count_file(self, text: str) -> None:
        """Count a file's text, before it is parsed."""
        self._files += 1
        self._characters += len(text)
        self._lines += text.count("\n")
        self._check(self._files, _MAX_FILES, f"{_MAX_FILES} files")
        self._check(self._characters, MAX_BYTES, f"{MAX_BYTES >> 20} MiB")
        self._check(self._lines, _MAX_LINES, f"{_MAX_LINES} lines")

    def count_requirements(self, number: int = 1) -> None:
        """Count requirements, or options that stand by themselves."""
        self._requirements += number
        self._check(self._requirements, MAX_REQUIREMENTS, f"{MAX_REQUIREMENTS} requirements")

    def _check(self, used: int, limit: int, words: str) -> None:
        if used > limit:
            raise InputError(f"{self.whole} comes to more than the limit of {words}")
