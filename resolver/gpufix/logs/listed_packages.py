"""Judging the packages that a paste lists against its machine, without their files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpufix import accelerators
from gpufix.catalog import Catalog
from gpufix.logs import advice
from gpufix.logs.clues import Facts
from gpufix.model import Build, Environment, Finding, Installed, Machine, Request
from gpufix.model.diagnosis import undecided
from gpufix.solver import Problem, compat
from gpufix.solver.inventory import build_of, release_of
from gpufix.versions import matches

_FIX = "on that machine, `gpufix fix` installs builds that fit"


def judge_paste(facts: Facts, catalog: Catalog) -> tuple[list[Finding], list[Finding]]:
    """The causes that a paste's machine and packages show, and the notes."""
    machine = _machine_to_judge(facts, catalog)
    found = [*_machine_faults(facts, machine), *_twins(facts, catalog)]
    problem = Problem(Request({}), machine, Environment(packages=facts.packages), catalog)
    for framework in catalog.packages.frameworks:
        if installed := problem.installed(catalog.packages.roots(framework)[0]):
            build = build_of(installed, machine, catalog)
            found += _judge_framework(build, facts, machine, catalog)
    found += _outgrown(facts, catalog)
    causes = [finding for finding in found if finding.failed]
    notes = [finding for finding in found if not finding.failed]
    torch = facts.packages.get("torch")
    if torch is None or causes:
        return causes, notes
    if facts.lacks_cuda and (candidates := _why_unavailable(torch, machine)):
        evidence = f"{torch.label} is a GPU build, and the paste says 'Is CUDA available: False'"
        return undecided(candidates, (evidence,), "gpufix verify"), notes
    if not notes and machine.gpus and machine.has_nvidia and machine.driver:
        summary = f"by the matrices, {torch.label} suits this driver and these GPUs"
        return [], [Finding("build", "pass", summary)]
    return [], notes


def _machine_to_judge(facts: Facts, catalog: Catalog) -> Machine:
    """The pasted machine, completed. A driver or a glibc that was only assumed proves nothing."""
    machine = replace(advice.completed(facts.machine, catalog), glibc=facts.machine.glibc)
    if machine.driver_assumed:
        return replace(machine, driver=None, driver_cuda=None, driver_assumed=False)
    return machine


def _machine_faults(facts: Facts, machine: Machine) -> Iterator[Finding]:
    """nvidia-smi's messages are the signatures' business, so only its table counts here."""
    if facts.machine.gpus:
        yield from (finding for finding in facts.machine.findings if finding.id == "gpu-lost")
    yield from (finding for finding in machine.findings if finding.failed)


def _twins(facts: Facts, catalog: Catalog) -> Iterator[Finding]:
    """Packages of the wider stack that install the same files. The list hides which one won."""
    sets: dict[str, list[str]] = {}
    for name in facts.packages:
        package = catalog.packages.wider.get(name)
        if package and package.provides:
            sets.setdefault(package.provides, []).append(name)
    for names in sets.values():
        if len(names) > 1:
            summary = f"{' and '.join(names)} are installed together, and overwrite each other"
            yield Finding("package-clash", "warn", summary, fix=(_FIX,))


def _outgrown(facts: Facts, catalog: Catalog) -> Iterator[Finding]:
    """The packages that the pasted torch is too new for, though their metadata allows it."""
    torch = facts.packages.get("torch")
    versions = {name: each.version for name, each in facts.packages.items()}
    for ceiling in catalog.packages.ceilings:
        if torch and ceiling.is_exceeded(torch.version, versions):
            summary = ceiling.summary(facts.packages[ceiling.package].label)
            listed = f"the paste lists {torch.label}"
            yield Finding("dependency-conflict", "fail", summary, (listed,), (_FIX,))


def _judge_framework(
    build: Build, facts: Facts, machine: Machine, catalog: Catalog
) -> Iterator[Finding]:
    roots = catalog.packages.roots(catalog.packages.managed[build.name].framework)
    fix = (*advice.fitting(facts, roots[0], catalog), _FIX)
    if len(roots) > 1 and all(name in facts.packages for name in roots):
        summary = "both Paddle packages are installed, and one overwrites the other"
        listed = f"the paste lists {' and '.join(roots)}"
        yield Finding("package-clash", "fail", summary, (listed,), fix)
        return
    seen = f"the paste has {facts.packages[build.name].label}, on {facts.machine.hardware_summary}"
    for finding in _against_machine(build, facts, machine, catalog):
        yield replace(finding, evidence=(seen,), fix=fix)
    yield from _unchecked(build, facts, machine)
    yield from _unmet_needs(build, facts, machine, catalog)
    yield from _companions(build, facts, machine, catalog)
    yield from _wider_extensions(build, facts, machine, catalog)


def _against_machine(
    build: Build, facts: Facts, machine: Machine, catalog: Catalog
) -> Iterator[Finding]:
    label, managed = facts.packages[build.name].label, catalog.packages.managed
    if build.variant == "cpu" and not accelerators.serves(build, machine):
        # One framework on the CPU is the usual way to keep both in one environment.
        is_meant = any(
            each.variant != "cpu" and managed[name].framework != managed[build.name].framework
            for name, each in facts.packages.items()
            if name in managed
        )
        summary = f"{label} is a CPU build, and the machine has a GPU"
        yield Finding("cpu-build", "warn" if is_meant else "fail", summary)
    named = replace(machine, gpus=tuple(gpu for gpu in machine.gpus if gpu.arch))
    for objection in compat.judge(build, named, catalog):
        # It is installed, so it has a wheel; and a doubt about unknown kernels is `_unchecked`.
        if objection.id != "no-matching-wheel" and (objection.blocks or build.cubin is not None):
            summary = f"{label} {objection.reason}"
            yield Finding(objection.id, "fail" if objection.blocks else "warn", summary)


