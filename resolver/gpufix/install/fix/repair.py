"""What `gpufix fix` would do. It is not exported: only the command line changes an environment."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gpufix.arguments import check_choice
from gpufix.checks import Inventory, Runner, Verdict, examine
from gpufix.checks.imports.installed import ImportVerdict, is_bare
from gpufix.checks.verdict import listed
from gpufix.cluster.login import check_login_node
from gpufix.config import skips_vendor_sites
from gpufix.errors import ResolveError
from gpufix.inputs.cures import cure_problem
from gpufix.inputs.lines import Line
from gpufix.inputs.request_options import RequestOptions, default_lines, request_of
from gpufix.install.cures import family_of, keeping_gpu_builds, with_cures
from gpufix.install.faults import cure_lines, marked
from gpufix.install.fix import side_effects
from gpufix.install.fix.attempts import (
    Worth,
    next_attempt,
    subject_of,
    with_relapses,
    without_cures_of,
)
from gpufix.install.fix.uv_project import ProjectEdit, plan_edit
from gpufix.install.limits import within_limits
from gpufix.install.planning import make_plan, settings_for
from gpufix.install.render import Rendered
from gpufix.install.settings import INSTALLERS, Settings
from gpufix.install.solving import solve_online
from gpufix.model import Finding, Plan, PlannedEnvironment, Verification
from gpufix.versions import parsed_requirement, ver

_UNDECIDED = ("not-covered", "unreachable")
#: How many of a plan's side effects are worth another solve.
_MAX_REMEDIES = 8


@dataclass(frozen=True)
class FixOptions:
    """What the user asked `fix` for."""

    #: The requirements that were given. With none, what is installed is repaired.
    lines: Sequence[Line]
    request: RequestOptions
    format: str | None
    mirrors: Mapping[str, str]
    #: The uv to install with, in place of the one on PATH.
    uv: str | None = None


@dataclass(frozen=True)
class Repair:
    """A plan for an environment, with the faults that it is to cure."""

    plan: Plan
    rendered: Sequence[Rendered]
    settings: Settings
    #: The failures that the plan is to cure.
    faults: tuple[Finding, ...]
    project: ProjectEdit | None = None
    #: What those failures came from, so that the plan can be made again with more.
    verdicts: Sequence[Verdict] = ()
    #: The packages whose imports the plans before it have failed to cure.
    given_up: frozenset[str | None] = frozenset()

    @property
    def has_work(self) -> bool:
        """Whether there is anything to run."""
        return bool(self.plan.commands or self.project)

    @property
    def changed_names(self) -> list[str]:
        """The packages that it installs or removes by name, in the environment that is there."""
        steps = (s for each in self.rendered if not each.environment.is_new for s in each.steps)
        return sorted({name for step in steps if step.kind != "write" for name in step.names})

    @property
    def own(self) -> Rendered | None:
        """The part of the plan that is for the environment that is there."""
        return next((each for each in self.rendered if not each.environment.is_new), None)

    @property
    def commands(self) -> list[str]:
        """The commands, as the user is shown them."""
        if self.project:
            steps = (*self.project.compiling[-1:], *self.project.steps)
            return [step.command(self.settings.shell).text for step in steps]
        return [command.text for command in self.plan.commands]


def variables_for(environment: PlannedEnvironment) -> dict[str, str]:
    """This process's variables, with those that a plan asks the user to set."""
    variables = dict(os.environ)
    for name, value in environment.variables.items():
        is_added_to = name == "LD_LIBRARY_PATH" and os.environ.get(name)
        variables[name] = f"{value}:{variables[name]}" if is_added_to else os.path.expandvars(value)
    return variables


