"""For `verify`: whether the packages that a user would import can be imported."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from packaging.utils import canonicalize_name

from gpufix.catalog.import_names import is_inner, is_outer, lazy_parts
from gpufix.checks.child import Stage
from gpufix.checks.imports.damage import damage_behind
from gpufix.checks.imports.faults import Blamer, Fault
from gpufix.checks.imports.first_uses import first_uses_of, may_be_the_call, shows_a_fault
from gpufix.checks.imports.owners import extension_holders, is_imported_by, main_module
from gpufix.checks.imports.running import run_imports
from gpufix.checks.imports.wording import finding_of
from gpufix.checks.inventory import Inventory
from gpufix.checks.running import Runner
from gpufix.checks.verdict import Verdict, listed, note
from gpufix.environment import InstalledDistribution
from gpufix.model import Finding, Machine
from gpufix.model.imports import Target
from gpufix.versions import matches, parsed_requirement

#: No program imports these, and pip's import changes what `distutils` means to later ones.
_TOOLS = ("gpufix", "pip", "setuptools", "wheel", "uv")
#: Nearly every environment once had these, so old releases import them undeclared.
_ONCE_EVERYWHERE = ("packaging", "setuptools", "six")
_FAULT_BENEATH = "a package that it needs has a fault"


@dataclass(frozen=True)
class ImportVerdict(Verdict):
    """A verdict whose cure may be found by reading other releases."""

    fault: Fault = field(default_factory=partial(Fault, "error"))
    #: Whether the package itself does not import, and not only a part of it.
    is_whole: bool = True
    #: The faults of the other packages that cannot be imported, or used, for the same cause.
    alike: tuple[Fault, ...] = ()
    #: What else to try, the best first. Each is the same failure with another thing that it `asks`.
    cures: tuple[ImportVerdict, ...] = ()


def has_gpu_at_hand(machine: Machine, visible: int | None = None) -> bool:
    """Whether a process here can use a GPU, if it is given `visible` of them."""
    is_in_order = not any(finding.failed for finding in machine.findings)
    return machine.has_gpu and is_in_order and not machine.described and visible != 0


def check_imports(inventory: Inventory, earlier: list[Verdict], runner: Runner) -> list[Verdict]:
    """Import each package that nothing else requires, and each that requires a framework."""
    if any(each.id == "driver-stuck" and each.failed for each in inventory.machine.findings):
        return []
    broken = {name for verdict in earlier if verdict.failed for name in verdict.packages}
    targets: dict[Target, str] = {}
    unchecked: dict[str, list[str]] = {}
    for distribution in sorted(_chosen(inventory), key=partial(_turn, inventory=inventory)):
        name, module = distribution.name, main_module(distribution)
        if distribution.code != distribution.site:
            unchecked.setdefault("an editable install is your own code", []).append(name)
        elif module and broken & _needs(name, inventory):
            unchecked.setdefault(_FAULT_BENEATH, []).append(name)
        elif module:
            modules = [module, *_lazy_parts(name, inventory)]
            modules += extension_holders(distribution, module)
            targets.update(dict.fromkeys(map(Target, modules), name))
        elif distribution.modules and _frameworks_of(name, inventory):
            unchecked.setdefault("its files do not tell which module to import", []).append(name)
    targets.update(_beneath_gpu_packages(inventory, earlier))
    if runner.tries_first_uses:
        # They come last, since they leave more behind in the process than an import does.
        sound = _passed(("import", "compute"), inventory, earlier)
        for name in dict.fromkeys([*targets.values(), *sound]):
            targets.update(dict.fromkeys(_first_uses(name, inventory), name))
    told = {each.finding.summary for each in earlier if each.failed}
    tried = _tried(targets, broken, unchecked, inventory, runner)
    verdicts = [each for each in tried if each.finding.summary not in told]
    for why, names in unchecked.items():
        names = list(dict.fromkeys(names))
        verdicts.append(note("import", "skip", f"not imported: {listed(names)}; {why}", *names))
    return verdicts


def _turn(distribution: InstalledDistribution, inventory: Inventory) -> tuple[bool, bool]:
    """A framework's applications go first, as in a program. What loads before can hide a fault."""
    name = distribution.name
    return not _frameworks_of(name, inventory), bool(inventory.users_of(name))


