"""What a machine and its torch have against a wheel's libraries."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpufix import binaries
from gpufix.catalog import Catalog
from gpufix.environment.gpu_files import family_of
from gpufix.indexes.native_code import NativeCode, NativeFile
from gpufix.model import Build, Machine, Objection, Placement
from gpufix.model.limit import CUDA, Limit
from gpufix.solver import compat
from gpufix.versions import ver

#: Kernels for this generation and later ones alone most often serve an optional feature.
_HOPPER = 9
#: The CUDA that asks least of a driver, for a library that does not show its own.
_LEAST_CUDA = 11


class Surroundings(NamedTuple):
    """What a wheel is to run on, and beside."""

    machine: Machine
    catalog: Catalog
    placement: Placement
    #: The symbols that the placement's torch defines. None where they are unknown.
    torch_symbols: Collection[str] | None = None

    @property
    def torch(self) -> Build | None:
        """The placement's torch."""
        return next((build for build in self.placement.builds if build.name == "torch"), None)

    @property
    def uses_cuda(self) -> bool:
        """Whether CUDA code is meant to run."""
        return self.machine.accelerator == "cuda" and (not self.torch or bool(self.torch.cuda))


def objections(name: str, release: str, code: NativeCode, here: Surroundings) -> list[Objection]:
    """All that rules a wheel out. Nothing is held against it on account of an unread library."""
    unsure = set(map(family_of, code.unread))
    families: dict[str, list[NativeFile]] = {}
    for file in code.files:
        is_used = (here.uses_cuda or not file.is_cuda) and (here.torch or not file.links_torch)
        if is_used and family_of(file.name) not in unsure:
            families.setdefault(family_of(file.name), []).append(file)
    found, in_use = list[Objection](), list[NativeFile]()
    # Files whose names differ only in their numbers are alternatives, and one good one is enough.
    for family in families.values():
        faults = {file: list(_beside_torch(name, release, file, code, here)) for file in family}
        best = min(family, key=lambda file: (len(faults[file]), file.cuda_major or 0))
        found += faults[best]
        in_use += [file for file in family if file.is_cuda and file.cuda_major == best.cuda_major]
    if in_use:
        build = _build_of(name, release, in_use, here.machine, not code.unread)
        found += (each for each in compat.judge(build, here.machine, here.catalog) if each.blocks)
    elif here.uses_cuda:
        variant = "cpu" if code.read and not code.unread else "unknown"
        build = Build(name, release, variant, release, "pypi", here.machine.platform)
        found += (o for o in compat.known_issues(build, here.machine, here.catalog) if o.blocks)
    return list(dict.fromkeys(found))


def _beside_torch(
    name: str, release: str, file: NativeFile, code: NativeCode, here: Surroundings
) -> Iterator[Objection]:
    torch = here.torch
    if torch is None or not file.links_torch:
        return
    own = {path.rpartition("/")[2] for path in (*code.read, *code.unread)}
    major = binaries.cuda_major(library for library in file.needed if library not in own)
    runtimes = map(here.catalog.packages.runtime_cuda_major, here.placement.pins or ())
    if major and major != torch.cuda_major and major not in runtimes:
        reason = f"is for CUDA {major}, and torch for CUDA {torch.cuda}"
        limit = Limit(name, release, CUDA, f"=={major}")
        yield Objection(compat.MISMATCH, name, reason, limit=limit)
    if here.torch_symbols is not None and not code.unread:
        lacking = [symbol for symbol in file.torch_symbols if symbol not in here.torch_symbols]
        if lacking:
            reason = f"needs symbols that {torch.label} lacks, such as {lacking[0][:120]}"
            fix = f"ask for the torch that it was built for, or compile it: gpufix build {name}"
            yield Objection(compat.MISMATCH, name, reason, fix=fix)


def _build_of(
    name: str, release: str, files: Sequence[NativeFile], machine: Machine, is_whole: bool
) -> Build:
    """Its kernels are those of any file, since each may be built for different GPUs."""
    major = max(file.cuda_major or _LEAST_CUDA for file in files)
    kernels = files if is_whole else ()
    cubin = _codes(code for each in kernels for code in each.cubin)
    ptx = _codes(code for each in kernels for code in each.ptx)
    if cubin and all(ver(code.rstrip("af")).major >= _HOPPER for code in cubin):
        cubin = ptx = ()
    return Build(
        name,
        release,
        f"cu{major}",
        release,
        "pypi",
        machine.platform,
        (machine.python,),
        cubin=cubin,
        ptx=ptx,
        ptx_cuda=min((each.ptx_cuda for each in kernels if each.ptx_cuda), key=ver, default=None),
    )


def _codes(codes: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(codes)))
