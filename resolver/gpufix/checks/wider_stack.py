"""The inventory beyond torch and Paddle: every other distribution that carries or links GPU code.

The matrices need not know a package. What they lack is read from its files.
"""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from fnmatch import fnmatch

from packaging.utils import canonicalize_name

from gpufix import accelerators
from gpufix.binaries import BinaryError, Kernels, damage_of
from gpufix.catalog.loading_rows import loading_of
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.linkage import accelerator_for, predict_linkages
from gpufix.environment import InstalledDistribution
from gpufix.environment.gpu_files import GpuFile, gpu_files, is_test_file
from gpufix.model import Build, Package
from gpufix.solver.inventory import release_of
from gpufix.versions import ver

_GPU_NAME = re.compile(r"cuda|gpu|cu1\d|rocm|^torch$|^nvidia-")
_EXTENSION_MODULE = re.compile(r"\.(cpython-[^/]+|abi3)\.so$|\.pyd$")
#: A copy of one of NVIDIA's libraries, whose kernels say nothing of the package's own.
_BUNDLED = re.compile(r"lib(cu(blas|dnn|fft|rand|solver|sparse|tensor)|nccl|npp|nvjpeg|nvshmem)")
#: ROCm's own wheels, which hold tools for torch and nothing for a program to import.
_ROCM_RUNTIME = re.compile(r"rocm(-sdk-.*)?$|amd-.*-device-")


def with_wider_stack(inventory: Inventory) -> Inventory:
    """The inventory, with the packages that are not managed added."""
    known = inventory.catalog.packages
    others = [each for each in inventory.distributions.values() if each.name not in known.managed]
    parts = {each.name: parts_of(each, inventory) for each in others}
    passed_over = {part.name for each in parts.values() for part in each[1:]}
    passed_over |= _lesser_twins(inventory)
    found = []
    for distribution in others:
        if distribution.name in passed_over or _is_only_libraries(distribution, inventory):
            continue
        python = inventory.interpreter.python
        files = tuple(file for each in parts[distribution.name] for file in gpu_files(each, python))
        if files or (
            _belongs_to_the_stack(distribution, inventory) and not _is_empty(distribution)
        ):
            found.append(_package(distribution, files, inventory))
    everything = [*inventory.packages, *found]
    found = [replace(each, is_optional=_is_optional(each, everything, inventory)) for each in found]
    return replace(inventory, packages=(*inventory.packages, *found))


def parts_of(
    distribution: InstalledDistribution, inventory: Inventory
) -> list[InstalledDistribution]:
    """A distribution, and then the others that hold its native code, as JAX's plugins do."""
    patterns = loading_of(distribution.name, distribution.version, inventory.catalog).parts
    others = inventory.distributions.values()
    return [distribution, *(d for pattern in patterns for d in others if fnmatch(d.name, pattern))]


def is_cpu_twin(name: str, inventory: Inventory) -> bool:
    """Whether a distribution is the CPU build of something that has a GPU build as well."""
    package = inventory.catalog.packages.known.get(name)
    return package.accelerators == ("cpu",) if package else name.endswith("-cpu")


def _lesser_twins(inventory: Inventory) -> set[str]:
    """Of each pair of twins that is installed, the one that should go. The other reports it."""
    known, lesser = inventory.catalog.packages, set()
    roots = [each.build for each in inventory.packages if each.is_root]
    level = next((b.cuda for b in roots if b.cuda), inventory.machine.driver_cuda)

    def worth(name: str) -> tuple[bool, bool]:
        suits = level is not None and known.cuda_major_of(name) == ver(level).major
        return not is_cpu_twin(name, inventory), suits

    for overlap in inventory.overlaps:
        names = [overlap.one.name, overlap.other.name]
        if names[1] in known.twins(names[0]) or any(is_cpu_twin(n, inventory) for n in names):
            lesser.add(min(names, key=worth))
    return lesser


def _is_only_libraries(distribution: InstalledDistribution, inventory: Inventory) -> bool:
    """Whether it is there only for other packages to link. It is then judged as part of them."""
    name = distribution.name
    if inventory.catalog.packages.runtime_library(name) or _ROCM_RUNTIME.match(name):
        return True
    if name in inventory.catalog.packages.wider or not distribution.libraries:
        return False
    has_python = any(path.endswith(".py") and f.size for path, f in distribution.files.items())
    has_module = any(not path.name.startswith("lib") for path in distribution.libraries)
    return not has_python and not has_module


def _is_empty(distribution: InstalledDistribution) -> bool:
    """Whether it only holds a name, as PyPI's mslk does. Whoever needs it reports that."""
    return bool(distribution.files) and all("-info/" in path for path in distribution.files)


def _belongs_to_the_stack(distribution: InstalledDistribution, inventory: Inventory) -> bool:
    """Whether it belongs to the GPU stack even where none of its files says so."""
    name = distribution.name
    if package := inventory.catalog.packages.wider.get(name):
        has_rule = any(name in rule.when.package for rule in inventory.catalog.rules)
        return bool(package.probe or package.gpu_only or has_rule)
    rivals = filter(None, (overlap.rival_of(name) for overlap in inventory.overlaps))
    if any(is_cpu_twin(rival.name, inventory) for rival in rivals):
        return True
    # A library that is cut off no longer shows what it held, so names must do.
    libraries = distribution.libraries.items()
    cut = [p.name for p, file in libraries if damage_of(p, file.size) not in (None, "is gone")]
    return bool(cut) and any(map(_GPU_NAME.search, (name, *cut, *distribution.required_names)))


