"""Pairs of distributions that have installed different libraries at one path."""

from __future__ import annotations

import base64
import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpufix.environment.distributions import InstalledDistribution, size_of


@dataclass(frozen=True)
class Overlap:
    """Two distributions that own the same files. No installer objects to that."""

    one: InstalledDistribution
    other: InstalledDistribution
    paths: tuple[Path, ...]

    def rival_of(self, name: str) -> InstalledDistribution | None:
        """The other of the two, if `name` is one of them."""
        return {self.one.name: self.other, self.other.name: self.one}.get(name)

    @cached_property
    def winner(self) -> InstalledDistribution | None:
        """The one whose files are all in place. None if they are mixed, or gone."""
        if not self.paths:
            return None
        fitting = [
            each
            for each in (self.one, self.other)
            if all(size_of(path) == each.libraries[path].size for path in self.paths)
        ]
        if len(fitting) == 2:
            smallest = min(self.paths, key=lambda path: self.one.libraries[path].size)
            found = _recorded_hash(smallest)
            fitting = [each for each in fitting if each.libraries[smallest].hash == found]
        return fitting[0] if fitting else None


def find_overlaps(distributions: Iterable[InstalledDistribution]) -> list[Overlap]:
    """Every such pair. Identical copies of one library do not count."""
    owners: dict[Path, list[InstalledDistribution]] = {}
    for distribution in distributions:
        for path, file in distribution.libraries.items():
            if file.hash:
                owners.setdefault(path, []).append(distribution)
    shared: dict[tuple[InstalledDistribution, InstalledDistribution], list[Path]] = {}
    for path, each in owners.items():
        for one, other in itertools.combinations(each, 2):
            if one.libraries[path] != other.libraries[path]:
                shared.setdefault((one, other), []).append(path)
    return [Overlap(*pair, tuple(paths)) for pair, paths in shared.items()]


def _recorded_hash(path: Path) -> str:
    """A file's hash, as RECORD writes it."""
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return ""
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
