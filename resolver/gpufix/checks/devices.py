"""Which GPUs a process here would be given, and whether they are as many as they should be."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpufix.checks.verdict import Verdict, note
from gpufix.model import Finding, Gpu, Machine
from gpufix.shell import current_shell, unsetting
from gpufix.systems import device_list, driver_log

VARIABLE = "CUDA_VISIBLE_DEVICES"
_OTHER_VARIABLES = {
    "rocm": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", VARIABLE),
    "xpu": ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"),
}


@dataclass(frozen=True)
class Visible:
    """The GPUs that a process is given."""

    #: None where it cannot be told, as with MIG.
    count: int | None
    #: None where it cannot be told which they are: CUDA numbers unlike GPUs fastest first.
    gpus: tuple[Gpu, ...] | None
    #: The variable, where it is set and applies.
    value: str | None = None
    #: What is wrong with it, as the rest of a sentence.
    fault: str | None = None
    variable: str = VARIABLE


def visible(machine: Machine, variables: Mapping[str, str]) -> Visible:
    """The machine's GPUs that a process with these variables is given."""
    gpus, value = machine.gpus, variables.get(VARIABLE)
    if gpus and not machine.has_nvidia:
        return _of_another_maker(machine, variables)
    has_mig = any(gpu.mig for gpu in gpus)
    if value is None or machine.described or not gpus:
        return Visible(None if has_mig else len(gpus), gpus)
    entries = [entry.strip() for entry in value.strip().removesuffix(",").split(",")]
    if entries in ([""], ["-1"], ["NoDevFiles"]):
        return Visible(0, (), value, "hides every GPU")
    if not all(_can_be_looked_up(entry, gpus) for entry in entries):
        return Visible(None, None, value)
    chosen, fault = _chosen(entries, gpus)
    count = None if has_mig and chosen else len(chosen)
    is_all_or_none = len(chosen) in (0, len(gpus))
    if is_all_or_none or _tells_which(entries, gpus, variables):
        return Visible(count, tuple(gpus[i] for i in chosen), value, fault)
    return Visible(count, None, value, fault)


def _can_be_looked_up(entry: str, gpus: tuple[Gpu, ...]) -> bool:
    """A slice of a GPU cannot be, nor a UUID where the GPUs' own are unknown."""
    if entry.startswith("MIG-"):
        return not any(gpu.mig for gpu in gpus)
    return not entry.startswith("GPU-") or all(gpu.uuid for gpu in gpus)


def _tells_which(entries: list[str], gpus: tuple[Gpu, ...], variables: Mapping[str, str]) -> bool:
    """CUDA numbers unlike GPUs fastest first, so an index alone does not say which is meant."""
    are_alike = len({gpu.compute_capability for gpu in gpus}) == 1
    is_by_bus = variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    return are_alike or is_by_bus or entries[0].startswith("GPU-")


def _chosen(entries: list[str], gpus: tuple[Gpu, ...]) -> tuple[list[int], str | None]:
    """CUDA reads the list up to its first bad entry, and rejects the whole of one that repeats."""
    chosen: list[int] = []
    for entry in entries:
        if re.fullmatch(r"\+?\d{1,9}", entry, re.ASCII):
            named = [int(entry)] if int(entry) < len(gpus) else []
        elif entry.startswith(("GPU-", "MIG-")):
            named = [i for i, gpu in enumerate(gpus) if (gpu.uuid or "").startswith(entry)]
        else:
            return chosen, f"is malformed at {entry!r}"
        if len(named) != 1:
            listed = f"the {len(gpus)} GPUs that the driver lists"
            return chosen, f"names {entry}, which is not one of {listed}"
        if named[0] in chosen:
            return [], f"names {entry} twice, so CUDA rejects it"
        chosen.append(named[0])
    return chosen, None


def _of_another_maker(machine: Machine, variables: Mapping[str, str]) -> Visible:
    """Their runtimes also count integrated GPUs and partitions, so only the run can count."""
    names = _OTHER_VARIABLES.get(machine.accelerator, ())
    settings = [name for name in names if name in variables and not machine.described]
    for name in settings:
        if machine.accelerator == "rocm" and variables[name].strip() == "-1":
            return Visible(0, (), variables[name], "hides every GPU", name)
    if settings:
        return Visible(None, None, variables[settings[0]], None, settings[0])
    return Visible(sum(gpu.partitions for gpu in machine.gpus), machine.gpus)


def check_variable(machine: Machine, seen: Visible) -> Iterator[Verdict]:
    """Whether the variable that chooses the GPUs makes sense. It fails only if it leaves none."""
    if seen.value is None:
        return
    setting, total = f"{seen.variable}={seen.value!r}", len(machine.gpus)
    if seen.fault:
        unset = unsetting(current_shell(machine.os), seen.variable)
        yield Verdict(
            Finding(
                "visible-devices",
                "warn" if seen.count else "fail",
                f"{setting} {seen.fault}",
                (f"this process is given {seen.count or 'none'} of the {total} GPUs",),
                (
                    f"{unset}, or choose from {','.join(map(str, range(total)))}",
                    "in a batch job, leave it as the scheduler set it, and ask for a GPU",
                ),
            )
        )
    elif seen.count is None:
        yield note("devices", "skip", f"{setting} cannot be checked against the driver's list")
    else:
        yield note("devices", "pass", f"{setting} selects {seen.count} of the {total} GPUs")


def check_count(machine: Machine, seen: Visible, expected: int) -> Verdict:
    """Whether a process here is given the expected number of GPUs."""
    count = len(machine.gpus) if seen.count is None else seen.count
    if count == expected:
        return note(
            "devices", "pass", f"{count} GPUs, as expected" if count != 1 else "1 GPU, as expected"
        )
    evidence = [f"{gpu.bus_id or 'GPU'}: {gpu.label}" for gpu in machine.gpus]
    system = machine.driver_os
    fix = f"compare them with {device_list(system)}, and look for {driver_log(system)}"
    if machine.has_nvidia:
        cards, log = device_list(system, "10de"), driver_log(system, "Xid")
        fix = f"compare `nvidia-smi -L` with {cards}, and look for {log}"
    if seen.value is not None and count != len(machine.gpus):
        evidence = [f"the driver lists {len(machine.gpus)}, and {seen.variable} is {seen.value!r}"]
        unset = unsetting(current_shell(machine.os), seen.variable)
        fix = f"{unset}; in a batch job, ask for {expected}"
    summary = f"expected {expected} GPUs, and found {count}"
    return Verdict(Finding("gpu-count", "fail", summary, tuple(evidence), (fix,)))
