"""From what is wrong to the commands that put it right. Nothing here reaches the network."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from gpufix import config, shell
from gpufix.catalog.mirrors import mirror_urls
from gpufix.checks import Inventory, Verdict
from gpufix.errors import ResolveError
from gpufix.inputs.lines import Line
from gpufix.inputs.requirements import build_request
from gpufix.install.conda import library_notes
from gpufix.install.machine_arguments import machine_arguments
from gpufix.install.pip_commands import installer_program
from gpufix.install.planning import make_plan, settings_for
from gpufix.install.printing import as_command, printed_lines
from gpufix.install.render import Rendered
from gpufix.install.settings import Settings
from gpufix.install.step import Step
from gpufix.model import Environment, Finding, Machine, Placement, Request
from gpufix.solver import Problem
from gpufix.versions import ver


def marked(inventory: Inventory, verdicts: Iterable[Verdict]) -> Environment:
    """The environment, with what the solver could not know: its real builds, and their faults."""
    packages, damaged = dict(inventory.environment.packages), set[str]()
    for each in inventory.packages:
        packages[each.name] = replace(each.installed, build=each.build)
    for verdict in verdicts:
        damaged.update(verdict.remove)
        for installed in (packages[name] for name in verdict.packages):
            packages[installed.name] = replace(
                installed,
                broken=installed.broken or verdict.replace,
                lacks=(*installed.lacks, *verdict.install),
            )
    return replace(inventory.environment, packages=packages, damaged=frozenset(damaged))


def family_of(inventory: Inventory, verdict: Verdict) -> str:
    """What is cured together with a verdict's package: its managed framework, or else itself."""
    name, managed = verdict.packages[0], inventory.catalog.packages.managed
    return managed[name].framework if name in managed else name


def cure_lines(inventory: Inventory, faults: Iterable[Verdict]) -> list[str]:
    """The names that a request must hold for these faults to be cured."""
    known, names = inventory.catalog.packages, []
    for verdict in faults:
        for name in verdict.packages:
            if name in known.managed:
                names.append(known.neutral_name(name))
            # Of two twins, the one that reports their clash is the one to keep.
            elif known.twins(name) and verdict.finding.id != "package-clash":
                names.append(_gpu_twin(name, inventory))
            else:
                names.append(name)
            package = inventory.find(name)
            if package and package.package.host and package.host is None:
                names.append(package.package.host)
    return list(dict.fromkeys(names))


def _gpu_twin(name: str, inventory: Inventory) -> str:
    """Of twins such as the onnxruntimes or the CuPys, the name that asks for this machine's."""
    known = inventory.catalog.packages
    twins = [known.known[each] for each in (name, *known.twins(name))]
    general = [each for each in twins if name in each.means]
    able = [each for each in twins if inventory.machine.accelerator in each.accelerators]
    return (*general, *able, twins[0])[0].name


def with_cures(
    inventory: Inventory, verdicts: Sequence[Verdict], mirrors: Mapping[str, str] | None = None
) -> tuple[Finding, ...]:
    """The findings, each with its cure. The failures of one family share theirs."""
    shared: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.curable and verdict.failed:
            shared.setdefault(family_of(inventory, verdict), []).append(verdict)
    cures = {family: _cure(inventory, family, own, mirrors) for family, own in shared.items()}
    findings = []
    for verdict in verdicts:
        fix = _outside_the_installer(inventory, verdict) or verdict.finding.fix
        if verdict.curable and verdict.failed:
            fix = (*cures[family_of(inventory, verdict)], *fix)
        elif verdict.curable and not fix:
            fix = _cure(inventory, family_of(inventory, verdict), [verdict], mirrors)
        findings.append(replace(verdict.finding, fix=fix))
    return tuple(findings)


def _outside_the_installer(inventory: Inventory, verdict: Verdict) -> tuple[str, ...]:
    """The commands that supply a system library, or put a folder on the loader's path."""
    if verdict.library_folders:
        return (_export(":".join(verdict.library_folders)),)
    if verdict.supply is None:
        return ()
    problem = Problem(Request({}), inventory.machine, inventory.environment, inventory.catalog)
    notes = library_notes(
        settings_for(problem), Placement("default", None, (verdict.supply,)), None
    )
    return tuple(line for note in notes for line in note.fix)


def _cure(
    inventory: Inventory, family: str, verdicts: list[Verdict], mirrors: Mapping[str, str] | None
) -> tuple[str, ...]:
    if family not in inventory.catalog.packages.frameworks:
        return _package_cure(inventory, verdicts, mirrors)
    environment = marked(inventory, verdicts)
    request, machine = _framework_request(inventory, family, environment)
    try:
        problem = Problem(request, machine, environment, inventory.catalog)
        settings = _settings(problem, mirrors)
        plan, rendered = make_plan(problem, settings)
    except ResolveError as error:
        refusal = [finding for finding in error.findings if finding.failed][-1]
        if refusal in machine.findings:
            return ("once the machine's own fault is cured, run `gpufix fix`",)
        return (refusal.summary, *refusal.fix)
    if plan.document:
        return ("`gpufix fix` pins the right builds in pyproject.toml, which `uv run` goes by",)
    cures = (printed_lines(each.steps, settings, each.environment.python) for each in rendered)
    return tuple(line for cure in cures for line in cure)


