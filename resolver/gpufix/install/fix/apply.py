"""Download, keep what will be replaced, then install; and put it all back if that does not end."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpufix.arguments import DEFAULT_TIMEOUT
from gpufix.checks import Inventory, Runner, inspect_environment
from gpufix.checks.disk import amount
from gpufix.checks.losses import Condition, condition_of, losses
from gpufix.environment import inspect_interpreter
from gpufix.indexes.pip_settings import as_variables, pip_settings
from gpufix.install import conda
from gpufix.install.fix import workspace
from gpufix.install.fix.build_step import Compiler, CompilingFailed
from gpufix.install.fix.destination import Destination, find_destination
from gpufix.install.fix.footprint import metadata_in, name_of
from gpufix.install.fix.installer import Installer, InstallerFailed
from gpufix.install.fix.interrupts import Interrupts
from gpufix.install.fix.refusals import Refused, did_harm, made_meanwhile, other_python
from gpufix.install.fix.repair import Repair, variables_for
from gpufix.install.fix.revisions import current_revision, revert_conda
from gpufix.install.fix.staging import Staged, Stager
from gpufix.install.fix.transaction import Transaction
from gpufix.install.fix.uv_project import ProjectEdit
from gpufix.install.step import Step
from gpufix.logs.ranking import cause_in
from gpufix.model import Finding, Placement
from gpufix.versions import minor_of

_AS_IT_WAS = "the environment is as it was"
_AGAIN = "run `gpufix fix` again, with the same arguments"
_ROOM = "free some space; TMPDIR and GPUFIX_CACHE_DIR move the downloads to another disk"
_OTHER_INSTALLER = (
    "if conda's channel cannot be reached from here, give --mirror conda=URL; "
    "if it lacks this build, give --format pip"
)
_OTHER_SOURCES = (
    "if a vendor's site cannot be reached from here, give --mirror NAME=URL; "
    "to do without those sites, set GPUFIX_NO_VENDOR_SITES=1"
)


@dataclass(frozen=True)
class Outcome:
    """How a repair ended."""

    #: Whether any environment is now other than it was.
    changed: bool
    failures: tuple[Finding, ...] = ()
    #: The finished change, if there is one for `--undo` to take back.
    transaction: Transaction | None = None
    #: What was left alone or kept aside, whichever way it ended.
    warnings: tuple[Finding, ...] = ()
    #: A download showed that the plan would fail. The next solve will avoid that wheel.
    is_rejected: bool = False

    @property
    def is_plans_fault(self) -> bool:
        """Whether it was taken back for a cause that another plan may well not have."""
        ids = {each.id for each in self.failures}
        is_broken_off = bool(ids & {"install-failed", "download-failed"})
        return not self.changed and (self.is_rejected or is_broken_off)


class _Rejected(Refused):
    pass


class _NoRoom(Exception):
    pass


_STOPS = (KeyboardInterrupt, CompilingFailed, InstallerFailed, OSError, Refused, _NoRoom)


class Application:
    """One carrying out of a repair. The caller holds the environment's lock."""

    def __init__(
        self,
        inventory: Inventory,
        repair: Repair,
        destination: Destination,
        installer: Installer,
        compiler: Compiler,
        on_phase: Callable[[str], None],
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self.timeout = timeout
        self.inventory, self.repair, self.destination = inventory, repair, destination
        self.installer, self.compiler, self.on_phase = installer, compiler, on_phase
        self._transaction: Transaction | None = None
        self._is_installing = False
        #: The environments that it makes.
        self._created: list[Path] = []

    def run(self) -> Outcome:
        """Carry it out. Whatever stops it, short of SIGKILL, leaves the environment as it was."""
        outcome = self._attempt()
        warnings = self._transaction.findings if self._transaction else ()
        return replace(outcome, warnings=tuple(warnings))

    def _attempt(self) -> Outcome:
        site = self.destination.site
        with Interrupts() as interrupts:
            self.installer = replace(self.installer, uninterrupted=interrupts.deferred)
            try:
                with interrupts.allowed():
                    self._change()
                return Outcome(True, (), self._commit())
            except _STOPS as error:
                if stuck := self._roll_back():
                    return Outcome(True, (stuck,))
                return Outcome(False, self._failures(error), is_rejected=type(error) is _Rejected)
            except BaseException:
                self._roll_back()
                raise
            finally:
                workspace.sweep(site)

    def _change(self) -> None:
        folder = workspace.download_folder(self.destination.site)
        self.installer = replace(self.installer, variables=self._variables(folder))
        if project := self.repair.project:
            project.check_unedited()
            self._enter_project(project)
        self._transaction = transaction = Transaction.begin(self.destination, self.repair.commands)
        stager = Stager(folder, self.inventory, self.destination, self.installer, self.compiler)
        if project:
            self.on_phase("locking and downloading; no package is changed until that is done")
            staged = project.download(stager, transaction)
            self._check_downloads(staged.downloads, self.repair.rendered[0].placement)
        else:
            self._make_environments(transaction, stager)
            own = self.repair.own
            if own is None or not own.steps:
                return
            self.on_phase("downloading; nothing is changed until that is done")
            for cached in filter(None, (each.cached for each in conda.damaged(own.placement))):
                shutil.rmtree(cached)  # conda unpacks it afresh.
            staged = stager.stage(own.steps, own.placement.pins)
            self._check_downloads(staged.downloads, own.placement)
        _check_room(self.destination.prefix, staged.size)
        self._check_python_stays(staged)
        before = self._condition(os.environ)
        by_conda = any(step.kind.startswith("conda") for step in staged.steps)
        revision = current_revision(self.destination.prefix) if by_conda else None
        transaction.protect_packages(staged.incoming, staged.removed, revision)
        self._is_installing = True
        self.on_phase("installing")
        for step in staged.steps:
            self._install(step)
        self._check_arrival(staged)
        self._check_losses(before, staged)

    def _check_downloads(self, folder: Path | None, placement: Placement) -> None:
        """Judge the wheels that no table describes, now that they can be read whole."""
        from gpufix.install.screening.downloads import rejection
        from gpufix.install.screening.verdicts import Surroundings

        machine, request = self.repair.plan.machine, self.repair.settings.request
        here = Surroundings(machine, self.inventory.catalog, placement, request)
        if folder and (found := rejection(folder, here)):
            raise _Rejected(found.finding) if found.is_avoidable else Refused(found.finding)

    def _variables(self, folder: Path) -> dict[str, str]:
        """The variables that keep the installers' files where they can be found."""
        site = self.destination.site
        temporary = workspace.temporary_folder(site) if os.environ.get("TMPDIR") else folder
        variables = {"TMPDIR": str(temporary), "PIP_USER": str(int(self.destination.is_user))}
        if os.environ.get("UV_NO_CACHE"):  # uv installs from its cache, so it is lent one.
            variables.update(UV_NO_CACHE="0", UV_CACHE_DIR=str(folder / "uv"))
        if self.repair.settings.installer != "uv":
            settings = pip_settings(self.inventory.interpreter.prefix)
            # `pip wheel` would not read pip.conf's [install] section, as the printed command does.
            variables.update(as_variables(settings))
            if settings.keys() & {"target", "prefix", "root"}:  # No option can unset these.
                variables["PIP_CONFIG_FILE"] = os.devnull
        return variables

    def _enter_project(self, project: ProjectEdit) -> None:
        """Turn to the project's own environment, and make it if there is none."""
        if not os.path.exists(project.prefix):
            self._created.append(Path(project.prefix))
            self.installer.run(["uv", "venv", "--python", project.python, project.prefix])
        self.destination = find_destination(inspect_interpreter(project.prefix))

    def _make_environments(self, transaction: Transaction, stager: Stager) -> None:
        for each in (each for each in self.repair.rendered if each.environment.is_new):
            # Such as ./.venv-torch/bin/python.
            prefix = Path(Path(each.environment.python).parts[0])
            if os.path.lexists(prefix):  # `conda create` and `uv venv` would delete it.
                raise Refused(made_meanwhile(prefix))
            transaction.protect_new_environment(prefix)
            self._created.append(prefix)
            self.on_phase(f"making {each.environment.python}")
            stager.make_environment(each.steps)
            made = find_destination(inspect_interpreter(each.environment.python))
            self._check_downloads(made.site, each.placement)

    def _install(self, step: Step) -> None:
        try:
            self.installer.run(step.argv, step.env)
        except InstallerFailed as error:
            # An index can forbid uv to cache its pages.
            needs_network = "network" in " ".join(error.last_lines).lower()
            if not (needs_network and "--offline" in step.options):
                raise
            self.installer.run(replace(step, options=step.options[1:]).argv, step.env)

    def _check_arrival(self, staged: Staged) -> None:
        """An installer can succeed, and have put a package elsewhere or nowhere."""
        present = set(map(name_of, metadata_in(self.destination.sites)))
        if absent := sorted(staged.expected - present):
            line = f"the installer succeeded, and {absent[0]} is not in {self.destination.site}"
            raise InstallerFailed([line])

    def _check_python_stays(self, staged: Staged) -> None:
        own = self.inventory.interpreter.python
        for package in staged.incoming:
            if package.name == "conda:python":
                version = package.metadata.name.rsplit("-", 2)[1]
                if minor_of(version) != own.rstrip("t"):
                    raise Refused(other_python(own, version))

    def _condition(
        self, variables: Mapping[str, str], earlier: Condition | None = None
    ) -> Condition:
        project = self.repair.project
        python = project.prefix if project else self.inventory.interpreter.executable
        inventory = inspect_environment(self.inventory.machine, python, (), variables)
        runner = Runner(inventory.interpreter.executable, self.timeout, lambda _: None, variables)
        return condition_of(inventory, runner, earlier)

    def _check_losses(self, before: Condition, staged: Staged) -> None:
        own = self.repair.own or self.repair.rendered[0]
        placement = own.placement
        planned = {build.name for build in placement.builds}
        planned.update(other.project for other in placement.others if other.project)
        after = self._condition(variables_for(own.environment), before)
        if found := losses(before, after, staged.removed, planned - set(placement.displaced)):
            raise Refused(did_harm(found))

    def _commit(self) -> Transaction | None:
        assert self._transaction
        if not self._is_installing:  # It only made new environments, so the last undo still holds.
            self._transaction.close()
            return None
        self._transaction.commit(lasting=self._created)
        return self._transaction

    def _roll_back(self) -> Finding | None:
        """Put everything back. The failure to report, if that cannot be done."""
        if transaction := self._transaction:
            try:
                transaction.roll_back()
                if not transaction.conda_is_as_before():
                    revert_conda(transaction.journal, self.destination, self.installer.quiet())
            except (OSError, InstallerFailed) as error:
                summary = "the repair did not end, and the old packages could not be put back"
                fix = "remove the cause, and run `gpufix fix`, which puts them back first"
                return Finding("install-failed", "fail", summary, (str(error),), (fix,))
            with contextlib.suppress(OSError):
                transaction.close()
        for prefix in self._created:
            shutil.rmtree(prefix, ignore_errors=True)
        return None

    def _failures(self, error: BaseException) -> tuple[Finding, ...]:
        if isinstance(error, KeyboardInterrupt):
            return (Finding("interrupted", "fail", f"stopped; {_AS_IT_WAS}", fix=(_AGAIN,)),)
        if isinstance(error, CompilingFailed):
            first, *rest = error.findings
            return (replace(first, evidence=(*first.evidence, _AS_IT_WAS)), *rest)
        if isinstance(error, Refused):
            return (replace(error.finding, evidence=(*error.finding.evidence, _AS_IT_WAS)),)
        if isinstance(error, _NoRoom):
            return (Finding("disk-full", "fail", f"{error}; {_AS_IT_WAS}", fix=(_ROOM,)),)
        lines = error.last_lines if isinstance(error, InstallerFailed) else [str(error)]
        evidence = tuple(f"| {line[:300]}" for line in lines[-4:])
        cause = cause_in("\n".join(lines), self.inventory.catalog)
        if getattr(error, "errno", None) == errno.ENOSPC or (cause and cause.id == "disk-full"):
            id, what, fix = "disk-full", "a disk is full", _ROOM
        elif self._is_installing or isinstance(error, OSError):
            id, what, fix = (
                "install-failed",
                "the install failed",
                f"remove the cause, and {_AGAIN}",
            )
        else:
            id, what = "download-failed", "the download failed"
            fix = _OTHER_INSTALLER if self.repair.settings.installer == "conda" else _OTHER_SOURCES
        return (Finding(id, "fail", f"{what}; {_AS_IT_WAS}", evidence, (fix,)),)


def _check_room(prefix: Path, needed: int) -> None:
    """The old files are kept, so their space does not count as free."""
    usage = shutil.disk_usage(next(each for each in (prefix, *prefix.parents) if each.exists()))
    if usage.total and usage.free < needed:
        raise _NoRoom(
            f"{prefix} needs {amount(needed)} of disk space, and has {amount(usage.free)}"
        )
