"""Pairs of distributions that have installed different files at one path."""

from __future__ import annotations

import base64
import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from gpufix.environment.distributions import InstalledDistribution, RecordedFile, size_of

Key = TypeVar("Key")
Pair = tuple[InstalledDistribution, InstalledDistribution]


@dataclass(frozen=True)
class Overlap:
    """Two distributions that own the same files. No installer objects to that."""

    one: InstalledDistribution
    other: InstalledDistribution
    #: The libraries in which they differ; or, where there are none, the Python files.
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
            if all(size_of(path) == _recorded(each, path).size for path in self.paths)
        ]
        if len(fitting) == 2:
            smallest = min(self.paths, key=lambda path: _recorded(self.one, path).size)
            found = _recorded_hash(smallest)
            fitting = [each for each in fitting if _recorded(each, smallest).hash == found]
        return fitting[0] if fitting else None

    @property
    def are_twins(self) -> bool:
        """Whether they are two builds of one project, by having most of their modules in common."""
        own, theirs = self.one.modules.keys(), self.other.modules.keys()
        return 2 * len(own & theirs) >= min(len(own), len(theirs))


def find_overlaps(distributions: Iterable[InstalledDistribution]) -> list[Overlap]:
    """Every such pair. Identical copies of a file do not count."""
    distributions = list(distributions)
    shared = _differing(distributions, lambda each: each.libraries)
    for pair, names in _differing(distributions, lambda each: each.modules).items():
        # The members of a namespace package each bring an __init__.py, and any of them will do.
        is_namespace = all(name.endswith("__init__.py") for name in names)
        if pair not in shared and not is_namespace and pair[0].site == pair[1].site:
            shared[pair] = [pair[0].site / name for name in names]
    return [Overlap(*pair, tuple(paths)) for pair, paths in shared.items()]


def _differing(
    distributions: Iterable[InstalledDistribution],
    files_of: Callable[[InstalledDistribution], Mapping[Key, RecordedFile]],
) -> dict[Pair, list[Key]]:
    owners: dict[Key, list[InstalledDistribution]] = {}
    for distribution in distributions:
        for key, file in files_of(distribution).items():
            if file.hash:
                owners.setdefault(key, []).append(distribution)
    shared: dict[Pair, list[Key]] = {}
    for key, each in owners.items():
        for one, other in itertools.combinations(each, 2):
            if files_of(one)[key] != files_of(other)[key]:
                shared.setdefault((one, other), []).append(key)
    return shared


def _recorded(distribution: InstalledDistribution, path: Path) -> RecordedFile:
    if path in distribution.libraries:
        return distribution.libraries[path]
    return distribution.modules[path.relative_to(distribution.site).as_posix()]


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