def _framework_request(
    inventory: Inventory, framework: str, environment: Environment
) -> tuple[Request, Machine]:
    """A request for a framework and its installed companions, and the machine to solve it for."""
    known, machine = inventory.catalog.packages, inventory.machine
    companions = [name for name in known.companions(framework) if name in environment.packages]
    variants = {f: v for f, v in inventory.variants.items() if f == framework}
    root = inventory.frameworks[framework][0] if framework in inventory.frameworks else None
    is_whole_gpu_build = root and root.build.is_gpu and not environment.packages[root.name].broken
    if variants.get(framework) == "cpu" and is_whole_gpu_build:
        # A GPU build that is meant to run on the CPU is no reason to install a CPU build.
        variants = {}
        machine = replace(machine, gpus=(), driver=None, driver_cuda=None, findings=())
    request = Request(
        dict.fromkeys([known.roots(framework)[0], *companions], ""),
        variants=variants,
        conda=environment.default_format == "conda",
        repair=True,
    )
    return request, machine


def _settings(problem: Problem, mirrors: Mapping[str, str] | None) -> Settings:
    urls = {name: config.without_login(url) for name, url in mirror_urls(mirrors or {}).items()}
    return settings_for(problem, mirrors=urls)


def _package_cure(
    inventory: Inventory, verdicts: list[Verdict], mirrors: Mapping[str, str] | None
) -> tuple[str, ...]:
    """The cure of one package beyond torch and Paddle."""
    names, environment = cure_lines(inventory, verdicts), marked(inventory, verdicts)
    name, machine, known = verdicts[0].packages[0], inventory.machine, inventory.catalog.packages
    is_replaced = any(verdict.replace for verdict in verdicts)
    if is_replaced and (inventory.distributions[name].is_from_source or name not in known.wider):
        return _by_fix(inventory, names)
    wanted = [requirement for verdict in verdicts for requirement in verdict.install]
    if name not in known.wider and wanted and not environment.damaged:
        installer = "uv" if environment.installer == "uv" else "pip"
        program = installer_program(installer, inventory.interpreter.executable, "install")
        settings = settings_for(Problem(Request({}), machine, environment, inventory.catalog))
        return (as_command(Step("install", program, wanted=tuple(wanted)), settings).text,)
    package, has_failed = inventory.find(name), any(verdict.failed for verdict in verdicts)
    if package and package.is_optional and package.host and not has_failed:
        return ()  # It works as it is.
    # Holding the frameworks where they are spares the solver a search of all their releases.
    held = [f"{each.name}=={each.build.release}" for each in inventory.packages if each.is_root]
    request = build_request([Line(each) for each in (*names, *held)], (), machine, known)
    problem = Problem(
        replace(request, repair=True, offline=True), machine, environment, inventory.catalog
    )
    settings = _settings(problem, mirrors)
    try:
        plan, (rendered, *_) = make_plan(problem, settings)
    except ResolveError as error:
        refusal = [finding for finding in error.findings if finding.failed][-1]
        if held or refusal.id == "not-covered":
            return _by_fix(inventory, names)
        return (refusal.summary, *refusal.fix)
    placement, installed = rendered.placement, environment.packages[name]
    chosen = [(build.name, build.version) for build in placement.deferred]
    if not has_failed and (name, installed.version) in chosen:
        return ()  # It has the best build that there is.
    is_from_pypi = all(build.origin == "pypi" for build in placement.deferred)
    if plan.document or placement.changed or not placement.others or not is_from_pypi:
        return _by_fix(inventory, names)
    lines = _beside_the_frameworks(rendered, settings)
    if (
        placement.library_folders
        and machine.os == "linux"
        and not _torch_loads_them(placement, inventory)
    ):
        lines += (_export(rendered.environment.variables["LD_LIBRARY_PATH"]),)
    return lines


def _torch_loads_them(placement: Placement, inventory: Inventory) -> bool:
    """Whether the new builds are for torch's own CUDA, whose libraries torch loads for everyone."""
    torch = inventory.find("torch")
    if torch is None or not torch.build.cuda:
        return False
    majors = {ver(build.cuda).major for build in placement.deferred if build.cuda}
    return majors == {ver(torch.build.cuda).major}


def _shell(machine: Machine) -> str:
    return "cmd" if machine.os == "windows" else "sh"


def _by_fix(inventory: Inventory, names: list[str]) -> tuple[str, ...]:
    """Where the cure takes the index, a compiler or another torch, `fix` works it out."""
    machine = inventory.machine
    argv = ["gpufix", "fix", *names, "--python", inventory.interpreter.executable]
    if machine.described:
        argv += machine_arguments(machine)
    return (shell.command(_shell(machine), argv).text,)


def _beside_the_frameworks(rendered: Rendered, settings: Settings) -> tuple[str, ...]:
    """A plan that leaves the frameworks alone, with its limits inline and no constraints file."""
    placement = rendered.placement
    limits = {each.name: each.specifier for each in map(Requirement, placement.limits)}
    wanted = []
    for other in placement.others:
        requirement = Requirement(other.arguments[-1])
        requirement.specifier &= limits.get(requirement.name, "")
        if not _is_met(requirement, rendered):
            wanted.append(str(requirement))
    steps = [step for step in rendered.steps if step.kind == "remove"][:1]
    if wanted:
        installs = [step for step in rendered.steps if step.kind == "install"]
        install = next((step for step in installs if step.replacements), installs[0])
        steps.append(replace(install, files=(), wanted=tuple(dict.fromkeys(wanted))))
    return printed_lines(steps, settings, rendered.environment.python)


def _is_met(requirement: Requirement, rendered: Rendered) -> bool:
    """Whether an installed package already satisfies it, and is not about to be removed."""
    removed = (name for step in rendered.steps if step.kind == "remove" for name in step.wanted)
    existing = rendered.placement.existing or Environment()
    version = existing.version_of(requirement.name)
    if version is None or requirement.extras or requirement.name in removed:
        return False
    return requirement.specifier.contains(version, prereleases=True)


def _export(folders: str) -> str:
    return f"export LD_LIBRARY_PATH={shlex.quote(folders)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
