"""From what is wrong to the commands that put it right. Nothing here reaches the network."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpufix import config, shell
from gpufix.catalog.mirrors import mirror_urls
from gpufix.checks import Inventory, Verdict
from gpufix.checks.verdict import listed
from gpufix.errors import ResolveError
from gpufix.inputs.cures import cure_problem
from gpufix.inputs.request_options import RequestOptions
from gpufix.install.conda import library_notes
from gpufix.install.faults import cure_lines, is_left_to_the_index, marked
from gpufix.install.machine_arguments import machine_arguments
from gpufix.install.planning import make_plan, settings_for
from gpufix.install.printing import printed_lines
from gpufix.install.render import Rendered, library_path_line
from gpufix.install.settings import Settings
from gpufix.install.successors import successor
from gpufix.model import Finding, Machine, Placement, Request
from gpufix.solver import Problem
from gpufix.solver.search import needs_index

_NO_CURE = "gpufix has found no install that cures this"


def family_of(inventory: Inventory, verdict: Verdict) -> str:
    """What is cured together with a verdict's package: the framework that it is in step with."""
    package = inventory.catalog.packages.get(verdict.packages[0])
    return package.framework if package.is_in_step else package.name


def with_cures(
    inventory: Inventory,
    verdicts: Sequence[Verdict],
    mirrors: Mapping[str, str] | None = None,
    is_after_fix: bool = False,
) -> tuple[Finding, ...]:
    """The findings, each with its cure. The failures of one family share theirs.

    `is_after_fix` says that `fix` has tried, so that it is not offered again.
    """
    shared: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.curable and verdict.failed:
            shared.setdefault(family_of(inventory, verdict), []).append(verdict)
    cures = {}
    for family, own in shared.items():
        cure = _cure(inventory, own, mirrors)
        if cure is None and not is_after_fix:
            cure = _by_fix(inventory, _sought(inventory, own))
        cures[family] = cure or (_NO_CURE,)
    findings = []
    for verdict in verdicts:
        fix = _outside_the_installer(inventory, verdict) or verdict.finding.fix
        if verdict.curable and verdict.failed:
            fix = (*cures[family_of(inventory, verdict)], *fix)
        elif verdict.failed and verdict.sought:
            fix = _by_fix(inventory, verdict.sought)
        elif verdict.curable and not fix and not _works_as_it_is(inventory, verdict):
            fix = _cure(inventory, [verdict], mirrors) or ()  # `fix` leaves warnings alone.
        findings.append(replace(verdict.finding, fix=fix, packages=verdict.packages))
    return tuple(findings)


def _outside_the_installer(inventory: Inventory, verdict: Verdict) -> tuple[str, ...]:
    """The commands that supply a system library, or put a folder on the loader's path."""
    if verdict.library_folders:
        system = inventory.machine.os
        return (shell.search_path(shell.current_shell(system), system, verdict.library_folders),)
    if verdict.supply is None:
        return ()
    problem = Problem(Request({}), inventory.machine, inventory.environment, inventory.catalog)
    notes = library_notes(
        settings_for(problem), Placement("default", None, (verdict.supply,)), None
    )
    return tuple(line for note in notes for line in note.fix)


def _works_as_it_is(inventory: Inventory, warning: Verdict) -> bool:
    """Whether a warning is of an extension that does without its GPU code, and lacks nothing."""
    found = inventory.find(warning.packages[0])
    return bool(found and found.is_optional and found.package.host and not warning.install)


