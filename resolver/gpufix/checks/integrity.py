"""Whether a package's own files are the ones that get imported, are all there, and are its own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpufix.binaries import damage_of
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.verdict import Verdict, listed
from gpufix.environment import InstalledDistribution
from gpufix.environment.conda_damage import damaged_packages
from gpufix.environment.distributions import size_of
from gpufix.environment.gpu_files import family_of, is_test_file
from gpufix.environment.overlaps import Overlap
from gpufix.environment.packages import stated_version
from gpufix.model import Finding

#: What a slimmed image leaves out beside the tests, and torch's test libraries by other names.
_DISPENSABLE = re.compile(
    r"/(include|share|bin|docs?|examples?|benchmarks?)/|conftest\.py$"
    r"|lib(aoti_custom_ops|backend_with_compiler|nnapi_backend)\."
)


def changed_files(distribution: InstalledDistribution) -> list[Path]:
    """Its libraries that are gone, or no longer of the size that they were installed with."""
    return [path for path, file in distribution.libraries.items() if size_of(path) != file.size]


def check_shadow(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """Whether another copy hides it. No install would cure that, so the verdict offers none."""
    for shadow in inventory.shadows:
        if shadow.module != package.package.module:
            continue
        theirs, ours = stated_version(shadow.winner), stated_version(shadow.own)
        # Installing into the user's site is the usual way to overrule a system's package.
        is_meant = theirs and (theirs == ours or shadow.overrules_system)
        finding = Finding(
            "package-clash",
            "warn" if is_meant else "fail",
            f"`import {shadow.module}` loads {shadow.winner}, which {shadow.cause}",
            (f"that is {theirs or 'no release'}; the environment's own is {shadow.own}",),
            (shadow.cure,),
        )
        yield Verdict(finding, (package.name,), is_final=not is_meant, bars_running=not is_meant)


def check_stale_records(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """Whether an earlier version has left its metadata behind."""
    if package.name not in inventory.distributions:
        return
    for stale in inventory.distributions[package.name].stale:
        summary = f"{stale.folder.name} is left over beside {package.installed.label}"
        evidence = "pip, and packages that ask for its version, may believe the stale one"
        finding = Finding(
            "package-broken", "warn", summary, (evidence,), (f"delete {stale.folder}",)
        )
        yield Verdict(finding)


def check_twins(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """Whether another distribution owns its files too, and which of them won."""
    overlaps = _overlaps_of(package, inventory)
    for overlap in overlaps:
        rival = overlap.rival_of(package.name)
        if rival is None:
            continue
        # If both are examined, the one that was overwritten reports it.
        if overlap.winner in (rival, None) or not inventory.find(rival.name):
            yield _clash(package, rival, overlap, inventory)
    twins = inventory.catalog.packages.twins(package.name)
    if twins and not overlaps and _has_left_its_folder(package, inventory):
        version = package.installed.version
        summary = f"{package.name} {version} is listed, but its files are not in place"
        reason = f"it shares them with {twins[0]}, and removing either one breaks the other"
        yield _broken("package-clash", summary, [reason], package)


def _overlaps_of(package: InstalledPackage, inventory: Inventory) -> list[Overlap]:
    """Releases of a framework's twins that have no library in common still share its modules."""
    found = [each for each in inventory.overlaps if each.rival_of(package.name)]
    own = inventory.distributions.get(package.name)
    if found or own is None or not package.is_root:
        return found
    twins = map(inventory.distributions.get, inventory.catalog.packages.twins(package.name))
    return [Overlap(own, twin, ()) for twin in twins if twin]


def _has_left_its_folder(package: InstalledPackage, inventory: Inventory) -> bool:
    """Whether a framework is listed, and its version file is gone or is another build's."""
    is_listed = package.is_root and package.name in inventory.distributions
    return is_listed and bool(package.installed.broken or not package.installed.variant)


def _clash(
    package: InstalledPackage, rival: InstalledDistribution, overlap: Overlap, inventory: Inventory
) -> Verdict:
    own, theirs = package.installed.label, f"{rival.name} {rival.version}"
    if overlap.winner is rival:
        summary = f"{theirs} has overwritten {own}"
        if inventory.is_cpu_twin(rival.name):
            summary += ", so it runs on the CPU"
    elif overlap.winner is None:
        summary = f"{own} and {theirs} have overwritten parts of each other"
    else:
        summary = f"{own} has overwritten {theirs}, and removing that one would break it"
    shared = listed((path.name for path in overlap.paths), 3) or package.package.module
    evidence = [f"both own {shared}"]
    if users := inventory.users_of(rival.name):
        evidence.append(f"{rival.name} is required by {listed(users)}")
    fails = _is_fatal(package, rival, overlap, inventory)
    is_lost = fails or overlap.winner is rival
    return Verdict(
        Finding("package-clash", "fail" if fails else "warn", summary, tuple(evidence)),
        (package.name,),
        curable=True,
        replace=f"shares its files with {rival.name}",
        remove=() if package.is_root else (rival.name,),  # A framework's cure removes its twin.
        is_final=is_lost,
        bars_running=is_lost,
    )


