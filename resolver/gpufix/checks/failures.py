"""A stage that failed -> its cause, as far as its own output tells."""

from __future__ import annotations

import contextlib
import re
import signal
from dataclasses import replace

from gpufix.checks.child import Stage
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.prerequisites import unmet_requirements
from gpufix.checks.verdict import Verdict
from gpufix.model import Finding
from gpufix.shell import spelled
from gpufix.systems import driver_log

#: How an import says that it wants a GPU or a driver.
NEEDS_GPU = re.compile(
    r"lib(cuda|nvcuvid|nvidia-[\w-]+)\.so|nvcuda\.dll|no NVIDIA driver|No (CUDA|HIP) GPUs"
    r"|no (CUDA|ROCm)-capable device|CUDA driver version is insufficient|0 active drivers"
    r"|cudaError(NoDevice|InsufficientDriver)|CUDA_ERROR_NO_DEVICE|CudaSupportError|NVMLError"
    r"|not compiled with CUDA|(CUDA|GPU) is (not available|required)"
    r"|requires? (a |the )?(CUDA|GPU)\b",
    re.IGNORECASE,
)
_BUSY = re.compile(r"busy or unavailable|cudaErrorDevicesUnavailable|DEVICE_UNAVAILABLE")
_FULL = re.compile(r"(CU|HIP)(BLAS|DNN|FFT|SOLVER|SPARSE)(_STATUS)?_ALLOC_FAILED")
_STACK_DUMP = re.compile("Fatal Python error|Windows fatal exception")
_LOADER_ERROR = re.compile(r"\S+: (undefined symbol|cannot open shared|version \S+ not found).*")
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")


def doing(stage: Stage) -> str:
    """What the stage was, as the subject of a sentence."""
    if stage.stage == "import":
        return f"`import {stage.module}`"
    if stage.stage == "devices":
        return f"{stage.module}'s start of the GPU"
    where = "" if stage.name == stage.stage else f" on {stage.stage}"
    return f"{stage.module}'s {stage.name}{where}"


def _ending(code: int) -> str:
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"ended the process with status {hex(code) if code > 255 else code}"


def evidence_of(stage: Stage) -> list[str]:
    """What happened in a stage that failed, and then a few lines of what was printed."""
    if wrong := stage.fact("wrong"):
        return [f"{doing(stage)} {wrong}"]
    if error := stage.fact("error"):
        first, *rest = [line.strip()[:300] for line in error.splitlines() if line.strip()]
        verb = "raised"
        if stage.fact("on_cpu"):  # A package that passes over a library only logs why.
            verb = "failed:"
            logged = filter(None, map(_LOADER_ERROR.search, stage.stderr))
            rest = [*(found[0][:300] for found in logged), *rest]
        return [f"{doing(stage)} {verb} {first}", *(f"| {line}" for line in rest[:2])]
    happened = "did not end in time" if stage.code is None else _ending(stage.code)
    # Python's dump of its stack follows whatever the library itself had to say.
    said = _STACK_DUMP.split("\n".join(stage.stderr))[0].splitlines()
    return [f"{doing(stage)} {happened}", *(f"| {line.strip()[:300]}" for line in said[-3:])]


def output_of(stage: Stage) -> str:
    """Everything that was said of a stage, as a log would hold it."""
    facts = filter(None, map(stage.fact, ("trace", "reason", "driver_error")))
    lines = [*stage.stdout, *stage.stderr, *facts]
    if stage.facts is None and stage.code == -signal.SIGILL:
        lines.append("Illegal instruction")
    return "\n".join(lines)


def diagnose(
    package: InstalledPackage, stage: Stage, stages: list[Stage], inventory: Inventory
) -> Verdict:
    """The verdict on one of a package's `stages` that failed."""
    verdict = (
        _hang(package, stage, inventory)
        or _in_use(package, stage)
        or _device_guard(package, stage, stages)
        or _wrong_result(package, stage, inventory)
        or _missing_module(package, stage, inventory)
        or _by_signature(package, stage, inventory)
        or _unexplained(package, stage, inventory)
    )
    return verdict.changed(evidence=tuple(evidence_of(stage)))


def no_gpu(package: InstalledPackage, stage: Stage, inventory: Inventory) -> Verdict:
    """The verdict on a framework that starts, and sees no GPU."""
    if verdict := _in_use(package, stage) or _by_signature(package, stage, inventory):
        return verdict
    fix = "reboot if the machine has slept"
    if inventory.machine.has_nvidia and inventory.machine.os == "linux":
        fix += "; in a container, allow the `compute` capability"
    return _failure(package, "no-devices", f"{package.label} sees no GPU", fix)


def _failure(package: InstalledPackage, id: str, summary: str, *fix: str) -> Verdict:
    return Verdict(Finding(id, "fail", summary, fix=fix), (package.name,))


def _to_replace(verdict: Verdict, reason: str) -> Verdict:
    return replace(verdict, curable=True, replace=reason)


def _suspect_hardware(package: InstalledPackage, stage: Stage, inventory: Inventory) -> list[str]:
    """Only the run of a framework and its companions points at the GPU. The rest come after it."""
    if not stage.on_gpu or not package.package.is_in_step:
        return []
    machine = inventory.machine
    advice = f"look for {driver_log(machine.driver_os, 'Xid' if machine.has_nvidia else None)}"
    if machine.has_nvidia and machine.os == "linux":
        advice += ", and run `dcgmi diag -r 2`"
    return [f"if other GPUs pass, suspect this one: {advice}"]


