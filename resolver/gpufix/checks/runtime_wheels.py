"""The `nvidia-*` wheels that a package uses: missing, damaged, overwritten or off its pin."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix.binaries import damage_of, linux_name
from gpufix.checks.integrity import changed_files, is_gone
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.prerequisites import TOOLKIT
from gpufix.checks.verdict import Verdict, listed
from gpufix.environment import InstalledDistribution
from gpufix.model import Finding
from gpufix.versions import matches, satisfiable, ver

_TOPIC = "runtime wheels"


def _declared(root: InstalledPackage, inventory: Inventory) -> dict[str, Requirement]:
    """conda's builds take their libraries from conda, whatever their metadata says."""
    if root.installed.conda_channel:
        return {}
    return {canonicalize_name(each.name): each for each in inventory.requirements(root.name)}


def pins(root: InstalledPackage, inventory: Inventory) -> dict[str, Requirement]:
    """The runtime wheels that a framework requires, by name."""
    named = _declared(root, inventory)
    if toolkit := named.get(TOOLKIT):
        for each in inventory.requirements(TOOLKIT, toolkit.extras):
            named[canonicalize_name(each.name)] = each
    known = inventory.catalog.packages
    return {name: pin for name, pin in named.items() if known.runtime_library(name)}


def pinned_wheels(root: InstalledPackage, inventory: Inventory) -> list[InstalledDistribution]:
    """Those of them that are installed."""
    names = [name for name in pins(root, inventory) if name in inventory.distributions]
    return [inventory.distributions[name] for name in names]


def check_wheels(package: InstalledPackage, inventory: Inventory) -> list[Verdict]:
    """What is wrong with each wheel that it uses. One off its pin fails if it lacks a symbol."""
    wheels = _wheels_of(package, inventory).items()
    faults = (_fault(package, name, pin, inventory) for name, pin in wheels)
    found = [*filter(None, faults), *_without_toolkit(package, inventory)]
    has_conflict = any(verdict.finding.id == "library-conflict" for verdict in found)
    if has_conflict and (lacking := _unresolved(package)):
        for index, verdict in enumerate(found):
            if verdict.finding.id == "library-conflict":
                found[index] = verdict.changed(status="fail").with_evidence([lacking])
    return found


def _wheels_of(package: InstalledPackage, inventory: Inventory) -> dict[str, Requirement]:
    """A framework's pins. Any other package is held to the wheels that supply its libraries."""
    if package.is_root:
        return {**_linker_floor(package, inventory), **pins(package, inventory)}
    used = {path.resolve() for each in package.vital_linkages for path in each.supplied}
    major, wheels = package.build.cuda_major, {}
    for name, wheel in inventory.distributions.items():
        is_for_its_cuda = (
            used and major and inventory.catalog.packages.runtime_cuda_major(name) == major
        )
        if is_for_its_cuda and any(path.resolve() in used for path in wheel.libraries):
            wheels[name] = Requirement(f"{name}=={wheel.version}")
    return {**wheels, **_cudnn_floor(package, wheels, inventory)}


def _cudnn_floor(
    package: InstalledPackage, wheels: Collection[str], inventory: Inventory
) -> dict[str, Requirement]:
    """The GPU extra's cuDNN, where an earlier minor version is used. XLA refuses that one."""
    if not inventory.loading(package.name).extra or not inventory.wants_gpu(package.package):
        return {}
    known = inventory.catalog.packages
    found: dict[str, Requirement] = {}
    for asked in inventory.gpu_requirements(package.name):
        name = canonicalize_name(asked.name)
        if name in wheels and known.runtime_library(name) == "libcudnn":
            used = ver(inventory.distributions[name].version)
            if not satisfiable(f"{asked.specifier},<{used.major}.{used.minor + 1}"):
                found[name] = Requirement(f"{name}{asked.specifier}")
    return found


def _linker_floor(root: InstalledPackage, inventory: Inventory) -> dict[str, Requirement]:
    """NVIDIA's wheels ask for any nvJitLink, and need one that is as new as their own CUDA."""
    known, cuda, major = inventory.catalog.packages, root.build.cuda, root.build.cuda_major
    return {
        name: Requirement(f"{name}>={cuda},<{major + 1}")
        for wheel in pinned_wheels(root, inventory)
        for name in wheel.required_names
        if major and known.runtime_library(name) == "libnvJitLink"
    }


