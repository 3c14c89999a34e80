"""Which of an environment's distributions are GPU packages, and which of those it can do without.

The matrices need not know a package. The row that they lack is made from its files.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name

from gpufix.binaries import damage_of
from gpufix.checks.inventory import InstalledPackage, Inventory, for_cuda
from gpufix.environment import InstalledDistribution
from gpufix.environment.gpu_files import EXTENSION_MODULE, GpuFile, gpu_files, is_test_file
from gpufix.model import Installed, Package
from gpufix.model.package import CUDA_MAJORS
from gpufix.versions import ver

_GPU_NAME = re.compile(r"cuda|gpu|cu1\d|rocm|^torch$|^nvidia-")
#: ROCm's own wheels, which hold tools for torch and nothing for a program to import.
_ROCM_RUNTIME = re.compile(r"rocm(-sdk-.*)?$|amd-.*-device-")


class Found(NamedTuple):
    """A package to be read."""

    package: Package
    #: Its files with GPU code. They are searched for only if its row names no `binaries`.
    files: tuple[GpuFile, ...]


def frameworks(inventory: Inventory) -> Iterator[Found]:
    """Each framework that is installed. Of Paddle's two packages, it is the GPU one."""
    known = inventory.catalog.packages
    for framework in known.frameworks:
        if names := [n for n in known.roots(framework) if n in inventory.environment.packages]:
            yield Found(known.known[names[-1]], _search(names[-1], inventory))


def companions(inventory: Inventory) -> Iterator[Found]:
    """The companions of the frameworks that have been read."""
    for framework in inventory.frameworks:
        for installed in _companions_of(framework, inventory):
            row = inventory.catalog.packages.known[installed.name]
            yield Found(row, _search(row.name, inventory))


def orphans(inventory: Inventory) -> tuple[Installed, ...]:
    """The companions of the frameworks that are not installed."""
    absent = [f for f in inventory.catalog.packages.frameworks if f not in inventory.frameworks]
    return tuple(each for framework in absent for each in _companions_of(framework, inventory))


def _companions_of(framework: str, inventory: Inventory) -> list[Installed]:
    installed = inventory.environment.packages
    names = inventory.catalog.packages.companions(framework)
    return [installed[name] for name in names if name in installed]


def gpu_distributions(inventory: Inventory) -> Iterator[Found]:
    """Every other distribution that carries or links GPU code, or is known to serve a GPU."""
    passed_over = _lesser_twins(inventory)
    for name in inventory.distributions:
        passed_over.update(part.name for part in inventory.parts_of(name)[1:])
    for name, distribution in inventory.distributions.items():
        row = inventory.catalog.packages.known.get(name)
        if name in passed_over or (row and row.is_in_step):
            continue
        if _is_only_libraries(distribution, inventory):
            continue
        files = _search(name, inventory)
        if files or _serves_a_gpu(distribution, inventory):
            yield Found(row or _unlisted(distribution, files, inventory), files)


def _search(name: str, inventory: Inventory) -> tuple[GpuFile, ...]:
    row, python = inventory.catalog.packages.known.get(name), inventory.interpreter.python
    if row and row.binaries:
        return ()
    files = (file for part in inventory.parts_of(name) for file in gpu_files(part, python))
    # In a package that is known not to be built on torch, a library that links torch is a plugin.
    stands_alone = row is not None and row.host is None
    return tuple(file for file in files if not (stands_alone and file.links_torch))


def _lesser_twins(inventory: Inventory) -> set[str]:
    """Of each pair of twins that is installed, the one that should go. The other reports it."""
    known, lesser = inventory.catalog.packages, set()
    roots = [each.build for each in inventory.packages if each.is_root]
    level = next((b.cuda for b in roots if b.cuda), inventory.machine.driver_cuda)

    def worth(name: str) -> tuple[bool, bool]:
        suits = level is not None and known.cuda_major_of(name) == ver(level).major
        return not inventory.is_cpu_twin(name), suits

    for overlap in inventory.overlaps:
        names = [overlap.one.name, overlap.other.name]
        if names[1] in known.twins(names[0]) or any(map(inventory.is_cpu_twin, names)):
            lesser.add(min(names, key=worth))
    return lesser


def _is_only_libraries(distribution: InstalledDistribution, inventory: Inventory) -> bool:
    """Whether it is there only for other packages to link. It is then judged as part of them."""
    name = distribution.name
    if inventory.catalog.packages.runtime_library(name) or _ROCM_RUNTIME.match(name):
        return True
    if inventory.is_catalogued(name) or not distribution.libraries:
        return False
    has_python = any(path.endswith(".py") and f.size for path, f in distribution.files.items())
    names = (path.name for path in distribution.libraries)
    has_module = any(not name.startswith("lib") and not name.endswith(".dll") for name in names)
    return not has_python and not has_module


def _is_empty(distribution: InstalledDistribution) -> bool:
    """Whether it only holds a name, as PyPI's mslk does. Whoever needs it reports that."""
    return bool(distribution.files) and all("-info/" in path for path in distribution.files)