def _cure(
    inventory: Inventory, faults: Sequence[Verdict], mirrors: Mapping[str, str] | None
) -> tuple[str, ...] | None:
    """The commands of the plan that `fix` would make. None if only the index can tell."""
    if any(_takes_the_index(inventory, verdict) for verdict in faults):
        return None
    problem = _problem(inventory, faults)
    if not problem.request.wanted and not problem.request.others:
        name = faults[0].packages[0]
        return (f"{name} seems to have been compiled by you, so build and install it again",)
    urls = {name: config.without_login(url) for name, url in mirror_urls(mirrors or {}).items()}
    settings = settings_for(problem, mirrors=urls)
    try:
        plan, rendered = make_plan(problem, settings)
    except ResolveError as error:
        refusal = [finding for finding in error.findings if finding.failed][-1]
        if refusal in problem.machine.findings:
            return ("once the machine's own fault is cured, run `gpufix fix`",)
        if refusal.id == "not-covered" and needs_index(problem, problem.request.wanted):
            return None
        return (f"no install cures this: {refusal.summary}", *refusal.fix)
    if plan.document:
        return ("`gpufix fix` pins the right builds in pyproject.toml, which `uv run` goes by",)
    if plan.commands:
        return tuple(line for each in rendered for line in _lines(each, settings))
    is_open = any(each.failed for each in faults) and needs_index(problem, problem.request.wanted)
    return None if is_open else ()


def _takes_the_index(inventory: Inventory, verdict: Verdict) -> bool:
    """Whether it needs a release that only an index can name, as a package in no table does."""
    if verdict.needs_metadata:
        return True
    unlisted = (n for n in verdict.packages if is_left_to_the_index(n, verdict, inventory))
    return not all(successor(name, verdict, inventory).is_known for name in unlisted)


def _problem(inventory: Inventory, faults: Sequence[Verdict]) -> Problem:
    known, machine = inventory.catalog.packages, inventory.machine
    environment, variants = marked(inventory, faults), dict(inventory.variants)
    family = family_of(inventory, faults[0])
    root = inventory.frameworks[family][0] if family in inventory.frameworks else None
    is_whole_gpu_build = root and root.build.is_gpu and not environment.packages[root.name].broken
    if variants.get(family) == "cpu" and is_whole_gpu_build:
        # A GPU build that is meant to run on the CPU is no reason to install a CPU build.
        variants, machine = {}, keeping_gpu_builds(machine)
    demands = tuple(f"{known.roots(name)[0]}={variant}" for name, variant in variants.items())
    options = RequestOptions(variants=demands, offline=True)
    lines = cure_lines(inventory, faults)
    return cure_problem(lines, options, machine, environment, inventory.catalog_in_use)


def keeping_gpu_builds(machine: Machine) -> Machine:
    """The machine with no GPU in sight, where the solver leaves a GPU build as it is."""
    return replace(machine, gpus=(), driver=None, driver_cuda=None, findings=(), cpu_only=False)


def _lines(rendered: Rendered, settings: Settings) -> Iterator[str]:
    yield from printed_lines(rendered.steps, settings, rendered.environment.python)
    if rendered.placement.library_folders:
        yield library_path_line(rendered.placement, settings, settings.target.prefix)


def _sought(inventory: Inventory, faults: Sequence[Verdict]) -> str:
    """What `fix` would ask the index for, as a noun."""
    lines = [line.text for line in cure_lines(inventory, faults)]
    if any(verdict.replace for verdict in faults):
        return listed(map(_wanted, lines))
    return f"releases that go with {listed(lines)}"


def _wanted(line: str) -> str:
    name, excluded, _ = line.partition("!=")
    if excluded:
        return f"another release of {name} that fits"
    return line if "==" in line else f"a release of {line} that fits"


def _by_fix(inventory: Inventory, sought: str) -> tuple[str, ...]:
    """Where only the index can tell whether there is a cure, `fix` asks it."""
    machine, known = inventory.machine, inventory.catalog.packages
    argv = ["gpufix", "fix", "--python", inventory.interpreter.executable]
    for framework, variant in inventory.variants.items():
        argv += ["--variant", f"{known.roots(framework)[0]}={variant}"]
    if machine.described:
        argv += machine_arguments(machine)
    lead = f"none is known offline; this looks for {sought}, and changes nothing if there is none:"
    return (lead, shell.command(shell.current_shell(machine.os), argv).text)
