"""The GPUs in each shape of text that lists them. A line may be folded at any space."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpufix.accelerators.cuda.reading import DRIVER
from gpufix.accelerators.pci import BUS_ID, bus_id_in
from gpufix.model import Gpu

#: It ends a name that was cut off, as in nvidia-smi's own table.
CUT = "..."
_BRAND = r"(?:NVIDIA|Tesla|GeForce|Quadro|GRID|TITAN) [\w ()./-]{2,60}|[AH]\d{2,3}-[\w-]+"
_CELLS = {
    "name": _BRAND,
    # With `nounits`, a power limit reads 250.00.
    "driver_version": rf"(?=\d{{3}}\.)(?!\d{{3}}\.00$){DRIVER}",
    "compute_cap": r"\d{1,2}\.\d",
    "pci.bus_id": BUS_ID,
}
_CSV_LINE = re.compile(r"^.{3,400}$", re.MULTILINE)
#: With no columns known, a line matters only if it gives them, or names a GPU.
_CSV_SIGN = re.compile(rf"{_BRAND}|--query-gpu|[Nn]ame|NAME|(?i:driver.version|compute.cap)")


def _gpu(name: str, bus_id: str | None = None) -> Gpu:
    return Gpu(" ".join(name.split()), None, bus_id_in(bus_id))


def _name(found: re.Match[str], group: int) -> str:
    """Where the text ends in it, 'A10' may be the start of 'A100'."""
    return found[group] + CUT if found.end(group) == len(found.string) else found[group]


def table(text: str) -> list[Gpu]:
    """Read `|   0  Tesla T4     Off  | 00000000:00:04.0 Off |`. A repeated table counts once."""
    rows = re.findall(
        r"\|\s*(\d{1,2})\s+(?!N/A)([A-Za-z][^|]{0,60}?)\s+(?:On|Off|N/A|WDDM|TCC|MCDM|ERR!)\s*\|"
        rf"\s*({BUS_ID}|N/A)?",
        text,
    )
    return list({(i, *name.split()): _gpu(name, bus_id) for i, name, bus_id in rows}.values())


def short_list(text: str) -> list[Gpu]:
    """Read `GPU 0: Tesla T4 (UUID: GPU-...)`."""
    rows = re.findall(r"GPU\s+(\d+):\s+([^:]{1,80}?)\s+\(UUID", text)
    return [_gpu(name) for name in dict(rows).values()]


def query(text: str) -> list[Gpu]:
    """Read `nvidia-smi -q`, plain or as XML."""
    plain = (
        rf"(?:GPU\s+({BUS_ID})\s+)?Product\s+Name\s*:\s*"
        r"((?:[^:]{1,80}?(?=\s+Product\s+Brand))|[^\n]+)"
    )
    xml = rf"(?:<gpu\s+id=\"({BUS_ID})\">?\s*)?<product_name\s*>?([^<]{{1,80}})"
    is_nvidias = re.search(rf"NVSMI|Product\s+Brand|GPU\s+{BUS_ID}|Name\s*:\s*(?:{_BRAND})", text)
    is_xml = re.search(rf"nvidia_smi_log|<gpu\s|<product_name>(?:{_BRAND})", text)
    if not is_xml and not is_nvidias:
        return []
    gpus = [_gpu(_name(each, 2), each[1]) for each in re.finditer(xml if is_xml else plain, text)]
    return list({gpu.bus_id or index: gpu for index, gpu in enumerate(gpus)}.values())


def collect_env(text: str) -> list[Gpu]:
    """Read collect_env, which prints one GPU beside its key and several below it."""
    section = re.search(r"GPU\s+models\s+and\s+configuration\s*:(.*)", text, re.DOTALL)
    if not section:
        return []
    listed, *after = re.split(r"\s+Nvidia\s+driver", section[1], maxsplit=1)
    if after:
        listed += " \0"  # It marks the last name as whole.
    rows = re.finditer(
        r"GPU\s+\d+:\s+((?:[^:]{1,80}?(?=\s+(?:GPU\s+\d+:|MIG\s|\0)))|[^\n]+)",
        listed,
    )
    return [_gpu(_name(row, 1)) for row in rows]


def xformers_info(text: str) -> list[Gpu]:
    """Read `python -m xformers.info`, which names only the first GPU."""
    name = re.search(r"gpu\.name:[ \t]+(.{1,80})", text)
    capability = re.search(r"gpu\.compute_capability:\s+([1-9]\d?\.\d)\b", text, re.ASCII)
    if not (name or capability) or "+rocm" in text:
        return []
    return [Gpu(_name(name, 1).strip() if name else None, capability[1] if capability else None)]


def comfyui(text: str) -> list[Gpu]:
    """Read `Device: cuda:0 NAME : cudaMallocAsync`, or a report's `**Name:** cuda:0 NAME`."""
    rows = re.findall(
        r"(?:Device:|Name:\**)\s+cuda:(\d{1,2})\s+([A-Za-z][^:]{1,80}?)"
        r"(?:\s+:\s*(?:cudaMallocAsync|native)?(?=\s|$)|[ \t]*\n(?=[^:]*\**Type|Using|VAE))",
        text,
    )
    return [_gpu(name) for name in dict(rows).values()]


