"""Asking NVML, nvidia-smi and the PCI bus in turn, and weighing what they say."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpufix.accelerators import pci
from gpufix.accelerators.cuda import jetson, names, nvml
from gpufix.accelerators.cuda.reading import Reading
from gpufix.accelerators.pci import Bus, Card
from gpufix.catalog import Catalog
from gpufix.model import Finding, Gpu, Hardware, Machine
from gpufix.systems import driver_log

_OR_DESCRIBE = (
    "to go on without it, describe the machine with --gpu NAME --driver VERSION, or ask for --cpu"
)
_FAULTS = {
    "no-driver": (
        "the NVIDIA driver is not installed or not loaded",
        "install NVIDIA's driver and reboot; with Secure Boot on, its kernel module must be signed",
    ),
    "container-no-gpu": (
        "the host has an NVIDIA GPU, and this container was not given it",
        "start the container with `docker run --gpus all`, or `apptainer run --nv`",
    ),
    "driver-library-mismatch": (
        "the NVIDIA libraries and the loaded kernel driver are different versions",
        "reboot, which loads the driver that was installed last",
    ),
    "driver-stuck": (
        "the NVIDIA driver does not answer",
        "look for {xid} and reboot; if it is only slow, raise GPUFIX_DRIVER_TIMEOUT",
    ),
    "no-devices": (
        "an NVIDIA driver is here, and it offers this process no GPU",
        "in a batch job, ask for a GPU; otherwise look for {nvrm}",
    ),
    "gpu-lost": (
        "a GPU has stopped answering",
        "look for {xid}, then power the machine off and on; no install cures this",
    ),
    "not-covered": ("cannot tell which GPUs this machine has", "check that `nvidia-smi` works"),
}
#: A driver that takes longer than this to answer is starting its GPUs for every process.
_SLOW_SECONDS = 3
_NO_ANSWER = ("no-driver", "not-covered")


def detect(machine: Machine, catalog: Catalog, bus: Bus) -> Machine:
    """Add this host's NVIDIA driver, GPUs and faults to `machine`."""
    reading = _ask_driver(bus.timeout)
    is_healthy = reading is not None and bool(reading.gpus) and not reading.fault
    is_stuck = reading is not None and reading.fault == "driver-stuck"
    board = jetson.read_board(bus.root, catalog)
    if board and not is_healthy and not is_stuck:  # Before JetPack 6 there is no NVML.
        machine = replace(machine, gpus=(board[0],), source="device-tree")
    else:
        # PowerShell is slow, and is asked only when the driver leaves a doubt.
        cards = () if is_healthy and bus.is_windows else bus.cards
        # A hung driver may hold the lock that reading a card would wait for.
        fallen = set() if is_stuck else _fallen(cards or (), reading, bus.root)
        machine = _assess(machine, reading, cards, fallen, catalog)
    if board and board[1]:
        return jetson.with_release(machine, board[1], catalog)
    return machine


def gpu_of(card: Card, catalog: Catalog) -> Gpu:
    """Say what a card on the bus is, with no driver to ask."""
    capability = catalog.hardware.capability_of_device(card.device)
    return Gpu(f"NVIDIA device {card.device}", capability, card.bus_id)


def _ask_driver(timeout: float) -> Reading | None:
    """Ask NVML, and nvidia-smi where that may know more. `timeout` covers both."""
    deadline = time.monotonic() + timeout
    first = nvml.read(timeout)
    timeout = deadline - time.monotonic()
    if first and not first.lost and first.fault not in _NO_ANSWER:
        return first
    from gpufix.accelerators.cuda import smi

    if first is None:
        return smi.read(timeout)
    # A stub library on the path can fail where nvidia-smi, which finds the real one, works.
    if first.fault in _NO_ANSWER:
        second = smi.read(timeout)
        return second if second and second.fault not in _NO_ANSWER else first
    if any(lost.bus_id is None for lost in first.lost):
        second = smi.read(timeout)
        if second and len(second.lost) == len(first.lost):
            return first._replace(lost=second.lost)
    return first


def _fallen(cards: Sequence[Card], reading: Reading | None, root: Path) -> set[str]:
    """Return the bus ids of the cards that did not answer the driver, and read as dead."""
    answered = {gpu.bus_id for gpu in reading.gpus} if reading else set()
    bus_ids = {card.bus_id for card in cards if card.vendor == pci.NVIDIA} - answered
    return {bus_id for bus_id in bus_ids if bus_id and pci.has_fallen_off(root, bus_id)}


