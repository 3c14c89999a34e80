"""What a package needs beside its native libraries: other packages, and sometimes a compiler."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix.checks.fitness import machine_as_used, plugins_beyond_the_driver, uses_gpu
from gpufix.checks.inventory import InstalledPackage, Inventory
from gpufix.checks.verdict import Verdict, listed
from gpufix.environment.gpu_files import is_test_file
from gpufix.model import Finding, Rule
from gpufix.model.package import Ceiling
from gpufix.shell import spelled
from gpufix.solver import compat
from gpufix.versions import matches, ver

#: NVIDIA's wheels have a check of their own, and from CUDA 13 torch names them through this one.
TOOLKIT = "cuda-toolkit"


def check_requirements(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """A framework's requirements, and theirs. One that is missing fails; one off its pin warns."""
    if not package.is_root and not inventory.loading(package.name).extra:
        return
    missing, off_pin = unmet_requirements(package, inventory)
    names = (package.name,)
    if missing:
        summary = (
            f"{package.label} lacks {listed(each.name for _, each in missing)}, which it requires"
        )
        evidence = tuple(f"{user} requires {each}" for user, each in missing[:4])
        gutted = (canonicalize_name(each.name) for _, each in missing)
        yield Verdict(
            Finding("library-missing", "fail", summary, evidence),
            names,
            curable=True,
            remove=tuple(name for name in gutted if name in inventory.distributions),
            install=tuple(str(each) for _, each in missing),
        )
    if off_pin:
        versions = inventory.environment.version_of
        evidence = tuple(
            f"{user} requires {each}, and {versions(canonicalize_name(each.name))} is installed"
            for user, each in off_pin[:4]
        )
        others = listed(each.name for _, each in off_pin)
        summary = f"{package.label} has other versions of {others} than it asks for"
        finding = Finding("dependency-conflict", "warn", summary, evidence)
        yield Verdict(finding, names, True, install=tuple(str(each) for _, each in off_pin))


def unmet_requirements(
    package: InstalledPackage, inventory: Inventory
) -> tuple[list[tuple[str, Requirement]], list[tuple[str, Requirement]]]:
    """Those that are missing, and those at another version, each with the package that asks."""
    missing, off_pin = [], []
    queue: list[tuple[str, frozenset[str]]] = [(package.name, frozenset())]
    for user, extras in queue:
        # conda's packages go by conda's records, whatever their metadata says.
        if _is_from_conda(user, inventory):
            continue
        for requirement in inventory.requirements(user, extras):
            name = canonicalize_name(requirement.name)
            if _has_its_own_check(name, inventory):
                continue
            distribution = inventory.distributions.get(name)
            if not _is_present(name, inventory):
                missing.append((user, requirement))
            elif distribution and not matches(str(requirement.specifier), distribution.version):
                off_pin.append((user, requirement))
            if (name, frozenset(requirement.extras)) not in queue:
                queue.append((name, frozenset(requirement.extras)))
    return missing, off_pin


def _has_its_own_check(name: str, inventory: Inventory) -> bool:
    """Frameworks and companions are for `check_host`, and NVIDIA's wheels for `check_wheels`."""
    known = inventory.catalog.packages
    return name == TOOLKIT or known.get(name).is_in_step or bool(known.runtime_library(name))


def _is_from_conda(name: str, inventory: Inventory) -> bool:
    installed, distribution = (
        inventory.environment.packages.get(name),
        inventory.distributions.get(name),
    )
    return bool(installed and installed.conda_channel) or bool(
        distribution and distribution.is_from_conda
    )


def _is_present(name: str, inventory: Inventory) -> bool:
    """Its files count, and not its record: either may have been deleted without the other."""
    module = name.replace("-", "_")
    usual = (f"{module}/__init__.py", f"{module}.py")
    distribution = inventory.distributions.get(name)
    if distribution is None:
        return any(Path(f, path).exists() for f in inventory.interpreter.path for path in usual)
    starts = [path for path in distribution.files if path.endswith("/__init__.py") or path in usual]
    starts = [path for path in starts if not is_test_file(path)]
    main = min(starts, key=lambda path: (path not in usual, path.count("/")), default=None)
    return main is None or any((distribution.site / each).exists() for each in (main, f"{main}c"))


