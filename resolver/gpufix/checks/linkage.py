"""Which of a package's libraries would be loaded, and what each would find.

Where a row names no `binaries`, each GPU file is tried. Files whose names differ only in their
numbers are alternatives, such as builds for each CUDA or each FFmpeg, and one good one is enough.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix import binaries
from gpufix.binaries import CORE_LIBRARY, BinaryError, Elf, Libraries, Library
from gpufix.binaries.cuda_libraries import TORCH_SYMBOL
from gpufix.catalog.loading_rows import Loading
from gpufix.checks.inventory import InstalledPackage, Inventory, Linkage
from gpufix.environment.gpu_files import TORCH_LIBRARY, GpuFile
from gpufix.model import Build
from gpufix.versions import ver

_LEVEL_IN_NAME = re.compile(r"cuda(\d+)(\d)\.")
#: From CUDA 12 on, each of NVIDIA's libraries has the major version of its wheel in its name.
_FIRST_REGULAR_CUDA = 12
#: auditwheel renames the copy that it bundles, as in libcudnn-74a4c495.so.9.1.0.
_OWN_CUDNN = re.compile(r"libcudnn-[\da-f]{8}\.so\.(\d+)")
_CUDNN_PARTS = {
    "8": ("libcudnn_ops_infer.so.8", "libcudnn_cnn_infer.so.8"),
    "9": ("libcudnn_ops.so.9", "libcudnn_cnn.so.9"),
}


def accelerator_for(package: InstalledPackage, inventory: Inventory) -> str:
    """The kind of GPU code that a package would load here: 'cuda', 'rocm', 'xpu' or 'cpu'."""
    if package.host and package.host.build.accelerator:
        return package.host.build.accelerator
    return inventory.machine.accelerator if inventory.wants_gpu(package.package) else "cpu"


def predict_linkages(package: InstalledPackage, inventory: Inventory) -> tuple[Linkage, ...]:
    """For each set of alternatives among its files, the one that would fare best."""
    loading = inventory.loading(package.name)
    wanted = accelerator_for(package, inventory)
    families: dict[str, list[GpuFile]] = {}
    for file in package.files:
        if package.package.host or not file.links_torch:
            families.setdefault(file.family, []).append(file)
    opened = _opened_by_the_package(package, loading, inventory)
    shipped = inventory.shipped_for(package.name) if families else {}
    chosen = []
    for family in families.values():
        candidates = _candidates(family, wanted)
        if loading.picks and wanted == "cuda":
            candidates = picked(candidates, package, loading)
        linkages = [_linkage(file, package, opened, shipped, inventory) for file in candidates]
        if linkages:
            chosen.append(replace(min(linkages, key=_badness), alternatives=len(linkages)))
    return tuple(chosen)


def _candidates(family: list[GpuFile], wanted: str) -> list[GpuFile]:
    """Those for the wanted GPU; else those with no GPU code; else those that an import loads."""
    return (
        [file for file in family if file.accelerator == wanted]
        or [file for file in family if file.accelerator is None]
        or [file for file in family if file.links_torch]
    )


def wanted_level(package: InstalledPackage, loading: Loading) -> str | None:
    """The CUDA level, such as '12.6', for which a package that picks its library looks."""
    override = re.fullmatch(r"(\d\d)(\d)", os.environ.get(loading.picks_variable or "", ""))
    if override:
        return f"{override[1]}.{override[2]}"
    return package.host.build.cuda if package.host else None


def level_of(file: GpuFile) -> str | None:
    """The CUDA level in a name such as libbitsandbytes_cuda126.so."""
    found = _LEVEL_IN_NAME.search(file.path.name)
    return f"{found[1]}.{found[2]}" if found else None


def picked(files: list[GpuFile], package: InstalledPackage, loading: Loading) -> list[GpuFile]:
    """The one library that the package would take for torch's CUDA level, or none."""
    level = wanted_level(package, loading)
    if level is None:
        return []
    by_level = {ver(own): file for file in files if (own := level_of(file))}
    same_major = [each for each in by_level if each.major == ver(level).major]
    if loading.picks == "same-level":
        same_major = [each for each in same_major if each == ver(level)]
    older = [each for each in same_major if each <= ver(level)]
    return [by_level[max(older) if older else min(same_major)]] if same_major else []


