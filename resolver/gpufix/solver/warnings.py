"""The warnings that come with an answer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpufix import accelerators
from gpufix.catalog.learned import LEARNED
from gpufix.model import Build, Finding, Placement
from gpufix.shell import spelled
from gpufix.solver import candidates, evidence, obstacles, residents, wording
from gpufix.solver.candidates import UNVERSIONED, Candidate
from gpufix.solver.index import Index
from gpufix.solver.obstacles import DESCRIBE
from gpufix.solver.operations import Diff
from gpufix.solver.problem import Problem
from gpufix.solver.search import Resolution
from gpufix.solver.tables import Tables, own_triton
from gpufix.versions import ver

_VERIFY = ("`gpufix verify` reads its files",)


def warnings(
    resolution: Resolution, diff: Diff, placement: Placement, index: Index | None
) -> Iterator[Finding]:
    """What the user should know of one environment's answer. Raises Refused."""
    tables, stack = resolution.tables, resolution.stack
    for name, pick in stack.picks.items():
        if pick.build.name not in diff.twins.displaced:
            yield from _of_build(tables, name, pick)
    yield from _of_driver(resolution)
    yield from _of_environment(resolution)
    yield from _of_twins(resolution, diff, placement)
    yield from _unjudged(resolution)
    if index and resolution.graph:
        yield from _of_graph(resolution, index)
    yield from _of_operations(tables.problem, diff, placement)


def _warning(id: str, summary: str, fix: str | None = None) -> Finding:
    return Finding(id, "warn", summary, fix=(fix,) if fix else ())


def _of_build(tables: Tables, name: str, pick: Candidate) -> Iterator[Finding]:
    problem, build = tables.problem, pick.build
    subject = build.name if build.release == UNVERSIONED else build.label
    for each in pick.objections:
        yield _warning(wording.public_id(each.id), f"{subject} {each.reason}", each.fix)
    if build.source == LEARNED and build.archs_inferred:
        summary = f"the architectures of {build.label} are inferred from the nearest known build"
        yield _warning("assumed", summary, "`gpufix verify` reads the real ones")
    if build.like:
        release = f"{build.name} {build.release}"
        summary = f"{release} is newer than the matrices, and is taken to be like {build.like}"
        yield Finding("assumed", "warn", summary, fix=_VERIFY)
    package = problem.packages.get(name)
    is_plain_cpu = build.variant == "cpu" and not (package.gpu_optional or package.is_in_step)
    if is_plain_cpu and problem.machine.has_gpu and problem.variant(name) != "cpu":
        yield _warning(
            "cpu-build", f"{name} {build.release} runs on the CPU: {_why_on_cpu(tables, name)}"
        )


def _why_on_cpu(tables: Tables, name: str) -> str:
    problem, maker = tables.problem, tables.problem.accelerator(name)
    rows = problem.catalog.builds(name, problem.machine.platform)
    if problem.request.tags.get(name) == "cpu" and problem.catalog.is_chosen_by_extra(name):
        return "its GPU build does not go with the other requirements"
    if maker != "cuda":
        first = min(
            (b.release for b in rows if b.is_gpu and b.accelerator == maker), key=ver, default=None
        )
        if first:
            return f"its code for this maker's GPUs starts at {first}, and needs a torch for them"
        return "the matrices have its GPU builds only for NVIDIA's GPUs"
    for_gpu = [build for build in candidates.listed(problem, name) if build.cuda]
    for build in sorted(for_gpu, key=lambda build: ver(build.release))[-1:]:
        for blocker in tables.options.judged(Candidate(build)).blockers[:1]:
            if blocker.id != "no-matching-wheel":
                return f"{build.label} {blocker.reason}"
    return f"it has no GPU build for {problem.machine.platform}"


