"""Whether each installed build is the right one for the machine."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpufix import accelerators
from gpufix.accelerators.cuda import fit
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.verdict import Proof, Verdict, listed, note
from gpufix.model import Build, Finding, Gpu, Machine, Objection
from gpufix.shell import current_shell, setting, spelled, unsetting
from gpufix.solver import compat
from gpufix.versions import ver

#: Objection -> the run that puts it to the test. A known issue may lie in any other operation.
_TESTED_BY: dict[str, Proof] = {
    "arch-unsupported": "kernels",
    "driver-too-old": "kernels",
    "glibc-too-old": "cpu",
    "cpu-no-avx": "cpu",
    "no-matching-wheel": "cpu",
}
#: A wheel for fewer architectures than this, some of them exact, holds special-purpose kernels.
_GENERAL_PURPOSE = 3
_HOPPER = 9
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def machine_as_used(package: InstalledPackage, inventory: Inventory) -> Machine:
    """The machine as a package meets it: with only the GPUs that are visible and known."""
    machine = inventory.machine
    if not inventory.wants_gpu(package.package):
        return _without_gpus(machine)
    return replace(machine, gpus=tuple(filter(_is_known, inventory.visible.gpus or machine.gpus)))


def uses_gpu(package: InstalledPackage, inventory: Inventory) -> bool:
    """Whether it has code for this machine's kind of GPU, and is meant to run it."""
    build, machine = package.build, inventory.machine
    if machine.accelerator == "mps":
        on_torch = "torch" in (package.name, package.package.host)
        has_code = on_torch and (package.is_root or package.package.is_library)
    else:
        follows_host = build.variant == "any" and package.host and uses_gpu(package.host, inventory)
        has_code = build.accelerator == machine.accelerator or bool(follows_host)
    return has_code and inventory.wants_gpu(package.package)


def _is_known(gpu: Gpu) -> bool:
    return bool(gpu.compute_capability or gpu.arch)


def _judge(package: InstalledPackage, machine: Machine, inventory: Inventory) -> list[Objection]:
    build = package.build
    if build.variant == "cuda":  # Its CUDA is unknown, so judge it by the least demanding.
        build = replace(build, variant="cu11")
    objections = compat.judge(build, machine, inventory.whole_catalog)
    # The maker has a check of its own, and so have the libraries, which the files show better.
    return [each for each in objections if each.id not in ("wrong-vendor", "library-missing")]


