"""A fault -> the requirements that may cure it: on the provider first, and then on the caller."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

from gpufix.catalog.name_history import History, history_of
from gpufix.checks.imports.faults import Fault, Release
from gpufix.indexes.pages import Wheel
from gpufix.install.mending.releases import Direction, Nearest, Releases, general_name, upload_day
from gpufix.versions import matches, parsed_requirement, satisfiable, ver

_NO_WHEEL = "the index has no wheel of such a release for this machine and Python"


@dataclass(frozen=True)
class Cure:
    """One requirement to solve again with."""

    name: str
    specifier: str = ""
    #: Why it cannot be had here, as a clause. An old NumPy has no wheel for a new Python.
    obstacle: str | None = None

    @classmethod
    def at(cls, nearest: Nearest) -> Cure:
        """The cure that leads to a release."""
        return cls(nearest.wheel.name, nearest.specifier)

    def is_within(self, limit: str | None) -> bool:
        """Whether a limit on its package leaves room for it. None is one that allows no change."""
        return limit is not None and satisfiable(",".join(filter(None, (limit, self.specifier))))

    def is_below(self, version: str) -> bool:
        """Whether it allows only releases before this one."""
        return not self.is_within(f">={ver(version).public}")

    def __str__(self) -> str:
        return self.name + self.specifier


def cures_for(fault: Fault, releases: Releases) -> Iterator[Cure]:
    """The best first. The next is looked for only when it is asked for."""
    first = _on_provider(fault, releases)
    if first:
        yield first
    directions: tuple[Direction, ...] = ("newer", "older")
    if fault.provider is None:
        directions = ("newer",)
    elif first:  # A provider that is too new wants a newer caller, and the other way round.
        directions = ("newer",) if first.is_below(fault.provider.version) else ("older",)
    elif fault.caller and _day(fault.caller, releases) < _day(fault.provider, releases):
        directions = ("newer",)
    if second := _on_caller(fault, releases, directions):
        yield second


def _day(release: Release, releases: Releases) -> date:
    return upload_day(releases.wheel(*release))


def any_newer(release: Release, releases: Releases) -> Cure | None:
    """Where no file says which release mends a fault, the solver takes any later one."""
    newest = next(reversed(releases.of(release.name)), None)
    if newest is None or newest.version <= ver(release.version):
        return None
    return Cure(newest.name, f">{ver(release.version).public}")


def _on_provider(fault: Fault, releases: Releases) -> Cure | None:
    if fault.requirement:
        requirement = parsed_requirement(fault.requirement)
        cure = _if_built(requirement.name, str(requirement.specifier), releases)
        return _with_module(cure, fault.wanted, releases) if fault.kind == "package" else cure
    if fault.provider is None:
        return None
    name, version = fault.provider
    history = history_behind(fault)
    if history and not matches(history.specifier, ver(version).public):
        cure = _if_built(name, history.specifier, releases)
        newest = history.newest_python
        if cure.obstacle and newest and ver(newest) < ver(releases.machine.python.rstrip("t")):
            return replace(cure, obstacle=f"that takes Python {newest} or older")
        return cure

    def has_it(wheel: Wheel) -> bool | None:
        return releases.has(wheel, fault.wanted, fault.keyword)

    own = releases.wheel(name, version)
    if own and has_it(own):  # Its files show nothing wrong, so nor would another release's.
        return None
    nearest = releases.nearest(name, version, has_it)
    return Cure.at(nearest) if nearest else None


def history_behind(fault: Fault) -> History | None:
    """The provider's releases that have a name, where the matrices say. No file shows np.float."""
    history = None if fault.keyword else history_of(fault.wanted)
    if history is None or fault.provider is None:
        return None
    is_its_own = general_name(history.distribution) == general_name(fault.provider.name)
    return history if is_its_own else None


def _if_built(name: str, specifier: str, releases: Releases) -> Cure:
    """With no wheel of any release, the package is unread, or needs no compiler."""
    wheels = releases.of(name)
    has_wheel = not wheels or any(matches(specifier, str(each.version)) for each in wheels)
    return Cure(general_name(name), specifier, None if has_wheel else _NO_WHEEL)


def _with_module(cure: Cure, module: str, releases: Releases) -> Cure:
    """A package to add, from before it dropped the module, as setuptools did pkg_resources."""
    wheels = releases.of(cure.name)
    if not wheels or not is_dropped(module, None, wheels[-1], releases):
        return cure

    def has_it(wheel: Wheel) -> bool | None:
        return releases.has(wheel, module)

    nearest = releases.nearest(cure.name, str(wheels[-1].version), has_it)
    if nearest is None:
        return cure
    return replace(cure, specifier=",".join(filter(None, (cure.specifier, nearest.specifier))))


def is_dropped(dotted: str, keyword: str | None, wheel: Wheel, releases: Releases) -> bool:
    """Whether a wheel lacks a name, and is not one that leaves its modules to its requirements."""
    if not releases.lacks(wheel, dotted, keyword):
        return False
    if releases.has(wheel, dotted.partition(".")[0]):
        return True
    declared = releases.declared(wheel)
    return bool(declared and all("extra" in str(each.marker) for each in declared.requirements))


def _on_caller(fault: Fault, releases: Releases, directions: tuple[Direction, ...]) -> Cure | None:
    """The caller's nearest release whose module no longer asks for it."""
    if fault.caller is None or not fault.wanted or fault.kind == "library":
        return None
    name, version = fault.caller
    if fault.kind == "built-for":
        return None if directions == ("older",) else any_newer(fault.caller, releases)
    word = fault.keyword or fault.wanted.rpartition(".")[2]

    def does_without(wheel: Wheel) -> bool:
        return releases.mentions(wheel, fault.caller_module, word) is False

    own = releases.wheel(name, version)
    if own and does_without(own):
        return None
    nearest = releases.nearest(name, version, does_without, directions)
    return Cure.at(nearest) if nearest else None
