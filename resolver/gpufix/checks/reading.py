"""One installed package -> its record: its libraries, what they would find, and its build."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from gpufix.checks import gpu_code
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.linkage import predict_linkages
from gpufix.environment.gpu_files import GpuFile
from gpufix.model import Build, Installed, Interpreter, Machine, Package
from gpufix.solver.inventory import build_of, origin_of, rows_of, unlisted_build
from gpufix.versions import matches, ver

_NATIVE = (".so", ".pyd", ".dll", ".kpack")
#: The folders of the wheels whose libraries a framework loads before its own.
_RUNTIME_FOLDERS = ("nvidia/*/lib", "_rocm_sdk_*/lib", "_rocm_sdk_*/lib/*/lib")
_ANY_GLIBC = "2.0"


def read_package(
    package: Package, files: tuple[GpuFile, ...], inventory: Inventory
) -> InstalledPackage:
    """Read any package. Its host, if one is installed, must be in the inventory already."""
    installed, folder = inventory.environment.packages[package.name], _folder(package, inventory)
    found = InstalledPackage(
        package,
        installed,
        build_of(installed, _own_machine(inventory), inventory.catalog),
        folder,
        host=inventory.find(package.host) if package.host else None,
        binaries=_matching(folder, package.binaries),
        files=files,
    )
    found = _with_libraries(found, inventory)
    holders = _matching(folder, package.kernels or package.binaries) if package.binaries else ()
    variant, kernels = gpu_code.read(found, holders, inventory)
    build = found.build if found.is_root else _listed_build(found, variant, inventory)
    if kernels and build.is_gpu:
        build = replace(build, cubin=kernels.cubin, ptx=kernels.ptx, archs_inferred=False)
        build = replace(build, ptx_cuda=kernels.ptx_cuda)
    calls = (name for elf in found.elves for name in elf.imports if name.startswith("cuda"))
    glibc = _glibc(found, inventory.interpreter) or build.glibc
    build = replace(build, calls=frozenset(calls), glibc=glibc)
    return replace(found, build=build, measured=kernels is not None)


def _own_machine(inventory: Inventory) -> Machine:
    """The rows that stand for the files are those of the interpreter's own platform."""
    return replace(inventory.machine, platform=inventory.interpreter.platform)


def _folder(package: Package, inventory: Inventory) -> Path | None:
    """The folder that importing it would load; or its own, where the interpreter was not asked."""
    if package.binaries:
        folder = inventory.interpreter.modules.get(package.module)
        return Path(folder) if folder else None
    return inventory.distributions[package.name].code / package.module if package.module else None


def _matching(folder: Path | None, patterns: tuple[str, ...]) -> tuple[Path, ...]:
    if folder is None:
        return ()
    found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return tuple(dict.fromkeys(Path(os.path.normpath(p)) for p in found if p.suffix in _NATIVE))


def _with_libraries(found: InstalledPackage, inventory: Inventory) -> InstalledPackage:
    """The package, with what the loader would make of each of its libraries."""
    if not found.binaries:
        return replace(found, linkages=predict_linkages(found, inventory))
    if host := found.host:
        preloaded = [host.folder / "lib"] if host.folder else []
        libraries = inventory.loader.load(found.binaries, preloaded, host.libraries)
    else:
        libraries = inventory.loader.load(found.binaries, _preloaded(found, inventory.interpreter))
    return replace(found, libraries=libraries)


def _preloaded(root: InstalledPackage, interpreter: Interpreter) -> list[Path]:
    folders = [root.folder / "lib", root.folder / "libs"] if root.folder else []
    for entry in interpreter.path:
        for pattern in _RUNTIME_FOLDERS:
            folders += sorted(Path(entry).glob(pattern))
    return folders


def _listed_build(found: InstalledPackage, variant: str, inventory: Inventory) -> Build:
    """The row that it was built as, or else as much of a build as its version says."""
    installed, machine, catalog = found.installed, _own_machine(inventory), inventory.catalog
    rows = [row for row in rows_of(installed, machine, catalog) if row.variant == variant]
    if host := found.host:
        built_for = installed.torch or host.build.release
        rows = [row for row in rows if matches(row.torch or "", built_for)]
    if rows and found.package.is_extension:
        return rows[0]
    if rows:
        # Its version does not say who compiled it, so only its own kernels can count against it.
        return replace(rows[0], cubin=(), ptx=(), archs_inferred=False)
    return replace(
        unlisted_build(installed, machine, catalog),
        variant=variant,
        origin=_origin(found.package, installed, variant, inventory),
        cubin=None if found.package.is_extension else (),
    )


def _origin(package: Package, installed: Installed, variant: str, inventory: Inventory) -> str:
    """Where a build that has no row came from."""
    origins = []
    if installed.torch or (package.is_library and ver(installed.version).local == variant):
        # PyPI takes no tagged version, so it is from the origin that does.
        rows = inventory.catalog.builds(installed.name, inventory.interpreter.platform)
        tagged = [row for row in rows if ver(row.version).local]
        origins = [row.origin for row in sorted(tagged, key=lambda row: row.variant != variant)]
    return next(iter(origins), origin_of(installed, inventory.catalog.packages) or "pypi")


def _glibc(found: InstalledPackage, interpreter: Interpreter) -> str | None:
    """The newest glibc that the libraries of its import ask for. A system's own always suit it."""
    if not found.package.binaries:
        return (
            _ANY_GLIBC  # Which of its files are loaded is unknown, and its installer has checked.
        )
    inside = [*interpreter.path, *interpreter.modules.values()]
    if found.installed.conda_channel:
        inside.append(interpreter.prefix)
    own = [elf for elf in found.linked if str(elf.path).startswith(tuple(inside))]
    versions = (re.match(r"GLIBC_(\d+\.\d+)", v) for elf in own for _, v in elf.versions_needed)
    asked = (match[1] for match in versions if match)
    return max(asked, key=ver, default=_ANY_GLIBC) if own else None
