"""Whether the distributions that have no GPU code are still in place, and are their own."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from gpufix.checks.inventory import Inventory
from gpufix.checks.verdict import Verdict, listed
from gpufix.environment import InstalledDistribution
from gpufix.environment.gpu_files import is_test_file
from gpufix.environment.overlaps import Overlap
from gpufix.model import Finding

#: Images delete these by hand once everything is installed.
_INSTALLERS = ("pip", "setuptools", "wheel")
#: How many of a distribution's modules are looked for.
_SAMPLE = 9


def check_others(inventory: Inventory, earlier: Sequence[Verdict]) -> Iterator[Verdict]:
    """The faults of every distribution that no other check has looked at."""
    covered = {part.name for each in inventory.packages for part in inventory.parts_of(each.name)}
    covered.update(name for each in earlier for name in (*each.packages, *each.remove))
    others = {
        name: each
        for name, each in inventory.distributions.items()
        if name not in covered and _is_checked(each, inventory)
    }
    gone = [each for each in others.values() if _is_gone(each)]
    yield from (_lost(each, inventory) for each in gone)
    for overlap in inventory.overlaps:
        if all(each.name in others and each not in gone for each in (overlap.one, overlap.other)):
            yield from _clash(overlap, inventory)


def _is_checked(distribution: InstalledDistribution, inventory: Inventory) -> bool:
    """conda keeps a wheel's RECORD, and moves its files. Twins and runtimes have other checks."""
    known, name = inventory.catalog.packages, distribution.name
    if distribution.is_from_conda or name in _INSTALLERS or known.runtime_library(name):
        return False
    return not any(map(inventory.find, known.twins(name)))


def _is_gone(distribution: InstalledDistribution) -> bool:
    """Whether most of its modules are. A slimmed image may keep only their bytecode."""
    names = [name for name in distribution.modules if not is_test_file(name)]
    paths = [f"{distribution.site}/{name}" for name in names[:: len(names) // _SAMPLE + 1]]
    gone = [path for path in paths if not os.path.exists(path) and not os.path.exists(f"{path}c")]
    if 2 * len(gone) <= len(paths):
        return False
    # Only the whole of it counts, since images also drop the larger parts of some packages.
    first = min(names, key=lambda name: (name.count("/"), not name.endswith("__init__.py")))
    return not any((distribution.site / name).exists() for name in (first, f"{first}c"))


def _lost(distribution: InstalledDistribution, inventory: Inventory) -> Verdict:
    name = distribution.name
    evidence = ["removing a package deletes the files that it shares with another"]
    if users := inventory.users_of(name):
        evidence.append(f"it is required by {listed(users)}")
    summary = f"{name} {distribution.version} is listed, but its files are gone"
    finding = Finding("package-broken", "fail", summary, tuple(evidence))
    return Verdict(finding, (name,), True, "has lost its files", is_final=True, bars_running=True)


def _clash(overlap: Overlap, inventory: Inventory) -> Iterator[Verdict]:
    """Of two builds of one project, such as OpenCV's, the last serves for both. Others do not."""
    winner = overlap.winner
    loser = overlap.rival_of(winner.name) if winner else None
    if winner is None or loser is None or overlap.are_twins:
        return
    summary = f"{winner.name} {winner.version} has overwritten part of {loser.name} {loser.version}"
    evidence = [f"both own {listed((path.name for path in overlap.paths), 3)}"]
    for each in (loser, winner):
        if users := inventory.users_of(each.name):
            evidence.append(f"{each.name} is required by {listed(users)}")
    fix = "they cannot share an environment: uninstall both, and install the one that you need"
    finding = Finding("package-clash", "fail", summary, tuple(evidence), (fix,))
    yield Verdict(finding, (loser.name,), bars_running=True)
