"""What a run shows, weighed against what the files predicted."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gpufix.checks import attribution, failures, library_copies
from gpufix.checks.child import Stage, Transcript
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.verdict import Verdict, listed, note
from gpufix.model import Finding
from gpufix.systems import driver_log

#: Past this many, the devices are counted and not named.
_NAMED_DEVICES = 4


def weigh(
    members: Sequence[InstalledPackage],
    from_files: list[Verdict],
    run: Transcript,
    inventory: Inventory,
) -> list[Verdict]:
    """The verdicts on the packages of one run. The first of them is the one that leads it."""
    first, verdicts = members[0], from_files
    if first.is_root:
        verdicts = _with_loaded_libraries(first, verdicts, run, inventory)
    listing = next((s for s in run.stages if s.stage == "devices" and not s.failed), None)
    gpus: list[str] = listing.fact("gpus") if listing else []
    has_every_gpu = bool(gpus)
    if listing and listing.module == first.package.module:
        counted = _count(first, listing, inventory)
        has_every_gpu = not counted.failed
        if counted.failed:
            verdicts = attribution.with_failure(verdicts, counted, on_gpu=True)
        else:
            verdicts = [*verdicts, counted]
    for package in members:
        stages = _stages_of(package, run)
        verdicts = _with_failures(package, stages, verdicts, inventory)
        passed = _passed(stages)
        proved = {"cpu"} & set(passed)
        if has_every_gpu and set(gpus) <= set(passed):
            proved.add("gpu")
            if set(gpus) <= {stage.stage for stage in stages if stage.fact("own_kernels")}:
                proved.add("kernels")
        verdicts = attribution.without_disproved(verdicts, package.name, proved, run.libraries)
        verdicts += _computed(package, stages, passed, gpus)
    return [*verdicts, *_run_check(first, run, verdicts), *_noise(first, run)]


def _stages_of(package: InstalledPackage, run: Transcript) -> list[Stage]:
    return [stage for stage in run.stages if stage.module == package.package.module]


def _with_failures(
    package: InstalledPackage, stages: list[Stage], verdicts: list[Verdict], inventory: Inventory
) -> list[Verdict]:
    for stage in stages:
        if stage.failed:
            failure = _diagnosis(package, stage, stages, inventory)
            on_gpu = stage.stage not in ("import", "cpu")
            verdicts = attribution.with_failure(verdicts, failure, on_gpu)
    return verdicts


def _diagnosis(
    package: InstalledPackage, stage: Stage, stages: list[Stage], inventory: Inventory
) -> Verdict:
    """A failure on the CPU for which no cure of its own is known may be another package's doing."""
    failure = failures.diagnose(package, stage, stages, inventory)
    has_cure = failure.curable and failure.finding.id != "import-error"
    has_raised_on_cpu = stage.stage == "cpu" and stage.fact("trace")
    if has_cure or not (stage.stage == "import" or has_raised_on_cpu):
        return failure
    from gpufix.checks.imports.installed import blamed_on_another

    return blamed_on_another(package.name, stage, inventory) or failure


def _noise(package: InstalledPackage, run: Transcript) -> Iterator[Verdict]:
    # What an import prints on its way to a failure is about that failure.
    has_imported = not any(stage.failed and stage.stage == "import" for stage in run.stages)
    if run.noise and package.is_root and has_imported:
        summary = f"something prints to stdout as {package.name} is loaded or run"
        evidence = tuple(f"| {line[:200]}" for line in dict.fromkeys(run.noise))
        fix = "it spoils programs whose output is parsed; look for sitecustomize.py and .pth files"
        yield Verdict(Finding("stdout-noise", "warn", summary, evidence, (fix,)))


def _passed(stages: list[Stage]) -> list[str]:
    """The devices on which something was computed, and nothing failed."""
    failed = {stage.stage for stage in stages if stage.failed}
    devices = dict.fromkeys(stage.stage for stage in stages if stage.computed)
    return [device for device in devices if device not in failed]


def _count(package: InstalledPackage, stage: Stage, inventory: Inventory) -> Verdict:
    """The number of GPUs that a framework sees, against the number that it should."""
    seen, module = inventory.visible, stage.module
    count, by_driver = len(stage.fact("gpus")), stage.fact("driver_count")
    expected = by_driver if seen.count is None else seen.count
    # Other makers' runtimes also list tiles and integrated GPUs, so more is no fault there.
    has_more = count > (expected or 0) and not inventory.machine.has_nvidia
    if count and (has_more or count == (expected or count)):
        summary = f"{module} sees {count} GPUs" if count > 1 else f"{module} sees 1 GPU"
        if count == expected:
            summary += ", as the driver does"
        return note("devices", "pass", summary, package.name)
    evidence = [f"the driver lists {len(inventory.machine.gpus)}"]
    if seen.value:
        evidence.append(f"{seen.variable} is {seen.value!r}")
    if by_driver is not None:
        evidence.append(f"the CUDA library gives this process {by_driver}")
    said = filter(None, map(stage.fact, ("reason", "driver_error")))
    evidence += [f"| {text.splitlines()[0][:300]}" for text in said]
    if not count:
        return failures.no_gpu(package, stage, inventory).with_evidence(evidence)
    summary = f"{module} sees {count} GPUs, not {expected}"
    log = driver_log(inventory.machine.driver_os)
    fix = f"look for code that sets {seen.variable} at start-up, and for {log}"
    return Verdict(Finding("gpu-count", "fail", summary, tuple(evidence), (fix,)), (package.name,))


