"""The list of accelerators, and which of them a machine with several makers' GPUs should use."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpufix.accelerators import cuda, mps, pci, rocm, xpu
from gpufix.accelerators.protocol import Accelerator
from gpufix.catalog import Catalog, bundled
from gpufix.errors import InputError
from gpufix.model import Finding, Gpu, Machine
from gpufix.versions import accelerator_of

#: Where a machine has GPUs of several that are as good as each other, the first wins.
ACCELERATORS: list[Accelerator] = [cuda, rocm, xpu, mps]

#: A finding, with the name of the accelerator that it is about.
Fault = tuple[str, Finding]

_COUNT_FIRST = r"(?P<count>[1-9][0-9]?)(?: *[xX*](?!avier) *| +)(?P<name>.+)"
_COUNT_LAST = r"(?P<name>.+?)(?<![Tt]egra)(?: +[xX] ?| *[*:] *)(?P<count>[1-9][0-9]?)"
_MAX_COUNT = 64
#: Findings that are about the description of a machine, and not about its GPUs.
_GENERAL = ("assumed", "unchecked")


def named(name: str | None) -> Accelerator | None:
    """Return the accelerator of this name, such as 'rocm'."""
    return next((each for each in ACCELERATORS if name == each.NAME), None)


def of_variant(variant: str) -> Accelerator | None:
    """Return the accelerator that a variant is built for. None for the CPU, or one not covered."""
    return named(accelerator_of(variant))


def of_machine(machine: Machine) -> Accelerator | None:
    """Return the accelerator that builds for this machine should use. None if it has no GPU."""
    return named(machine.accelerator)


def gpus_named(text: str, catalog: Catalog, on_mac: bool = False) -> tuple[Gpu, ...]:
    """Read a --gpu value: `4090`, `8x MI300X`, `Arc B580`, `8.6`, `gfx1100`.

    A name with no brand in it is tried on each maker in turn, so `M4` is NVIDIA's except on a Mac.
    """
    count, name = 1, text.strip()
    if counted := re.fullmatch(_COUNT_FIRST, name) or re.fullmatch(_COUNT_LAST, name):
        count, name = int(counted["count"]), counted["name"]
    if count > _MAX_COUNT:
        raise InputError(f"--gpu {text!r} counts more than {_MAX_COUNT} GPUs in one machine")
    branded = [a for a in ACCELERATORS if re.search(rf"\b({a.BRANDS})(?![a-z])", name.lower())]
    errors = []
    for accelerator in branded or ([mps, *ACCELERATORS] if on_mac else ACCELERATORS):
        try:
            return (accelerator.gpu_named(name, catalog),) * count
        except InputError as error:
            errors.append(error)
    raise errors[0]


def detect(machine: Machine, catalog: Catalog, root: Path, timeout: float) -> Machine:
    """Add this host's GPUs of every maker to `machine`, with the faults of those to be used."""
    bus = pci.Bus(root, machine.driver_os == "windows", timeout)
    if machine.os == "macos":
        return mps.detect(replace(machine, source="pci"), catalog, bus)
    found = {cuda.NAME: cuda.detect(machine, catalog, bus)}
    nvidia = found[cuda.NAME]
    # Asking Windows takes PowerShell a second, and nothing that it says could beat NVIDIA's GPU.
    if not (bus.is_windows and nvidia.gpus and nvidia.source != "pci"):
        for other in (rocm, xpu):
            found[other.NAME] = other.detect(machine, catalog, bus)
    arranged = arrange(
        replace(nvidia, findings=(), other_gpus=sum((m.other_gpus for m in found.values()), ())),
        [gpu for each in found.values() for gpu in each.gpus],
        [(name, finding) for name, each in found.items() for finding in each.findings],
        catalog,
    )
    return replace(arranged, source=found.get(arranged.accelerator, nvidia).source)


def count_cards(root: Path, vendor: str) -> int:
    """Count one maker's cards on the bus, less integrated ones and those of virtual machines."""
    accelerator = next(each for each in ACCELERATORS if each.VENDOR.lower() == vendor)
    cards = pci.Bus(root, is_windows=False, timeout=0).own_cards(accelerator.PCI_VENDOR or "")
    gpus = [accelerator.gpu_of(card, bundled()) for card in cards]
    return sum(not gpu.integrated and not accelerator.unsupported(gpu, bundled()) for gpu in gpus)