def _is_fatal(
    package: InstalledPackage, rival: InstalledDistribution, overlap: Overlap, inventory: Inventory
) -> bool:
    if overlap.winner is None or package.installed.broken:
        return True
    if inventory.is_cpu_twin(rival.name):
        # Whichever of two CPU and GPU twins won, it still works wherever it is meant to.
        return overlap.winner is rival and inventory.wants_gpu(package.package)
    return overlap.winner is rival or inventory.is_catalogued(package.name)


def check_files(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """Whether its libraries are whole. Tests and headers may be gone, and libraries stripped."""
    if package.installed.broken:
        summary = f"{package.label} is listed, but its files are gone"
        yield _broken("package-broken", summary, [], package)
        return
    damage = {
        path: fault
        for path, fault in package.libraries.damaged.items()
        if package.folder and package.folder in path.parents
    }
    for part in _own_distributions(package, inventory):
        damage.update(_damaged_libraries(part, package))
    evidence = [f"{path} {fault}" for path, fault in damage.items()]
    if evidence := list(_in_condas_packages(package, inventory)) or evidence:
        summary = f"{package.installed.label} has damaged files, as a stopped install leaves them"
        yield _broken("package-broken", summary, evidence[:4], package)


def _in_condas_packages(package: InstalledPackage, inventory: Inventory) -> Iterator[str]:
    """The damage that its import would meet, by the package of conda's that owns each file."""
    libraries = package.libraries
    lacking = {*libraries.missing, *(path.resolve().name for path in libraries.damaged)}
    if not lacking or not package.installed.conda_channel:
        return
    for owner in damaged_packages(inventory.interpreter.prefix):
        # What is missing is asked for as libz.so.1, and the file is libz.so.1.3.1.
        paths = [path for path in owner.files if path.name.startswith(tuple(lacking))]
        yield from (f"{path} {owner.files[path]}; it is {owner.name}'s" for path in paths)
        if paths and owner.cached:
            yield f"conda's cache is damaged too: delete {owner.cached} first, as `gpufix fix` does"


def check_modules(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """Whether a framework's Python files are there. Some are first needed by a training step."""
    if not package.is_root:
        return
    for distribution in _own_distributions(package, inventory):
        prefix, site = f"{package.package.module}/", str(distribution.site)
        modules = (n for n in distribution.files if n.endswith(".py") and n.startswith(prefix))
        gone = [
            name
            for name in modules
            if not os.path.exists(f"{site}/{name}") and not os.path.exists(f"{site}/{name}c")
            if not _is_dispensable(name)
        ]
        if gone:
            places = dict.fromkeys("/".join(name.split("/")[:2]) for name in gone)
            summary = f"{package.label} has lost {len(gone)} of its Python files"
            finding = Finding("package-broken", "fail", summary, (f"from {listed(places)}",))
            yield Verdict(finding, (package.name,), True, "has lost files", disproved_by="cpu")


def _own_distributions(
    package: InstalledPackage, inventory: Inventory
) -> list[InstalledDistribution]:
    """The records that describe the files which its import loads."""
    distribution = inventory.distributions.get(package.name)
    if distribution is None or (package.folder and distribution.site not in package.folder.parents):
        return []
    return inventory.parts_of(package.name)


def _is_dispensable(name: str) -> bool:
    return is_test_file(name) or bool(_DISPENSABLE.search(name))


def _damaged_libraries(
    distribution: InstalledDistribution, package: InstalledPackage
) -> Iterator[tuple[Path, str]]:
    names = {
        path: path.relative_to(distribution.code).as_posix() for path in distribution.libraries
    }
    present = {family_of(name) for path, name in names.items() if path.exists()}
    for path in changed_files(distribution):
        fault = damage_of(path, distribution.libraries[path].size)
        if fault is None or _is_dispensable(names[path]):
            continue
        has_alternative = family_of(names[path]) in present
        if not is_gone(path) or not _may_be_dropped(path, has_alternative, distribution, package):
            yield path, fault


def is_gone(path: Path) -> bool:
    """Whether a file has been deleted. One that is only out of reach has not."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _may_be_dropped(
    path: Path,
    has_alternative: bool,
    distribution: InstalledDistribution,
    package: InstalledPackage,
) -> bool:
    """Whether a healthy install can lack one of the libraries that it lists."""
    row = package.package
    if not row.binaries:
        # Images drop the builds for other CUDA levels, and plugins such as TensorRT's.
        has_gpu_file = any(file.accelerator for file in package.files)
        if has_alternative or (has_gpu_file and re.search("tensorrt|rocm|xpu", path.name)):
            return True
    is_named = any(map(path.match, (*row.binaries, *row.kernels)))
    # conda moves some libraries out of the package, and keeps the RECORD of the wheel.
    return (
        distribution.is_from_conda and not is_named and path.name not in package.libraries.missing
    )


def _broken(id: str, summary: str, evidence: list[str], package: InstalledPackage) -> Verdict:
    finding = Finding(id, "fail", summary, tuple(evidence))
    reason = package.installed.broken or "has damaged files"
    return Verdict(finding, (package.name,), True, reason, is_final=True, bars_running=True)
