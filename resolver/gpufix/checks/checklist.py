"""Every check, in the order in which one fault hides the next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from gpufix.checks import companions, devices, fitness, integrity, kinds, prerequisites
from gpufix.checks.disk import check_disks
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.libraries import check_libraries
from gpufix.checks.others import check_others
from gpufix.checks.running import Runner
from gpufix.checks.trials import run_together, with_run
from gpufix.checks.verdict import Verdict, listed, note
from gpufix.checks.visual_cpp import check_visual_cpp
from gpufix.environment.journal import unfinished_repair
from gpufix.environment.project_venv import not_run
from gpufix.model import Finding

#: It reads files and runs nothing. For a package that it is not about, it gives no verdict.
Check = Callable[[InstalledPackage, Inventory], Iterable[Verdict]]

CHECKS: list[Check] = [
    integrity.check_shadow,
    integrity.check_stale_records,
    integrity.check_twins,
    integrity.check_files,
    integrity.check_modules,
    check_visual_cpp,
    companions.check_host,
    kinds.check_kind,
    fitness.check_fit,
    fitness.check_targets,
    fitness.check_variables,
    check_libraries,
    prerequisites.check_requirements,
    prerequisites.check_plugins,
    prerequisites.check_needs,
    prerequisites.check_compiler,
]


def examine(
    inventory: Inventory, runner: Runner | None, expect_gpus: int | None = None
) -> list[Verdict]:
    """Check the machine, then each package's files, then run it. With no runner, nothing is run."""
    verdicts = list(_machine(inventory, expect_gpus))
    if inventory.machine.platform != (own_platform := inventory.interpreter.platform):
        summary = f"the environment is for {own_platform}, not {inventory.machine.platform}"
        return [*verdicts, note("no-matching-wheel", "fail", summary)]
    if unfinished := unfinished_repair(inventory.interpreter.path):
        return [*verdicts, Verdict(unfinished)]
    is_withheld = runner is not None and not inventory.interpreter.may_run
    if is_withheld:
        runner = None
    for group in inventory.groups:
        own: list[Verdict] = []
        for package in group:
            own += _from_files(package, inventory, [*verdicts, *own])
        if runner:
            own = with_run(group, own, verdicts, inventory, runner)
        verdicts += _merged(own)
    verdicts = _with_one_old_driver(verdicts, inventory)
    verdicts = _with_ceilings(verdicts, inventory)
    verdicts += run_together(inventory, verdicts, runner)
    verdicts += check_others(inventory, tuple(verdicts))
    if runner:
        from gpufix.checks.imports.installed import check_imports

        verdicts += check_imports(inventory, verdicts, runner)
    verdicts += _absent(inventory, tuple(verdicts))
    if inventory.packages and is_withheld:
        verdicts.append(Verdict(not_run(inventory.interpreter.prefix)))
    elif inventory.packages and not runner:
        summary = "nothing was imported or run; drop --quick for that"
        verdicts.append(note("compute", "skip", summary))
    return [*verdicts, *check_disks(inventory.interpreter.prefix)]


def _from_files(
    package: InstalledPackage, inventory: Inventory, earlier: list[Verdict]
) -> list[Verdict]:
    """The verdicts of each check, up to the first that is final."""
    host = package.host
    if host and any(each.is_final and host.name in each.packages for each in earlier):
        summary = f"{package.name} was not checked, since {host.name} has a fault"
        return [replace(note("extension", "skip", summary, package.name), bars_running=True)]
    verdicts: list[Verdict] = []
    for check in CHECKS:
        verdicts += check(package, inventory)
        if any(verdict.is_final for verdict in verdicts):
            break
    if package.is_optional:
        verdicts = [each if each.bars_running else each.as_warning() for each in verdicts]
    if not verdicts:
        summary = f"{package.label} has no native code of its own to check"
        return [note("build", "skip", summary, package.name)]
    return verdicts


def _is_meant_for_cpu(inventory: Inventory) -> bool:
    if {inventory.variants.get(framework) for framework in inventory.frameworks} == {"cpu"}:
        return True
    has_gpu_build = any(each.build.is_gpu for each in inventory.packages)
    return kinds.has_only_integrated(inventory.machine) and not has_gpu_build