def _badness(linkage: Linkage) -> tuple[bool, bool, bool, int]:
    """Of two that load, the one for the older CUDA asks less of the driver."""
    lacks = bool(linkage.missing or linkage.unreachable)
    return bool(linkage.torch_fault), lacks, bool(linkage.absent), linkage.file.cuda_major or 0


def _rows(package: InstalledPackage, major: int | None, inventory: Inventory) -> list[Build]:
    """The matrices' builds of this release for one CUDA major."""
    build = package.build
    rows = inventory.catalog.builds_of(build.name, build.release, build.platform)
    return [row for row in rows if row.cuda and ver(row.cuda).major == major]


def _opened_by_the_package(
    package: InstalledPackage, loading: Loading, inventory: Inventory
) -> dict[int | None, list[str]]:
    """CUDA major -> the libraries that it opens under names which no file spells out."""
    known = inventory.catalog.packages
    opened: dict[int | None, list[str]] = {}
    for major in {file.cuda_major for file in package.files}:
        listed = (name for row in _rows(package, major, inventory) for name in row.libraries)
        opened[major] = [name for name in listed if name.startswith("libcudnn")]
    for wheel in inventory.gpu_requirements(package.name):
        name = canonicalize_name(wheel.name)
        stem, major = known.runtime_library(name), known.runtime_cuda_major(name) or 0
        version = _lowest_major(wheel)
        if stem in loading.opens and version and major >= _FIRST_REGULAR_CUDA:
            opened.setdefault(major, []).append(f"{stem}.so.{version}")
    if inventory.machine.os == "windows":
        return {major: list(map(binaries.windows_name, names)) for major, names in opened.items()}
    return opened


def _lowest_major(requirement: Requirement) -> str | None:
    floors = (each.version for each in requirement.specifier if each.operator in (">=", "==", "~="))
    return next((floor.partition(".")[0] for floor in floors), None)


def _linkage(
    file: GpuFile,
    package: InstalledPackage,
    opened: dict[int | None, list[str]],
    shipped: Mapping[str, Path],
    inventory: Inventory,
) -> Linkage:
    loading = inventory.loading(package.name)
    names = _wanted_libraries(file, opened, loading, shipped)
    user = _read(file.path, inventory) if names else None
    if user is None:
        return Linkage(file)
    is_strict = _preloads_nothing(file, package, loading, inventory)
    missing: list[str] = []
    absent: list[str] = []
    unreachable: list[Path] = []
    supplied: list[Path] = []
    for name in names:
        is_core = bool(CORE_LIBRARY.match(name)) and not _is_optional_cudnn(name, file)
        if name in shipped and not is_core:
            continue
        if path := _find(name, user, package, inventory):
            supplied += [path] if is_core else []
        elif name in shipped:
            is_reached = not is_strict or _is_preloaded(name, file, loading, inventory)
            (supplied if is_reached else unreachable).append(shipped[name])
        elif not TORCH_LIBRARY.match(name):
            (missing if is_core else absent).append(name)
    fault = _fault_beside_host(user, package, inventory) if file.links_torch else None
    return Linkage(file, fault, tuple(missing), tuple(unreachable), tuple(absent), tuple(supplied))


def _wanted_libraries(
    file: GpuFile, opened: dict[int | None, list[str]], loading: Loading, shipped: Collection[str]
) -> list[str]:
    """Those that it links or opens, less what every system or driver gives."""
    if file.needed is None:
        return []
    names = [name for name in file.needed if not binaries.is_given(name)]
    if file.kernels and loading.opener in (None, file.name):
        names += [*_best_versions(file.opened, shipped), *opened.get(file.cuda_major, ())]
    if file.kernels and (own := next(filter(None, map(_OWN_CUDNN.match, names)), None)):
        # Its copy is only cuDNN's front, which opens the rest by name from the loader's path.
        names = [name for name in names if name != f"libcudnn.so.{own[1]}"]
        names += _CUDNN_PARTS.get(own[1], ())
    return list(dict.fromkeys(names))