def _of_driver(resolution: Resolution) -> Iterator[Finding]:
    """What is assumed of the driver and the GPUs, said once for each framework."""
    tables, stack = resolution.tables, resolution.stack
    problem, machine, known = tables.problem, tables.problem.machine, tables.problem.packages
    if not tables.frameworks and (for_gpu := [build for build in stack.builds if build.cuda]):
        yield from accelerators.notes(for_gpu[:1], machine, problem.catalog)
    for name in tables.frameworks:
        host = stack.picks[name].build
        if problem.guarded(name):
            summary = f"no GPU is in sight; the installed {host.label} stays, unchecked"
            yield Finding("no-devices", "warn", summary, fix=("--cpu replaces it", DESCRIBE))
        elif problem.accelerator(name) != "cpu":
            builds = [host, *(b for b in stack.builds if b.name in known.companions(name))]
            yield from accelerators.notes(
                builds, machine, problem.catalog, problem.request.strict_driver
            )
        elif not problem.variant(name):
            yield _on_cpu(problem, host)


def _on_cpu(problem: Problem, host: Build) -> Finding:
    machine = problem.machine
    if machine.gpus:
        return _warning(
            "cpu-build",
            f"{host.name} has no build for {machine.gpus[0].label}, so it runs on the CPU",
        )
    why = "macOS has no CUDA" if machine.os == "macos" else "there is no GPU to use"
    return _warning("cpu-build", f"{why}, so these are CPU builds", DESCRIBE)


def _of_environment(resolution: Resolution) -> Iterator[Finding]:
    tables, stack = resolution.tables, resolution.stack
    problem, known = tables.problem, tables.problem.packages
    for name in tables.frameworks:
        host = stack.picks[name]
        if problem.request.conda and not host.build.is_conda and not host.is_installed:
            names = [
                host.build.name,
                *(each for each in known.companions(name) if each in stack.picks),
            ]
            summary = (
                f"conda has no build of {' with '.join(names)} that fits, so pip installs wheels"
            )
            why_all = "all of them, since a wheel built for another torch crashes beside conda's"
            yield Finding("no-matching-wheel", "warn", summary, (why_all,) if names[1:] else ())
    for name in known.companions(tables.lead or ""):
        installed = problem.environment.packages.get(name)
        if not (installed and installed.variant) or name in stack.picks:
            continue
        if not any(each.is_installed for each in tables.options.fitting(name, stack.runtime)):
            host_label = stack.builds[0].label
            summary = f"the installed {installed.label} is not a known match for {host_label}"
            yield _warning("extension-mismatch", summary, f"add {name} to the request")


def _of_twins(resolution: Resolution, diff: Diff, placement: Placement) -> Iterator[Finding]:
    users = resolution.graph.users if resolution.graph else {}
    for twin, keeper in placement.displaced.items():
        askers = ", ".join(users.get(twin) or ["the request"])
        summary = f"{askers} asks for {twin}, which would overwrite {keeper}"
        why = f"{keeper} serves in its place, though `pip check` will miss {twin}"
        yield Finding("package-clash", "warn", summary, (why,))
    for twin, keeper in diff.twins.evicted.items():
        yield _warning(
            "package-clash",
            f"the installed {twin} shares its files with {keeper}, so it is removed",
        )
    if (own := own_triton(resolution.stack.runtime)) and users.get("triton"):
        summary = (
            f"{', '.join(users['triton'])} brings in triton, which overwrites torch's own {own}"
        )
        fix = f"afterwards, uninstall both, and install {own} again from torch's index"
        yield _warning("package-clash", summary, fix)


def _unjudged(resolution: Resolution) -> Iterator[Finding]:
    """The named packages that are taken from the index as they are."""
    tables, problem = resolution.tables, resolution.tables.problem
    for name in tables.named:
        asked = problem.request.line_of(name)
        if tables.options.has_say(name) or (
            name == "triton" and own_triton(resolution.stack.runtime)
        ):
            continue
        if setting := problem.packages.get(name).cuda_setting:
            yield from _compiled_for_cpu(problem, name, setting)
        elif name not in problem.names_of(name):
            summary = f"the matrices have no GPU wheel for {asked}, so it is taken as it is"
            yield _warning("not-covered", summary, f"allow a newer {name}")
        elif problem.catalog.releases(name):
            summary = f"{asked} is not in the matrices for this machine, so it is not judged"
            yield Finding("not-covered", "warn", summary, fix=_VERIFY)


