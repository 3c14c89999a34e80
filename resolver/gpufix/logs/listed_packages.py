"""Judging the packages that a paste lists against its machine, without their files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpufix import accelerators
from gpufix.catalog import Catalog
from gpufix.logs import advice
from gpufix.logs.clues import Facts
from gpufix.model import Build, Finding, Installed, Machine, Objection
from gpufix.model.diagnosis import undecided
from gpufix.model.finding import Status
from gpufix.solver import compat
from gpufix.solver.inventory import build_of, release_of, rows_of
from gpufix.versions import matches, ver

_FIX = "on that machine, `gpufix fix` installs builds that fit"


def judge_paste(facts: Facts, catalog: Catalog) -> tuple[list[Finding], list[Finding]]:
    """The causes that a paste's machine and packages show, and the notes."""
    machine = _machine_to_judge(facts, catalog)
    found = [*_machine_faults(facts, machine), *_Listing(facts, machine, catalog).findings()]
    found += _outgrown(facts, catalog)
    causes = [finding for finding in found if finding.failed]
    notes = [finding for finding in found if not finding.failed]
    torch = facts.packages.get("torch")
    if torch is None or causes:
        return causes, notes
    if facts.lacks_cuda and (candidates := _why_unavailable(torch, machine)):
        evidence = f"{torch.label} is a GPU build, and the paste says 'Is CUDA available: False'"
        return undecided(candidates, (evidence,), "gpufix verify"), notes
    if not notes and machine.gpus and machine.has_nvidia and machine.driver:
        summary = f"by the matrices, {torch.label} suits this driver and these GPUs"
        return [], [Finding("build", "pass", summary)]
    return [], notes


def _machine_to_judge(facts: Facts, catalog: Catalog) -> Machine:
    """The pasted machine, completed. A driver or a glibc that was only assumed proves nothing."""
    machine = replace(advice.completed(facts.machine, catalog), glibc=facts.machine.glibc)
    if machine.driver_assumed:
        return replace(machine, driver=None, driver_cuda=None, driver_assumed=False)
    return machine


def _machine_faults(facts: Facts, machine: Machine) -> Iterator[Finding]:
    """nvidia-smi's messages are the signatures' business, so only its table counts here."""
    if facts.machine.gpus:
        yield from (finding for finding in facts.machine.findings if finding.id == "gpu-lost")
    yield from (finding for finding in machine.findings if finding.failed)


def _outgrown(facts: Facts, catalog: Catalog) -> Iterator[Finding]:
    """The packages that the pasted torch is too new for, though their metadata allows it."""
    torch = facts.packages.get("torch")
    versions = {name: each.version for name, each in facts.packages.items()}
    for ceiling in catalog.packages.ceilings:
        if torch and ceiling.is_exceeded(torch.version, versions):
            summary = ceiling.summary(facts.packages[ceiling.package].label)
            listed = f"the paste lists {torch.label}"
            yield Finding("dependency-conflict", "fail", summary, (listed,), (_FIX,))