def _is_optional_cudnn(name: str, file: GpuFile) -> bool:
    """A file with no kernels that links cuDNN only binds it, for those who ask."""
    return name.startswith(("libcudnn", "cudnn")) and file.kernels is None


def _best_versions(names: tuple[str, ...], shipped: Collection[str]) -> list[str]:
    """A file that names several versions of a library tries each. Keep one that is installed."""
    by_stem: dict[str, str] = {}
    for name in sorted(names, key=lambda name: name in shipped):
        by_stem[binaries.linux_name(name).partition(".")[0]] = name
    return list(by_stem.values())


def _read(path: Path, inventory: Inventory) -> Library | None:
    with contextlib.suppress(OSError, BinaryError):
        return inventory.loader.read(path)
    return None


def _find(name: str, user: Library, package: InstalledPackage, inventory: Inventory) -> Path | None:
    """A library that torch has loaded serves every package in the process."""
    torch = inventory.find("torch")
    loaded = torch.libraries.by_any_name if torch else {}
    if name in loaded and not inventory.loading(package.name).opener:
        return loaded[name].path
    if torch and torch.folder and inventory.machine.os == "windows":  # It loads all its DLLs.
        return inventory.loader.find(name, user, [torch.folder / "lib"])
    return inventory.loader.find(name, user, _inherited_rpath(user, package, inventory))


def _is_preloaded(name: str, file: GpuFile, loading: Loading, inventory: Inventory) -> bool:
    """Whether torch's Python code loads a wheel's library, which then serves the whole process."""
    torch = inventory.find("torch")
    if torch is None or loading.opener or torch.build.cuda_major != file.cuda_major:
        return False
    return name.partition(".")[0] in inventory.loading("torch").preloads


def _inherited_rpath(
    user: Library, package: InstalledPackage, inventory: Inventory
) -> Iterator[Path]:
    """A library with no RUNPATH also searches the RPATH of the module that loads it."""
    if not isinstance(user, Elf) or user.runpath:
        return
    for part in inventory.parts_of(package.name):
        for path in part.libraries:
            module = _read(path, inventory)
            if isinstance(module, Elf) and user.path.name in module.needed:
                yield from module.rpath


def _preloads_nothing(
    file: GpuFile, package: InstalledPackage, loading: Loading, inventory: Inventory
) -> bool:
    """Whether a library of NVIDIA's wheels is of use to it only on the loader's path."""
    if loading.opener:
        return True
    rows = _rows(package, file.cuda_major, inventory)
    return any(row.loader_path for row in rows) and not loading.preloader


def _fault_beside_host(
    user: Library, package: InstalledPackage, inventory: Inventory
) -> str | None:
    torch = package.host
    if torch is None or not torch.can_be_linked:
        return None
    folders = [torch.folder / "lib"] if torch.folder else []
    libraries = inventory.loader.load([user.path], folders, torch.libraries)
    return torch_fault(user, libraries, torch.build)


def torch_fault(
    user: Library, libraries: Libraries, torch: Build, whole: bool = False
) -> str | None:
    """Why a library would not load beside that torch, as the rest of a sentence about it.

    `whole` says that `libraries` are all that will be loaded, so any symbol that they lack counts.
    """
    if lacking := [name for name in libraries.missing if TORCH_LIBRARY.match(name)]:
        return f"needs {lacking[0]}, which this torch does not have"
    if symbols := [
        name for name in libraries.unresolved(user) if whole or TORCH_SYMBOL.match(name)
    ]:
        return f"needs symbols that this torch lacks, such as {symbols[0][:120]}"
    major = binaries.cuda_major(libraries.missing)
    if major and torch.cuda and major != torch.cuda_major:
        return f"is for CUDA {major}, and torch for CUDA {torch.cuda}"
    return None
