"""The variant and the kernels that a package's libraries show."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from gpufix import accelerators
from gpufix.binaries import BinaryError, Kernels, section_names
from gpufix.binaries.cuda_libraries import BUNDLED
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.linkage import accelerator_for
from gpufix.environment.gpu_files import GpuFile
from gpufix.model import Build
from gpufix.versions import ver

#: This section marks a ROCm library whose kernels come in a wheel of their own for each GPU.
_KERNELS_ELSEWHERE = ".rocm_kpack_ref"
_DEVICE_WHEEL = re.compile(r"amd-torch-device-(gfx[\da-f]{3,4})")


def read(
    found: InstalledPackage, holders: tuple[Path, ...], inventory: Inventory
) -> tuple[str, Kernels | None]:
    """Its variant, and its kernels if they can be read. Its row says that `holders` have them."""
    if not found.package.binaries:
        variant = _variant_of_files(found, inventory)
        return variant, _kernels_of_files(found, variant, inventory)
    if host := found.host:
        kernels = _kernels_in(holders, found.installed.variant or host.build.variant)
        return _variant_beside(found, host.build, kernels), kernels
    kernels = _kernels_in(holders, found.build.variant)
    if kernels is None and _takes_device_wheels(found.build, holders):
        kernels = _of_device_wheels(inventory)
    return found.build.variant, kernels


def _kernels_in(paths: Iterable[Path], variant: str) -> Kernels | None:
    if accelerator := accelerators.of_variant(variant):
        with contextlib.suppress(OSError, BinaryError):  # Another check reports the damage.
            return accelerator.gpu_code(paths)
    return None


def _takes_device_wheels(build: Build, files: tuple[Path, ...]) -> bool:
    """Whether its kernels come in a wheel of their own for each GPU, as AMD's builds' do."""
    if build.accelerator != "rocm":
        return False
    with contextlib.suppress(OSError, BinaryError):
        return bool(build.extras) or any(_KERNELS_ELSEWHERE in section_names(f) for f in files)
    return False


def _of_device_wheels(inventory: Inventory) -> Kernels:
    """A family's wheel, such as gfx115x, holds only attention kernels, and so does not count."""
    found = map(_DEVICE_WHEEL.fullmatch, inventory.distributions)
    return Kernels(tuple(match[1] for match in found if match) or ("no device wheel",), ())


def _variant_beside(found: InstalledPackage, host: Build, kernels: Kernels | None) -> str:
    """A source build has no tag, and a tag can be wrong."""
    stated = found.installed.variant
    if not found.binaries:
        return stated or ("cpu" if host.variant == "cpu" else "unknown")
    if stated and stated.startswith(("rocm", "xpu")):
        return stated
    needed = " ".join(name for elf in found.elves for name in elf.needed)
    names = " ".join(path.name for path in found.binaries)
    if not kernels and not re.search("cuda|hip", f"{needed} {names}"):
        return "cpu"
    if stated and stated != "cpu":
        return stated
    runtime = re.search(r"libcudart\S*\.so\.(\d+)", needed)
    if runtime and int(runtime[1]) != host.cuda_major:
        return f"cu{runtime[1]}0"
    return "unknown" if host.variant == "cpu" else host.variant


def _variant_of_files(found: InstalledPackage, inventory: Inventory) -> str:
    """Such as 'cu12': a file seldom shows more of its CUDA than the major version."""
    wanted = accelerator_for(found, inventory)
    makers = [file.accelerator for file in found.files if file.accelerator]
    if not makers or (inventory.loading(found.name).picks and wanted not in makers):
        return _variant_without_gpu_code(found, inventory)
    maker = wanted if wanted in makers else makers[0]
    if maker != "cuda":
        return maker
    major = _cuda_major(found) or inventory.catalog.packages.cuda_major_of(found.name)
    return f"cu{major}" if major else "cuda"


def _cuda_major(found: InstalledPackage) -> int:
    """That of the files which would load, or else of any. 0 if none shows one."""
    used = [each.file for each in found.vital_linkages if each.file.cuda_major]
    return max((file.cuda_major or 0 for file in used or found.files), default=0)


def _variant_without_gpu_code(found: InstalledPackage, inventory: Inventory) -> str:
    parts = inventory.parts_of(found.name)
    if inventory.is_cpu_twin(found.name):
        return "cpu"
    loading = inventory.loading(found.name)
    if loading.cuda_of:
        version = inventory.environment.version_of(loading.cuda_of)
        return f"cu{ver(version).major}" if version else "unknown"
    libraries = [path for part in parts for path in part.libraries]
    if not libraries and loading.conda_part:
        build = inventory.environment.conda_builds.get(loading.conda_part, "")
        return "cpu" if build.startswith("cpu") else "unknown"
    if not all(part.files for part in parts):
        return "unknown"
    if loading.backends and _uses_any(loading.backends, libraries, inventory):
        return "unknown"
    return "cpu" if libraries else "any"


def _uses_any(backends: Iterable[str], paths: list[Path], inventory: Inventory) -> bool:
    """Whether one of these words is in the name of a library, or of one that it links."""
    names = [path.name for path in paths]
    for library in inventory.loader.load(paths).loaded.values():
        names += library.needed
    return any(word in " ".join(names).lower() for word in backends)


def _kernels_of_files(
    found: InstalledPackage, variant: str, inventory: Inventory
) -> Kernels | None:
    """Every architecture of any file in use, since each file may be built for different GPUs."""
    files = _files_in_use(found, inventory)
    accelerator = accelerators.of_variant(variant)
    if accelerator and accelerator.NAME != "cuda":
        return _kernels_in((file.path for file in files), variant)
    of_each = [file.kernels for file in files if file.kernels]
    cubin = _in_order(code for each in of_each for code in each.cubin)
    ptx = _in_order(code for each in of_each for code in each.ptx)
    ptx_cuda = min((each.ptx_cuda for each in of_each if each.ptx_cuda), key=ver, default=None)
    return Kernels(cubin, ptx, ptx_cuda=ptx_cuda) if cubin or ptx else None


def _files_in_use(found: InstalledPackage, inventory: Inventory) -> list[GpuFile]:
    files = [each.file for each in found.linkages]
    if not inventory.loading(found.name).picks:
        # Alternatives by number may also be kernels for different GPUs, as in fa2 and fa3.
        in_use = {(file.family, file.cuda_major) for file in files}
        files = [file for file in found.files if (file.family, file.cuda_major) in in_use]
    return [file for file in files if not BUNDLED.match(file.path.name)]


def _in_order(codes: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(codes), key=lambda code: (ver(code.rstrip("af")), code)))