def arrange(
    machine: Machine, gpus: Sequence[Gpu], faults: Sequence[Fault], catalog: Catalog
) -> Machine:
    """Give `machine` the GPUs to use, their faults, and the rest as `other_gpus`.

    A discrete GPU beats an integrated one, and the order of ACCELERATORS settles a tie.
    """
    usable = {each.NAME: _usable(each, gpus, machine.described, catalog) for each in ACCELERATORS}
    claims = {name: _claim(name, own, faults, machine) for name, own in usable.items()}
    chosen = max(claims, key=claims.__getitem__) if any(claims.values()) else "cpu"
    others = [*machine.other_gpus, *(gpu for gpu in gpus if gpu not in usable.get(chosen, ()))]
    findings = [finding for name, finding in faults if name == chosen]
    if chosen == "cpu":  # Nothing will be asked of these GPUs, so their faults stop nothing.
        findings = [finding for _, finding in faults if not finding.failed]
    if chosen != cuda.NAME:
        findings += _why_unused(others, chosen, catalog)
    if rivals := [name for name, own in usable.items() if own and name != chosen]:
        hint = f"to use the {usable[rivals[0]][0].label}, give --variant {rivals[0]}"
        findings = [replace(f, fix=(*f.fix, hint)) if f.failed else f for f in findings]
    return replace(
        machine,
        gpus=tuple(usable.get(chosen, ())),
        other_gpus=tuple(others),
        other_faults=tuple(fault for fault in faults if fault[0] != chosen),
        findings=(*machine.findings, *findings),
    )


def _usable(
    accelerator: Accelerator, gpus: Sequence[Gpu], is_described: bool, catalog: Catalog
) -> list[Gpu]:
    """List a maker's GPUs that some build supports; of those, the discrete ones if it has any."""
    own = [gpu for gpu in gpus if gpu.accelerator == accelerator.NAME]
    able = [gpu for gpu in own if not accelerator.unsupported(gpu, catalog)]
    # A GPU that a paste does not name well enough is to be asked about, not passed over. Beside
    # one that is known, a name with no model number in it is the processor's own.
    if is_described:
        able += [
            gpu
            for gpu in own
            if gpu.arch is None and gpu not in able and not gpu.integrated
            if not (able and gpu.name and not re.search(r"\d", gpu.name))
        ]
    return [gpu for gpu in able if not gpu.integrated] or able


def _claim(name: str, usable: list[Gpu], faults: Sequence[Fault], machine: Machine) -> int:
    """Rate a maker's claim to the machine, from 0 for none."""
    if any(not gpu.integrated for gpu in usable):
        return 4
    if name != cuda.NAME:
        return 2 if usable else 0
    failed = {finding.id for owner, finding in faults if owner == name and finding.failed}
    if failed & {"gpu-lost", "driver-stuck"}:
        return 4
    # NVIDIA's library with no card may be a leftover, or a card that is missing. Only another
    # card is reason enough to think the first.
    if failed:
        return 3
    return 1 if machine.driver or machine.driver_cuda else 0


def _why_unused(others: Sequence[Gpu], chosen: str, catalog: Catalog) -> list[Finding]:
    """Explain each GPU that the user may have expected builds for."""
    reasons = (
        accelerator.unsupported(gpu, catalog)
        for gpu in others
        for accelerator in ACCELERATORS
        if gpu.accelerator == accelerator.NAME
        if chosen == "cpu" or not gpu.integrated
    )
    return list(dict.fromkeys(filter(None, reasons)))


def for_variant_on(machine: Machine, variant: str, catalog: Catalog) -> Machine:
    """Return the machine as a build of this variant uses it, if it has that maker's GPU too."""
    accelerator = of_variant(variant)
    if accelerator is None or machine.accelerator == accelerator.NAME:
        return machine
    gpus = _usable(accelerator, machine.other_gpus, machine.described, catalog)
    if not gpus and not machine.has_gpu:  # The judge will say what is wrong with them.
        gpus = [g for g in machine.other_gpus if g.accelerator == accelerator.NAME and g.arch]
    if not gpus:
        return machine
    general = [finding for finding in machine.findings if finding.id in _GENERAL]
    own = [finding for name, finding in machine.other_faults if name == accelerator.NAME]
    return replace(
        machine,
        gpus=tuple(gpus),
        other_gpus=(*machine.gpus, *(gpu for gpu in machine.other_gpus if gpu not in gpus)),
        findings=(*general, *own),
    )
