"""The GPUs in the pasted output of AMD's and Intel's tools, and in collect_env's lines for them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpufix.accelerators.pci import AMD, BUS_ID, INTEL, Card, bus_id_in

AMD_NAME = r"AMD|Radeon|Instinct|\(gfx"
_TORCH = r"(?i:PyTorch[ .]version|PyTorch) *:\** +[\w.]+"
_DEVICE_ID = r"0x([0-9a-fA-F]{4})\b"
_TARGET = r"\b(gfx[0-9a-f]{3,5})\b"
_ROCM_SMI_CELL = rf"Mhz|%|0x|gfx|N/A|{BUS_ID}|ABLED"
_NO_NAME = re.compile(r"N/?A|0x\w+|Could not collect|No CUDA|", re.IGNORECASE)
#: What the tools print in place of their GPUs, and the fault that it shows.
_AMD_FAULTS = (
    (r"/dev/kfd read-write: (Permission denied|Operation not permitted)", "device-permission"),
    (r"/dev/kfd read-write: No such file", "no-driver"),
    (r"ROCk module is NOT (loaded|live)", "no-driver"),
    (r"amdgpu not found in modules", "no-driver"),
)


def listings(text: str) -> Iterator[list[Card]]:
    """Yield the cards that each shape of listing finds. A paste may hold several shapes."""
    if "gfx" in text:
        yield _rocminfo(text)
    yield _amd_fields(text)
    yield _amd_smi_table(text)
    yield _rocm_smi_table(text)
    yield _amd_in_torch_report(text)
    yield _in_comfyui(text, AMD, "cuda", AMD_NAME)
    yield _in_comfyui(text, INTEL, "xpu", "Intel")
    if amd_fault(text):
        yield [_card(AMD, None, None)]
    yield _xpu_smi(text)
    yield _xpu_properties(text)
    yield _intel_in_torch_report(text)


def amd_fault(text: str) -> tuple[str, str] | None:
    """Return the id of the fault that rocminfo or rocm-smi reports, and its words."""
    for pattern, fault in _AMD_FAULTS:
        if found := re.search(pattern, text):
            return fault, found[0]
    return None


def _field(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text, re.IGNORECASE)
    return found[1] if found else None


def _card(
    vendor: str, name: str | None, device: str | None, where: str = "", index: int | None = None
) -> Card:
    """Make a card whose bus id and gfx target are wherever they stand in the text `where`."""
    name = (name or "").strip()
    return Card(
        vendor,
        (device or "").upper(),
        bus_id_in(where),
        name=None if _NO_NAME.fullmatch(name) else name,
        target=_field(_TARGET, where),
        index=index,
    )


def _rocminfo(text: str) -> list[Card]:
    """Read the agents that open with `Name: gfx1100`. They are in the runtime's own order."""
    cards: list[Card] = []
    for agent in re.split(r"(?<!\w )\bName:[ \t]+(?=gfx)", text)[1:]:
        own = re.split(r"Agent \d", agent)[0]
        name = _field(r"Marketing Name:[ \t]*(.{0,80})", own)
        device = _field(rf"Chip ID:\s*\d+\({_DEVICE_ID}", own)
        cards.append(_card(AMD, name, device, own, index=len(cards)))
    return cards


def _amd_fields(text: str) -> list[Card]:
    """Read `GPU[0] : Card Series: ...` or `"card0": {...}` of rocm-smi, and amd-smi's `GPU: 0`."""
    if not re.search(r"ROCm S|Card (series|model)|GFX Version|MARKET_NAME|KFD_ID|GUID", text, re.I):
        return []
    parts = re.split(r'\bGPU\[(\d+)\]|"card(\d+)"|\bgpu"?: (\d+)\b', text, flags=re.IGNORECASE)
    blocks: dict[str, str] = {}
    for at in range(1, len(parts), 4):
        number = parts[at] or parts[at + 1] or parts[at + 2]
        blocks[number] = blocks.get(number, "") + parts[at + 3][:4000]
    cards = []
    for block in blocks.values():
        name = _field(r'(?:Card series|MARKET_NAME|Device Name)"?:[ \t"]*([^"\n]{0,80})', block)
        # Older releases print the id as the series, and the board's own number as the model.
        device = _field(rf'(?:Device[ _]ID|GPU ID|Card series)"?:[ \t"]*{_DEVICE_ID}', block)
        device = device or _field(rf'Card model"?:[ \t"]*{_DEVICE_ID}', block)
        cards.append(_card(AMD, name, device, block))
    return cards


