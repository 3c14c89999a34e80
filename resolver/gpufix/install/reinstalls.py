"""Putting back whatever shares a file with a package that a plan removes, whoever installed it.

An installer deletes every file that a package lists, and still counts the others as installed. So
each of those is removed too, and then installed afresh.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpufix import config
from gpufix.environment import InstalledDistribution, distributions
from gpufix.environment.conda_records import CondaRecord, conda_records
from gpufix.environment.sharing import deleted_with, needed_files
from gpufix.errors import ResolveError
from gpufix.install import conda
from gpufix.install.pip import PipSteps
from gpufix.install.settings import Settings
from gpufix.install.step import Step
from gpufix.model import Finding, Placement, UnmanagedRequirement
from gpufix.versions import matches, ver


def with_shared_wheels(placement: Placement, settings: Settings) -> Placement:
    """The placement, with the wheels that its removals would damage. Raises ResolveError."""
    while damaged := _damaged_wheels(placement, settings):
        for distribution in damaged:
            placement = _installed_afresh(distribution, placement, settings)
    return placement


def _damaged_wheels(placement: Placement, settings: Settings) -> list[InstalledDistribution]:
    present = placement.existing
    if present is None or present.prefix is None:
        return []
    removed = _named(list(PipSteps(settings, placement, "python").removals()), "remove")
    unlinked = _named(list(conda.removal(settings, placement)), "conda-remove")
    if not removed and not unlinked:
        return []
    installed = distributions(present.path)
    deleted = deleted_with(installed[name] for name in removed if name in installed)
    leaving = {*removed, *(build.name for build in placement.changed)}
    for record in conda_records(present.prefix) if unlinked else ():
        if record.name in unlinked:
            deleted |= record.files
            leaving |= record.distributions
    staying = (each for name, each in installed.items() if name not in leaving)
    wheels = (each for each in staying if not each.is_from_conda)
    return [each for each in wheels if not deleted.isdisjoint(needed_files(each))]


def _installed_afresh(
    distribution: InstalledDistribution, placement: Placement, settings: Settings
) -> Placement:
    name = distribution.name
    placement = replace(placement, removed=(*placement.removed, name), kept=placement.kept - {name})
    build = next((b for b in placement.pinned if b.name == name), None)
    if build and (build in placement.pinned or build.origin != "pypi"):
        return placement
    version = build.version if build else (placement.pins or {}).get(name, distribution.version)
    for other in placement.others:
        is_located = "://" in other.arguments[-1]
        if other.project == name and (is_located or not matches(other.specifier, version)):
            return placement  # The request itself says what takes its place.
    if distribution.is_direct or ver(version).local:
        raise ResolveError(settings.machine, (_irreplaceable(distribution),))
    again = UnmanagedRequirement((f"{name}=={version}",), name, f"=={version}", project=name)
    return replace(placement, others=(*placement.others, again))


def _irreplaceable(distribution: InstalledDistribution) -> Finding:
    name = distribution.name
    summary = f"{name} {distribution.version} shares its files with a package that must be removed"
    why = "it did not come from the index, so it could not be installed again"
    fix = f"uninstall {name}, run this command again, and then install {name} from where you got it"
    return Finding("package-clash", "fail", summary, (why,), (fix,))


def with_shared_conda(steps: list[Step], placement: Placement, settings: Settings) -> list[Step]:
    """The steps, with conda linking again those of its packages that pip's removals damage."""
    present, removed = placement.existing, _named(steps, "remove")
    if present is None or present.prefix is None or not (present.is_conda and removed):
        return steps
    install = next((step for step in steps if step.kind == "conda-install"), None)
    planned = {spec.partition("=")[0] for spec in install.wanted} if install else set()
    installed, unlinked = distributions(present.path), _named(steps, "conda-remove")
    deleted = deleted_with(installed[name] for name in removed if name in installed)
    staying = [record for record in conda_records(present.prefix) if record.name not in unlinked]
    touched = [record for record in staying if not deleted.isdisjoint(record.files)]
    damaged = [record for record in touched if _is_wanted(record, planned, removed)]
    leaving = [record for record in staying if _is_copy_of(record, removed - planned)]
    if not damaged and not leaving:
        return steps
    names = tuple(record.name for record in damaged)
    remove = (settings.conda, "remove", "--yes", "--force", "--prefix", present.prefix)
    unwanted = dict.fromkeys([*names, *(record.name for record in leaving)])
    removal = Step("conda-remove", remove, wanted=tuple(unwanted))
    again = [] if install or not damaged else [_same_again(damaged, present.prefix, settings)]
    if install:  # It may need other versions of them.
        fuller = replace(install, wanted=(*install.wanted, *(n for n in names if n not in planned)))
        steps = [fuller if step is install else step for step in steps]
    at = [step.kind for step in steps].index("remove")
    # pip trips over what is left of conda's metadata, but needs its own if that is in one folder.
    is_pip_first = any(_shares_metadata(record, deleted) for record in (*damaged, *leaving))
    removals = [steps[at], removal] if is_pip_first else [removal, steps[at]]
    return [*steps[:at], *removals, *again, *steps[at + 1 :]]


def _is_copy_of(record: CondaRecord, removed: set[str]) -> bool:
    """pip leaves behind the files that conda's recipe added, and conda would bring the rest back.

    conda's tensorflow holds nothing, and requires tensorflow-base, which holds the distribution.
    """
    if record.distributions:
        return record.distributions <= removed
    return record.name in removed and not record.files


def _shares_metadata(record: CondaRecord, deleted: set[str]) -> bool:
    return any(path.endswith("METADATA") for path in deleted & record.files)


def _is_wanted(record: CondaRecord, planned: Collection[str], removed: Collection[str]) -> bool:
    """conda's own copy of what is removed comes back only if the plan asks conda for it."""
    return record.name in planned or record.distributions.isdisjoint(removed)


def _same_again(records: Sequence[CondaRecord], prefix: str, settings: Settings) -> Step:
    options = []
    for channel in dict.fromkeys(record.channel or "conda-forge" for record in records):
        if mirror := settings.sources.get("conda"):
            channel = f"{mirror}/{channel.rpartition('/')[2]}"
        options += ["-c", config.without_login(channel)]
    specs = tuple(f"{record.name}={record.version}={record.build}" for record in records)
    program = (settings.conda, "install", "--yes", "--prefix", prefix)
    return Step("conda-install", program, tuple(options), specs)


def _named(steps: Sequence[Step], kind: str) -> set[str]:
    return {name for step in steps if step.kind == kind for name in step.names}
