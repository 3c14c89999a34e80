"""A machine from the pasted output of a maker's tool, or of collect_env."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from gpufix.accelerators import device_files, makers, mps
from gpufix.accelerators.cuda import discovery, jetson, names, smi
from gpufix.accelerators.cuda.reading import DRIVER, Lost, Reading
from gpufix.accelerators.pci import Card
from gpufix.accelerators.rocm.kfd import LOAD_DRIVER
from gpufix.catalog import bundled
from gpufix.errors import InputError
from gpufix.logtext import cleaned
from gpufix.machine import listings, vendor_tools
from gpufix.model import Finding, Gpu, Hardware, Machine
from gpufix.versions import ver

#: The longest paste. `nvidia-smi -q -x` takes about 50 kB a GPU.
MAX_PASTE = 1 << 20
#: Past this many, a GPU counts only if it is of a new kind.
_MAX_GPUS = 64
_MAX_KINDS = 256
#: Wider than any terminal that folds a paste.
_BLANK_STRETCH = re.compile(r"\s{241,}")
_Listed = TypeVar("_Listed", Gpu, Card)
_SIGNS = re.compile(
    r"NVIDIA-SMI\s|NVSMI|nvidia_smi_log|MIG\s+devices|Bus-Id|(?:PyTorch|Python)\s+(?:version|platform)\s*:"
)
#: Python's names for a system, as OpenMMLab and ComfyUI print them.
_SYSTEMS = {"linux": "Linux", "win32": "Windows", "nt": "Windows", "darwin": "Darwin"}
_NO_GPU = Finding(
    "assumed",
    "warn",
    "assuming no NVIDIA GPU: collect_env found none, as it also does when the driver is broken",
    fix=("if the machine has one, get the output of `gpufix detect --json` there",),
)


@dataclass(frozen=True)
class Paste:
    """A paste, and the machine that it tells of."""

    #: A platform or Python that it does not give is ''.
    machine: Machine
    #: With folded lines joined.
    text: str


def compacted(text: str) -> str:
    """`text` without its long blank stretches, which say nothing and are slow to search."""
    return _BLANK_STRETCH.sub(lambda blank: "\n" if "\n" in blank[0] else " ", text)


def read_paste(text: str, hardware: Hardware) -> Paste | None:
    """Read a paste, folded or not, in the way that tells most. None if it is no such output.

    Raises InputError if it lists too many kinds of GPU.
    """
    text = compacted(text)
    readings = (Paste(m, each) for each in _unfolded(text) if (m := _machine(each, hardware)))
    return max(readings, key=_worth, default=None)


def _unfolded(text: str) -> Iterator[str]:
    """A terminal folds in mid-word, at one width; a mail program folds at spaces."""
    clean = cleaned(text.encode("utf-8", "replace")).decode("utf-8", "replace")
    yield clean
    widths = [len(line) for line in text.split("\n")]
    width = max(widths)
    if 30 <= width <= 240:
        lines = clean.split("\n")
        if len({line[:1] for line in lines if line}) == 1:  # An indent, or what a quote left.
            margin = min(len(line) - len(line.lstrip()) for line in lines if line.strip())
            lines = [line[margin:] for line in lines]
        yield "".join(line if n == width else f"{line}\n" for line, n in zip(lines, widths))[:-1]


def _worth(paste: Paste) -> tuple[int, ...]:
    machine = paste.machine
    facts = (machine.driver, machine.driver_cuda, machine.python_full)
    return (
        *_listing_worth([*machine.gpus, *machine.other_gpus]),
        *(len(fact or "") for fact in (*facts, machine.glibc, machine.platform)),
        -sum((gpu.name or "").count(" ") for gpu in machine.gpus),
        sum(bool(gpu.bus_id) for gpu in machine.gpus),
    )


def _first(pattern: str, text: str) -> str | None:
    found = re.search(pattern.replace(" ", r"\s*"), text, re.ASCII)
    return found[1] if found else None


def _completed(gpu: Gpu, hardware: Hardware) -> Gpu:
    name = gpu.name or ""
    capability = names.capability_of(name, hardware) or gpu.compute_capability
    return replace(gpu, compute_capability=capability)


def _listing_worth(gpus: list[Gpu]) -> tuple[int, int]:
    return sum(bool(gpu.arch) for gpu in gpus), len(gpus)


def _machine(text: str, hardware: Hardware) -> Machine | None:
    nvidia, others = _nvidia_gpus(text, hardware), _other_gpus(text)
    driver, level = _driver(text, hardware)
    host = _host(text, driver, nvidia, hardware)
    machine = replace(host, driver=driver, driver_cuda=level, gpus=tuple(nvidia))
    faults = list(_faults(machine, text))
    if not (nvidia or others or driver or faults or jetson.release_in(text) or _SIGNS.search(text)):
        return None
    machine = _with_board(_with_mac_gpu(machine, text), text)
    machine = makers.arrange(machine, [*machine.gpus, *others], faults, bundled())
    if any(finding.failed for finding in machine.findings):
        return machine
    return replace(machine, findings=(*machine.findings, *_gaps(machine, text)))


def _each_kind(listed: list[_Listed]) -> list[_Listed]:
    """A listing's first GPUs, and one of each other kind that comes after them."""
    kept: list[_Listed] = []
    kinds: set[_Listed] = set()
    for each in listed:
        kind = replace(each, bus_id=None, index=None)
        if len(kept) < _MAX_GPUS or kind not in kinds:
            kept.append(each)
        kinds.add(kind)
        if len(kinds) > _MAX_KINDS:
            raise InputError(f"the paste lists more than the limit of {_MAX_KINDS} kinds of GPU")
    return kept


