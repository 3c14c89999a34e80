"""Other copies of a build's libraries, which the loader may take in place of its own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpufix.checks import runtime_wheels
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.verdict import Verdict, listed
from gpufix.model import Finding

#: The libraries whose copy matters. Any libgomp or libz will do.
VITAL = re.compile(r"lib(cu(?!da\.)|nccl|nv(?!idia)|torch|c10|phi)")


def shadow_finding(summary: str, evidence: list[str], paths: list[Path]) -> Finding:
    """The warning that these libraries are taken in place of a build's own."""
    folders = listed(dict.fromkeys(str(path.parent) for path in paths))
    fix = (
        f"take {folders} out of LD_LIBRARY_PATH and LD_PRELOAD: the build brings its own libraries"
    )
    return Finding("library-conflict", "warn", summary, tuple(evidence[:3]), (fix,))


def vital_shadows(package: InstalledPackage) -> dict[str, Path]:
    """The copies on LD_LIBRARY_PATH that may come before its own, of libraries that matter."""
    return {name: path for name, path in package.libraries.shadows.items() if VITAL.match(name)}


def check_shadows(package: InstalledPackage) -> Iterator[Verdict]:
    """Whether LD_LIBRARY_PATH has such copies. Only a run shows which is loaded."""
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
        p.name: p for p in own if VITAL.match(p.name) and os.path.realpath(p).startswith(prefixes)
    }
    real = {path.resolve() for path in inside.values()}
    found = {}
    for path in sorted(Path(text) for text in mapped if Path(text) not in real):
        # The map has the file's real name, libcudnn.so.9.1.0, and not its soname.
        name = next((n for n in inside if f"{path.name}.".startswith(f"{n}.")), None)
        if name and VITAL.match(path.name):
            found[path] = inside[name]
    return found
