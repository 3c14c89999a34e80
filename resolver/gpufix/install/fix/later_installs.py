"""Packages that somebody else installed during a repair, or after it was killed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

from gpufix.environment import InstalledDistribution
from gpufix.install.fix.destination import Destination
from gpufix.install.fix.footprint import Footprint, all_metadata, installed_footprint, name_of


def later_installs(
    destination: Destination, before: Collection[Path], planned: Collection[Path]
) -> list[Footprint]:
    """Those whose metadata is neither from `before` nor `planned`, and the new ones they need."""
    new = [each for each in all_metadata(destination) if each not in before]
    later = [each for each in new if each not in planned]
    if not any(each.suffix == ".json" for each in later):
        later = [each for each in later if not _is_condas(each)]
    old_names = set(map(name_of, before))
    whole = (each for each in new if each in planned and (each / "RECORD").exists())
    additions = {name_of(each): each for each in whole if name_of(each) not in old_names}
    return [installed_footprint(each, destination) for each in _with_needs(later, additions)]


def shared_lists(packages: Collection[Footprint], destination: Destination) -> set[Path]:
    """The files to which installing `packages` has added a line."""
    pth = destination.site / "easy-install.pth"
    lists = {".egg": pth, ".egg-link": pth, ".json": destination.prefix / "conda-meta/history"}
    return {lists[each.metadata.suffix] for each in packages if each.metadata.suffix in lists}


def _is_condas(metadata: Path) -> bool:
    """With no new record of conda's, such metadata is of a package that it had half linked."""
    return metadata.is_dir() and InstalledDistribution(metadata).is_from_conda


def _with_needs(packages: list[Path], others: Mapping[str, Path]) -> list[Path]:
    found, waiting = list(packages), list(packages)
    while waiting:
        for name in InstalledDistribution(waiting.pop()).required_names:
            if name in others and others[name] not in found:
                found.append(others[name])
                waiting.append(others[name])
    return found