def _lazy_parts(name: str, inventory: Inventory) -> list[str]:
    """What a package's own import leaves out, though it is of no use without them."""
    parts = lazy_parts(_main_of(name, inventory) or "", _with_twins(inventory))
    files = inventory.distributions[name].files
    return [part for part in parts if f"{part.replace('.', '/')}.py" in files]


def _with_twins(inventory: Inventory) -> set[str]:
    """The names of what is installed. A framework's build counts under each of its names."""
    known = inventory.catalog.packages
    twins = (twin for each in inventory.packages for twin in known.twins(each.name))
    return {*inventory.distributions, *twins}


def _first_uses(name: str, inventory: Inventory) -> list[Target]:
    module = _main_of(name, inventory)
    unmet = _out_of_range(name, inventory)
    return first_uses_of(module, _with_twins(inventory), unmet) if module else []


def _out_of_range(user: str, inventory: Inventory) -> dict[str, str]:
    """Each installed package that is outside the range which another allows -> that requirement."""
    found = {}
    for requirement in inventory.requirements(user):
        name = str(canonicalize_name(requirement.name))
        version = inventory.environment.version_of(name)
        if version and not matches(str(requirement.specifier), version):
            found[name] = f"{name}{requirement.specifier}"
    return found


def _passed(ids: Sequence[str], inventory: Inventory, earlier: list[Verdict]) -> list[str]:
    """The GPU packages that have passed one of these checks, and failed none."""
    passes = [each for each in earlier if each.finding.id in ids and each.finding.status == "pass"]
    names = {name for verdict in passes for name in verdict.packages}
    names -= {name for verdict in earlier if verdict.failed for name in verdict.packages}
    return sorted(names & set(inventory.distributions))


def _beneath_gpu_packages(inventory: Inventory, earlier: list[Verdict]) -> dict[Target, str]:
    """The subpackages with extensions, of each GPU package that was only imported."""
    targets = {}
    for name in _passed(("import",), inventory, earlier):
        distribution = inventory.distributions[name]
        if module := inventory.loading(name).module or main_module(distribution):
            targets.update(
                dict.fromkeys(map(Target, extension_holders(distribution, module)), name)
            )
    return targets


def blamed_on_another(name: str, stage: Stage, inventory: Inventory) -> Verdict | None:
    """The verdict on a GPU package's failure on the CPU, if the cure lies with another one."""
    blamer = Blamer(inventory.distributions, inventory.catalog)
    fault = _with_unmet_range(blamer.of_import(Target(stage.module), stage), inventory)
    # torch 2.1 imports transformers for its optimisers. Other errors there are the framework's own.
    if stage.stage != "import" and not (fault.provider and fault.caller):
        return None
    if damaged := _damaged_beneath([name], fault, inventory):
        return damaged
    has_a_lead = fault.requirement or fault.is_in_the_code or len(fault.involved) > 1
    if has_a_lead and (sought := _sought(fault)):
        return ImportVerdict(finding_of(fault), (name,), fault=fault, sought=sought)
    return None


def main_targets(inventory: Inventory) -> dict[Target, str]:
    """The main module of each package that `check_imports` tries -> that package."""
    others = (each for each in _chosen(inventory) if each.code == each.site)
    return {Target(module): each.name for each in others if (module := main_module(each))}


def is_bare(inventory: Inventory) -> bool:
    """Whether an environment holds nothing but installers, gpufix and what those require."""
    return not (inventory.packages or inventory.orphans or any(_chosen(inventory)))


def _chosen(inventory: Inventory) -> Iterator[InstalledDistribution]:
    """The GPU packages are left out, since each has had a run of its own."""
    installed = inventory.distributions
    run = {part.name for each in inventory.packages for part in inventory.parts_of(each.name)}
    for name, distribution in installed.items():
        is_in_step = inventory.catalog.packages.get(name).is_in_step
        if name in run or name in _TOOLS or is_in_step or is_inner(name):
            continue
        # The requirements of the user's own project are what it imports.
        users = [installed[user] for user in inventory.users_of(name) if user != name]
        is_outermost = all(user.code != user.site for user in users)
        if is_outermost or is_outer(name) or _frameworks_of(name, inventory):
            yield distribution