def plan_repair(
    inventory: Inventory, options: FixOptions, runner: Runner, progress: Callable[[str], None]
) -> Repair | Verification:
    """What to install; or, where there is nothing, the verification that shows it.

    Most faults show in the files, so the packages are run only if those call for no work.
    Raises ResolveError.
    """
    check_choice("format", options.format, [*INSTALLERS, "pyproject"])
    planner = _Planner(inventory, options, progress)
    verdicts = examine(inventory, None)
    faults = planner.faults(verdicts)
    repair = None if _is_shadowed(inventory, verdicts) else planner.plan(faults)
    if repair and repair.has_work:
        return repair
    if repair:
        variants = {**inventory.variants, **repair.settings.request.variants}
        inventory = replace(inventory, variants=variants)
    verdicts = planner.with_import_cures(examine(inventory, runner))
    if not _is_shadowed(inventory, verdicts):
        cures: list[Verdict] = []
        for failure in planner.failed_imports(verdicts):
            cures = next_attempt(cures, failure, planner.worth) or cures
        if (found := [*planner.faults(verdicts), *cures]) != faults:
            repair = planner.plan(found)
            if repair and repair.has_work:
                return repair
    verdicts = [_as_unsolvable(each) for each in verdicts]
    return verification(inventory, verdicts, options.mirrors, bool(options.lines))


def _as_unsolvable(verdict: Verdict) -> Verdict:
    if not isinstance(verdict, ImportVerdict) or not verdict.cures:
        return verdict
    asks = listed(verdict.cures[0].asks)
    return verdict.with_evidence([f"{asks} may cure it, but cannot be had with the rest"])


class Aftermath(NamedTuple):
    """What is left once a repair has been made."""

    verdicts: list[Verdict]
    #: A repair to make in its place.
    instead: Repair | None = None
    #: Whether nothing that it changed has helped, and nothing else is worth trying.
    is_in_vain: bool = False


def aftermath(
    repair: Repair,
    before: Inventory,
    after: Inventory,
    verdicts: list[Verdict],
    options: FixOptions,
    progress: Callable[[str], None],
    may_search: bool,
) -> Aftermath:
    """Look for the cures of what still fails. One fault often hides the next.

    Without `may_search`, the cures that have not helped are only left out.
    """
    verdicts = with_relapses(repair.verdicts, verdicts)
    if repair.project or list(repair.rendered) != [repair.own]:
        return Aftermath(verdicts)
    planner, replanner = _Planner(after, options, progress), _Planner(before, options, progress)
    is_open = may_search and any(subject_of(v) not in {None, *repair.given_up} for v in verdicts)
    solved = planner.with_import_cures(verdicts) if is_open else verdicts
    tried = {text for each in repair.verdicts for text in _cure_of(each)}
    new = [each for each in planner.faults(solved) if not tried.issuperset(_cure_of(each))]
    faults = [*repair.verdicts, *(_as_of_before(each, before) for each in new if may_search)]
    given_up = set(repair.given_up)
    with contextlib.suppress(ResolveError):
        for failure in planner.failed_imports(solved):
            if (subject := subject_of(failure)) in given_up:
                continue
            attempt = next_attempt(faults, failure, replanner.worth) if may_search else None
            # A cure has done its part if what is now lacking is for the user to supply.
            if attempt is None and failure.fault.kind not in ("library", "package"):
                given_up.add(subject)
                attempt = without_cures_of(failure, faults)
            faults = faults if attempt is None else attempt
        if not faults and repair.verdicts and not options.lines:
            return Aftermath(verdicts, is_in_vain=True)
        if faults != list(repair.verdicts) and (instead := replanner.plan_all(faults)):
            return Aftermath(verdicts, replace(instead, given_up=frozenset(given_up)))
    return Aftermath([replace(each, sought=None) for each in solved])


def after_failed_install(
    repair: Repair,
    before: Inventory,
    options: FixOptions,
    progress: Callable[[str], None],
    may_search: bool,
) -> Repair | None:
    """The plan with the next best in place of its latest cure of an import, or else without it."""
    cures = [each for each in repair.verdicts if isinstance(each, ImportVerdict)]
    if not cures or repair.project:
        return None
    planner, subject = _Planner(before, options, progress), subject_of(cures[-1])
    with contextlib.suppress(ResolveError):
        if may_search and (faults := next_attempt(repair.verdicts, cures[-1], planner.worth)):
            instead = planner.plan_all(faults)
            return instead and replace(instead, given_up=repair.given_up)
        if faults := without_cures_of(cures[-1], repair.verdicts):
            instead = planner.plan_all(faults)
            return instead and replace(instead, given_up=repair.given_up | {subject})
    return None