@dataclass(frozen=True)
class _Listing:
    """A paste's packages, as an inventory that is known by versions only."""

    facts: Facts
    machine: Machine
    catalog: Catalog

    def findings(self) -> Iterator[Finding]:
        """What the judge has against each catalogued package. Hosts come before their guests."""
        known = self.catalog.packages
        listed = [self.facts.packages[name] for name in known.known if name in self.facts.packages]
        for installed in listed:
            twins = [name for name in known.twins(installed.name) if name in self.facts.packages]
            if twins and installed.name < min(twins):
                yield self._clash([installed.name, *twins])
            elif not twins and not known.get(installed.name).host:
                yield from self._with_guests(installed, listed)

    def _clash(self, names: Sequence[str]) -> Finding:
        """The list hides which twin won. Only a framework's are known to break each other."""
        summary = f"{' and '.join(names)} are installed together, and overwrite each other"
        if not self.catalog.packages.get(names[0]).is_framework:
            return Finding("package-clash", "warn", summary, fix=(_FIX,))
        listed = f"the paste lists {' and '.join(names)}"
        return Finding("package-clash", "fail", summary, (listed,), self._cure(names[0]))

    def _cure(self, name: str) -> tuple[str, ...]:
        return (*advice.fitting(self.facts, name, self.catalog), _FIX)

    def _builds(self, installed: Installed) -> Sequence[Build]:
        """Every build that a listed package may be."""
        machine, catalog = self.machine, self.catalog
        package = catalog.packages.get(installed.name)
        builds: Sequence[Build] = rows_of(installed, machine, catalog)
        if package.host and not package.is_in_step and not ver(installed.version).local:
            builds = catalog.builds_of(installed.name, release_of(installed), machine.platform)
        if package.is_framework or not builds:
            builds = [build_of(installed, machine, catalog)]
        if package.host and installed.variant is None:  # Each index has its own under one version.
            return [replace(build, variant="unknown") for build in builds]
        return builds

    def _is_certain(self, build: Build) -> bool:
        """False where it may be compiled there, meant for the CPU, or unlike its row."""
        package = self.catalog.packages.get(build.name)
        return package.is_in_step or (package.gpu_only and not package.host and not build.like)

    def _with_guests(self, installed: Installed, listed: Sequence[Installed]) -> Iterator[Finding]:
        """The findings of a package that has no host, and of those that are built on it."""
        known, build = self.catalog.packages, self._builds(installed)[0]
        if known.get(build.name).is_framework:
            yield from self._cpu_build(build)
            yield from self._unchecked(build)
        own = list(self._against_machine(installed))
        yield from own
        mismatched = []
        for guest in (each for each in listed if known.get(each.name).host == installed.name):
            objections = _least(
                [compat.judge_companion(each, build, self.catalog) for each in self._builds(guest)]
            )
            if not any(objection.blocks for objection in objections):
                yield from (Finding(o.id, "warn", f"{guest.label} {o.reason}") for o in objections)
                repeated = {finding.id for finding in own}
                yield from (f for f in self._against_machine(guest) if f.id not in repeated)
            elif self._is_certain(self._builds(guest)[0]):
                mismatched.append(guest)
            else:
                yield _released_for_another(guest, installed)
        if mismatched:
            labels = ", ".join(each.label for each in mismatched)
            summary = f"{labels} cannot work beside {installed.label}"
            matching = advice.matching(self.facts, [each.name for each in mismatched], self.catalog)
            yield Finding("extension-mismatch", "fail", summary, fix=(*matching, _FIX))

    def _seen(self, name: str) -> tuple[str, ...]:
        label, hardware = self.facts.packages[name].label, self.facts.machine.hardware_summary
        return (f"the paste has {label}, on {hardware}",)

    def _cpu_build(self, build: Build) -> Iterator[Finding]:
        if build.variant != "cpu" or accelerators.serves(build, self.machine):
            return
        known = self.catalog.packages
        listed = ((known.get(name), each) for name, each in self.facts.packages.items())
        # One framework on the CPU is the usual way to keep both in one environment.
        is_meant = any(
            package.is_framework and package.name != build.name and each.variant != "cpu"
            for package, each in listed
        )
        label = self.facts.packages[build.name].label
        summary = f"{label} is a CPU build, and the machine has a GPU"
        status: Status = "warn" if is_meant else "fail"
        yield Finding("cpu-build", status, summary, self._seen(build.name), self._cure(build.name))

    def _against_machine(self, installed: Installed) -> Iterator[Finding]:
        """What is against even the best of the builds that it may be."""
        builds, name = self._builds(installed), installed.name
        is_certain = self._is_certain(builds[0])
        for objection in _least([self._objections(build) for build in builds]):
            if is_certain or objection.blocks:
                status: Status = "fail" if is_certain and objection.blocks else "warn"
                fix = (*filter(None, [objection.fix]), *self._cure(name))
                summary = f"{installed.label} {objection.reason}"
                yield Finding(objection.id, status, summary, self._seen(name), fix)
        if is_certain:
            yield from self._unmet_needs(builds[0])

    def _objections(self, build: Build) -> list[Objection]:
        named = replace(self.machine, gpus=tuple(gpu for gpu in self.machine.gpus if gpu.arch))
        # It is installed, so it has a wheel; and a doubt about unknown kernels is `_unchecked`.
        found = [
            objection
            for objection in compat.judge(build, named, self.catalog)
            if objection.id != "no-matching-wheel" and (objection.blocks or build.cubin is not None)
        ]
        if not self.catalog.packages.get(build.name).is_extension:
            return found
        # Its tag says which wheel it is, and whoever pastes it has met that wheel's known issue.
        issues = compat.known_issues(build, named, self.catalog)
        return [each._replace(blocks=True) if each in issues else each for each in found]

    def _unchecked(self, build: Build) -> Iterator[Finding]:
        if build.variant == "cpu":
            return
        if build.variant == "unknown" or build.cubin is None:
            label = self.facts.packages[build.name].label
            summary = f"{label} is not in the matrices, so its kernels are unchecked"
            yield Finding("not-covered", "skip", summary, fix=("`gpufix verify` reads them there",))
        elif not self.machine.gpus or not all(gpu.arch for gpu in self.machine.gpus):
            summary = "the paste does not name the GPU's model, so the kernels are unchecked"
            command = "nvidia-smi -L" if build.cuda else "gpufix detect"
            yield Finding("not-covered", "skip", summary, fix=(f"ask for `{command}`",))

    def _unmet_needs(self, build: Build) -> Iterator[Finding]:
        label = self.facts.packages[build.name].label
        for need in compat.needs(build, self.machine, self.catalog):
            present = self.facts.packages.get(need.needed.name)
            if present and not matches(str(need.needed.specifier), present.version):
                yield Finding(
                    "numpy-abi" if present.name == "numpy" else "dependency-conflict",
                    "warn" if need.partial else "fail",
                    f"{label} needs {need.requirement}, or {need.reason}",
                    (f"the paste lists {present.label}",),
                    (f"install '{need.requirement}'",),
                )


def _least(verdicts: Sequence[list[Objection]]) -> list[Objection]:
    """The objections to whichever build has the fewest, since a package may be any of them."""
    return min(verdicts, key=lambda own: (any(each.blocks for each in own), len(own)))


def _released_for_another(guest: Installed, host: Installed) -> Finding:
    summary = f"the released wheels of {guest.label} are for another {host.name} than {host.label}"
    fix = f"unless it was compiled there, `gpufix resolve {guest.name}` gives one that matches"
    return Finding("extension-mismatch", "warn", summary, fix=(fix,))


def _why_unavailable(torch: Installed, machine: Machine) -> dict[str, str]:
    """What can keep a build that fits from its GPU. An XPU build never has `torch.cuda`."""
    variant = torch.variant or ""
    if variant.startswith("rocm"):
        return {
            "device-permission": "this user is not in the render and video groups",
            "no-devices": "ROCm does not support this GPU, or the machine has none",
            "container-no-gpu": "this is a container that was started without /dev/kfd",
        }
    if not variant.startswith("cu"):
        return {}
    if machine.has_nvidia:
        return {
            "visible-devices": "CUDA_VISIBLE_DEVICES hides the GPUs",
            "driver-stuck": "the driver is wedged, as after a suspend or an upgrade; reboot",
        }
    return {
        "no-driver": "the driver is not installed or not loaded, or there is no GPU",
        "container-no-gpu": "this is a container that was started without `--gpus all`",
    }