def _hang(package: InstalledPackage, stage: Stage, inventory: Inventory) -> Verdict | None:
    if not stage.hung:
        return None
    fix = ["if it is only slow, as on a network filesystem, raise --timeout"]
    if stage.stage == "run_check" and len(inventory.machine.gpus) > 1:
        line = spelled(inventory.machine.os, "{set NCCL_P2P_DISABLE=1}")
        fix.insert(0, f"run `{line}`: on several GPUs it hangs where they cannot reach each other")
    fix += _suspect_hardware(package, stage, inventory)
    return _failure(package, "hang", f"{doing(stage)} hangs", *fix)


def _in_use(package: InstalledPackage, stage: Stage) -> Verdict | None:
    """Another process holds the GPU, which says nothing of the install or the hardware."""
    output, where = output_of(stage), stage.stage if stage.on_gpu else "the GPU"
    fix = (
        "see what is running there with `nvidia-smi` or its like, and verify again when it is free"
    )
    if _BUSY.search(output):
        summary = f"{package.name} could not be tried on {where}: another process has it to itself"
        return _failure(package, "unchecked", summary, fix)
    if _FULL.search(output):
        summary = f"{where} has too little free memory for {package.name} to start"
        return _failure(package, "out-of-memory", summary, fix)
    return None


def _device_guard(package: InstalledPackage, stage: Stage, stages: list[Stage]) -> Verdict | None:
    """torch-scatter is run while cuda:0 is current, and torch has just passed on that GPU."""
    on_first = [each for each in stages if each.stage == "cuda:0"]
    if not stage.name.startswith("scatter_") or not stage.on_gpu or any(s.failed for s in on_first):
        return None
    if not on_first or not (
        stage.fact("wrong") or re.search("illegal (memory|address)", output_of(stage))
    ):
        return None
    summary = f"{package.label} works on cuda:0, and fails on a GPU that is not the current one"
    fix = "to avoid it, give each process one GPU with CUDA_VISIBLE_DEVICES"
    return _to_replace(
        _failure(package, "scatter-device-guard", summary, fix), "has the cuda:N bug"
    )


def _wrong_result(package: InstalledPackage, stage: Stage, inventory: Inventory) -> Verdict | None:
    if not stage.fact("wrong"):
        return None
    fix = _suspect_hardware(package, stage, inventory) or [
        "reinstall it; if it stays wrong, test the machine's memory"
    ]
    return _failure(package, "wrong-result", f"{package.label} computes wrong results", *fix)


def _missing_module(
    package: InstalledPackage, stage: Stage, inventory: Inventory
) -> Verdict | None:
    found = _NO_MODULE.search(stage.fact("error") or "")
    if found is None:
        return None
    if missing := unmet_requirements(package, inventory)[0]:
        summary = f"{package.label} lacks packages that it requires"
        install = tuple(str(requirement) for _, requirement in missing)
        return replace(_failure(package, "library-missing", summary), curable=True, install=install)
    if package.is_root and found[1].startswith(f"{package.package.module}."):
        summary = f"{package.label} has lost {found[1]}"
        return _to_replace(_failure(package, "package-broken", summary), "has lost files")
    return None


def _by_signature(package: InstalledPackage, stage: Stage, inventory: Inventory) -> Verdict | None:
    from gpufix.logs.ranking import cause_in

    # What raised nothing has outlived a line such as "sh: 1: grep: not found".
    went_on = not stage.fact("trace") and (stage.facts is not None or (stage.code or 0) < 0)
    cause = cause_in(output_of(stage), inventory.catalog, package.name, went_on)
    if cause is None:
        return None
    if cause.id in ("extension-mismatch", "cpu-build") and package.host:
        return _to_replace(
            _failure(package, cause.id, cause.summary), "does not work with this torch"
        )
    summary = (
        cause.summary
        if package.name in cause.summary or package.is_root
        else f"{package.name}: {cause.summary}"
    )
    return _failure(package, cause.id, summary, *cause.fix)


def _unexplained(package: InstalledPackage, stage: Stage, inventory: Inventory) -> Verdict:
    hardware = _suspect_hardware(package, stage, inventory)
    if stage.fact("on_cpu"):
        summary = f"{package.label} falls back on the CPU"
        return _to_replace(_failure(package, "cpu-build", summary), "cannot use the GPU")
    if stage.facts is None:
        crash = _failure(package, "crash", f"{doing(stage)} crashes", *hardware)
        return _to_replace(crash, "crashes") if stage.stage == "import" else crash
    if stage.stage == "import":
        failure = _failure(package, "import-error", f"{package.label} does not import")
        return _to_replace(failure, "does not import")
    if package.package.is_in_step:  # Its probe makes only calls that every release has.
        return _failure(package, "operation-error", f"{package.label} fails to compute", *hardware)
    summary = f"cannot tell whether {package.label} works: it rejected gpufix's own call"
    fix = (
        "the install may be fine; if your program works, report this with `gpufix verify --report`"
    )
    return _failure(package, "not-covered", summary, fix)