def _unchecked(build: Build, facts: Facts, machine: Machine) -> Iterator[Finding]:
    if build.variant == "cpu":
        return
    if build.variant == "unknown" or build.cubin is None:
        label = facts.packages[build.name].label
        summary = f"{label} is not in the matrices, so its kernels are unchecked"
        yield Finding("not-covered", "skip", summary, fix=("`gpufix verify` reads them there",))
    elif not machine.gpus or not all(gpu.arch for gpu in machine.gpus):
        summary = "the paste does not name the GPU's model, so the kernels are unchecked"
        command = "nvidia-smi -L" if build.cuda else "gpufix detect"
        yield Finding("not-covered", "skip", summary, fix=(f"ask for `{command}`",))


def _unmet_needs(
    build: Build, facts: Facts, machine: Machine, catalog: Catalog
) -> Iterator[Finding]:
    for need in compat.needs(build, machine, catalog):
        present = facts.packages.get(need.needed.name)
        if present and not matches(str(need.needed.specifier), present.version):
            yield Finding(
                "numpy-abi",
                "warn" if need.partial else "fail",
                f"{facts.packages[build.name].label} needs {need.requirement}, or {need.reason}",
                (f"the paste lists {present.label}",),
                (f"install '{need.requirement}'",),
            )


def _companions(host: Build, facts: Facts, machine: Machine, catalog: Catalog) -> Iterator[Finding]:
    known = catalog.packages
    names = known.companions(known.managed[host.name].framework)
    mismatched = []
    for each in (facts.packages[name] for name in names if name in facts.packages):
        objections = compat.judge_companion(_as_build(each, machine, catalog), host, catalog)
        if any(objection.blocks for objection in objections):
            mismatched.append(each)
            continue
        for objection in objections:
            yield Finding(objection.id, "warn", f"{each.label} {objection.reason}")
        yield from _issues(each, machine, catalog)
    if mismatched:
        labels = ", ".join(each.label for each in mismatched)
        summary = f"{labels} cannot work beside {facts.packages[host.name].label}"
        fix = (*advice.matching(facts, [each.name for each in mismatched], catalog), _FIX)
        yield Finding("extension-mismatch", "fail", summary, fix=fix)


def _wider_extensions(
    host: Build, facts: Facts, machine: Machine, catalog: Catalog
) -> Iterator[Finding]:
    """Those whose released wheels are all for another torch. The user may have compiled theirs."""
    for name, each in facts.packages.items():
        package = catalog.packages.wider.get(name)
        if package is None or package.host != host.name:
            continue
        rows = [
            row for row in catalog.builds(name, machine.platform) if row.release == each.version
        ]
        verdicts = [
            compat.judge_companion(replace(row, variant="unknown"), host, catalog) for row in rows
        ]
        if verdicts and all(any(objection.blocks for objection in v) for v in verdicts):
            label = facts.packages[host.name].label
            summary = f"the released wheels of {each.label} are for another torch than {label}"
            fix = f"unless it was compiled there, `gpufix resolve {name}` gives one that matches"
            yield Finding("extension-mismatch", "warn", summary, fix=(fix,))


def _as_build(companion: Installed, machine: Machine, catalog: Catalog) -> Build:
    """As much of a build as its version says."""
    release, variant = release_of(companion), companion.variant or "unknown"
    host = f"=={companion.torch}.*" if companion.torch else catalog.pin(companion.name, release)
    return Build(
        companion.name, release, variant, companion.version, "pypi", machine.platform, torch=host
    )


def _issues(each: Installed, machine: Machine, catalog: Catalog) -> Iterator[Finding]:
    """The known issues of an extension whose tag says which wheel it is."""
    for row in catalog.builds(each.name, machine.platform):
        if not row.is_conda and (row.variant, row.torch) == (each.variant, f"=={each.torch}.*"):
            for issue in compat.known_issues(row, machine, catalog):
                fix = (issue.fix,) if issue.fix else ()
                yield Finding(issue.id, "fail", f"{each.label} {issue.reason}", fix=fix)
            return


def _why_unavailable(torch: Installed, machine: Machine) -> dict[str, str]:
    """What can keep a build that fits from its GPU. An XPU build never has `torch.cuda`."""
    variant = torch.variant or ""
    if variant.startswith("rocm"):
        return {
            "device-permission": "this user is not in the render and video groups",
            "no-devices": "ROCm does not support this GPU, or the machine has none",
            "container-no-gpu": "this is a container that was started without /dev/kfd",
        }
    if not variant.startswith("cu"):
        return {}
    if machine.has_nvidia:
        return {
            "visible-devices": "CUDA_VISIBLE_DEVICES hides the GPUs",
            "driver-stuck": "the driver is wedged, as after a suspend or an upgrade; reboot",
        }
    return {
        "no-driver": "the driver is not installed or not loaded, or there is no GPU",
        "container-no-gpu": "this is a container that was started without `--gpus all`",
    }
