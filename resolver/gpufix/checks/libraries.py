"""Whether a package finds each native library that it links, or opens by name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from gpufix.binaries import linux_name
from gpufix.checks import library_copies, linkage, runtime_wheels, system_cuda
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.verdict import Verdict, listed, note
from gpufix.model import Finding
from gpufix.shell import library_variable
from gpufix.solver import compat
from gpufix.systems import installers
from gpufix.versions import is_patch_of, parsed_requirement, ver

#: Files that need these are for a GPU or a product that is simply not here.
_OTHER_RUNTIME = re.compile(r"(lib)?(amd|hip|roc|sycl|nvinfer|nvonnx)")


def check_libraries(package: InstalledPackage, inventory: Inventory) -> list[Verdict]:
    """All that its import loads, and all that its GPU code needs. A faulty wheel comes first."""
    if not package.package.binaries and not _runs_gpu_files(package, inventory):
        return []
    verdicts = runtime_wheels.check_wheels(package, inventory)
    if not any(verdict.failed for verdict in verdicts):
        verdicts += _missing_at_import(package, inventory)
        verdicts += _outdated(package)
    verdicts += _no_library_for_torch(package, inventory)
    verdicts += _missing_on_gpu(package, inventory)
    verdicts += _unreachable(package, inventory)
    verdicts += _no_alternative(package, inventory)
    verdicts += system_cuda.check_system(package, inventory)
    verdicts += library_copies.check_shadows(package)
    if verdicts or package.package.host_match:  # A companion's pass is that of `check_host`.
        return verdicts
    return [_all_found(package, inventory)]


def _runs_gpu_files(package: InstalledPackage, inventory: Inventory) -> bool:
    """Whether it has files for the GPU that it is to use here."""
    if not package.files or not package.build.is_gpu or not inventory.wants_gpu(package.package):
        return False
    return package.build.accelerator == linkage.accelerator_for(package, inventory)


def _missing_at_import(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    libraries = package.libraries
    lacking = [*libraries.missing, *(path.name for path in libraries.damaged)]
    if not lacking:
        return
    evidence = [f"{user} needs {name}" for name, user in libraries.missing.items()]
    evidence += [f"{path} {fault}" for path, fault in libraries.damaged.items()]
    is_vital = any(map(library_copies.VITAL.match, map(linux_name, lacking)))
    supply = system_cuda.to_supply(package, inventory) if is_vital else None
    system = inventory.machine.os
    fix = f"install it with {installers(system)}, or add its folder to {library_variable(system)}"
    summary = f"{package.label} cannot load {listed(lacking)}"
    finding = Finding(
        "library-missing", "fail", summary, tuple(evidence[:3]), () if supply else (fix,)
    )
    yield Verdict(finding, (package.name,), disproved_by="cpu", supply=supply)


def _outdated(package: InstalledPackage) -> Iterator[Verdict]:
    """The first library that is found, and lacks a version that is asked of it."""
    for user in package.linked:
        for library, version in package.libraries.outdated(user):
            fix = f"upgrade the package that {library.path.name} belongs to"
            if library.soname.startswith("libstdc++"):
                fix += "; in conda, that is libstdcxx-ng from conda-forge"
            summary = f"{package.label} needs a newer {library.soname}"
            found = f"{user.path.name} needs {version}, which {library.path} lacks"
            finding = Finding("library-conflict", "fail", summary, (found,), (fix,))
            yield Verdict(finding, (package.name,), disproved_by="cpu")
            return


def _no_library_for_torch(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    loading = inventory.loading(package.name)
    level = linkage.wanted_level(package, loading)
    if not loading.picks or not level or package.linkages:
        return
    levels = sorted(set(filter(None, map(linkage.level_of, package.files))), key=ver)
    summary = f"{package.installed.label} has no library for CUDA {level}, so it cannot use the GPU"
    evidence = f"it looks for torch's CUDA level, and has {listed(levels, 12)}"
    finding = Finding("library-missing", "fail", summary, (evidence,))
    yield Verdict(finding, (package.name,), True, "has no library for this torch")


def _missing_on_gpu(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    users = {name: each.file for each in package.vital_linkages for name in each.missing}
    if not users:
        return
    names = [linux_name(name) for name in users]
    major = package.build.cuda_major or 0
    evidence = [f"{next(iter(users.values())).name} needs {'them' if len(users) > 1 else 'it'}"]
    torch = inventory.find("torch")
    if torch and torch.build.cuda and torch.build.cuda_major != major:
        evidence.append(f"it is for CUDA {major}, and {torch.label} brings CUDA {torch.build.cuda}")
    summary = f"{package.label} cannot use the GPU without {listed(users)}"
    yield Verdict(
        Finding("library-missing", "fail", summary, tuple(evidence)),
        (package.name,),
        curable=True,
        install=_wheels_to_add(package, names, inventory),
        disproved_by="gpu",
        libraries=tuple(users),
    )


def _wheels_to_add(
    package: InstalledPackage, names: list[str], inventory: Inventory
) -> tuple[str, ...]:
    """The wheels that hold these libraries, unless the solver knows better from the matrices."""
    catalog, build = inventory.whole_catalog, package.build
    if any(
        row.libraries or row.extras
        for row in catalog.builds_of(build.name, build.release, build.platform)
    ):
        return ()
    major = build.cuda_major or 0
    wheels = (catalog.packages.runtime_wheel(name, major, inventory.machine.os) for name in names)
    requirements = dict.fromkeys(wheel.requirement for wheel in wheels if wheel)
    # Another version of an installed wheel would take its library from whoever uses it now.
    return tuple(
        r for r in requirements if parsed_requirement(r).name not in inventory.distributions
    )


def _unreachable(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    paths = list(
        dict.fromkeys(path for each in package.vital_linkages for path in each.unreachable)
    )
    if not paths:
        return
    names, verb = listed(path.name for path in paths), "are" if paths[1:] else "is"
    summary = f"{package.label} cannot use the GPU: {names} {verb} off the loader's path"
    evidence = f"it is installed in {paths[0].parent}, where {package.name} does not look"
    finding = Finding("library-missing", "fail", summary, (evidence,))
    libraries = tuple(path.name for path in paths)
    verdict = Verdict(finding, (package.name,), disproved_by="gpu", libraries=libraries)
    if _is_mended_by_a_patch(package, inventory):
        yield replace(verdict, curable=True, replace="does not find its own CUDA libraries")
    else:
        folders = tuple(dict.fromkeys(str(path.parent) for path in paths))
        yield replace(verdict, library_folders=folders)


def _is_mended_by_a_patch(package: InstalledPackage, inventory: Inventory) -> bool:
    """Whether the matrices know this release to miss its libraries, and list a patch of it."""
    catalog, own = inventory.whole_catalog, package.build.release
    issues = compat.known_issues(package.build, inventory.machine, catalog)
    is_known = any(issue.id == "library-missing" for issue in issues)
    return is_known and any(is_patch_of(each, own) for each in catalog.releases(package.name))


def _no_alternative(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """One build for each version of a system library, such as FFmpeg, and none that loads."""
    for each in package.linkages:
        is_choice = each.alternatives > 1 and each.file.links_torch
        if is_choice and each.absent and not any(map(_OTHER_RUNTIME.match, each.absent)):
            stems = listed(dict.fromkeys(name.partition(".")[0] for name in each.absent))
            summary = f"part of {package.label} needs {stems} from the system, and finds no version"
            evidence = f"{each.file.name} does not load, nor does any of its alternatives"
            what = "FFmpeg" if each.absent[0].startswith(("libav", "av")) else "them"
            fix = f"install {what} with {installers(inventory.machine.os)}"
            finding = Finding("library-missing", "warn", summary, (evidence,), (fix,))
            yield Verdict(finding, (package.name,))
            return


def _all_found(package: InstalledPackage, inventory: Inventory) -> Verdict:
    """Nothing is missing. That is a pass only if all that it needs could be read."""
    name = package.name
    if package.elves:
        return note("libraries", "pass", f"{name} finds every library that it links", name)
    if not _shows_its_needs(package, inventory):
        summary = f"only a run can check the libraries of {package.label}"
        return note("libraries", "skip", summary, name)
    if not package.vital_linkages:
        lacking = listed(dict.fromkeys(lib for each in package.linkages for lib in each.absent))
        summary = f"the GPU code of {package.label} is a plugin for {lacking}, which is not here"
        return note("libraries", "skip", summary, name)
    summary, preloader = f"{name} finds its CUDA libraries", inventory.loading(name).preloader
    if preloader and not inventory.find("torch"):
        summary += f"; those in wheels after {preloader}"
    return note("libraries", "pass", summary, name)


def _shows_its_needs(package: InstalledPackage, inventory: Inventory) -> bool:
    """Whether its GPU files name each CUDA library that they will ask for."""
    if not package.files or package.build.accelerator != "cuda":
        return False
    if any(each.file.needed is None for each in package.linkages):
        return False
    is_supplied = any(each.supplied for each in package.vital_linkages)
    return is_supplied or not inventory.loading(package.name).opens