def _cure_of(verdict: Verdict) -> tuple[str, ...]:
    return (*verdict.asks, *verdict.install, *verdict.remove)


def _as_of_before(verdict: Verdict, before: Inventory) -> Verdict:
    """The next plan starts from the first state, in which a package may be absent, or be whole."""
    packages = tuple(name for name in verdict.packages if name in before.distributions)
    if remove := tuple(name for name in verdict.remove if name in before.distributions):
        return Verdict(verdict.finding, packages, True, remove=remove, install=verdict.install)
    return Verdict(verdict.finding, packages, True, asks=verdict.asks or verdict.install)


def verification(
    inventory: Inventory,
    verdicts: Sequence[Verdict],
    mirrors: Mapping[str, str],
    is_partial: bool = False,
) -> Verification:
    """The verdicts on an environment, as `verify` reports them.

    `is_partial` says that the repair was only of some packages, so that another may cure more.
    """
    builds = tuple(package.build for package in inventory.packages)
    findings = with_cures(inventory, verdicts, mirrors, is_after_fix=not is_partial)
    return Verification(inventory.machine, inventory.interpreter.executable, builds, findings)


def _is_shadowed(inventory: Inventory, verdicts: Sequence[Verdict]) -> bool:
    """Whether what would be judged is a copy that hides the environment's own."""
    modules = {shadow.module for shadow in inventory.shadows}
    hidden = {each.name for each in inventory.packages if each.package.module in modules}
    incurable = (verdict for verdict in verdicts if verdict.failed and not verdict.curable)
    clashes = (verdict for verdict in incurable if verdict.finding.id == "package-clash")
    return any(hidden.intersection(verdict.packages) for verdict in clashes)


