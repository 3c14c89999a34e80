"""The graphics cards on the PCI bus, which are there with or without a driver."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpufix import process
from gpufix.files import read_file

NVIDIA, AMD, INTEL = "10DE", "1002", "8086"
BUS_ID = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"

# Hardware ids exist before any driver is installed, and are the same in every language. The video
# controllers add each card's name and revision.
_WINDOWS_QUERY = (
    "(Get-CimInstance Win32_PnPEntity).HardwareID; "
    "Get-CimInstance Win32_VideoController | Select-Object Name,PNPDeviceID | ConvertTo-Json"
)
_PNP_ID = r"PCI\\VEN_(\w{4})&DEV_(\w{4})"


@dataclass(frozen=True)
class Card:
    """A GPU as the bus or a maker's tool lists it, before the matrices say what it is."""

    vendor: str
    #: Empty if the listing does not give it.
    device: str
    bus_id: str | None = None
    kernel_driver: str | None = None
    revision: str | None = None
    name: str | None = None
    #: The gfx target that AMD's driver or tools report.
    target: str | None = None
    #: Its place in the runtime's order of devices, where that is known.
    index: int | None = None

    @property
    def is_passed_through(self) -> bool:
        """Whether it is given to a virtual machine, and so is not this host's to use."""
        return self.kernel_driver == "vfio-pci"

    @property
    def evidence(self) -> str:
        """A line for a finding."""
        where = f"PCI {self.bus_id}" if self.bus_id else "PCI"
        bound = f", held by {self.kernel_driver}" if self.kernel_driver else ""
        return f"{where}: device {self.vendor}:{self.device}{bound}"


@dataclass(frozen=True)
class Bus:
    """This host's bus. It is read once, when the first accelerator asks."""

    #: Where /sys, /proc and /dev are.
    root: Path
    #: Set for WSL2 too, whose own bus holds only a virtual adapter.
    is_windows: bool
    #: The most seconds to wait for a driver or for PowerShell.
    timeout: float

    @cached_property
    def cards(self) -> tuple[Card, ...] | None:
        """Every maker's cards. None if the bus cannot be read."""
        return read_windows(self.timeout) if self.is_windows else read_sysfs(self.root)

    def own_cards(self, vendor: str) -> list[Card]:
        """One maker's cards, less those given to virtual machines."""
        return [c for c in self.cards or () if c.vendor == vendor and not c.is_passed_through]


def bus_id_in(text: str | None) -> str | None:
    """Find a bus id, and write it as lspci does: '00000000:4A:00.0' -> '0000:4a:00.0'."""
    found = re.search(BUS_ID, text or "")
    if not found:
        return None
    domain, rest = found[0].lower().split(":", 1)
    return f"{int(domain, 16):04x}:{rest}"


def read_sysfs(root: Path) -> tuple[Card, ...] | None:
    """List the cards under /sys. None if the bus cannot be seen."""
    devices = root / "sys/bus/pci/devices"
    try:
        if not devices.exists():
            # A small virtual machine has other buses and no PCI; a sandbox shows none at all.
            return () if any((root / "sys/bus").iterdir()) else None
        folders = sorted(devices.iterdir())
    except OSError:
        return None
    cards = []
    for folder in folders:
        kind, vendor = _number(folder / "class"), _number(folder / "vendor")
        if not kind or not vendor:
            return None
        # Class 03 is a display controller. AMD's Instinct cards are class 12, accelerators.
        if kind.startswith("03") or (kind.startswith("12") and vendor == AMD):
            device, revision = _number(folder / "device"), _number(folder / "revision")
            cards.append(Card(vendor, device, folder.name, _driver(folder), revision or None))
    return tuple(cards)


def _number(file: Path) -> str:
    return read_file(file).strip().removeprefix("0x").upper()


def _driver(folder: Path) -> str | None:
    if (folder / "driver").exists():
        return (folder / "driver").resolve().name
    named = re.search(r"^DRIVER=(\S+)", read_file(folder / "uevent"), re.MULTILINE)
    return named[1] if named else None


def has_fallen_off(root: Path, bus_id: str) -> bool:
    """Whether a card has dropped off the bus. It then reads as all ones."""
    try:
        with (root / "sys/bus/pci/devices" / bus_id / "config").open("rb") as config:
            return config.read(16) == b"\xff" * 16
    except OSError:
        return False


def read_windows(timeout: float) -> tuple[Card, ...] | None:
    """List the cards that Windows knows. None if PowerShell cannot be asked."""
    program = process.which("powershell.exe")
    if not program:
        return None
    try:
        outcome = process.run([program, "-NoProfile", "-Command", _WINDOWS_QUERY], timeout)
    except OSError:
        return None
    return parse_windows(outcome.output) if outcome.code == 0 and outcome.output else None


def parse_windows(text: str) -> tuple[Card, ...]:
    r"""Read the video controllers, and add the cards that have only a hardware id.

    Each device has one hardware id of the shape `PCI\VEN_10DE&DEV_2684&CC_030000`.
    """
    cards = _video_controllers(text)
    unmatched = [(card.vendor, card.device) for card in cards]
    for ids in re.findall(rf"^{_PNP_ID}&CC_03\w{{4}}\s*$", text.upper(), re.MULTILINE):
        if ids in unmatched:
            unmatched.remove(ids)
        else:
            cards.append(Card(*ids))
    return tuple(cards)


def _video_controllers(text: str) -> list[Card]:
    start = re.search(r'^(\[\s*)?\{\s*"', text, re.MULTILINE)
    try:
        listed = json.loads(text[start.start() :]) if start else []
    except ValueError:
        return []
    cards = []
    for controller in listed if isinstance(listed, list) else [listed]:
        pnp_id = str(controller.get("PNPDeviceID")).upper()
        # A remote desktop's or a virtual display's adapter is on no bus.
        if ids := re.match(_PNP_ID, pnp_id):
            revision = re.search(r"&REV_(\w\w)", pnp_id)
            card = Card(ids[1], ids[2], revision=revision[1] if revision else None)
            # Until the maker's driver is installed, Windows's own holds the card.
            name = str(controller.get("Name") or "")
            if "Microsoft" in name:
                cards.append(replace(card, kernel_driver=name))
            else:
                cards.append(replace(card, name=name or None))
    return cards
