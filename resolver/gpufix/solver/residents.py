"""What a change means for the other packages that are installed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix.model import Build, Installed
from gpufix.solver.problem import Problem
from gpufix.versions import accelerator_of, cuda_of, matches, parsed_requirement, ver

#: Beside a ROCm or XPU torch, PyPI has only placeholders for these, or other builds.
_MAKERS_OWN = re.compile(r"^rocm|^amd-|triton")


def required_by(problem: Problem, name: str) -> dict[str, Requirement]:
    """What an installed package requires here, with no extra."""
    requirements = problem.applying(problem.environment.requirements(name))
    return {canonicalize_name(each.name): each for each in requirements}


def requirements_on_index(problem: Problem, name: str) -> list[Requirement]:
    """An installed build's requirements, less those that came with it from its maker's index."""
    installed = problem.environment.packages
    is_for_cuda = installed[name].variant is None or cuda_of(installed[name].variant or "")

    def is_makers_own(required: str) -> bool:
        if required in installed and ver(installed[required].version).local:
            return not problem.is_catalogued(required)
        return not is_for_cuda and _MAKERS_OWN.search(required) is not None

    requirements = problem.environment.requirements(name)
    return [each for each in requirements if not is_makers_own(canonicalize_name(each.name))]


def refusing(problem: Problem, builds: Sequence[Build]) -> list[str]:
    """The installed packages that will not work once these builds replace the present ones."""
    installed = problem.environment.packages
    replacing = [build for build in builds if build.name in installed]
    if not replacing:
        return []
    versions = {name: each.version for name, each in installed.items()}
    found = outgrown(problem, versions, replacing)
    for name in installed.keys() - {build.name for build in builds}:
        required = required_by(problem, name)
        limits = ((required[b.name].specifier, b) for b in replacing if b.name in required)
        if not all(matches(str(specifier), build.version) for specifier, build in limits):
            found.add(name)
    return sorted(found)


def outgrown(problem: Problem, versions: dict[str, str], builds: Sequence[Build]) -> set[str]:
    """Those of `versions` that one of the builds does not suit, whatever their metadata says."""
    known = problem.packages
    coming = {known.neutral_name(build.name): build.version for build in builds}
    return {
        ceiling.package
        for ceiling in known.ceilings_on(problem.machine.os)
        if ceiling.name in coming and ceiling.is_broken_by(coming[ceiling.name], versions)
    }


def wheel_major(problem: Problem, build: Build) -> int | None:
    """The CUDA major of the wheels of NVIDIA's that installing a build brings, if it brings any."""
    return None if build.system_cudnn or bundles_libraries(problem, build) else build.cuda_major


def bundles_libraries(problem: Problem, build: Build) -> bool:
    """conda's builds, and torch on Windows, hold the libraries that are wheels elsewhere."""
    return build.is_conda or (build.name, problem.machine.os) == ("torch", "windows")


def library_users(problem: Problem, wheels: Sequence[str]) -> dict[str, list[str]]:
    """The installed packages, other than the frameworks, that use some of these NVIDIA wheels."""
    known, installed = problem.packages, problem.environment.packages
    present = installed.keys() & wheels
    users = {}
    for name in sorted(installed) if present else ():
        is_own = known.runtime_cuda_major(name) or name == "cuda-toolkit" or known.get(name).closed
        if not is_own and (used := present & _libraries_of(problem, installed[name])):
            users[name] = sorted(used)
    return users


def _libraries_of(problem: Problem, installed: Installed) -> set[str]:
    """No record says which extras were installed, so all of a GPU package's count."""
    catalog, name = problem.catalog, installed.name
    required = set(required_by(problem, name))
    builds: Sequence[Build] = ()
    if not catalog.packages.get(name).host:
        builds = catalog.builds_of(name, ver(installed.version).public, problem.machine.platform)
    if catalog.packages.cuda_major_of(name) or any(build.extras for build in builds):
        required.update(canonicalize_name(r.name) for r in problem.environment.requirements(name))
    wheels = (wheel for build in builds for wheel in catalog.library_wheels(build))
    return {*required, *(parsed_requirement(wheel.requirement).name for wheel in wheels)}


def stranded_by(problem: Problem, build: Build) -> dict[str, list[str]]:
    """The installed packages whose libraries a build's would overwrite, each with those wheels."""
    return library_users(problem, problem.packages.shared_wheels(wheel_major(problem, build)))


def foreign_wheels(problem: Problem, majors: set[int], needed: set[str]) -> set[str]:
    """NVIDIA's wheels that must go as those of `majors` come in. The `needed` stay if they can."""
    known = problem.packages
    wheels = [name for name in problem.environment.packages if known.runtime_cuda_major(name)]
    foreign = {name for name in wheels if majors and known.runtime_cuda_major(name) not in majors}
    if foreign & needed or library_users(problem, sorted(foreign)):
        # They need each other, so only those that are in the way go.
        foreign &= {name for major in majors for name in known.shared_wheels(major)}
    # Removing a wheel deletes the files that it shares, so the other owner is installed again.
    return foreign | {name for name in wheels if any(known.shares_files(name, f) for f in foreign)}


def other_makers(problem: Problem, torch: Build) -> list[str]:
    """What another maker's torch leaves behind. Every maker's triton has the same files."""
    installed, known = problem.environment.packages, problem.packages
    before = installed[torch.name].variant if torch.name in installed else None
    if not torch.is_gpu or accelerator_of(before or "cpu") in ("cpu", torch.accelerator):
        return []
    names = [name for name in installed if re.fullmatch(r"(pytorch-)?triton(-rocm|-xpu)?", name)]
    wheels = [name for name in installed if known.runtime_cuda_major(name)]
    return names if torch.cuda or library_users(problem, wheels) else [*names, *wheels]
