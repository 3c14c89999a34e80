"""Taking the inventory of an environment. Nothing is imported or run."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from gpufix import accelerators
from gpufix.arguments import StrPath, several
from gpufix.binaries import BinaryError, Elf, Kernels, Loader, section_names
from gpufix.catalog import current
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.wider_stack import with_wider_stack
from gpufix.environment import distributions, read_environment
from gpufix.environment.interpreter import existing_interpreter
from gpufix.environment.shadows import find_shadow
from gpufix.inputs.lines import Line
from gpufix.inputs.requirements import build_request
from gpufix.model import Build, Installed, Interpreter, Machine, Package, Request
from gpufix.solver import Problem
from gpufix.solver.inventory import build_of, origin_of, release_of
from gpufix.versions import matches, ver

_NATIVE = (".so", ".pyd", ".dll", ".kpack")
#: This section marks a ROCm library whose kernels come in a wheel of their own for each GPU.
_KERNELS_ELSEWHERE = ".rocm_kpack_ref"
_DEVICE_WHEEL = re.compile(r"amd-torch-device-(gfx[\da-f]{3,4})")


def inspect_environment(
    machine: Machine,
    python: StrPath | None,
    variants: Iterable[str] | str,
    variables: Mapping[str, str] | None = None,
) -> Inventory:
    """Read what is installed for `python`. `variants` say what each framework is meant to be.

    `variables` are all that the packages are to run under; by default, this process's.
    """
    variables = os.environ if variables is None else variables
    catalog = current()
    interpreter = existing_interpreter(python, catalog.packages)
    machine = replace(machine, python=interpreter.python, python_full=interpreter.python_full)
    roots = [Line(p.name) for p in catalog.packages.managed.values() if p.is_framework]
    inventory = Inventory(
        machine,
        interpreter,
        read_environment(interpreter, catalog.packages),
        catalog,
        distributions(interpreter.path),
        Loader(Path(interpreter.executable), variables.get("LD_LIBRARY_PATH", "")),
        build_request(roots, several(variants), machine, catalog.packages).variants,
        variables=variables,
    )
    inventory = with_wider_stack(_with_machine_as_used(_with_frameworks(inventory)))
    modules = dict.fromkeys(each.package.module for each in inventory.packages)
    shadows = (find_shadow(module, interpreter) for module in modules if module)
    return replace(inventory, shadows=tuple(filter(None, shadows)))


def _with_frameworks(inventory: Inventory) -> Inventory:
    known, environment = inventory.catalog.packages, inventory.environment
    # The rows that stand for the files are those of the interpreter's own platform.
    machine = replace(inventory.machine, platform=inventory.interpreter.platform)
    problem = Problem(Request({}), machine, environment, inventory.catalog)
    packages, orphans = [], []
    for framework in known.frameworks:
        names = [name for name in known.companions(framework) if name in environment.packages]
        companions = [environment.packages[name] for name in names]
        if installed := problem.installed(known.roots(framework)[0]):
            build = build_of(installed, machine, inventory.catalog)
            root = _root(known.managed[installed.name], installed, build, inventory)
            packages += [root, *(_companion(each, root, inventory) for each in companions)]
        else:
            orphans += companions
    return replace(inventory, packages=tuple(packages), orphans=tuple(orphans))


def _with_machine_as_used(inventory: Inventory) -> Inventory:
    """Of several makers' GPUs, take those that the first GPU framework is built for."""
    machine = inventory.machine
    if root := next((p for p in inventory.packages if p.is_root and p.build.is_gpu), None):
        variant = inventory.variants.get(root.package.framework, root.build.variant)
        machine = accelerators.for_variant_on(machine, variant, inventory.catalog)
    as_seen = machine if machine.described else accelerators.as_seen(machine, inventory.variables)
    return replace(inventory, machine=as_seen, true_gpus=machine.gpus)


def _files(folder: Path | None, patterns: tuple[str, ...]) -> tuple[Path, ...]:
    if folder is None:
        return ()
    found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return tuple(dict.fromkeys(Path(os.path.normpath(p)) for p in found if p.suffix in _NATIVE))


def _folder(package: Package, interpreter: Interpreter) -> Path | None:
    folder = interpreter.modules.get(package.module)
    return Path(folder) if folder else None


def _kernels(variant: str, files: tuple[Path, ...]) -> Kernels | None:
    if accelerator := accelerators.of_variant(variant):
        with contextlib.suppress(OSError, BinaryError):  # Another check reports the damage.
            return accelerator.gpu_code(files)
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


def _with_kernels(build: Build, kernels: Kernels | None) -> Build:
    if not kernels or not build.is_gpu:
        return build
    return replace(build, cubin=kernels.cubin, ptx=kernels.ptx, archs_inferred=False)


