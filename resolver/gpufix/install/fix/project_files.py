"""A project's files in a transaction. The user may edit them, or move the environment, at any time.

So one is put back only while it holds what the repair wrote.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from gpufix.environment.journal import Journal
from gpufix.install.fix import disk
from gpufix.install.fix.backup import Backup
from gpufix.install.fix.footprint import fingerprint


class ProjectFiles:
    """The files that `journal` lists, as they are now."""

    def __init__(self, journal: Journal, backup: Backup) -> None:
        self.journal, self.backup = journal, backup
        self.paths = self._find()

    def edited(self) -> Iterator[Path]:
        """Those that hold neither what they did, nor what the repair wrote."""
        for key, path in self.paths.items():
            if fingerprint(path) not in (self.journal.before[key], self.journal.project[key]):
                yield path

    def restore(self) -> None:
        """Take back what the repair wrote."""
        stored = self.backup.stored()
        for key in self._as_written(self.paths):
            if key in stored:
                self.backup.put_back(stored[key], self.paths[key])
            else:
                disk.remove(self.paths[key])

    def _as_written(self, paths: dict[str, Path]) -> list[str]:
        written = self.journal.project
        return [key for key, path in paths.items() if fingerprint(path) == written[key]]

    def _find(self) -> dict[str, Path]:
        """An environment that was moved may have left its project behind. A copy has its own."""
        was_moved = self.journal.site and not os.path.exists(self.journal.site)
        left_behind = self._seen_from(Path(self.journal.site))
        if was_moved and self._as_written(left_behind):
            return left_behind
        return self._seen_from(self.backup.base)

    def _seen_from(self, site: Path) -> dict[str, Path]:
        return {key: Path(os.path.normpath(site / key)) for key in self.journal.project}
