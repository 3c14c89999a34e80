"""CUDA toolkits that are on this machine, and whether one suits a target."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from gpufix import config, process
from gpufix.catalog.recipes import Toolchains
from gpufix.install.build.build_target import BuildTarget
from gpufix.model import Hardware
from gpufix.versions import ver

_TIMEOUT = 120


@dataclass(frozen=True)
class Toolkit:
    """An nvcc, with the folders of the headers and libraries that came with it."""

    nvcc: Path
    #: Its CUDA level, such as '13.0'.
    version: str
    includes: tuple[Path, ...]
    libraries: tuple[Path, ...]

    def has_header(self, name: str) -> bool:
        """Whether it can include this file. Debian's toolkit keeps its headers in /usr/include."""
        folders = self.includes or (Path("/usr/include"),)
        return any((folder / name).exists() for folder in folders)


def inspect_toolkit(nvcc: Path) -> Toolkit | None:
    """Ask an nvcc about itself, since it may be a script that runs another. None if it is mute."""
    try:
        about = process.run([str(nvcc), "--version"], _TIMEOUT).output
        settings = process.run([str(nvcc), "--dryrun", "-E", "-x", "cu", os.devnull], _TIMEOUT)
    except OSError:
        return None
    version = re.search(r"release (\d+\.\d+)", about)
    if not version:
        return None
    # "#$ TOP=/usr/local/cuda/bin/.."
    top = re.search(r"^#\$ TOP=(.+)", settings.output, re.MULTILINE)
    home = Path(os.path.normpath(top[1].strip())) if top else nvcc.parent.parent
    homes = [] if home == Path("/usr") else [*sorted(home.glob("targets/*")), home]
    # A conda environment's own include and lib hold much else, so its `targets` come first.
    home = next((each for each in homes if (each / "include/cuda_runtime.h").exists()), home)
    if not (homes and (home / "include").is_dir()):
        return Toolkit(nvcc, version[1], (), ())
    libraries = (home / name for name in ("lib64", "lib", "lib64/stubs", "lib/stubs"))
    return Toolkit(nvcc, version[1], (home / "include",), tuple(filter(Path.is_dir, libraries)))


def system_toolkits(target: BuildTarget) -> list[Toolkit]:
    """Those that torch would find, and those beside them. Ones of torch's own level come first."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), target.interpreter.prefix]
    programs = [shutil.which("nvcc", path=Path(home, "bin")) for home in homes if home]
    programs.append(process.which("nvcc"))
    programs += map(str, sorted(config.system_root().glob("usr/local/cuda*/bin/nvcc")))
    # nvcc finds its own files from the path that it is called by, so a link to it does not work.
    paths = dict.fromkeys(Path(program).resolve() for program in programs if program)
    found = filter(None, map(inspect_toolkit, paths))
    return sorted(found, key=lambda toolkit: toolkit.version != target.torch_cuda)


def mismatch(
    toolkit: Toolkit, target: BuildTarget, toolchains: Toolchains, hardware: Hardware
) -> str | None:
    """Why a toolkit does not suit the target, as the rest of a sentence about it."""
    if ver(toolkit.version).major != ver(target.torch_cuda).major:
        return f"does not match torch, which is for CUDA {target.torch_cuda}"
    for capability, code in zip(target.capabilities, target.codes):
        if not hardware.capabilities[capability].targeted_by(toolkit.version):
            return f"cannot compile for sm_{code}"
    if not toolchains.limits(toolkit.version).accepts_glibc(target.interpreter.glibc):
        return f"has headers that clash with those of glibc {target.interpreter.glibc}"
    if not toolkit.has_header("cuda_runtime.h"):
        return "lacks the runtime's headers"
    return None
