"""What stops a request before any build is weighed: a broken machine, or a gap in the matrices."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpufix import accelerators
from gpufix.accelerators.protocol import Accelerator
from gpufix.model import PLATFORMS, Finding, Package
from gpufix.solver import wider
from gpufix.solver.demands import Demand
from gpufix.solver.exclusions import CONFLICT
from gpufix.solver.problem import Problem
from gpufix.versions import matches, parsed_requirement, satisfiable, ver

if TYPE_CHECKING:
    from gpufix.model.dependencies import Graph

REFRESH = "`gpufix refresh` learns of newer releases"
DESCRIBE = "for another machine, give --gpu NAME --driver VERSION, or --machine FILE"


def obstacles(problem: Problem) -> Iterator[Finding]:
    """Only the first is meant to be used: each check relies on those before it."""
    yield from _machine(problem)
    yield from _request(problem)
    for name in () if problem.wants_cuda else problem.sources:
        yield _not_compiled(name)
    for name in problem.request.wanted:
        yield from _releases(problem, name)
    for demand in problem.demands:
        yield from _demand(problem, demand)


def _not_covered(summary: str, *fix: str) -> Finding:
    return Finding("not-covered", "fail", summary, fix=fix)


def _machine(problem: Problem) -> Iterator[Finding]:
    machine = problem.machine
    if machine.platform not in PLATFORMS:
        yield _not_covered(
            f"the matrices have no builds for {machine.platform}",
            f"use a 64-bit CPython on one of {', '.join(PLATFORMS)}; on Linux, one with glibc",
        )
    for accelerator in filter(None, map(problem.accelerator, problem.frameworks)):
        yield from accelerator.unknowns(machine)
    if problem.demands and problem.wants_cuda and (own := accelerators.of_machine(machine)):
        yield from own.unknowns(machine)


def no_gpu_package(problem: Problem, graph: Graph | None = None) -> Finding | None:
    """The finding for a request in which there is nothing for gpufix to choose."""
    request, packages = problem.request, problem.catalog.packages
    uses_cuda = graph is not None and any(map(packages.cuda_major_of, graph.versions))
    if request.wanted or problem.demands or uses_cuda:
        return None
    known = [*packages.known, *packages.applications]
    names = [other.name for other in request.others if other.name]
    # tensorflow-gpu has been merged into tensorflow, and is nearer in spelling to tensorflow-cpu.
    names = [n.removesuffix("-gpu") if n.removesuffix("-gpu") in known else n for n in names]
    near = [match for name in names for match in difflib.get_close_matches(name, known, 1, 0.75)]
    return _not_covered(
        "nothing that is asked for on this platform is known to need torch, Paddle or a GPU",
        *(f"did you mean {name}?" for name in near[:2]),
        "name the framework too: add torch or paddlepaddle to the request",
    )


def contradiction(problem: Problem) -> Finding | None:
    """The finding for a package that the request itself limits to no version at all."""
    request = problem.request
    overridden = {parsed_requirement(line).name for line in request.overrides}
    for name in filter(None, (other.name for other in request.others)):
        limit = request.limit_on(name)
        if name not in overridden and not satisfiable(limit):
            summary = f"no version can satisfy {name}{limit}"
            return Finding(CONFLICT, "fail", summary, fix=("drop one of the limits",))
    return None


def _demand(problem: Problem, demand: Demand) -> Iterator[Finding]:
    """What the machine has against a wider package, whichever framework is beside it."""
    machine, offers = problem.machine, wider.offers(problem, demand)
    if not demand.is_named or not all(option.blocker for option in offers):
        return
    package = problem.catalog.packages.wider.get(demand.name)
    if not problem.wants_cuda and (package is None or demand.source):
        yield _not_compiled(demand.name)
    elif not problem.wants_cuda and (demand.gpu_extra or (package and package.gpu_only)):
        yield _needs_nvidia(problem, str(demand), None)
    elif wider.is_unlisted(problem, demand) or wider.is_source_only(problem, demand):
        return
    elif not offers:
        summary = f"{demand} has no GPU build for {machine.platform}"
        fixes = ["use Linux, or WSL2 on Windows"] if machine.os != "linux" else []
        if demand.gpu_extra and package and not package.gpu_only:
            fixes.append(f"ask for plain {demand.name}, which runs on the CPU")
        yield Finding("no-matching-wheel", "fail", summary, fix=tuple(fixes))
    else:
        yield _nothing_runs(problem, demand)


def _not_compiled(name: str) -> Finding:
    summary = f"{name} has no wheel, and `gpufix build` compiles only for NVIDIA's GPUs"
    fix = "leave it out, and afterwards build it with `pip install --no-build-isolation`"
    return Finding("no-matching-wheel", "fail", summary, fix=(fix,))


def _nothing_runs(problem: Problem, demand: Demand) -> Finding:
    offers = wider.offers(problem, demand)
    closest = min(offers, key=lambda option: sum(each.blocks for each in option.objections))
    blockers = [objection for objection in closest.objections if objection.blocks]
    why = "; ".join(objection.reason for objection in blockers)
    summary = f"no build of {demand} fits: the closest, {closest.build.label}, {why}"
    fixes = [objection.fix for objection in blockers if objection.fix]
    loose = wider.offers(problem.asking(constraints={}), Demand(demand.name, extras=demand.extras))
    if fit := next((option.build for option in loose if not option.blocker), None):
        fixes.append(f"ask for another version: {fit.label} runs here")
    if problem.machine.os == "windows" and demand.gpu_extra:
        fixes.append("use WSL2, for Linux's builds")
    return Finding(blockers[0].id, "fail", summary, fix=tuple(fixes))


def _needs_nvidia(problem: Problem, name: str, instead: str | None) -> Finding:
    """The refusal of a package that has only CUDA builds, where none is wanted."""
    fixes = [f"ask for {instead}, which is the right one for any machine"] if instead else []
    if problem.is_cpu_asked or problem.machine.cpu_only:
        return Finding("no-matching-wheel", "fail", f"{name} has no CPU build", fix=tuple(fixes))
    if problem.machine.gpus:
        gpu = problem.machine.gpus[0].label
        summary = f"every known build of {name} needs an NVIDIA GPU, and this machine has {gpu}"
        fix = f"do without {name}, or see whether its project has a build of its own for this GPU"
        return Finding("wrong-vendor", "fail", summary, fix=tuple(fixes or [fix]))
    summary = f"{name} needs an NVIDIA GPU, and this machine has none"
    return Finding("no-devices", "fail", summary, fix=(*fixes, DESCRIBE))


def _request(problem: Problem) -> Iterator[Finding]:
    request, packages = problem.request, problem.catalog.packages
    for variant in request.variants.values():
        if variant != "cpu" and not accelerators.of_variant(variant):
            yield _not_covered(f"{variant} builds are not covered")
    for name in request.wanted:
        package = packages.managed[name]
        framework = package.framework
        if not package.gpu_only or _can_use(problem.accelerator(framework), package):
            continue
        if not problem.guards_gpu_build(framework):
            is_asked = request.variants.get(framework) == "cpu"
            asking = problem.on(cpu_only=True) if is_asked else problem
            yield _needs_nvidia(asking, name, packages.roots(framework)[0])


def _can_use(accelerator: Accelerator | None, package: Package) -> bool:
    return accelerator is not None and accelerator.NAME in package.accelerators


def known_releases(problem: Problem, name: str) -> list[str]:
    """Oldest first. Paddle's two packages count as one."""
    packages = problem.catalog.packages
    package = packages.managed[name]
    names = packages.roots(package.framework) if package.is_framework else [name]
    return sorted({r for each in names for r in problem.catalog.releases(each)}, key=ver)


def _releases(problem: Problem, name: str) -> Iterator[Finding]:
    specifier, releases = problem.specifier(name), known_releases(problem, name)
    if any(matches(specifier, release) for release in releases):
        return
    asked = name + specifier
    if not satisfiable(specifier):
        summary = f"no version can satisfy {asked}"
        yield Finding("no-matching-wheel", "fail", summary, fix=("drop one of the limits",))
    elif satisfiable(f"{specifier},>{releases[-1]}"):
        yield _not_covered(
            f"{asked} is newer than the matrices, which end at {releases[-1]}", REFRESH
        )
    elif satisfiable(f"{specifier},<{releases[0]}"):
        summary = f"{asked} is older than the matrices, which start at {releases[0]}"
        yield _not_covered(summary, f"allow {name}>={releases[0]}")
    else:
        below = [release for release in releases if satisfiable(f"{specifier},>{release}")]
        near = releases[max(len(below) - 1, 0) : len(below) + 1]
        yield _not_covered(
            f"the matrices have no release that matches {asked}",
            f"the nearest that they have: {' and '.join(near)}",
        )