def _is_amds(gpu: Gpu) -> bool:
    return bool(re.search(vendor_tools.AMD_NAME, gpu.name or ""))


def _nvidia_gpus(text: str, hardware: Hardware) -> list[Gpu]:
    """Return the fullest of the text's listings. CSV has no look of its own, so it comes last."""
    shapes = (
        listings.table,
        listings.query,
        listings.short_list,
        listings.collect_env,
        listings.xformers_info,
        listings.comfyui,
        listings.openmmlab,
        listings.paddle,
    )
    lists = [[_completed(gpu, hardware) for gpu in _each_kind(shape(text))] for shape in shapes]
    # Under ROCm, torch's own reports list AMD's GPUs where they list NVIDIA's otherwise.
    lists = [each for each in lists if not any(map(_is_amds, each))]
    if any(lists):
        return max(lists, key=_listing_worth)
    rows = [_completed(gpu, hardware) for gpu in _each_kind(listings.csv(text))]
    has_header = re.search(r"(?m)(^|, ?) *name(,|$)", text) and "NVIDIA" in text
    # With no header, a line such as 'NVIDIA Release 24.05' looks like a row.
    has_model = any(names.capability_of(gpu.name or "", hardware) for gpu in rows)
    return rows if has_header or has_model or "compute_cap" in text else []


def _other_gpus(text: str) -> list[Gpu]:
    """Return the fullest listing of AMD's GPUs, and that of Intel's."""
    gpus: list[Gpu] = []
    found = [_each_kind(cards) for cards in vendor_tools.listings(text) if cards]
    for accelerator in makers.ACCELERATORS:
        lists = [
            [accelerator.gpu_of(card, bundled()) for card in cards]
            for cards in found
            if cards[0].vendor == accelerator.PCI_VENDOR
        ]
        gpus += max(lists, key=_listing_worth, default=[])
    return gpus


def _driver(text: str, hardware: Hardware) -> tuple[str | None, str | None]:
    """Return NVIDIA's driver and its CUDA level. Of several tables, the oldest driver counts."""
    banners = [smi.parse_banner(part) for part in re.split(r"(?=NVIDIA-SMI\s+\d)", text)]
    driver, level = min(banners, key=lambda banner: ver(banner[0] or "9999"))
    driver = driver or _first(rf"<driver_version >? ({DRIVER}) <", text)
    driver = driver or next((row.get("driver_version") for row in listings.csv_rows(text)), None)
    if not driver:
        return None, _first(r"Capability : [\d.]{2,4}, Driver API Version : ([1-9]\d?\.\d),", text)
    level = level or _first(r"<cuda_version >? (\d\d?\.\d) <", text)
    return driver, level or hardware.cuda_of_driver(driver)


def _faults(machine: Machine, text: str) -> Iterator[makers.Fault]:
    """Find the error messages of NVIDIA's and AMD's tools."""
    unnamed = [gpu for gpu in listings.table(text) if gpu.name == "ERR!"]
    lost = (
        *(Lost(g.bus_id, "nvidia-smi: its name reads ERR!") for g in unnamed),
        *smi.lost_in(text),
    )
    said = None if machine.gpus else smi.fault_in(text)
    if lost or said:
        fault, message = said or (None, "")
        reading = Reading("file", lost=lost, fault=fault, message=message)
        if finding := discovery.fault_of(machine, reading, [], set()):
            yield "cuda", finding
    if said := vendor_tools.amd_fault(text):
        if said[0] == "device-permission":
            yield "rocm", device_files.no_permission("AMD", [said[1]], in_container=False)
        else:
            yield "rocm", device_files.no_driver("AMD", [said[1]], LOAD_DRIVER)


def _with_mac_gpu(machine: Machine, text: str) -> Machine:
    chip = re.search(r"\bApple M\d.{0,6}", text)
    if machine.os != "macos" or not (chip or machine.platform == "macos-arm64"):
        return machine
    return mps.with_gpu(machine, mps.gpu_of(Card("", "", name=chip[0] if chip else ""), bundled()))