def _computed(
    package: InstalledPackage, stages: list[Stage], passed: list[str], gpus: list[str]
) -> Iterator[Verdict]:
    """What was proved of one package, and what was not tried."""
    name = package.name
    if passed:
        yield note("compute", "pass", f"{name} {_achievement(stages, passed, gpus)}", name)
        tried = {stage.stage for stage in stages}
        if left := [gpu for gpu in gpus if gpu not in tried]:
            yield note("compute", "skip", f"{name} was not run on {listed(left)}", name)
    elif not stages:
        yield note("compute", "skip", f"{name} was not run", name)
    elif not any(stage.failed for stage in stages):
        yield note("import", "pass", f"{name} imports", name)
        if not package.package.probe and package.build.is_gpu:
            summary = f"{name} was only imported: gpufix has no computation for it"
            yield note("compute", "skip", summary, name)


def _achievement(stages: list[Stage], passed: list[str], gpus: list[str]) -> str:
    """Such as 'computes matmul correctly on cpu and cuda:0, and trains'."""
    done = dict.fromkeys(s.name for s in stages if s.stage == passed[-1] and s.computed)
    operations = [name for name in done if name not in ("numpy", "training")]
    is_every_device = len(passed) > max(len(gpus), _NAMED_DEVICES)
    where = f"cpu and all {len(gpus)} GPUs" if is_every_device else listed(passed)
    trains = ", and trains" if "training" in done else ""
    return f"computes {listed(operations)} correctly on {where}{trains}"


def _run_check(
    root: InstalledPackage, run: Transcript, verdicts: list[Verdict]
) -> Iterator[Verdict]:
    """Paddle's own check says "installed successfully" on whichever device it falls back to."""
    stage = next((s for s in run.stages if s.stage == "run_check" and not s.failed), None)
    if stage is None:
        return
    output = stage.fact("output")
    used = re.findall(r"works well on (\d+ \w+)", output)
    needs_gpu = any(each.stage == "devices" for each in run.stages)
    last = tuple(f"| {line[:300]}" for line in output.splitlines()[-2:])
    if not used:
        yield note("compute", "skip", "paddle.utils.run_check() named no device", root.name)
    elif needs_gpu and "GPU" not in used[0]:
        summary = f"paddle.utils.run_check() reports success, but ran on {used[0]}"
        if any(verdict.failed for verdict in verdicts):
            yield note("compute", "skip", summary, root.name)
        else:
            yield Verdict(Finding("no-devices", "fail", summary, last), (root.name,))
    elif needs_gpu and "ONLY for single" in output:
        summary = "paddle.utils.run_check() works on one GPU, and fails on several together"
        fix = "training on several needs Linux, NCCL on the library path, and GPUs that are free"
        yield Verdict(Finding("multi-gpu", "warn", summary, last, (fix,)), (root.name,))
    else:
        summary = f"paddle.utils.run_check() ran on {used[-1 if needs_gpu else 0]}"
        yield note("compute", "pass", summary, root.name)


def _with_loaded_libraries(
    root: InstalledPackage, verdicts: list[Verdict], run: Transcript, inventory: Inventory
) -> list[Verdict]:
    """Replace the guess at which copies of its libraries it loads with what it did load."""
    failure = next((stage for stage in _stages_of(root, run) if stage.failed), None)
    if failure and failure.stage == "import":
        if not _shows_a_shadow(root, failures.output_of(failure)):
            return verdicts
        return [v.changed(status="fail") if v.predicts_shadow else v for v in verdicts]
    if not run.libraries:
        return verdicts
    others = [verdict for verdict in verdicts if not verdict.predicts_shadow]
    return [*others, *library_copies.check_loaded(root, run.libraries, inventory)]


def _shows_a_shadow(root: InstalledPackage, output: str) -> bool:
    """A failed import unloads what it had loaded, so only its error can confirm a shadow."""
    folders = [str(path.parent) for path in library_copies.vital_shadows(root).values()]
    is_wrong_copy = re.search("undefined symbol|version .* not found", output)
    return bool(is_wrong_copy) or any(folder in output for folder in folders)