def check_plugins(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """JAX takes the plugin of the latest CUDA, and passes over one of another release."""
    if not package.package.plugins or not uses_gpu(package, inventory):
        return
    unfit = plugins_beyond_the_driver(package, inventory)
    plugins = {part.name for part in inventory.parts_of(package.name)} & {*package.package.plugins}
    if plugins.intersection(unfit) and plugins.difference(unfit):
        driver = inventory.machine.driver_label
        summary = f"{package.name} prefers {listed(unfit)}, which {driver} cannot run"
        finding = Finding("package-clash", "fail", summary)
        yield Verdict(finding, (package.name,), True, remove=unfit, disproved_by="gpu")
    distribution = inventory.distributions[package.name]
    asked = {canonicalize_name(each.name): each for each in distribution.requirements}
    for part in inventory.parts_of(package.name):
        requirement = asked.get(canonicalize_name(part.name))
        if part.name not in plugins.difference(unfit) or requirement is None:
            continue
        if not matches(str(requirement.specifier), part.version):
            wanted = f"{part.name}{requirement.specifier}"
            summary = f"{package.label} needs {wanted}, and {part.version} is installed"
            finding = Finding("dependency-conflict", "fail", summary)
            yield Verdict(finding, (package.name,), True, install=(wanted,), disproved_by="gpu")


def check_needs(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """What it needs and does not declare, such as an older NumPy."""
    machine = machine_as_used(package, inventory)
    others = [each.build for each in inventory.packages if each is not package]
    for need in compat.needs(package.build, machine, inventory.catalog, others):
        version, specifier = (
            inventory.environment.version_of(need.needed.name),
            need.needed.specifier,
        )
        # A need that only sets a ceiling, as numpy<2 does, is met by absence too.
        if not matches(str(specifier), version or "0") or not (version or specifier):
            yield _unmet_need(package, need, version, inventory)


def _unmet_need(
    package: InstalledPackage, need: Rule, version: str | None, inventory: Inventory
) -> Verdict:
    requirement, names = need.needed, (package.name,)
    id = "library-missing"
    if version and ver(version) != ver("0"):
        id = "numpy-abi" if requirement.name == "numpy" else "library-conflict"
    finding = Finding(
        id,
        "warn" if need.partial else "fail",
        f"{package.label} needs {requirement}: without that, {need.reason}",
        (f"found: {requirement.name} {version}" if version else "it is not installed",),
    )
    if package.package.is_in_step:  # It may be conda's package that is needed, as cuDNN is.
        return Verdict(finding, names, True, disproved_by=None if version else "cpu")
    if inventory.is_catalogued(requirement.name):
        return Verdict(finding, names, True, f"needs {requirement}")
    return Verdict(finding, names, True, install=(str(requirement),))


def check_ceilings(inventory: Inventory) -> Iterator[Verdict]:
    """The installed packages that are known not to work with another, whatever their metadata."""
    known, installed = inventory.catalog.packages, inventory.environment.packages
    versions = {name: each.version for name, each in installed.items()}
    broken: dict[str, dict[str, Ceiling]] = {}
    for ceiling in known.ceilings_on(inventory.machine.os):
        for name in filter(installed.__contains__, (ceiling.name, *known.twins(ceiling.name))):
            if ceiling.is_broken_by(versions[name], versions):
                # Of a package's limits on one other, the last is the strictest.
                broken.setdefault(ceiling.package, {})[name] = ceiling
    for user, ceilings in broken.items():
        found = [installed[name].label for name in ceilings]
        first, *rest = ceilings.values()
        evidence = [f"found: {listed(found)}"]
        if rest:
            evidence.append(f"it also needs {listed(each.requirement for each in rest)}")
        summary = first.summary(installed[user].label)
        finding = Finding("dependency-conflict", "fail", summary, tuple(evidence))
        # The solver knows the limits on the frameworks, and may change either side for them.
        plain = [each for each in ceilings.values() if not inventory.is_catalogued(each.name)]
        # Where the matrices list its other releases, one of those spares the framework.
        reason = f"needs {first.requirement}" if inventory.catalog.releases(user) else None
        install = tuple(each.requirement for each in plain)
        # Where one of the two must leave its major version, the older one moves on.
        is_ahead = any(
            each.limit(None).is_beyond(ver(versions[name]).major) for name, each in ceilings.items()
        )
        prefers = (f"{user}>={ver(versions[user]).major}",) if is_ahead else ()
        yield Verdict(finding, (user,), True, reason, install=install, prefers=prefers)


def check_compiler(package: InstalledPackage, inventory: Inventory) -> Iterator[Verdict]:
    """Whether a build that compiles code as it runs has a C compiler and Python's headers."""
    if not uses_gpu(package, inventory):
        return
    if package.name == "torch" and inventory.variables.get("TORCH_DISABLE_NATIVE_JIT") == "1":
        return
    for rule in inventory.catalog.rules:
        is_needed = rule.effect == "compiler" and rule.applies(package.build, inventory.machine)
        if is_needed and (lacking := inventory.environment.lacks_compiler):
            fix = (spelled(inventory.machine.os, rule.fix),) if rule.fix else ()
            summary = f"{package.label} {rule.reason}"
            finding = Finding(rule.id, "warn", summary, (f"there is {lacking}",), fix)
            yield Verdict(finding, (package.name,))