def _with_board(machine: Machine, text: str) -> Machine:
    """Add a Jetson's module and release. collect_env gives no release, only a `-tegra` kernel."""
    catalog, l4t = bundled(), jetson.release_in(text)
    if not l4t and not re.search(r"Linux-[\d.]+-tegra", text):
        return machine
    if not machine.gpus:
        models = [_first(rf"{key} : (.{{1,100}})", text) or "" for key in ("Module", "Model")]
        name = jetson.board_name(" ".join(models)) or jetson.UNKNOWN_BOARD
        machine = replace(machine, gpus=(_completed(Gpu(name), catalog.hardware),))
    # A Jetson's driver is numbered its own way, so its number does not give its CUDA.
    level = smi.parse_banner(text)[1]
    machine = replace(machine, platform="linux-aarch64", driver_cuda=level)
    return jetson.with_release(machine, l4t, catalog) if l4t else machine


def _gaps(machine: Machine, text: str) -> Iterator[Finding]:
    attached = int(_first(r"(?:Attached GPUs :|<attached_gpus >?) (\d{1,2})", text) or 0)
    if attached > len(machine.gpus) > 0:
        summary = f"the paste lists {len(machine.gpus)} of {attached} GPUs; assuming no other kind"
        yield Finding("assumed", "warn", summary, fix=("if there is, name each with --gpu",))
    if machine.has_gpu or machine.other_gpus or machine.os == "macos":
        return
    if _first(r"GPU models and configuration : (No CUDA)", text):
        yield _NO_GPU
    else:
        fix = "name it with --gpu NAME, or ask for --cpu"
        yield Finding("not-covered", "fail", "the paste does not say which GPU", fix=(fix,))


def _system(text: str) -> str:
    """What the reports say of the operating system, in the words of torch's collect_env."""
    stated = re.findall(r"(?:\bOS|Python\s+platform|\*\*\s+Platform)\s*:(?=\s*([^:]{0,120}))", text)
    name = _first(r"(?:sys\.platform :?|\bOS:\**) (linux|win32|nt|darwin)\b", text)
    return " ".join([*stated, _SYSTEMS.get(name or "", "")])


def _host(text: str, driver: str | None, gpus: list[Gpu], hardware: Hardware) -> Machine:
    system = _system(text)
    # Under WSL2 a Linux nvidia-smi, with a version of its own, speaks to the Windows driver.
    own = _first(rf"NVIDIA-SMI (?:version :)? ({DRIVER})", text)
    on_windows = _first(r"(WDDM|MCDM|\bTCC\b|Driver-Model|nvidia-smi\.exe)", text)
    on_linux = _first(
        r"(Persistence-M|Persistence Mode : \w+abled|persistence_mode>\w+abled)", text
    )
    is_windows_number = bool(driver and own and own != driver and driver.count(".") == 1)
    wsl = bool("microsoft-standard" in system or (on_windows and on_linux) or is_windows_number)
    is_arm = re.search("aarch64|arm64", system) or any(map(hardware.has_arm_host, gpus))
    if re.search("mac ?OS|Darwin", system, re.IGNORECASE):
        platform = "macos-arm64" if is_arm else "macos-x86_64"
    elif not wsl and ("Windows" in system or (on_windows and "Linux" not in system)):
        platform = "windows-x86" if _first(r"\((32-bit) runtime", text) else "windows-x86_64"
    elif is_arm:
        platform = "linux-aarch64"
    else:
        stated = re.search("x86_64|ppc64le|armv7l", system)
        # Only Linux has AMD's tools.
        is_linux = wsl or re.search(r"ROCm System M|AMD-SMI|HSA Agents|ROCk module", text)
        is_linux = is_linux or re.search(r"(?:sys\.platform:?|\*\* Platform:)\s+[Ll]inux", text)
        platform = f"linux-{stated[0]}" if stated else "linux-x86_64" if is_linux else ""
    python = _first(r"Python (?:[Vv]ersion)? :\** (3\.\d{1,2}(?:\.\d{1,3})?)", text)
    python = python or _first(r"(?m)^[\t\x20]*Python (3\.\d{1,2}\.\d{1,3})\x20*$", text) or ""
    minor = ".".join(python.split(".")[:2])
    return Machine(
        platform,
        f"{minor}t" if minor and _first(r"(free-threading build)", text) else minor,
        _first(r"Libc version : glibc-(2\.[1-9]\d)", text)
        or _first(r"with-glibc(2\.[1-9]\d)", text),
        python_full=python if python != minor else None,
        macos=_first(r"(?:OS : macOS|ProductVersion :) (\d\d(?:\.\d{1,2}){0,2})", text),
        wsl=wsl,
        source="file",
    )