def _without_toolkit(root: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """With that package gone or replaced, nothing says which wheels the framework needs."""
    toolkit = _declared(root, inventory).get(TOOLKIT) if root.libraries.missing else None
    version = inventory.environment.version_of(TOOLKIT)
    if toolkit and not (version and matches(str(toolkit.specifier), version)):
        finding = _finding(root, "library-missing", True, f"{toolkit} is not installed")
        yield Verdict(finding, (root.name,), True, install=(str(toolkit),), topic=_TOPIC)


def _finding(package: InstalledPackage, id: str, fails: bool, evidence: str) -> Finding:
    what = "lacks" if id == "library-missing" else "has other versions of"
    summary = f"{package.label} {what} NVIDIA libraries that it needs"
    return Finding(id, "fail" if fails else "warn", summary, (evidence,))


def _unresolved(root: InstalledPackage) -> str | None:
    libraries = root.libraries
    if libraries.missing or libraries.damaged:
        return None
    for elf in libraries.loaded.values():
        is_cuda = elf.soname.startswith(("libtorch_cuda", "libcu"))
        if is_cuda and (symbols := libraries.unresolved(elf)):
            return f"{elf.path.name} needs {listed(symbols, 2)[:200]}, which they lack"
    return None


def _is_vital(package: InstalledPackage, stem: str, inventory: Inventory) -> bool:
    """Whether a fault of that library would stop it, though its import may link all the same."""
    if any(linux_name(name).startswith(stem) for name in package.libraries.missing):
        return True
    # Paddle opens its libraries by name, once it uses a GPU; torch links them.
    opens_later = package.package.gpu_only or not package.elves
    return opens_later and inventory.wants_gpu(package.package)


def _fault(
    package: InstalledPackage, name: str, pin: Requirement, inventory: Inventory
) -> Verdict | None:
    wheel = inventory.distributions.get(name)
    stem = inventory.catalog.packages.runtime_library(name) or ""
    is_vital = _is_vital(package, stem, inventory)

    def verdict(id: str, fails: bool, evidence: str, *remove: str) -> Verdict:
        finding = _finding(package, id, fails, evidence)
        return Verdict(
            finding, (package.name,), True, None, remove, (str(pin),), "gpu", topic=_TOPIC
        )

    if wheel is None:
        return verdict("library-missing", is_vital, f"{pin} is not installed")
    # An older library that links is seen to work, except cuDNN, whose version torch checks.
    is_touchy = is_vital or stem == "libcudnn"
    if damage := _damage(wheel):
        path, fault = damage
        # Images drop libraries that they never call, and nobody cuts one short on purpose.
        fails = is_touchy or not is_gone(path)
        return verdict("library-missing", fails, f"{name} is listed, but {path} {fault}", name)
    if overwritten := _overwritten(wheel, inventory):
        path, rival = overwritten
        evidence = f"{rival.name} {rival.version} has overwritten the {path.name} of {name}"
        leaving = [name] if _is_required(rival.name, inventory) else [name, rival.name]
        clash = verdict("library-conflict", True, evidence, *leaving)
        reason = "is for another CUDA than its neighbours"
        return clash if package.is_root else _giving_way(clash, reason)
    if package.is_root and (grown := _grown(wheel)):
        evidence = f"{grown} is not the file that {name} installed"
        return verdict("library-conflict", False, evidence, name)
    if matches(str(pin.specifier), wheel.version):
        return None
    fails = is_touchy and satisfiable(f"{pin.specifier},>{wheel.version}")
    off_pin = verdict(
        "library-conflict", fails, f"it needs {pin}, and {wheel.version} is installed"
    )
    holders = [
        each for each in inventory.packages if each.is_root and name in pins(each, inventory)
    ]
    if holders and not package.is_root:
        reason = f"needs a later {name} than {holders[0].name} allows"
        return replace(_giving_way(off_pin, reason), needs_metadata=True)
    return off_pin


def _is_required(wheel: str, inventory: Inventory) -> bool:
    """Whether a package requires it, as xgboost does its NCCL, so that it must stay."""
    known = inventory.catalog.packages
    return not all(map(known.runtime_library, inventory.users_of(wheel)))


def _giving_way(clash: Verdict, reason: str) -> Verdict:
    """The other wheel may be a framework's, so it stays, and the package is replaced."""
    return replace(clash, replace=reason, remove=(), install=(), disproved_by=None)


def _damage(wheel: InstalledDistribution) -> tuple[Path, str] | None:
    """Its first library that is gone or cut short, and what has happened to it."""
    for path, file in wheel.libraries.items():
        if fault := damage_of(path, file.size):
            return path, fault
    return None


def _overwritten(
    wheel: InstalledDistribution, inventory: Inventory
) -> tuple[Path, InstalledDistribution] | None:
    """A library of it that another wheel has written over, and that wheel."""
    for overlap in inventory.overlaps:
        rival = overlap.rival_of(wheel.name)
        if rival and overlap.winner is not wheel:
            return overlap.paths[0], rival
    return None


def _grown(wheel: InstalledDistribution) -> Path | None:
    """A library that is larger than it was installed. A smaller one has only been stripped."""
    changed = changed_files(wheel)
    return next((p for p in changed if p.stat().st_size > wheel.libraries[p].size), None)