def check_fit(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """What the judge has against the build: its driver, kernels, glibc and known issues."""
    machine, build = machine_as_used(package, inventory), package.build
    on_gpu = uses_gpu(package, inventory)
    objections = _objections(package, machine, on_gpu, inventory)
    for objection in objections:
        yield _verdict(package, objection, inventory)
    if not on_gpu or not build.is_gpu:
        return
    raised = {objection.id for objection in objections}
    has_own_kernels = package.is_root or build.cubin != ()
    if has_own_kernels and "arch-unsupported" not in raised:
        yield from _kernels(package, machine, inventory)
    if _has_own_cuda(package) and "driver-too-old" not in raised:
        yield _driver(package, inventory)


def _objections(
    package: InstalledPackage, machine: Machine, on_gpu: bool, inventory: Inventory
) -> list[Objection]:
    """Those that matter where it is to run. Architectures that are unknown are no objection."""
    if package.build.is_gpu and not on_gpu:
        machine = _without_gpus(machine)
    objections = [each for each in _judge(package, machine, inventory) if on_gpu or each.blocks]
    if package.build.cubin is None:
        return [each for each in objections if each.id != "arch-unsupported"]
    return objections


def _without_gpus(machine: Machine) -> Machine:
    return replace(machine, gpus=(), driver=None, driver_cuda=None)


def _has_own_cuda(package: InstalledPackage) -> bool:
    """Whether it meets the driver itself, and not through its host."""
    if package.host or package.build.accelerator != "cuda":
        return False
    return bool(package.build.cuda) or package.measured


def check_targets(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """Whether the CUDA of a package that compiles its kernels as it runs still knows each GPU."""
    major = package.build.cuda_major
    if not (major and inventory.loading(package.name).cuda_of and uses_gpu(package, inventory)):
        return
    for gpu in machine_as_used(package, inventory).gpus:
        if inventory.catalog.hardware.is_dropped_by(gpu, major):
            reason = f"is for CUDA {major}, which no longer compiles for {gpu.label}"
            finding = Finding("arch-unsupported", "fail", f"{package.label} {reason}")
            yield Verdict(finding, (package.name,), True, reason, disproved_by="kernels")


def check_variables(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """Whether an integrated GPU would be device 0, for want of the variable that hides it."""
    if not package.is_root or not uses_gpu(package, inventory) or inventory.machine.described:
        return
    wanted = accelerators.variables(package.build, inventory.machine, inventory.catalog)
    for name, value in wanted.items():
        if name.endswith("VISIBLE_DEVICES") and inventory.visible.value is None:
            first = next(gpu for gpu in inventory.machine.other_gpus if gpu.index == 0)
            summary = f"{first.label} is device 0, so a program that names no GPU will take it"
            line = setting(current_shell(inventory.machine.os), name, value)
            yield Verdict(Finding("visible-devices", "warn", summary, fix=(line,)))


def _architectures(package: InstalledPackage) -> str:
    build = package.build
    codes = list(build.cubin or ())
    if build.accelerator == "cuda":
        codes = [f"sm_{code.replace('.', '')}" for code in codes]
        codes += [f"compute_{code.replace('.', '')}" for code in build.ptx]
    source = "read from its binaries" if package.measured else "by the matrices"
    return f"{package.name} has {' '.join(codes)}, {source}"


def _is_special_purpose(build: Build) -> bool:
    codes = build.cubin or ()
    is_exact = any(code.endswith(("a", "f")) for code in codes)
    return build.accelerator == "cuda" and len(codes) < _GENERAL_PURPOSE and is_exact


def _is_for_newest_gpus(build: Build) -> bool:
    if build.accelerator != "cuda":
        return False
    return all(ver(code.rstrip("af")).major >= _HOPPER for code in build.cubin or ())


def _verdict(package: InstalledPackage, objection: Objection, inventory: Inventory) -> Verdict:
    finding = Finding(
        objection.id,
        "fail" if objection.blocks else "warn",
        f"{package.label} {objection.reason}",
        fix=(objection.fix,) if objection.fix else (),
    )
    # Where each build has a version of its own, installing another is enough to replace it.
    is_told_apart = package.package.is_in_step and not package.build.extras
    must_go = objection.blocks and not is_told_apart
    verdict = Verdict(
        finding,
        (package.name,),
        curable=True,
        replace=objection.reason if must_go else None,
        disproved_by=_TESTED_BY.get(objection.id),
    )
    if objection.id == "cpu-build" and not inventory.is_catalogued(package.name):
        return replace(verdict, curable=False, replace=None)  # The index has no other kind.
    if objection.id == "arch-unsupported":
        return _without_kernels(
            package, verdict.with_evidence([_architectures(package)]), inventory
        )
    if objection.id == "driver-too-old":
        fix = (*finding.fix, "to keep this build, upgrade the driver")
        verdict = replace(verdict, remove=plugins_beyond_the_driver(package, inventory))
        return verdict.changed(evidence=(f"found: {inventory.machine.driver_label}",), fix=fix)
    if objection.id == "glibc-too-old":
        return verdict.with_evidence([f"found: glibc {inventory.machine.glibc}"])
    return verdict


def _without_kernels(package: InstalledPackage, verdict: Verdict, inventory: Inventory) -> Verdict:
    """A GPU that the build has no kernels for is not always a fault, nor always the build's."""
    build, machine, seen = package.build, inventory.machine, inventory.visible
    may_be_idle = package.is_optional or inventory.is_dependency(package.name)
    if may_be_idle and _is_for_newest_gpus(build):
        summary = f"{verdict.finding.summary}; its kernels serve optional features of newer GPUs"
        return note("kernels", "skip", summary, package.name)
    if not inventory.is_catalogued(package.name) and _is_special_purpose(build):
        doubt = "kernels for so few GPUs often serve only an optional feature"
        return verdict.changed(status="warn").with_evidence([doubt])
    if seen.gpus is None and _usable(package, inventory) >= (seen.count or 1):
        doubt = f"{seen.variable} may hide that GPU"
        if machine.has_nvidia:
            doubt += spelled(machine.os, "; `{set CUDA_DEVICE_ORDER=PCI_BUS_ID}` would settle it")
        return verdict.changed(status="warn").with_evidence([doubt])
    unposed = replace(machine, gpus=inventory.true_gpus)
    if unposed.gpus != machine.gpus and not _lacks_kernels(package, unposed, inventory):
        cause = f"{_OVERRIDE} makes it pose as that; it is really {unposed.gpus[0].arch}"
        unset = unsetting(current_shell(machine.os), _OVERRIDE)
        verdict = verdict.with_evidence([cause]).changed(fix=(unset,))
        return replace(verdict, curable=False, replace=None)
    wanted = accelerators.variables(build, machine, inventory.whole_catalog)
    if _OVERRIDE in wanted and not machine.described:  # It must pose as another, and does not.
        return replace(verdict.changed(status="fail"), curable=False)
    return verdict


def _lacks_kernels(package: InstalledPackage, machine: Machine, inventory: Inventory) -> list[str]:
    objections = _judge(package, machine, inventory)
    return [each.reason for each in objections if each.id == "arch-unsupported" and each.blocks]


def _usable(package: InstalledPackage, inventory: Inventory) -> int:
    kinds = inventory.machine.by_kind_of_gpu()
    return sum(len(kind.gpus) for kind in kinds if not _lacks_kernels(package, kind, inventory))


def _kernels(
    package: InstalledPackage, machine: Machine, inventory: Inventory
) -> Iterator[Verdict]:
    seen, name = inventory.visible, package.name
    unknown = [gpu for gpu in seen.gpus or inventory.machine.gpus if not _is_known(gpu)]
    if package.build.cubin is None:
        summary = (
            f"the architectures of {package.label} are neither in its files nor in the matrices"
        )
        yield note("kernels", "skip", summary, name)
    elif unknown or not machine.gpus:
        which = unknown[0].label if unknown else "the GPU"
        yield note("kernels", "skip", f"the architecture of {which} is unknown", name)
    elif not package.measured and package.build.archs_inferred:
        summary = f"the architectures of {package.label} are only inferred from related builds"
        yield note("kernels", "skip", summary, name)
    else:
        gpus = listed(dict.fromkeys(gpu.label for gpu in machine.gpus))
        source = "" if package.measured else ", by the matrices"
        yield note("kernels", "pass", f"{name} has kernels for {gpus}{source}", name)
    for reason in _lacks_kernels(package, inventory.machine, inventory):
        summary = f"{package.label} {reason}, which {seen.variable} hides"
        yield note("arch-unsupported", "warn", summary, name)


def plugins_beyond_the_driver(package: InstalledPackage, inventory: Inventory) -> tuple[str, ...]:
    """Its parts that are named for a later CUDA than the driver's, as jax-cuda13-plugin may be."""
    machine, known = inventory.machine, inventory.catalog.packages
    if not package.package.plugins or not machine.driver_cuda or machine.driver_assumed:
        return ()
    names = (part.name for part in inventory.parts_of(package.name))
    newest = ver(machine.driver_cuda).major
    return tuple(name for name in names if (known.cuda_major_of(name) or 0) > newest)


def _driver(package: InstalledPackage, inventory: Inventory) -> Verdict:
    machine, cuda, name = inventory.machine, package.build.cuda, package.name
    if cuda is None:
        return note("driver", "skip", f"cannot tell which CUDA {package.label} is for", name)
    if machine.driver_assumed or not (machine.driver or machine.driver_cuda):
        minimum = fit.minimum_driver(package.build, machine, inventory.whole_catalog)
        return note(
            "driver", "skip", f"the driver is unknown; {name} needs {minimum} or newer", name
        )
    # Only a framework states the minor version of its CUDA.
    if fit.covers(machine, cuda) or not package.is_root:
        return note("driver", "pass", f"{machine.driver_label} runs {name}'s CUDA {cuda}", name)
    return Verdict(
        Finding(
            "minor-version-compat",
            "warn",
            f"{package.label} is built for CUDA {cuda}, newer than {machine.driver_label}",
            ("its kernels run, by minor-version compatibility; code compiled at run time may not",),
        ),
        (name,),
    )