def _frameworks_of(name: str, inventory: Inventory) -> set[str]:
    """The installed frameworks that a package requires, whether or not it says so."""
    known = inventory.catalog.packages
    needed = {*inventory.distributions[name].required_names, *known.applications.get(name, ())}
    needed.update([twin for each in needed for twin in known.twins(each)])
    return inventory.computing & needed


def _needs(name: str, inventory: Inventory) -> set[str]:
    """A package, and all that it requires, directly or not."""
    queue = [name]
    for each in queue:
        if each in inventory.distributions:
            needed = inventory.distributions[each].required_names | _frameworks_of(each, inventory)
            queue += needed.difference(queue)
    return set(queue)


def _tried(
    targets: dict[Target, str],
    broken: set[str],
    unchecked: dict[str, list[str]],
    inventory: Inventory,
    runner: Runner,
) -> Iterator[Verdict]:
    """The verdicts on the targets. Those that could not be judged are added to `unchecked`."""
    imports = run_imports(list(targets), runner)
    blamer = Blamer(inventory.distributions, inventory.catalog)
    has_gpu = has_gpu_at_hand(inventory.machine, inventory.visible.count)
    alike: dict[object, list[tuple[Target, Fault]]] = {}
    unimported = {targets[t] for t in imports.failed if _is_essential(targets[t], t, inventory)}
    for target, stage in imports.failed.items():
        if target.first_use and targets[target] in unimported:
            continue
        fault = _with_unmet_range(blamer.of_import(target, stage), inventory)
        if fault.kind == "gpu" and not has_gpu and target.first_use:
            summary = f"with {target.module}, {target.first_use} was not checked: it needs a GPU"
            yield note("compute", "skip", summary, targets[target])
        elif fault.kind == "gpu" and not has_gpu:
            unchecked.setdefault("the import needs a GPU", []).append(targets[target])
        elif may_be_the_call(target, inventory.distributions[targets[target]].version, fault):
            yield _rejected(targets[target], fault)
        elif broken & {each.name for each in (fault.caller, fault.provider) if each}:
            unchecked.setdefault(_FAULT_BENEATH, []).append(targets[target])
        else:
            alike.setdefault(fault.identity, []).append((target, fault))
    for target in imports.left:
        unchecked.setdefault("too many others failed", []).append(targets[target])
    unproved = {targets[each] for each in (*imports.failed, *imports.left) if each.is_import}
    if passed := [name for name in dict.fromkeys(targets.values()) if name not in unproved]:
        yield note("import", "pass", f"{listed(passed)} can be imported", *passed)
    unused = {targets[each] for each in (*imports.failed, *imports.left)}
    tried = (targets[each] for each in imports.passed if each.first_use)
    if used := [name for name in dict.fromkeys(tried) if name not in unused]:
        yield note("compute", "pass", f"a first use of {listed(used)} works on the CPU", *used)
    for failed in alike.values():
        yield _verdict(failed, targets, inventory)


def _rejected(name: str, fault: Fault) -> Verdict:
    summary = f"the first use of {name} was not checked: this release rejects gpufix's call"
    finding = Finding("compute", "skip", summary, fault.evidence)
    return ImportVerdict(finding, (name,), fault=fault, is_whole=False)


def _is_essential(name: str, target: Target, inventory: Inventory) -> bool:
    """Whether it is an import without which a package's first uses cannot be judged."""
    modules = (_main_of(name, inventory), *_lazy_parts(name, inventory))
    return target.is_import and target.module in modules


def _with_unmet_range(fault: Fault, inventory: Inventory) -> Fault:
    """An error that names or passes through a package outside its range has that cure."""
    if fault.kind != "error" or fault.caller is None:
        return fault
    words = set(map(canonicalize_name, re.findall(r"\w[\w-]*", " ".join(fault.evidence))))
    words.update(canonicalize_name(each.name) for each in (fault.caller, *fault.involved))
    for user in (fault.caller, *reversed(fault.involved)):
        for name, wanted in _out_of_range(user.name, inventory).items():
            if name in words:
                return replace(fault, caller=user, requirement=wanted, cause=None)
    return fault


