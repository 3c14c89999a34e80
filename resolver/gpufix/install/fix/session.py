"""The course of one `gpufix fix`: lock, recover, plan, ask, install, verify."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from packaging.utils import canonicalize_name

from gpufix import shell
from gpufix.checks import Inventory, Runner, Verdict, examine, inspect_environment
from gpufix.checks.unmet import Demand, demands, newly_unmet
from gpufix.environment import project_venv
from gpufix.environment.journal import Journal
from gpufix.errors import ResolveError
from gpufix.indexes.project_trust import check_uv_may_run_here
from gpufix.install.fix import undo, workspace
from gpufix.install.fix.apply import Application, Outcome
from gpufix.install.fix.attempts import subject_of
from gpufix.install.fix.build_step import Compiler
from gpufix.install.fix.destination import Destination, find_destination
from gpufix.install.fix.installer import Installer
from gpufix.install.fix.log import InstallLog
from gpufix.install.fix.refusals import hidden, refusal
from gpufix.install.fix.repair import (
    FixOptions,
    Repair,
    after_failed_install,
    aftermath,
    plan_repair,
    variables_for,
    verification,
)
from gpufix.install.fix.transaction import Transaction, tidy
from gpufix.install.fix.undo_commands import undo_commands
from gpufix.install.render import library_path_line
from gpufix.model import (
    Build,
    ExitCode,
    Finding,
    Machine,
    PlannedEnvironment,
    Verification,
    exit_code,
)
from gpufix.versions import parsed_requirement

_NOTEBOOKS = (
    "JPY_PARENT_PID",
    "JPY_SESSION_NAME",
    "COLAB_RELEASE_TAG",
    "KAGGLE_KERNEL_RUN_TYPE",
    "DATABRICKS_RUNTIME_VERSION",
)
#: Warnings of a plan on which the closing verification has the last word.
_VERIFIED_ANEW = ("cpu-build", "minor-version-compat")
#: How many plans are made, where the download of one after another shows that it would fail.
_MAX_PLANS = 4
#: How many are installed, where one after another leaves a fault.
_MAX_INSTALLS = 8
_LEFT = "that has left a fault"
_NO_CURE = Finding(
    "no-cure",
    "warn",
    "nothing was changed: gpufix has found no install that cures this, and never touches drivers",
)
_RESTART = Finding(
    "restart-kernel", "warn", "restart this notebook's kernel: it still holds the old packages"
)
_BUSY = Finding(
    "cannot-install",
    "fail",
    "another `gpufix fix`, or the installer that it started, is still at work here",
    fix=("wait for it to end, or stop it",),
)


class Declined(Exception):
    """The user did not agree. Its text says how."""


@dataclass(frozen=True)
class WayBack:
    """How a finished repair can be undone."""

    python: str
    #: Where the old files are, and the bytes that they hold.
    folder: Path
    size: int
    #: The commands that get the old versions back without those files.
    commands: Sequence[str]


class Reporter(Protocol):
    """Whoever tells the user what happens, and asks them."""

    def confirm(self, question: str) -> None:
        """Return if the user agrees. Raises Declined."""

    def say(self, lines: Iterable[str]) -> None:
        """Show a part of the answer."""

    def progress(self, text: str) -> None:
        """Show a line of the work."""

    def status_line(self, in_logs: bool = False) -> AbstractContextManager[Callable[[str], None]]:
        """A line that says what is going on, and is gone at the end."""

    def findings(self, findings: Sequence[Finding]) -> None:
        """Show findings."""

    def repair(self, repair: Repair) -> None:
        """Show a plan, with its faults, its edits and its commands."""

    def verification(self, result: Verification) -> None:
        """Show a verification."""

    def way_back(self, way: WayBack, repair: Repair, has_passed: bool) -> None:
        """Show how to undo a repair."""


@dataclass
class Result:
    """How a `fix` ended."""

    machine: Machine
    python: str
    #: The GPU packages that are there at the end.
    packages: tuple[Build, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    #: The plan that was shown, whether or not it was carried out.
    repair: Repair | None = None
    changed: bool = False
    was_interrupted: bool = False
    #: A download showed that the plan would fail, and solving again may give another.
    is_rejected: bool = False
    way_back: WayBack | None = None


@dataclass
class Session:
    """One `gpufix fix` of one environment."""

    inventory: Inventory
    options: FixOptions
    reporter: Reporter
    timeout: float
    dry_run: bool = False
    #: Whether the installers' output is shown, and does not go to a log.
    is_verbose: bool = False

    def __post_init__(self) -> None:
        self._result = Result(self.inventory.machine, self.inventory.interpreter.executable)
        self._result.packages = _builds(self.inventory)
        #: What the packages required of each other before the repair, and whether they had it.
        self._demands: dict[Demand, bool] = {}
        self._log = InstallLog(self.inventory.interpreter.prefix, self.reporter.progress)
        self._installer = Installer(self._installer_said, uv=self.options.uv)

    def _installer_said(self, line: str) -> None:
        if self.is_verbose:
            self.reporter.progress(f"  {line}")
        else:
            self._log.write(line)

    def run(self, is_undo: bool = False) -> Result:
        """Repair the environment, or undo the last repair."""
        return self._run(self._repair, is_undo)

    def recover(self) -> Result:
        """Only put back what a killed repair left half done, if one did."""
        return self._run(lambda destination: None)

    def install(self, repair: Repair) -> Result:
        """Carry out a plan that the user has agreed to, and verify nothing."""
        return self._run(partial(self._install, repair))

    def verify(self, repair: Repair) -> Result:
        """Verify each environment of a plan that has been carried out for a project."""
        self._result.packages = ()
        for environment in repair.plan.environments:
            examined = self._examine(repair, environment, tries_first_uses=False)
            self._verify(repair, environment, *examined)
        return self._result

    def _run(self, work: Callable[[Destination], None], is_undo: bool = False) -> Result:
        destination = find_destination(self.inventory.interpreter)
        try:
            with contextlib.nullcontext() if self.dry_run else self._locked(destination):
                unfinished = undo.unfinished(destination)
                if is_undo:
                    self._undo(unfinished or undo.undoable(destination))
                elif unfinished is None or self._recover(unfinished):
                    work(destination)
        except workspace.Busy:
            self._report(_BUSY)
        except undo.CannotUndo as error:
            self._report(error.finding)
        return self._result

    @contextlib.contextmanager
    def _locked(self, destination: Destination) -> Iterator[None]:
        with workspace.locked(destination.site, self.reporter.progress) as (lock, waited):
            self._installer = replace(self._installer, inherited=lock)
            workspace.sweep(destination.site)
            tidy(destination)
            if waited:
                self._look_again()
            yield

    def _report(self, *findings: Finding) -> None:
        self._result.findings += findings
        self.reporter.findings(findings)

    def _inspect(self) -> Inventory:
        python, variants = self.inventory.interpreter.executable, self.options.request.variants
        return inspect_environment(self.inventory.machine, python, variants)

    def _look_again(self) -> None:
        self.inventory = self._inspect()
        self._result.machine = self.inventory.machine
        self._result.packages = _builds(self.inventory)

    def _is_agreed(self, question: str) -> bool:
        if self.dry_run:
            return False
        try:
            self.reporter.confirm(question)
        except Declined as why:
            fix = ("give --yes to go on unasked",)
            self._report(Finding("not-confirmed", "fail", f"nothing was changed: {why}", fix=fix))
            return False
        project_venv.permit_running()
        return True

    def _recover(self, transaction: Transaction) -> bool:
        """Put back what a killed `fix` left half done. Say whether that was done."""
        self._report(_half_done(transaction.journal))
        if not self._is_agreed("Put them back?"):
            return False
        self._take_back(transaction)
        return True

    def _undo(self, transaction: Transaction) -> None:
        journal = transaction.journal
        commands = (f"  {command}" for command in journal.commands)
        self.reporter.say([f"the last fix, at {journal.started}, ran:", *commands])
        if self._is_agreed("Undo it?"):
            self._take_back(transaction)
            if labels := [build.label for build in self._result.packages]:
                self.reporter.say([f"packages: {', '.join(labels)}"])
            self._remind_notebook()

    def _take_back(self, transaction: Transaction) -> None:
        spared = undo.take_back(transaction, self._installer)
        self._result.changed = True
        lines = [f"the environment is back as it was before {transaction.journal.started}"]
        if spared:
            lines.append(f"what you have changed since then stays: {', '.join(spared)}")
        self.reporter.say(lines)
        self._report(*transaction.findings)
        self._look_again()

    def _repair(self, destination: Destination, tries: int = _MAX_PLANS) -> None:
        repair = self._plan()
        if repair is None or self._is_refused(repair, destination):
            return
        self._result.repair, earlier = repair, list(self._result.findings)
        self._result.findings += repair.plan.findings
        self.reporter.repair(repair)
        if self._is_agreed("Run them?"):
            self._result.findings = [f for f in self._result.findings if f.id not in _VERIFIED_ANEW]
            self._demands = demands(self.inventory)
            outcome = self._apply(repair, destination)
            if outcome.is_rejected and tries > 1:
                self.reporter.say([f"{outcome.failures[0].summary}, so the repair is planned anew"])
                self._result.repair, self._result.findings = None, earlier
                self._repair(destination, tries - 1)
            else:
                self._conclude(repair, outcome, destination)

    def _plan(self) -> Repair | None:
        """The repair. None where there is none to make, once the reason has been reported."""
        try:
            with self.reporter.status_line() as progress:
                runner = Runner(self.inventory.interpreter.executable, self.timeout, progress)
                planned = plan_repair(self.inventory, self.options, runner, progress)
        except ResolveError as error:
            self.reporter.say([f"machine: {error.machine.summary}"])
            self._report(*error.findings)
            findings = error.findings
        else:
            if isinstance(planned, Repair):
                return planned
            self._verified(planned)
            findings = planned.findings
        if exit_code(findings) == ExitCode.OK:
            self.reporter.say(["nothing to fix"])
        elif exit_code(findings) == ExitCode.FAULT:
            self._report(_NO_CURE)
        return None

    def _is_refused(self, repair: Repair, destination: Destination) -> bool:
        if hiding := hidden(self.inventory, destination, repair.changed_names):
            self._report(hiding)
            return True
        if refused := refusal(self.inventory, repair.settings):
            self._report(*repair.faults, refused)
            return True
        if repair.settings.installer == "uv":
            check_uv_may_run_here(self.options.mirrors, self.inventory.interpreter.prefix)
        return False

    def _apply(self, repair: Repair, destination: Destination) -> Outcome:
        status_line = partial(self.reporter.status_line, in_logs=True)
        compiler = Compiler(repair.plan.machine, self.options.mirrors, status_line)
        on_phase = self.reporter.progress
        return Application(
            self.inventory, repair, destination, self._installer, compiler, on_phase, self.timeout
        ).run()

    def _install(self, repair: Repair, destination: Destination) -> None:
        if not self._is_refused(repair, destination):
            self._note(self._apply(repair, destination))

    def _note(self, outcome: Outcome) -> None:
        self._result.changed |= outcome.changed
        self._result.is_rejected = outcome.is_rejected
        self._result.was_interrupted = any(each.id == "interrupted" for each in outcome.failures)
        self._report(*outcome.failures, *outcome.warnings)

    def _conclude(
        self, repair: Repair, outcome: Outcome, destination: Destination, installs: int = 1
    ) -> None:
        may_search, was_changed = installs < _MAX_INSTALLS, self._result.changed
        if outcome.is_plans_fault:
            with self.reporter.status_line() as progress:
                instead = after_failed_install(
                    repair, self.inventory, self.options, progress, may_search
                )
            if instead and self._agrees_to(instead, outcome.failures[0].summary):
                self._try(instead, destination, installs + 1)
                return
        self._note(outcome)
        if outcome.failures:
            return
        self._result.packages = ()
        for environment in repair.plan.environments:
            inventory, verdicts = self._examine(repair, environment)
            with self.reporter.status_line() as progress:
                left = aftermath(
                    repair, self.inventory, inventory, verdicts, self.options, progress, may_search
                )
            if left.is_in_vain and outcome.transaction:
                self._give_up(repair, outcome.transaction, left.verdicts)
                self._result.changed = was_changed
                return
            if left.instead and outcome.transaction and self._agrees_to(left.instead, _LEFT):
                # It starts from the first state again, so that one undo takes all of it back.
                undo.take_back(outcome.transaction, self._installer)
                self._result.changed = was_changed
                self._look_again()
                self._try(left.instead, destination, installs + 1)
                return
            self._verify(repair, environment, inventory, left.verdicts)
        self._remind_notebook()
        if outcome.transaction:
            self._result.way_back = way = self._way_back(repair, outcome.transaction)
            self.reporter.way_back(way, repair, exit_code(self._result.findings) == ExitCode.OK)

    def _try(self, repair: Repair, destination: Destination, installs: int) -> None:
        self._result.repair = repair
        self._conclude(repair, self._apply(repair, destination), destination, installs)

    def _give_up(self, repair: Repair, transaction: Transaction, left: list[Verdict]) -> None:
        """Put back the first state, and say what fails there."""
        imports = (each.finding for each in left if each.failed and subject_of(each))
        last = [f"after the last of them, {finding.summary}" for finding in imports]
        undo.take_back(transaction, self._installer)
        self._look_again()
        self._result.packages = ()
        (environment,) = repair.plan.environments
        inventory, verdicts = self._examine(repair, environment)
        self._verify(repair, environment, inventory, [replace(v, sought=None) for v in verdicts])
        summary = "no cure that was tried has helped, so the environment is back as it was"
        self._report(Finding("no-cure", "warn", summary, tuple(last)))

    def _agrees_to(self, instead: Repair, why: str) -> bool:
        self.reporter.say([f"{why}; this repair would take its place:"])
        self.reporter.repair(instead)
        try:
            self.reporter.confirm("Run them?")
        except Declined:
            return False
        return True

    def _examine(
        self, repair: Repair, environment: PlannedEnvironment, tries_first_uses: bool = True
    ) -> tuple[Inventory, list[Verdict]]:
        """Check an environment as it is meant to be run, with the variables of its plan."""
        known, variants = self.inventory.catalog.packages, list(self.options.request.variants)
        for framework, variant in repair.settings.request.variants.items():
            variants.append(f"{known.roots(framework)[0]}={variant}")
        python = repair.project.prefix if repair.project else environment.python
        variables = variables_for(environment)
        inventory = inspect_environment(self.inventory.machine, python, variants, variables)
        with self.reporter.status_line() as progress:
            python = inventory.interpreter.executable
            runner = Runner(python, self.timeout, progress, variables, tries_first_uses)
            return inventory, examine(inventory, runner)

    def _verify(
        self,
        repair: Repair,
        environment: PlannedEnvironment,
        inventory: Inventory,
        verdicts: list[Verdict],
    ) -> None:
        """Report what `_examine` has found."""
        # A repair that has cured an import owes nobody a GPU package.
        verdicts = [v.as_warning() if v.finding.id == "no-framework" else v for v in verdicts]
        result = verification(inventory, verdicts, self.options.mirrors, bool(self.options.lines))
        if not environment.is_new:
            overridden = [
                parsed_requirement(line).name for line in repair.settings.request.overrides
            ]
            unmet = newly_unmet(self._demands, inventory, list(map(canonicalize_name, overridden)))
            result = replace(result, findings=(*result.findings, *unmet))
        self._verified(result)
        self._result.packages += result.packages
        if environment.variables:
            self._report(_variables_needed(repair, environment, inventory.interpreter.prefix))
        if environment.is_new and not repair.project:
            summary = f"use {result.python} for {environment.packages[0].name} from now on"
            self._report(Finding("new-environment", "warn", summary))

    def _verified(self, result: Verification) -> None:
        self._result.findings += result.findings
        self.reporter.verification(result)

    def _remind_notebook(self) -> None:
        if any(name in os.environ for name in _NOTEBOOKS):
            self._report(_RESTART)

    def _way_back(self, repair: Repair, transaction: Transaction) -> WayBack:
        backup, revision = transaction.backup, transaction.journal.conda_revision
        if repair.project:
            return WayBack(repair.project.prefix, backup.folder, backup.size(), ())
        commands = undo_commands(self.inventory, self._inspect(), repair.settings, revision)
        python = self.inventory.interpreter.executable
        return WayBack(python, backup.folder, backup.size(), commands)


def _builds(inventory: Inventory) -> tuple[Build, ...]:
    return tuple(package.build for package in inventory.packages)


def _half_done(journal: Journal) -> Finding:
    summary = f"the repair that began at {journal.started} was left half done"
    fix = "the old packages are put back first, and then the repair is planned afresh"
    return Finding("interrupted", "warn", summary, journal.commands, (fix,))


def _variables_needed(repair: Repair, environment: PlannedEnvironment, prefix: str) -> Finding:
    names = " and ".join(environment.variables)
    summary = f"that was verified with {names} set, which your programs need too"
    settings = repair.settings
    placement = next(r.placement for r in repair.rendered if r.placement.name == environment.name)
    lines = [shell.setting(settings.shell, *each) for each in placement.variables.items()]
    if placement.library_folders:
        lines.append(library_path_line(placement, settings, prefix))
    return Finding("set-variable", "warn", summary, fix=tuple(lines))
