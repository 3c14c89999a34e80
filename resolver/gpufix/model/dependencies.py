"""The seam between the solver and whatever knows what packages require."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from packaging.requirements import Requirement


class Stub(NamedTuple):
    """A release that the index does not have, given by its metadata alone."""

    name: str
    version: str
    requirements: tuple[str, ...] = ()


@dataclass(frozen=True)
class Query:
    """Requirements to be solved together. The earlier ones get the newer releases."""

    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    #: Offered beside the index's releases. Each has a local tag, so it wins within its release.
    stubs: tuple[Stub, ...] = ()
    #: Names with the versions that stay wherever they can.
    preferred: tuple[tuple[str, str], ...] = ()
    #: Each replaces every other requirement on its package.
    overrides: tuple[str, ...] = ()


@dataclass(frozen=True)
class Graph:
    """The solution of a query."""

    versions: Mapping[str, str] = field(default_factory=dict)
    #: Package -> the packages that require it.
    users: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: The packages whose chosen release has no wheel for the machine.
    sources: frozenset[str] = frozenset()
    #: The packages, folders and URLs whose own requirements had no say.
    unread: frozenset[str] = frozenset()
    #: The packages that were held back, since a newer release has no wheel for the machine.
    held_for_wheels: frozenset[str] = frozenset()
    #: The packages that had to be later than the request's date.
    late: frozenset[str] = frozenset()

    def dependents(self, name: str) -> list[str]:
        """Every package that leads to `name`, the nearest first."""
        reached = [name]
        for each in reached:
            reached += [user for user in self.users.get(each, ()) if user not in reached]
        return reached[1:]


class Conflict(NamedTuple):
    """A query has no solution."""

    #: The index's own account. It may be quoted, and nothing is ever read from it.
    explanation: str = ""


class Declared(NamedTuple):
    """What the metadata of a release says."""

    requirements: Sequence[Requirement] = ()
    #: None where the metadata could not be had.
    extras: frozenset[str] | None = None


class Dependencies(Protocol):
    """A source of dependency graphs. Each method raises SourceError if the index is unreadable."""

    def graph(self, query: Query) -> Graph | Conflict:
        """Solve a query."""

    def newest(self, lines: Iterable[str]) -> Mapping[str, str]:
        """Each requirement -> the newest release that it allows, if the index has any."""

    def declared(self, releases: Mapping[str, str]) -> Mapping[str, Declared]:
        """The metadata of one release of each package."""