def _serves_a_gpu(distribution: InstalledDistribution, inventory: Inventory) -> bool:
    """Whether it belongs to the GPU stack even where none of its files says so."""
    name = distribution.name
    if _is_empty(distribution):
        return False
    if package := inventory.catalog.packages.known.get(name):
        has_rule = any(name in rule.when.package for rule in inventory.catalog.rules)
        has_gpu_build = package.gpu_only or package.cuda_setting
        return bool(package.probe or package.binaries or has_gpu_build or has_rule)
    if inventory.loading(name).cuda_of:  # As a dependency, it may be there for what is never used.
        return not inventory.is_dependency(name)
    rivals = filter(None, (overlap.rival_of(name) for overlap in inventory.overlaps))
    if any(inventory.is_cpu_twin(rival.name) for rival in rivals):
        return True
    # A library that is cut off no longer shows what it held, so names must do.
    libraries = distribution.libraries.items()
    cut = [path.name for path, file in libraries if path.exists() and damage_of(path, file.size)]
    return bool(cut) and any(map(_GPU_NAME.search, (name, *cut, *distribution.required_names)))


def _unlisted(
    distribution: InstalledDistribution, files: tuple[GpuFile, ...], inventory: Inventory
) -> Package:
    """A row for a package that the matrices do not know."""
    linking = {file.path for file in files if file.links_torch}
    declares_torch = "torch" in distribution.required_names
    # Beside a module of its own that needs no torch, a library that links torch is a plugin.
    modules = [path for path in distribution.libraries if EXTENSION_MODULE.search(path.name)]
    stands_alone = bool(modules) and not linking.intersection(modules)
    host = "torch" if linking and (declares_torch or not stands_alone) else None
    name = distribution.name
    return Package(name, inventory.loading(name).module or _module(distribution, files), name, host)


def _module(distribution: InstalledDistribution, files: tuple[GpuFile, ...]) -> str:
    """What a program imports to use it. Empty if that cannot be told."""
    paths = [path for path in distribution.files if not is_test_file(path)]
    packages = [
        path.removesuffix("/__init__.py") for path in paths if path.endswith("/__init__.py")
    ]
    packages.sort(key=lambda folder: folder.count("/"))
    holders = [f for f in packages if any(file.name.startswith(f"{f}/") for file in files)]
    loose = [file.name.partition(".")[0] for file in files if "/" not in file.name]
    names = (
        each.replace("/", ".") for each in (*holders, *packages, *distribution.top_level, *loose)
    )
    return next((name for name in names if all(map(str.isidentifier, name.split(".")))), "")


def is_optional(found: InstalledPackage, inventory: Inventory) -> bool:
    """Whether the environment can be healthy without this package's GPU code."""
    if not inventory.is_catalogued(found.name):
        return _is_an_add_on(found, inventory)
    if inventory.loading(found.name).optional:
        return True
    if found.is_root or found.package.host or _is_meant_for_gpu(found, inventory):
        return False
    if found.build.variant == "any" and not inventory.users_of(found.name):
        return False  # It is an application, such as mmdet, and has no GPU code to do without.
    # A CPU-only framework is somebody's dependency if another framework uses the GPU.
    return any(_is_meant_for_gpu(p, inventory) for p in inventory.packages if p.computes_alone)


def _is_an_add_on(found: InstalledPackage, inventory: Inventory) -> bool:
    """Whether a package that is in no table is one that its user can do without."""
    if not inventory.is_dependency(found.name):
        return False
    faulty = [each for each in found.linkages if each.torch_fault]
    if faulty:  # With builds for several torches, it is made to be passed over.
        return all(each.alternatives > 1 for each in faulty)
    return _has_sibling(found.name, inventory) or _serves_an_engine(found.name, inventory)


def _has_sibling(name: str, inventory: Inventory) -> bool:
    """Whether its build for another CUDA is installed too, for its user to choose between."""
    others = (for_cuda(name, major) for major in CUDA_MAJORS)
    return any(each != name and each in inventory.distributions for each in others)


def _serves_an_engine(name: str, inventory: Inventory) -> bool:
    """vLLM brings many kernel packages, of which each GPU uses some. Its own run judges it."""
    known = inventory.catalog.packages.known
    users = list(inventory.users_of(name))
    for user in users:
        if user in known and known[user].host and known[user].probe:
            return True
        users += [each for each in inventory.users_of(user) if each not in users]
    return False


def _is_meant_for_gpu(found: InstalledPackage, inventory: Inventory) -> bool:
    """TensorFlow's wheel is the same for the CPU and the GPU, so only its extra tells."""
    loading = inventory.loading(found.name)
    if not found.build.is_gpu or not loading.opener or not loading.extra:
        return found.build.is_gpu
    plain = inventory.requirements(found.name)
    added = [r for r in inventory.requirements(found.name, [loading.extra]) if r not in plain]
    return all(canonicalize_name(each.name) in inventory.distributions for each in added)