@dataclass(frozen=True)
class _Planner:
    inventory: Inventory
    options: FixOptions
    progress: Callable[[str], None]

    def faults(self, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """The failures to cure: all that can be, or those of what the user named."""
        return [each for each in verdicts if each.curable and self._is_to_cure(each)]

    def failed_imports(self, verdicts: Sequence[Verdict]) -> list[ImportVerdict]:
        """The failures whose cures can only be tried: the first of each package."""
        found: dict[str | None, ImportVerdict] = {}
        for each in verdicts:
            if isinstance(each, ImportVerdict) and self._is_to_cure(each):
                found.setdefault(subject_of(each), each)
        return list(found.values())

    def _is_to_cure(self, verdict: Verdict) -> bool:
        if not verdict.failed or not self.options.lines:
            return verdict.failed
        return family_of(self.inventory, verdict) in self._named_families()

    def with_import_cures(self, verdicts: list[Verdict]) -> list[Verdict]:
        """Only the index can tell which release would cure an import that fails."""
        if not any(isinstance(each, ImportVerdict) and each.failed for each in verdicts):
            return verdicts
        from gpufix.install.mending.installed import with_import_cures

        inventory, options = self.inventory, self.options
        known = inventory.catalog.packages
        asked = request_of(options.lines, options.request, inventory.machine, known)
        return with_import_cures(inventory, verdicts, asked, options.mirrors, self.progress)

    def _named_families(self) -> set[str]:
        """The packages that were asked for, with their twins and the frameworks beneath them."""
        known, machine = self.inventory.catalog.packages, self.inventory.machine
        asked = request_of(self.options.lines, self.options.request, machine, known)
        names = {*asked.wanted, *asked.projects}
        for package in [known.known[name] for name in names if name in known.known]:
            names.update([package.framework, *known.twins(package.name), *package.means])
        return names

    def plan(self, faults: Sequence[Verdict]) -> Repair | None:
        """The plan for the request and these faults, or for those of them that have a cure.

        None if there is nothing to ask for. Raises ResolveError.
        """
        try:
            return self.plan_all(faults)
        except ResolveError as error:
            is_unreachable = any(each.id == "unreachable" for each in error.findings)
            curable = [] if self.options.lines or is_unreachable else self._curable(faults)
            if not curable or len(curable) == len(faults):
                raise
        return self.plan_all(curable)

    def _curable(self, faults: Sequence[Verdict]) -> list[Verdict]:
        """Those whose family can be cured by itself."""
        families: dict[str, list[Verdict]] = {}
        for verdict in faults:
            families.setdefault(family_of(self.inventory, verdict), []).append(verdict)
        curable = []
        for own in families.values() if len(families) > 1 else ():
            with contextlib.suppress(ResolveError):
                if (repair := self.plan_all(own)) and repair.has_work:
                    curable += own
        return curable

    def plan_all(self, faults: Sequence[Verdict]) -> Repair | None:
        """As `plan`, but for every one of the faults."""
        lines = self._lines_for(faults)
        if not lines:
            return None
        return self._without_side_effects(self._solved(lines, faults), lines)

    def worth(self, faults: Sequence[Verdict]) -> Worth:
        """What the plan for them is worth. Raises ResolveError with no index."""
        lines = self._lines_for(faults)
        try:
            repair = self._solved(lines, faults)
            if self._takes_a_prerelease(repair) or self._costs_a_framework(repair, faults):
                repair = self._without_side_effects(repair, lines)
        except ResolveError as error:
            if any(each.id == "unreachable" for each in error.findings):
                raise
            return "nothing"
        if not repair.has_work or self._takes_a_prerelease(repair):
            return "nothing"
        return "a last resort" if self._costs_a_framework(repair, faults) else "a try"

    def _cures_only_imports(self, faults: Sequence[Verdict]) -> bool:
        return not self.options.lines and all(each.asks for each in faults)

    def _costs_a_framework(self, repair: Repair, faults: Sequence[Verdict]) -> bool:
        """Whether cures of other packages alone would give a framework another release."""
        if not self._cures_only_imports(faults):
            return False
        inventory, known = self.inventory, self.inventory.catalog.packages
        asked = {parsed_requirement(text).name for each in faults for text in each.asks}
        families = {known.get(name).framework for name in asked if known.get(name).is_in_step}

        def is_meant(name: str) -> bool:
            if known.get(name).is_framework:
                return known.get(name).framework in families
            return any(part.name in asked for part in inventory.parts_of(name))

        return not all(map(is_meant, self._replaced(repair)))

    def _takes_a_prerelease(self, repair: Repair) -> bool:
        """One of TensorFlow meets any limit on Keras, since it requires keras-nightly instead."""
        own, inventory = repair.own, self.inventory
        taken = side_effects.prereleases(own.placement, inventory) if own else set()
        return any(each.name in taken for each in inventory.packages)

    def _lines_for(self, faults: Sequence[Verdict]) -> list[Line]:
        # An earlier repair may have brought a package that the first state does not have.
        present = [_as_of_before(each, self.inventory) if each.asks else each for each in faults]
        lines = [*(self.options.lines or self._usual_lines()), *cure_lines(self.inventory, present)]
        return lines + [Line(text) for each in faults for text in each.asks]

    def _without_side_effects(self, repair: Repair, lines: list[Line]) -> Repair:
        """The plan that the lines gave, with each remedy for its side effects that can be had."""
        faults, tried = repair.verdicts, list[list[Line]]()
        spared = self._spared_frameworks(lines, faults)
        preferred = [[Line(text, "constraint")] for each in faults for text in each.prefers]
        guesses = {text for each in faults if each.asks for text in each.prefers}
        while repair.own and len(tried) < _MAX_REMEDIES:
            found = side_effects.remedies(repair.own.placement, self.inventory, spared)
            remedy = next((each for each in (*preferred, *found) if each not in tried), None)
            if remedy is None:
                break
            tried.append(remedy)
            with contextlib.suppress(ResolveError):
                other = self._solved([*lines, *remedy], faults)
                # A release that may cure an import is not worth another torch.
                if remedy[0].text not in guesses or self._replaced(other) <= self._replaced(repair):
                    repair, lines = other, [*lines, *remedy]
        return repair

    def _replaced(self, repair: Repair) -> set[str]:
        """The frameworks that a plan gives another release."""
        moved = side_effects.moved_by(repair.own.placement, self.inventory) if repair.own else {}
        return self.inventory.computing & set(moved)

    def _spared_frameworks(
        self, lines: Sequence[Line], faults: Sequence[Verdict]
    ) -> dict[str, str]:
        """Where only imports are to be cured, each framework -> the releases to keep it within.

        One that no line names should not move, and any other only by a patch.
        """
        if not self._cures_only_imports(faults):
            return {}
        inventory = self.inventory
        asked = request_of(
            lines, self.options.request, inventory.machine, inventory.catalog.packages
        )
        spared = {}
        for name in inventory.computing & set(inventory.distributions):
            own = ver(inventory.distributions[name].version)
            if name not in (*asked.wanted, *asked.projects):
                spared[name] = f"=={own.public}"
            elif not asked.upgrade:
                spared[name] = f"=={own.major}.{own.minor}.*"
        return spared

    def _solved(self, lines: Sequence[Line], faults: Sequence[Verdict]) -> Repair:
        inventory, options = self.inventory, self.options
        machine = check_login_node(inventory.machine)
        keeps_torch = machine.cpu_only and not options.lines and self._has_no_cpu_build_to_take()
        if keeps_torch:
            machine = keeping_gpu_builds(machine)
        environment = marked(inventory, [each for each in faults if not each.asks])
        catalog = inventory.catalog if options.lines else inventory.catalog_in_use
        problem = cure_problem(
            lines, options.request, machine, environment, catalog, options.format
        )
        # What cures an import need not be a GPU package.
        problem = replace(problem, is_for_gpu=any(each.asks for each in faults))
        problem = within_limits(problem, options.mirrors)
        settings = settings_for(problem, options.format, mirrors=options.mirrors)
        solver = partial(solve_online, mirrors=options.mirrors, progress=self.progress)
        found = tuple(replace(verdict.finding, fix=()) for verdict in faults)
        try:
            plan, rendered = make_plan(problem, settings, solver)
        except ResolveError as error:
            # A request that nothing meets says so itself, and must not be taken for a known fault.
            is_decided = any(each.failed and each.id not in _UNDECIDED for each in error.findings)
            shown = found if is_decided else ()
            findings = (*shown, *error.findings)
            raise ResolveError(inventory.machine, findings, overrides=error.overrides) from None
        if keeps_torch:  # The warning that no GPU is in sight would advise --cpu.
            plan = replace(plan, findings=tuple(f for f in plan.findings if f.id != "no-devices"))
        project = plan_edit(rendered[0], settings) if plan.document else None
        return Repair(plan, rendered, settings, found, project, faults)

    def _has_no_cpu_build_to_take(self) -> bool:
        """Only torch's own index has the CPU build of PyPI's CUDA one, which runs there too."""
        torch, environment = self.inventory.find("torch"), self.inventory.environment
        is_for_wheels = (self.options.format or environment.default_format) != "conda"
        return bool(torch and torch.build.is_gpu and is_for_wheels and skips_vendor_sites())

    def _usual_lines(self) -> list[Line]:
        """What a bare `fix` asks for. Outside a project, an empty environment is given torch."""
        from gpufix.project import project_here

        inventory = self.inventory
        lines = default_lines(inventory.environment, inventory.catalog.packages)
        if lines != [Line("torch")] or inventory.frameworks or inventory.orphans:
            return lines
        if inventory.packages or project_here():
            return []
        return lines if is_bare(inventory) else list(map(Line, inventory.awaited_frameworks))