def _amd_smi_table(text: str) -> list[Card]:
    """Read `| 0000:c5:00.0 ...adeon 860M Graphics |`, and the runtime's number below it."""
    if not re.search(r"AMD-SMI|OAM-ID", text):
        return []
    rows = re.findall(
        rf"\| ?({BUS_ID}) ([^|\n]{{1,80}})\|(?:.{{0,80}}\n *\| +\d+ +(\d{{1,3}}) )?", text
    )
    cards = (_card(AMD, name, None, bus, int(hip) if hip else None) for bus, name, hip in rows)
    return list({card.bus_id: card for card in cards}.values())


def _rocm_smi_table(text: str) -> list[Card]:
    """Read the concise tables. Only newer ones give the KFD node, the device id or the target."""
    if not re.search(
        r"Concise (Hardware )?Info|PwrCap +VRAM%|GPU +DID +(?:ECC|GFX RAS|Temp)", text
    ):
        return []
    lines = re.findall(r"(?m)^[ \t]*(\d{1,2})[ \t]+(\S.{20,300})$", text)
    rows = {number: row for number, row in lines if re.search(_ROCM_SMI_CELL, row)}
    nodes = {number: _field(r"^(\d{1,3})\s+0x", row) for number, row in rows.items()}
    order = sorted(int(node) for node in nodes.values() if node)
    cards = []
    for number, row in rows.items():
        node = nodes[number]
        device = _field(_DEVICE_ID, row) or _field(r"^([0-9a-f]{4})\s", row)
        cards.append(_card(AMD, None, device, row, order.index(int(node)) if node else None))
    return cards


def _amd_in_torch_report(text: str) -> list[Card]:
    """Under ROCm, collect_env and xformers.info name only the first GPU."""
    key = r"(?:GPU models and configuration|gpu\.name)"
    named = _field(rf"{key}\s*:\s*(?:GPU 0: )?(.{{0,120}})", text) or ""
    if re.search(AMD_NAME, named):
        return [_card(AMD, re.split(r"\(gfx|NoGCNArch", named)[0], None, named)]
    if re.search(rf"ROCM used to build PyTorch *: \d|{_TORCH}\+rocm", text):
        return [_card(AMD, None, _field(r"^Device ([0-9a-f]{4})\b", named))]
    return []


def _in_comfyui(text: str, vendor: str, device: str, brand: str) -> list[Card]:
    """Read `Device: cuda:0 AMD Radeon RX 7900 XTX : native`, and the `AMD arch:` beside it."""
    rows = re.findall(rf"(?:Device:|Name:\**) +{device}:(\d\d?) +([^:\n]{{1,80}})", text)
    names = [name for name in dict(rows).values() if re.search(brand, name)]
    arch = _field(r"AMD arch: +(\w{1,12})", text) if len(names) == 1 else None
    return [_card(vendor, name, _field(_DEVICE_ID, name), arch or "") for name in names]


def _xpu_smi(text: str) -> list[Card]:
    """Read `| 0 | Device Name: Intel(R) Arc(TM) A770 Graphics |`, and the lines below it."""
    if "Intel" not in text:
        return []
    cards = []
    for block in re.split(r"Device Name: *(?=Intel)", text)[1:]:
        name = re.split(r"[|\n]", block)[0][:80]
        device = _field(rf"PCI Device ID: *{_DEVICE_ID}", block) or _field(_DEVICE_ID, name)
        device = device or _field(r"UUID: [0-9a-f-]{28}([0-9a-f]{4})8086\b", block)
        cards.append(_card(INTEL, name, device, block))
    return list({card.bus_id or number: card for number, card in enumerate(cards)}.values())


def _xpu_properties(text: str) -> list[Card]:
    """Read `_XpuDeviceProperties(name='Intel(R) Arc(TM) B580 Graphics', ... device_id=0xE20B`."""
    rows = re.findall(r"_XpuDeviceProperties\(name='([^']{1,80})'(.{0,300})", text)
    return [
        _card(INTEL, name, _field(rf"device_id={_DEVICE_ID}", rest) or _field(_DEVICE_ID, name))
        for name, rest in rows
    ]


def _intel_in_torch_report(text: str) -> list[Card]:
    listed = _field(r"Intel GPU models onboard:((?:\s*\* .{1,120}){1,64})", text) or ""
    if names := re.findall(r"\* (.+)", listed):
        return [_card(INTEL, name, _field(_DEVICE_ID, name)) for name in names]
    if re.search(rf"Is XPU available *: True|{_TORCH}\+xpu", text):
        return [_card(INTEL, None, None)]
    return []
