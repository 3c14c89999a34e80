"""What the solver, the commands and `verify` ask about a build, whichever maker it is for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpufix.accelerators import mps
from gpufix.accelerators.makers import of_machine, of_variant
from gpufix.accelerators.rocm import suitability
from gpufix.catalog import Catalog
from gpufix.model import Build, Finding, Machine, Objection

#: How a row is known -> how an answer that rests on it says so.
_UNSEEN = {
    "reported": "is known only from users' reports",
    "planned": "is known only from its maker's build plan",
}


def variant_matches(asked: str, variant: str) -> bool:
    """Whether a build's variant is the one asked for. `rocm` is any, and `rocm6.2` is 6.2.4 too."""
    if asked == "rocm":
        return variant.startswith(asked)
    return variant == asked or variant.startswith(f"{asked}.")


def serves(build: Build, machine: Machine) -> bool:
    """Whether a build is of the kind that the machine should get. A Mac's kind is `cpu`."""
    if machine.accelerator in ("cpu", mps.NAME):
        return build.variant == "cpu"
    return build.accelerator == machine.accelerator


def judge(
    build: Build, machine: Machine, catalog: Catalog, strict_driver: bool = False
) -> list[Objection]:
    """List what the machine's GPUs and their driver have against a build."""
    own, its = of_variant(build.variant), of_machine(machine)
    if own and its and own is not its:
        has = machine.gpus[0].label if machine.gpus else f"{its.VENDOR}'s driver"
        reason = f"is for {own.VENDOR} GPUs, and this machine has {has}"
        return [Objection("wrong-vendor", build.name, reason)]
    accelerator = mps if its is mps else own
    return list(accelerator.judge(build, machine, catalog, strict_driver)) if accelerator else []


def fitted(build: Build, machine: Machine, catalog: Catalog) -> Build:
    """Complete a chosen build for the machine: an extra for each GPU, or its use of MPS."""
    if machine.accelerator == mps.NAME:
        package = catalog.packages.get(build.name)
        if build.name == "torch":
            return replace(build, uses_mps=mps.is_usable(build, machine, catalog))
        return replace(build, uses_mps=package.is_library or mps.NAME in package.accelerators)
    # With no GPU named, AMD's `device-all` installs the kernels of every one.
    archs = sorted({gpu.arch for gpu in machine.gpus if gpu.arch}) or ["all"]
    extras = dict.fromkeys(extra.format(arch=arch) for extra in build.extras for arch in archs)
    return replace(build, extras=tuple(extras))


def variables(build: Build, machine: Machine, catalog: Catalog) -> dict[str, str]:
    """Return what must be set when a program runs this build of a framework."""
    accelerator = of_variant(build.variant)
    return accelerator.variables(build, machine, catalog) if accelerator else {}


def notes(
    builds: Sequence[Build], machine: Machine, catalog: Catalog, strict_driver: bool = False
) -> Iterator[Finding]:
    """Yield the warnings that come with a framework's build, which is first, and its companions."""
    root = builds[0]
    accelerator = mps if machine.accelerator == mps.NAME else of_variant(root.variant)
    if accelerator is None:
        return
    yield from accelerator.notes(root, machine, catalog, strict_driver)
    if accelerator is mps or (root.cuda and not machine.l4t):
        return
    if not machine.gpus:
        summary = f"no GPU is named, so it is unchecked whether {root.label} has kernels for it"
        yield Finding("not-covered", "warn", summary, fix=("name it with --gpu",))
    unseen = [f"{build.label} {_UNSEEN[build.known]}" for build in builds if build.known in _UNSEEN]
    if root.archs_inferred:
        unseen.append(f"the GPUs that {root.label} is compiled for are inferred from other builds")
    if unseen:
        fix = "`gpufix verify` checks the files once they are installed"
        yield Finding("assumed", "warn", unseen[0], tuple(unseen[1:]), (fix,))


def index_packages(build: Build) -> tuple[str, ...]:
    """Name the packages that a build of torch requires, and that only its own index has."""
    accelerator = of_variant(build.variant)
    return accelerator.index_packages(build) if accelerator and build.name == "torch" else ()


def source_packages(build: Build) -> tuple[str, ...]:
    """Name the packages that a build requires from its index, and that come only as source."""
    return ("rocm",) if suitability.has_split_runtime(build) else ()


def as_seen(machine: Machine, environ: Mapping[str, str]) -> Machine:
    """Return the machine as a process with these variables sees it, an override included."""
    posed = suitability.posed_target(environ)
    if not posed or machine.accelerator != "rocm" or machine.os == "windows":
        return machine
    return replace(machine, gpus=tuple(replace(gpu, arch=posed) for gpu in machine.gpus))