def _package(
    distribution: InstalledDistribution, files: tuple[GpuFile, ...], inventory: Inventory
) -> InstalledPackage:
    name, installed = distribution.name, inventory.environment.packages[distribution.name]
    package = inventory.catalog.packages.wider.get(name) or _unlisted(distribution, files)
    if package.host is None and name in inventory.catalog.packages.wider:
        files = tuple(file for file in files if not file.links_torch)
    host = inventory.find(package.host) if package.host else None
    bare = Build(
        name,
        release_of(installed),
        "unknown",
        installed.version,
        "pypi",
        inventory.interpreter.platform,
        (inventory.interpreter.python,),
        glibc="2.0",  # Its installer has checked that.
    )
    found = InstalledPackage(
        package,
        installed,
        bare,
        distribution.code / package.module if package.module else None,
        host,
        files=files,
    )
    linkages = predict_linkages(found, parts_of(distribution, inventory), inventory)
    return _as_built(replace(found, linkages=linkages), inventory)


def _unlisted(distribution: InstalledDistribution, files: tuple[GpuFile, ...]) -> Package:
    """A row for a package that the matrices do not know."""
    linking = {file.path for file in files if file.links_torch}
    declares_torch = "torch" in distribution.required_names
    # Beside a module of its own that needs no torch, a library that links torch is a plugin.
    modules = [path for path in distribution.libraries if _EXTENSION_MODULE.search(path.name)]
    stands_alone = bool(modules) and not linking.intersection(modules)
    host = "torch" if linking and (declares_torch or not stands_alone) else None
    name = distribution.name
    return Package(name, _module(distribution, files), name, host)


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


def _as_built(found: InstalledPackage, inventory: Inventory) -> InstalledPackage:
    """The package, with the variant and the kernels of the files that it would use."""
    variant = _variant(found, inventory)
    kernels = _kernels(found, variant, inventory)
    build = replace(found.build, variant=variant, cubin=kernels.cubin, ptx=kernels.ptx)
    return replace(found, build=build, measured=bool(kernels.cubin or kernels.ptx))


def _variant(found: InstalledPackage, inventory: Inventory) -> str:
    """Such as 'cu12': a file seldom shows more of its CUDA than the major version."""
    wanted = accelerator_for(found, inventory)
    makers = [file.accelerator for file in found.files if file.accelerator]
    picks = loading_of(found.name, found.installed.version, inventory.catalog).picks
    if not makers or (picks and wanted not in makers):
        return _variant_without_gpu_code(found, inventory)
    maker = wanted if wanted in makers else makers[0]
    if maker != "cuda":
        return maker
    used = [each.file for each in found.linkages if not each.absent and each.file.cuda_major]
    major = max((file.cuda_major or 0 for file in used or found.files), default=0)
    major = major or inventory.catalog.packages.cuda_major_of(found.name) or 0
    return f"cu{major}" if major else "cuda"


def _variant_without_gpu_code(found: InstalledPackage, inventory: Inventory) -> str:
    parts = parts_of(inventory.distributions[found.name], inventory)
    if is_cpu_twin(found.name, inventory):
        return "cpu"
    if not all(part.files for part in parts):
        return "unknown"
    return "cpu" if any(part.libraries for part in parts) else "any"


def _kernels(found: InstalledPackage, variant: str, inventory: Inventory) -> Kernels:
    """Every architecture of any file in use, since each file may be built for different GPUs."""
    files = [each.file for each in found.linkages]
    if not loading_of(found.name, found.installed.version, inventory.catalog).picks:
        # Alternatives by number may also be kernels for different GPUs, as in fa2 and fa3.
        in_use = {(file.family, file.cuda_major) for file in files}
        files = [file for file in found.files if (file.family, file.cuda_major) in in_use]
    files = [file for file in files if not _BUNDLED.match(file.path.name)]
    accelerator = accelerators.of_variant(variant)
    if accelerator and accelerator.NAME != "cuda":
        with contextlib.suppress(OSError, BinaryError):
            return accelerator.gpu_code(file.path for file in files) or Kernels((), ())
    read = [file.kernels for file in files if file.kernels]
    cubin = {code for each in read for code in each.cubin}
    ptx = {code for each in read for code in each.ptx}
    in_order = {code: ver(code.rstrip("af")) for code in sorted(cubin | ptx)}.__getitem__
    return Kernels(tuple(sorted(cubin, key=in_order)), tuple(sorted(ptx, key=in_order)))


def _is_optional(
    found: InstalledPackage, everything: list[InstalledPackage], inventory: Inventory
) -> bool:
    """Whether the environment can be healthy without this package's GPU code."""
    if found.name not in inventory.catalog.packages.wider:
        # vLLM and its like bring dozens, of which each GPU and each torch uses only some.
        is_bound = any(each.torch_fault and each.alternatives == 1 for each in found.linkages)
        return bool(inventory.users_of(found.name)) and not is_bound
    if loading_of(found.name, found.installed.version, inventory.catalog).optional:
        return True
    if found.package.host or _is_meant_for_gpu(found, inventory):
        return False
    # A CPU-only framework is somebody's dependency if another framework uses the GPU.
    frameworks = [each for each in everything if each.package.probe and not each.package.host]
    return any(_is_meant_for_gpu(each, inventory) for each in frameworks)


def _is_meant_for_gpu(found: InstalledPackage, inventory: Inventory) -> bool:
    """TensorFlow's wheel is the same for the CPU and the GPU, so only its extra tells."""
    loading = loading_of(found.name, found.installed.version, inventory.catalog)
    if not found.build.is_gpu or not loading.opener or not loading.extra:
        return found.build.is_gpu
    plain = inventory.requirements(found.name)
    added = [r for r in inventory.requirements(found.name, [loading.extra]) if r not in plain]
    return all(canonicalize_name(each.name) in inventory.distributions for each in added)
