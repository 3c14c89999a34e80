"""Whether Windows has the Visual C++ runtime that a package's libraries need."""

from __future__ import annotations

from collections.abc import Iterator

from gpufix.binaries import VISUAL_CPP, Libraries
from gpufix.binaries.pe import Pe
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.verdict import Verdict, listed
from gpufix.environment.gpu_files import is_test_file
from gpufix.model import Finding

_FIX = (
    "install Microsoft's current Visual C++ Redistributable; no Python package cures this",
    "winget install Microsoft.VCRedist.2015+.x64",
)


def check_visual_cpp(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """It may be missing, or older than the compiler that the package was built with."""
    if inventory.machine.os != "windows":
        return
    libraries = _libraries(package, inventory)
    missing = {name: user for name, user in libraries.missing.items() if VISUAL_CPP.match(name)}
    if missing:
        summary = f"{package.label} needs the Visual C++ runtime, and {listed(missing)} is missing"
        evidence = [f"{user.name} needs {name}" for name, user in missing.items()]
    else:
        summary = f"{package.label} needs a newer Visual C++ runtime"
        evidence = list(_too_old(libraries))
    if evidence:
        finding = Finding("library-missing", "fail", summary, tuple(evidence[:3]), _FIX)
        yield Verdict(finding, (package.name,), disproved_by="cpu", is_final=True)


def _libraries(package: InstalledPackage, inventory: Inventory) -> Libraries:
    """What its extension modules bring in, and those of its GPU files that would be loaded."""
    if package.binaries:
        return package.libraries
    paths = [path for part in inventory.parts_of(package.name) for path in part.libraries]
    modules = [path for path in paths if path.suffix == ".pyd" and not is_test_file(path.name)]
    files = [*modules, *(each.file.path for each in package.vital_linkages)]
    folders = list(dict.fromkeys(path.parent for path in paths))
    host = package.host.libraries if package.host else None
    return inventory.loader.load(files, folders, host)


def _too_old(libraries: Libraries) -> Iterator[str]:
    dlls = {name: each for name, each in libraries.loaded.items() if isinstance(each, Pe)}
    for user in dlls.values():
        for name in filter(VISUAL_CPP.match, user.needed):
            if name in dlls and (symbols := user.lacking_in(name, dlls[name])):
                yield f"{user.path.name} needs {symbols[0][:120]}, which {dlls[name].path} lacks"