def _verdict(
    failed: Sequence[tuple[Target, Fault]], targets: dict[Target, str], inventory: Inventory
) -> Verdict:
    """One verdict on all the imports that fail for one cause."""
    fault = failed[0][1]
    names = tuple(dict.fromkeys(targets[target] for target, _ in failed))
    mains = {Target(_main_of(name, inventory) or "") for name in names}
    has_main = any(each in mains for each, _ in failed)
    if has_main and (damaged := _damaged_beneath(names, fault, inventory)):
        return damaged
    alike = tuple(other for each, other in failed[1:] if each in mains or each.first_use)
    verdict: Verdict = ImportVerdict(
        finding_of(fault), names, fault=fault, is_whole=has_main, alike=alike
    )
    if len(names) > 1:
        done = "used" if any(target.first_use for target, _ in failed) else "imported"
        verdict = verdict.with_evidence([f"so {listed(names)} cannot be {done}"])
    if not any(is_broken(targets[target], target, fault, inventory) for target, _ in failed):
        return verdict.as_warning()
    return replace(verdict, sought=_sought(fault))


def _main_of(name: str, inventory: Inventory) -> str | None:
    return main_module(inventory.distributions[name])


def _damaged_beneath(names: Sequence[str], fault: Fault, inventory: Inventory) -> Verdict | None:
    needed = {each for name in names for each in _needs(name, inventory)}
    suspects = (each for name, each in inventory.distributions.items() if name in needed)
    return damage_behind(fault, suspects)


def _sought(fault: Fault) -> str | None:
    """What an index may have that cures it."""
    if fault.requirement:
        return f"a release of {fault.requirement} that fits"
    if not fault.may_be_of_releases or not fault.involved:
        return None
    names = [each.name for each in fault.involved]
    return (
        f"releases of {listed(names if names[1:] else [*names, 'what it uses'])} that go together"
    )


def is_broken(name: str, target: Target, fault: Fault, inventory: Inventory) -> bool:
    """Whether a failure shows a fault of the install.

    A healthy package may want a display, a login or an extra before it can be imported.
    """
    if target.first_use:
        return shows_a_fault(target.module, target.first_use, fault)
    is_main = target.module == _main_of(name, inventory)
    if fault.kind in ("built-for", "crash"):
        return True
    if target.module in _lazy_parts(name, inventory):
        return fault.kind != "hang"
    lacks_symbol = any(": undefined symbol: " in line for line in fault.evidence)
    is_out_of_range = fault.kind == "error" and fault.requirement
    if fault.provider or lacks_symbol or is_out_of_range or fault.is_in_the_code:
        return is_main
    is_outermost = not inventory.users_of(name)
    is_for_gpus = bool(_frameworks_of(name, inventory))
    if fault.kind == "package":
        is_application = is_outermost and (is_for_gpus or _shows_a_need(name, fault, inventory))
        return is_main and _is_required(fault, is_application, inventory)
    if not is_main or not (is_outermost or fault.kind == "python"):
        return False
    return is_for_gpus or _imports_a_framework(name, inventory)


def _shows_a_need(name: str, fault: Fault, inventory: Inventory) -> bool:
    """Whether a package that requires no framework is an application that lacks something.

    rembg is, without onnxruntime. Keras is not, without TensorFlow, if a program can choose torch.
    """
    missing = parsed_requirement(fault.requirement).name if fault.requirement else ""
    if fault.caller and inventory.catalog.packages.get(missing).computes_alone:
        return not _imports_a_framework(fault.caller.name, inventory)
    return _imports_a_framework(name, inventory) or _has_an_extra_for_gpus(name, inventory)


def _has_an_extra_for_gpus(name: str, inventory: Inventory) -> bool:
    """spaCy has one, with CuPy."""
    known = inventory.catalog.packages
    asked = (canonicalize_name(each.name) for each in inventory.distributions[name].requirements)
    return any(known.get(each).computes_alone for each in asked)


def _imports_a_framework(name: str, inventory: Inventory) -> bool:
    """Many of TensorFlow's applications do not require it, since it has several names."""
    modules = (each.package.module for each in inventory.packages if each.computes_alone)
    return any(is_imported_by(module, inventory.distributions[name]) for module in modules)


def _is_required(fault: Fault, if_undeclared: bool, inventory: Inventory) -> bool:
    """Whether a missing package should have come with its caller. One in an extra need not."""
    if fault.caller is None or fault.requirement is None:
        return if_undeclared
    caller = inventory.distributions[fault.caller.name]
    name = parsed_requirement(fault.requirement).name
    if name in caller.required_names or name in _ONCE_EVERYWHERE:
        return True
    return if_undeclared