def _with_glibc(build: Build, elves: Iterable[Elf], interpreter: Interpreter) -> Build:
    """The newest glibc that the installed libraries ask for. A system's own always suit it."""
    inside = [*interpreter.path, *interpreter.modules.values()]
    if build.is_conda:
        inside.append(interpreter.prefix)
    own = [elf for elf in elves if str(elf.path).startswith(tuple(inside))]
    versions = (re.match(r"GLIBC_(\d+\.\d+)", v) for elf in own for _, v in elf.versions_needed)
    asked = (found[1] for found in versions if found)
    return replace(build, glibc=max(asked, key=ver, default="2.0")) if own else build


def _root(
    package: Package, installed: Installed, build: Build, inventory: Inventory
) -> InstalledPackage:
    interpreter = inventory.interpreter
    folder = _folder(package, interpreter)
    binaries = _files(folder, package.binaries)
    preloaded = [folder / "lib", folder / "libs"] if folder else []
    for entry in interpreter.path:
        for pattern in ("nvidia/*/lib", "_rocm_sdk_*/lib", "_rocm_sdk_*/lib/*/lib"):
            preloaded += sorted(Path(entry).glob(pattern))
    libraries = inventory.loader.load(binaries, preloaded)
    holders = _files(folder, package.kernels)
    kernels = _kernels(build.variant, holders)
    if kernels is None and _takes_device_wheels(build, holders):
        kernels = _of_device_wheels(inventory)
    build = _with_glibc(_with_kernels(build, kernels), libraries.loaded.values(), interpreter)
    return InstalledPackage(
        package, installed, build, folder, None, kernels is not None, binaries, libraries
    )


def _companion(
    installed: Installed, root: InstalledPackage, inventory: Inventory
) -> InstalledPackage:
    package = inventory.catalog.packages.managed[installed.name]
    folder = _folder(package, inventory.interpreter)
    binaries = _files(folder, package.binaries)
    preloaded = [root.folder / "lib"] if root.folder else []
    libraries = inventory.loader.load(binaries, preloaded, root.libraries)
    elves = [elf for elf in libraries.loaded.values() if elf.path in binaries]
    kernels = _kernels(installed.variant or root.build.variant, binaries)
    variant = _companion_variant(installed, root.build, binaries, elves, kernels)
    build = replace(
        _companion_row(installed, variant, root.build, inventory),
        release=release_of(installed),
        version=installed.version,
        pythons=(inventory.interpreter.python,),
        known="seen",
        calls=frozenset(name for elf in elves for name in elf.imports if name.startswith("cuda")),
    )
    build = _with_glibc(_with_kernels(build, kernels), elves, inventory.interpreter)
    return InstalledPackage(
        package, installed, build, folder, root, kernels is not None, binaries, libraries
    )


def _companion_row(installed: Installed, variant: str, host: Build, inventory: Inventory) -> Build:
    """The row that an extension was built from, or else a build with nothing known of it."""
    known, platform = inventory.catalog.packages, inventory.interpreter.platform
    package, rows = (
        known.managed[installed.name],
        inventory.catalog.builds(installed.name, platform),
    )
    origin = origin_of(installed, known) or "pypi"
    if installed.torch or (package.is_library and ver(installed.version).local == variant):
        # PyPI takes no tagged version, so it is from the origin that does.
        tagged = [row for row in rows if ver(row.version).local]
        origin = next((row.origin for row in tagged if row.variant == variant), None) or next(
            (row.origin for row in tagged), origin
        )
    if not package.is_extension:
        return Build(installed.name, "", variant, "", origin, platform, cubin=())
    for row in rows:
        is_for_host = matches(row.torch or "", installed.torch or host.release)
        if (row.origin, row.variant) == (origin, variant) and is_for_host:
            return row
    return Build(installed.name, "", variant, "", origin, platform, cubin=None)


def _companion_variant(
    installed: Installed,
    torch: Build,
    binaries: tuple[Path, ...],
    elves: list[Elf],
    kernels: Kernels | None,
) -> str:
    """A source build has no tag, and a tag can be wrong."""
    needed = " ".join(name for elf in elves for name in elf.needed)
    runtime = re.search(r"libcudart\S*\.so\.(\d+)", needed)
    has_gpu_code = kernels or re.search("cuda|hip", needed + " ".join(p.name for p in binaries))
    if (installed.variant or "").startswith(("rocm", "xpu")) or not binaries:
        return installed.variant or ("cpu" if torch.variant == "cpu" else "unknown")
    if not has_gpu_code:
        return "cpu"
    if installed.is_gpu and installed.variant:
        return installed.variant
    if runtime and not (torch.cuda and ver(torch.cuda).major == int(runtime[1])):
        return f"cu{runtime[1]}0"
    return torch.variant if torch.variant != "cpu" else "unknown"