def _compiled_for_cpu(problem: Problem, name: str, setting: str) -> Iterator[Finding]:
    if problem.accelerator(name) == "cuda" and name not in problem.environment.packages:
        asked = problem.request.line_of(name)
        summary = f"{asked} has no CUDA wheel for this machine, so it is compiled for the CPU"
        line = spelled(problem.machine.os, f"{{set {setting}}}")
        yield _warning("cpu-build", summary, f"with a CUDA toolkit installed, run `{line}` first")


def _of_graph(resolution: Resolution, index: Index) -> Iterator[Finding]:
    tables, graph = resolution.tables, resolution.graph
    assert graph
    problem, versions = tables.problem, graph.versions
    yield from obstacles.beyond_driver(problem, graph)
    if graph.unread:
        summary = (
            f"the requirements of {', '.join(sorted(graph.unread))} were left out of the solve"
        )
        why = (
            "they are not on the index, or only a build would reveal them; gpufix runs no setup.py"
        )
        yield Finding("unchecked", "warn", summary, (why,))
    for name in sorted(graph.sources & {*problem.request.projects, *tables.named} - graph.unread):
        yield _warning(
            "no-matching-wheel",
            f"{name} {versions[name]} has no wheel here, so the installer builds it",
        )
    for name, extra in sorted(evidence.missing_extras(problem, versions, index)):
        yield _warning("ignored", f"{name} {versions[name]} has no extra {extra}")
    for name in sorted(tables.evidence.waived & versions.keys()):
        user = tables.evidence.users[name][0]
        summary = f"{user} requires {name} {versions[name]}, which may not work in this stack"
        yield _warning("extension-mismatch", summary, "`gpufix verify` tries it")


def _of_operations(problem: Problem, diff: Diff, placement: Placement) -> Iterator[Finding]:
    machine, environment = problem.machine, problem.environment
    for build in diff.incoming:
        yield from _losses(problem, build, placement)
    may_ask_for_prebuilt = not (problem.request.prebuilt or problem.request.skips_vendor_sites)
    for number, name in enumerate(placement.sources):
        warning = problem.catalog.recipes.compile_warning(name, machine)
        yield warning if may_ask_for_prebuilt and not number else replace(warning, fix=())
    # A described machine's compiler cannot be seen from here.
    if not environment.lacks_compiler or machine.described:
        return
    for build, rule in diff.compiler_rules()[:1]:
        fix = rule.fix and spelled(machine.os, rule.fix)
        warning = _warning(rule.id, f"{build.label} {rule.reason}", fix)
        yield replace(warning, evidence=(f"here there is {environment.lacks_compiler}",))


def _losses(problem: Problem, build: Build, placement: Placement) -> Iterator[Finding]:
    """The installed packages that a new build breaks, and that gpufix cannot replace."""
    environment = problem.environment
    for user, wheels in residents.stranded_by(problem, build).items():
        if user not in (*(placement.pins or ()), *environment.damaged):
            summary = (
                f"the installed {environment.packages[user].label} loses {' and '.join(wheels)}, "
                f"whose files the libraries of {build.label} overwrite"
            )
            fix = f"add {user} to the request, for a stack that suits both, or install it elsewhere"
            yield _warning("package-clash", summary, fix)
    before = environment.packages.get(build.name)
    if (
        build.name != "torch"
        or not before
        or (before.version, before.variant) == (build.version, build.variant)
    ):
        return
    for name in sorted(environment.records.keys() - {each.name for each in placement.builds}):
        if environment.records[name].is_self_built and environment.records[name].links_torch:
            summary = f"the installed {name} was compiled for the torch that {build.label} replaces"
            fix = "afterwards, compile it again with `gpufix build` and its folder or git URL"
            yield _warning("extension-mismatch", summary, fix)
