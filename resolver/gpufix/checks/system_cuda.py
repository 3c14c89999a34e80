"""The CUDA and cuDNN that a build with no NVIDIA wheels, as Paddle 2 is, opens from the system."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpufix.checks import runtime_wheels
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.verdict import Verdict, listed
from gpufix.files import read_file
from gpufix.model import Build, Finding
from gpufix.versions import ver

#: Paddle looks here when the loader finds nothing.
_PADDLE_FALLBACK = Path("/usr/local/cuda/lib64")


def _system_cudnn(package: InstalledPackage, inventory: Inventory) -> str | None:
    """The cuDNN that a Paddle with no NVIDIA wheels of its own was built against."""
    is_for_cuda_alone = package.is_root and package.package.gpu_only and package.build.cuda
    if not is_for_cuda_alone or runtime_wheels.pins(package, inventory):
        return None
    if ver(package.build.release).major >= 3 or not package.folder:
        return package.build.system_cudnn
    source = read_file(package.folder / "version/__init__.py") or read_file(
        package.folder / "version.py"
    )
    found = re.search(r"^cudnn_version *= *'(\d+\.\d+)", source, re.MULTILINE)
    return found[1] if found else package.build.system_cudnn


def to_supply(package: InstalledPackage, inventory: Inventory) -> Build | None:
    """The build, if it expects CUDA and cuDNN from the system."""
    cudnn = _system_cudnn(package, inventory)
    return replace(package.build, system_cudnn=cudnn) if cudnn else None


def _opened(package: InstalledPackage, inventory: Inventory, name: str) -> Path | None:
    """The file that Paddle would get when it opens a library by name."""
    bundled = [package.folder / "libs"] if package.folder else []
    if inventory.machine.os != "windows" and package.elves:
        return inventory.loader.find(name, package.elves[0], [*bundled, _PADDLE_FALLBACK])
    variable = "PATH" if inventory.machine.os == "windows" else "LD_LIBRARY_PATH"
    entries = inventory.variables.get(variable, "").split(os.pathsep)
    folders = [*bundled, *map(Path, filter(None, entries))]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def check_system(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """Whether it finds cuDNN and cuBLAS, of the majors that it was built against."""
    cudnn, cuda = _system_cudnn(package, inventory), package.build.cuda
    if not cudnn or not cuda or not inventory.wants_gpu(package.package):
        return
    majors = {"cudnn": ver(cudnn).major, "cublas": ver(cuda).major}
    on_windows = inventory.machine.os == "windows"
    missing, hints, other = [], [], []
    for stem, major in majors.items():
        name = f"{stem}64_{major}.dll" if on_windows else f"lib{stem}.so"
        if found := _opened(package, inventory, name):
            own = re.search(r"\.so\.(\d+)", found.resolve().name)
            if own and int(own[1]) != major:
                other.append(f"{found} is {found.resolve().name}")
            continue
        missing.append(name)
        if versioned := _opened(package, inventory, f"{name}.{major}"):
            hints.append(
                f"{versioned} is there, but Paddle opens only the name {name}: link that to it"
            )
    needs = f"{package.label} needs CUDA {cuda} and cuDNN {cudnn} from the system"
    if missing:
        evidence = (f"cannot find {listed(missing)}", *hints)
        finding = Finding("library-missing", "fail", needs, evidence)
        yield Verdict(
            finding, (package.name,), disproved_by="gpu", supply=to_supply(package, inventory)
        )
    elif other:
        summary = f"{needs}, and finds another major version"
        finding = Finding("library-conflict", "warn", summary, tuple(other))
        yield Verdict(finding, (package.name,), supply=to_supply(package, inventory))