def _machine(inventory: Inventory, expect_gpus: int | None) -> Iterator[Verdict]:
    machine, seen = inventory.machine, inventory.visible
    on_cpu = _is_meant_for_cpu(inventory)
    for finding in machine.findings:
        is_harmless = finding.failed and on_cpu and not expect_gpus
        yield Verdict(replace(finding, status="warn") if is_harmless else finding)
    if any(finding.failed for finding in machine.findings):
        return
    if not on_cpu or expect_gpus:
        yield from devices.check_variable(machine, seen)
    if expect_gpus is not None and not (seen.fault and not seen.count):
        yield devices.check_count(machine, seen, expect_gpus)


def _absent(inventory: Inventory, earlier: Sequence[Verdict]) -> Iterator[Verdict]:
    """With no GPU package, the imports speak for an environment only where no GPU is expected."""
    if inventory.orphans:
        yield companions.without_host(inventory.orphans, inventory)
    elif not inventory.packages:
        python, awaited = inventory.interpreter.executable, inventory.awaited_frameworks
        summary = f"{python} has no framework, and no other package with GPU code"
        evidence = tuple(f"{listed(users)} would use {name}" for name, users in awaited.items())
        fix = (
            "for another environment, activate it or give --python",
            f"`gpufix fix {' '.join(awaited) or 'PACKAGE'}` installs one",
        )
        verdict = Verdict(Finding("no-framework", "fail", summary, evidence, fix))
        imported = (each.finding.status for each in earlier if each.finding.id == "import")
        has_run = "pass" in imported or any(each.failed for each in earlier)
        is_judged = has_run and inventory.machine.cpu_only and not awaited
        yield verdict.as_warning() if is_judged else verdict


def _merged(verdicts: list[Verdict]) -> list[Verdict]:
    """One group's failures of one kind have one cause, as have its warnings on one topic."""
    merged: dict[object, Verdict] = {}
    failed = {verdict.finding.id for verdict in verdicts if verdict.failed}
    # A failure comes before the warnings of its kind, so that they join it.
    for verdict in sorted(verdicts, key=lambda each: each.finding.id in failed and not each.failed):
        finding = verdict.finding
        joins = verdict.failed or (finding.id in failed and bool(verdict.install))
        key = finding.id if joins else (finding.id, verdict.topic or id(verdict))
        merged[key] = _joined(merged[key], verdict) if key in merged else verdict
    return list(merged.values())


def _with_one_old_driver(verdicts: list[Verdict], inventory: Inventory) -> list[Verdict]:
    """RAPIDS is a dozen packages that are in no table. If the driver is too old, it is for all."""

    def is_one_of_them(verdict: Verdict) -> bool:
        is_fault = verdict.failed and verdict.finding.id == "driver-too-old"
        return is_fault and not any(map(inventory.is_catalogued, verdict.packages))

    theirs = list(filter(is_one_of_them, verdicts))
    if len(theirs) < 2:
        return verdicts
    names = tuple(name for verdict in theirs for name in verdict.packages)
    first = theirs[0].with_evidence([f"it is too old for {listed(names[1:])} as well"])
    return [*(each for each in verdicts if each not in theirs), replace(first, packages=names)]


def _with_ceilings(verdicts: list[Verdict], inventory: Inventory) -> list[Verdict]:
    """A known limit says which torch an extension is for, so its cure is the one to take."""
    for ceiling in prerequisites.check_ceilings(inventory):
        mismatches = (v for v in verdicts if v.failed and v.finding.id == "extension-mismatch")
        if shown := next((v for v in mismatches if v.packages == ceiling.packages), None):
            verdicts = [each for each in verdicts if each is not shown]
            ceiling = ceiling.with_evidence(shown.finding.evidence[1:])
        verdicts = [*verdicts, ceiling]
    return verdicts


def _joined(first: Verdict, second: Verdict) -> Verdict:
    said = (second.finding.summary, *second.finding.evidence)
    lines = [line for line in said if line != first.finding.summary]  # No line is printed twice.
    return replace(
        first.with_evidence(lines),
        packages=tuple(dict.fromkeys((*first.packages, *second.packages))),
        curable=first.curable or second.curable,
        remove=(*first.remove, *second.remove),
        install=(*first.install, *second.install),
        libraries=(*first.libraries, *second.libraries),
        library_folders=(*first.library_folders, *second.library_folders),
    )
