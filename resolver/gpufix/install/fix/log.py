"""The file that holds what the installers said during the last repair of an environment."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable

from gpufix import config
from gpufix.redaction import redacted


class InstallLog:
    """It is begun with its first line. A log that cannot be written stops no repair."""

    def __init__(self, prefix: str, say: Callable[[str], None]) -> None:
        name = hashlib.sha256(os.fsencode(prefix)).hexdigest()[:12]
        self._path = config.cache_folder() / "logs" / f"install-{name}.log"
        self._say, self._is_begun = say, False

    def write(self, line: str) -> None:
        """Add a line, less any credential."""
        with contextlib.suppress(OSError):
            if not self._is_begun:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.unlink(missing_ok=True)
                self._is_begun = True
                self._say(f"the installer's output goes to {self._path}")
            with self._path.open("a", encoding="utf-8") as file:
                file.write(f"{redacted(line)}\n")