def _assess(
    machine: Machine,
    reading: Reading | None,
    cards: tuple[Card, ...] | None,
    fallen: set[str],
    catalog: Catalog,
) -> Machine:
    """Weigh what the driver says against the bus. `cards` is None if that could not be read."""
    nvidia = [card for card in cards or () if card.vendor == pci.NVIDIA]
    if reading is None:
        if nvidia:
            reading = Reading("pci", fault="no-driver", message="no NVML library, no nvidia-smi")
        elif cards is None:
            message = "no NVML library, no nvidia-smi, and the PCI bus cannot be read"
            reading = Reading("pci", fault="not-covered", message=message)
        else:
            return replace(machine, source="pci")

    hardware = catalog.hardware
    devices = {card.bus_id: card.device for card in nvidia if card.bus_id}
    gpus = tuple(_completed(gpu, devices.get(gpu.bus_id or ""), hardware) for gpu in reading.gpus)
    if not gpus and not reading.lost:
        gpus = tuple(gpu_of(card, catalog) for card in nvidia)
    driver_cuda = reading.driver_cuda
    if reading.driver and not driver_cuda:
        driver_cuda = hardware.cuda_of_driver(reading.driver)
    findings = [fault_of(machine, reading, nvidia, fallen), _slowness(machine, reading)]
    return replace(
        machine,
        driver=reading.driver,
        driver_cuda=driver_cuda,
        gpus=gpus,
        source=reading.source,
        findings=tuple(filter(None, findings)),
    )


def _completed(gpu: Gpu, device: str | None, hardware: Hardware) -> Gpu:
    """Look up the capability that an old driver does not give, by PCI id or else by name."""
    capability = gpu.compute_capability
    if not capability and device:
        capability = hardware.capability_of_device(device)
    if not capability and gpu.name:
        capability = names.capability_of(gpu.name, hardware)
    return replace(gpu, compute_capability=capability)


def fault_of(
    machine: Machine, reading: Reading, cards: list[Card], fallen: set[str]
) -> Finding | None:
    """Return the worst thing that is wrong: a lost GPU, a broken driver, or a card left out."""
    answered = {gpu.bus_id for gpu in reading.gpus}
    silent = [card for card in cards if card.bus_id not in answered and not card.is_passed_through]
    # A container is often given only some of its host's GPUs, and is not harmed by the others.
    # And where the driver gives no bus ids, every card looks silent.
    silence_is_harmless = None in answered or (machine.container and bool(reading.gpus))
    if reading.lost or (fallen and not silence_is_harmless):
        return _lost_gpu(machine, reading, silent, fallen)
    if reading.fault or not reading.gpus:
        return _broken_driver(machine, reading, cards)
    if len(silent) > reading.hidden and not silence_is_harmless:
        return Finding(
            "gpu-count",
            "warn",
            f"the driver lists {len(reading.gpus)} of the {len(cards)} NVIDIA GPUs on the PCI bus",
            tuple(card.evidence for card in silent),
            (_advice("unless a scheduler holds the others back, look for {nvrm}", machine),),
        )
    return None


def _advice(text: str, machine: Machine) -> str:
    """`text`, with the place where this machine's driver logs its faults."""
    system = machine.driver_os
    return text.format(xid=driver_log(system, "Xid"), nvrm=driver_log(system, "NVRM"))


def _lost_gpu(machine: Machine, reading: Reading, silent: list[Card], fallen: set[str]) -> Finding:
    bus_ids = {lost.bus_id for lost in reading.lost if lost.bus_id} | fallen
    # If as many cards are silent as the driver has lost, they are the ones.
    if len(silent) == len(reading.lost):
        bus_ids |= {card.bus_id for card in silent if card.bus_id}
    summary, fix = _FAULTS["gpu-lost"]
    if bus_ids:
        summary = f"the GPU at {' and '.join(sorted(bus_ids))} has stopped answering"
    evidence = [lost.message for lost in reading.lost]
    evidence += [f"PCI {bus_id}: has fallen off the bus" for bus_id in sorted(fallen)]
    return Finding("gpu-lost", "fail", summary, tuple(evidence), (_advice(fix, machine),))


def _broken_driver(machine: Machine, reading: Reading, cards: list[Card]) -> Finding:
    fault = reading.fault or "no-devices"
    host_has_driver = machine.wsl or any(card.kernel_driver == "nvidia" for card in cards)
    if fault == "no-driver" and machine.container and cards and host_has_driver:
        fault = "container-no-gpu"
    summary, fix = _FAULTS[fault]
    if fault == "no-driver" and machine.driver_os == "windows":
        fix = "install NVIDIA's driver for Windows; WSL2 uses it too, and needs none of its own"
    said = reading.message or f"{reading.source} lists no GPU that this process may open"
    evidence = (said, *(card.evidence for card in cards))
    return Finding(fault, "fail", summary, evidence, (_advice(fix, machine), _OR_DESCRIBE))


def _slowness(machine: Machine, reading: Reading) -> Finding | None:
    if reading.seconds <= _SLOW_SECONDS:
        return None
    fix = "keep it loaded: run nvidia-persistenced, or `sudo nvidia-smi -pm 1`"
    if machine.driver_os == "windows":  # It has no persistence mode.
        fix = "a laptop's GPU may have been asleep; if it is always slow, reinstall the driver"
    return Finding(
        "driver-stuck",
        "warn",
        "the NVIDIA driver is slow to answer",
        (f"{reading.source} took {reading.seconds:.0f} s",),
        (fix,),
    )