def openmmlab(text: str) -> list[Gpu]:
    """Read `GPU 0,1: NVIDIA A100` of OpenMMLab's and detectron2's collect_env."""
    if not re.search(r"sys\.platform", text):
        return []
    rows = re.finditer(
        r"GPU[ ](\d{1,2}(?:,\d{1,2}){0,63}):?[ ]+"
        r"([^:\n]{2,80}?)(?:[ ]\(arch=(\d\d?\.\d)\)|(?=[ ]+(?:CUDA_HOME|GPU[ ]\d))|[ ]*$)",
        text,
        re.MULTILINE,
    )
    gpus = {}
    for row in rows:
        for number in row[1].split(","):
            gpus[number] = Gpu(" ".join(_name(row, 2).split()), row[3])
    return list(gpus.values())


def paddle(text: str) -> list[Gpu]:
    """Read `device: 0, GPU Compute Capability: 8.6,`. Paddle 1 writes `CUDA Capability: 86,`."""
    rows = re.findall(
        r"device:\s*(\d{1,2}),\s*(?:GPU\s+Compute|CUDA)\s+Capability:\s*([1-9]\d?)\.?(\d),",
        text,
        re.ASCII,
    )
    return list({number: Gpu(None, f"{major}.{minor}") for number, major, minor in rows}.values())


def csv_rows(text: str) -> Iterator[dict[str, str]]:
    """Rows of `--query-gpu`, by the header or the command above them, else by their look."""
    columns: list[str] = []
    for found in _CSV_LINE.finditer(text):
        line = found[0]
        if not columns and not _CSV_SIGN.search(line):
            continue
        cells = [cell.strip('" ') for cell in re.split("[,;\t]", line.strip())]
        keys = [
            cell.partition(" [")[0].lower().replace(" ", "_").replace("gpu_", "") for cell in cells
        ]
        if command := re.search(r"--query-gpu[= ]([\w.,]+)", line):
            columns = command[1].replace("gpu_", "").split(",")
        elif {"name", "driver_version", "compute_cap"} & set(keys):
            columns = keys
        elif row := _row(cells, columns):
            is_cut = found.end() == len(text) and row.get("name") == cells[-1]
            yield {**row, "name": row["name"] + CUT} if is_cut else row


def _row(cells: list[str], columns: list[str]) -> dict[str, str]:
    row = {key: cell for key in _CELLS for cell in cells if re.fullmatch(_CELLS[key], cell)}
    if len(cells) == len(columns):
        named = dict(zip(columns, cells))
        row = {key: named[key] for key in row if re.fullmatch(_CELLS[key], named.get(key, ""))}
        return {"name": named["name"], **row} if row and "name" in named else row
    return row if "name" in row else {}


def csv(text: str) -> list[Gpu]:
    """Read the GPUs in `nvidia-smi --query-gpu`."""
    return [
        Gpu(row.get("name"), row.get("compute_cap"), bus_id_in(row.get("pci.bus_id")))
        for row in csv_rows(text)
        if "name" in row or "compute_cap" in row
    ]
