"""The native libraries that a build loads: its own, the system's, and any in their way."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpufix.checks import runtime_wheels
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.verdict import Verdict, listed, note
from gpufix.files import read_file
from gpufix.model import Build, Finding
from gpufix.versions import ver

#: The libraries whose copy matters. Any libgomp or libz will do.
_VITAL = re.compile(r"lib(cu(?!da\.)|nccl|nv(?!idia)|torch|c10|phi)")
#: Paddle looks here when the loader finds nothing.
_PADDLE_FALLBACK = Path("/usr/local/cuda/lib64")


def check_libraries(package: InstalledPackage, inventory: Inventory) -> list[Verdict]:
    """Whether a managed package finds each library that it loads, and the right copy of it."""
    if not package.is_managed:
        return []
    verdicts = runtime_wheels.check_wheels(package, inventory) if package.is_root else []
    if not any(verdict.failed for verdict in verdicts):
        verdicts += _linking(package, inventory)
    verdicts += _from_the_system(package, inventory)
    verdicts += _shadows(package)
    if verdicts or not package.is_root:
        return verdicts
    if not package.elves:
        summary = f"{package.name} has no ELF files, so only a run can check its libraries"
        return [note("libraries", "skip", summary, package.name)]
    summary = f"{package.name} finds every library that it links"
    return [note("libraries", "pass", summary, package.name)]


def _linking(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    libraries, names = package.libraries, (package.name,)
    if libraries.missing or libraries.damaged:
        lacking = [*libraries.missing, *(path.name for path in libraries.damaged)]
        evidence = [f"{user} needs {name}" for name, user in libraries.missing.items()]
        evidence += [f"{path} {fault}" for path, fault in libraries.damaged.items()]
        fix = "install it with apt, dnf or conda, or add its folder to LD_LIBRARY_PATH"
        summary = f"{package.label} cannot load {listed(lacking)}"
        supply = _to_supply(package, inventory) if any(map(_VITAL.match, lacking)) else None
        finding = Finding(
            "library-missing", "fail", summary, tuple(evidence[:3]), () if supply else (fix,)
        )
        yield Verdict(finding, names, disproved_by="cpu", supply=supply)
    users = libraries.loaded.values() if package.package.is_framework else package.elves
    outdated = [(user, *each) for user in users for each in libraries.outdated(user)]
    for user, library, version in outdated[:1]:
        fix = f"upgrade the package that {library.path.name} belongs to"
        if library.soname.startswith("libstdc++"):
            fix += "; in conda, that is libstdcxx-ng from conda-forge"
        summary = f"{package.label} needs a newer {library.soname}"
        found = f"{user.path.name} needs {version}, which {library.path} lacks"
        finding = Finding("library-conflict", "fail", summary, (found,), (fix,))
        yield Verdict(finding, names, disproved_by="cpu")


def _system_cudnn(package: InstalledPackage, inventory: Inventory) -> str | None:
    """The cuDNN that a Paddle with no NVIDIA wheels of its own was built against."""
    if (
        not package.package.gpu_only
        or not package.build.cuda
        or runtime_wheels.pins(package, inventory)
    ):
        return None
    if ver(package.build.release).major >= 3 or not package.folder:
        return package.build.system_cudnn
    source = read_file(package.folder / "version/__init__.py") or read_file(
        package.folder / "version.py"
    )
    found = re.search(r"^cudnn_version *= *'(\d+\.\d+)", source, re.MULTILINE)
    return found[1] if found else package.build.system_cudnn


def _to_supply(package: InstalledPackage, inventory: Inventory) -> Build | None:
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


def _from_the_system(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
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
            finding, (package.name,), disproved_by="gpu", supply=_to_supply(package, inventory)
        )
    elif other:
        summary = f"{needs}, and finds another major version"
        finding = Finding("library-conflict", "warn", summary, tuple(other))
        yield Verdict(finding, (package.name,), supply=_to_supply(package, inventory))


def shadow_finding(summary: str, evidence: list[str], paths: list[Path]) -> Finding:
    """The warning that these libraries are taken in place of a build's own."""
    folders = listed(dict.fromkeys(str(path.parent) for path in paths))
    fix = (
        f"take {folders} out of LD_LIBRARY_PATH and LD_PRELOAD: the build brings its own libraries"
    )
    return Finding("library-conflict", "warn", summary, tuple(evidence[:3]), (fix,))


def vital_shadows(package: InstalledPackage) -> dict[str, Path]:
    """The copies on LD_LIBRARY_PATH that may come before its own, of libraries that matter."""
    return {name: path for name, path in package.libraries.shadows.items() if _VITAL.match(name)}


def _shadows(package: InstalledPackage) -> Iterator[Verdict]:
    if shadows := vital_shadows(package):
        summary = f"LD_LIBRARY_PATH may give {package.name} another {listed(shadows)} than its own"
        evidence = [f"{path} comes first" for path in shadows.values()]
        finding = shadow_finding(summary, evidence, list(shadows.values()))
        yield Verdict(finding, (package.name,), predicts_shadow=True)


def foreign_copies(
    package: InstalledPackage, inventory: Inventory, mapped: set[str]
) -> dict[Path, Path]:
    """Each library that was really loaded from outside the environment -> the build's own copy."""
    own = {elf.path for elf in package.libraries.loaded.values()}
    own |= {
        path for each in runtime_wheels.pinned_wheels(package, inventory) for path in each.libraries
    }
    prefixes = tuple(
        map(os.path.realpath, [*inventory.interpreter.path, inventory.interpreter.prefix])
    )
    inside = {
        p.name: p for p in own if _VITAL.match(p.name) and os.path.realpath(p).startswith(prefixes)
    }
    real = {path.resolve() for path in inside.values()}
    found = {}
    for path in sorted(Path(text) for text in mapped if Path(text) not in real):
        # The map has the file's real name, libcudnn.so.9.1.0, and not its soname.
        name = next((n for n in inside if f"{path.name}.".startswith(f"{n}.")), None)
        if name and _VITAL.match(path.name):
            found[path] = inside[name]
    return found
