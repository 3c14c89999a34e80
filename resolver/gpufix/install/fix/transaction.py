"""A change to an environment that ends wholly made or wholly taken back.

Each state is one folder, and one rename leads from each to the next:

    pending/, no journal   files are being kept, and nothing has changed
    pending/               the installer may have run, so whoever finds this restores it
    last/                  the change is whole, and `--undo` renames it to pending/
    trash/                 it is being deleted
"""

from __future__ import annotations

import contextlib
import datetime
import json
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from gpufix.environment.journal import (
    RECORD,
    Journal,
    last_folder,
    pending_folder,
    read_journal,
)
from gpufix.errors import InputError
from gpufix.files import real_destination, write_all
from gpufix.install.fix import first_format, keepsakes
from gpufix.install.fix.backup import PROJECT, Backup
from gpufix.install.fix.destination import Destination
from gpufix.install.fix.disk import sync_folder
from gpufix.install.fix.footprint import (
    Footprint,
    all_metadata,
    fingerprint,
    installed_footprint,
    name_of,
    text_fingerprint,
)
from gpufix.install.fix.in_use import in_use
from gpufix.install.fix.later_installs import later_installs, shared_lists
from gpufix.install.fix.project_files import ProjectFiles
from gpufix.install.fix.refusals import Refused
from gpufix.model import Finding


class Transaction:
    """A journal and the files that it keeps. Whoever uses one holds the environment's lock."""

    def __init__(self, destination: Destination, folder: Path, journal: Journal) -> None:
        self.destination, self.journal = destination, journal
        self.backup = Backup(folder, destination.site)
        #: What the user must be told: files that were left alone, and builds that are kept.
        self.findings: list[Finding] = []
        self._incoming: set[str] = set()

    @classmethod
    def begin(cls, destination: Destination, commands: Sequence[str]) -> Transaction:
        """Start one. Nothing is written until there is something to protect."""
        folder = pending_folder(destination.site)
        if (folder / RECORD).exists():
            raise InputError(
                f"a repair was left half done; first run `gpufix fix --python {destination.prefix}`"
            )
        discard(folder)
        started = datetime.datetime.now().isoformat(" ", "seconds")
        new = cls(
            destination, folder, Journal(started, tuple(commands), site=str(destination.site))
        )
        new.journal = replace(new.journal, before=new._packages())
        return new

    @classmethod
    def find(cls, destination: Destination, folder: Path) -> Transaction | None:
        """The one in `folder`. Raises ValueError if it is damaged."""
        if (journal := read_journal(folder)) is None:
            return None
        try:
            found = cls(destination, folder, journal)
        except (TypeError, OSError) as error:
            raise ValueError(str(error)) from None
        if not (found.backup.manifest.listings and found.backup.is_whole()):
            raise ValueError("some of its kept files are gone")
        if journal.format == 1:
            found.journal = first_format.upgraded(journal, found.backup)
        return found

    @property
    def has_begun(self) -> bool:
        """Whether its journal has been written."""
        return (self.backup.folder / RECORD).exists()

    def protect_packages(
        self,
        incoming: Sequence[Footprint],
        removed: Collection[str],
        conda_revision: int | None = None,
    ) -> None:
        """Keep all that installing `incoming`, and uninstalling `removed`, can destroy.

        Raises Refused if a program has any of that in use.
        """
        self.backup.folder.mkdir(parents=True, exist_ok=True)
        self._incoming = {each.name for each in incoming}
        names = {*removed, *self._incoming}
        outgoing = [
            installed_footprint(metadata, self.destination)
            for metadata in all_metadata(self.destination)
            if name_of(metadata) in names
        ]
        files = [file for package in (*outgoing, *incoming) for file in package.files]
        if refusal := in_use(files, "cannot-install"):
            raise Refused(refusal)
        # These are edited in place, which a hard link would not survive.
        for path in (self.destination.site / "easy-install.pth", self._conda_meta / "history"):
            if path.exists():
                self.backup.keep(path, by_copy=True)
        for package in outgoing:
            for file in package.files:
                self.backup.keep(file, package.name)
            for folder in filter(self._is_in_a_site, self._folders_of(package.files)):
                self.backup.keep_shape(folder, package.name)
        for package in incoming:
            for file in package.files:
                # What is still there belongs to a package that stays, and uv may copy over it.
                self.backup.keep(file, by_copy=True)
            if package.metadata.suffix == ".dist-info":
                self.backup.keep_tree(package.metadata, package.name)
        for folder in {file.parent for file in files if file.suffix == ".py"}:
            self.backup.keep_tree(folder / "__pycache__")
        self.backup.watch(self._folders_of(files))
        # Somebody may have installed a package during the download.
        before = {key: self.journal.before[key] for key in self.journal.project} | self._packages()
        self.journal = replace(self.journal, before=before, conda_revision=conda_revision)
        self._write()

    def protect_project(self, texts: Mapping[Path, str | None]) -> None:
        """Keep a project's files, just before they are written.

        `texts` has what each will hold. Where that is not known, `note_project` must follow.
        """
        self.backup.folder.mkdir(parents=True, exist_ok=True)
        before, project = dict(self.journal.before), dict(self.journal.project)
        for path, text in texts.items():
            real = real_destination(path)
            key = self.backup.key(real)
            if key not in project and real.exists():
                self.backup.keep(real, PROJECT, by_copy=True)
            before.setdefault(key, fingerprint(real))
            project[key] = "" if text is None else text_fingerprint(text)
        self.journal = replace(self.journal, before=before, project=project)
        self._write()

    def note_project(self, paths: Iterable[Path]) -> None:
        """Record what these protected files hold, just after a command has written them."""
        written = {self.backup.key(path.resolve()): fingerprint(path) for path in paths}
        self.journal = replace(self.journal, project={**self.journal.project, **written})
        self._write()

    def protect_new_environment(self, prefix: Path) -> None:
        """Note a folder that the change will make, so that a recovery can name it."""
        self.backup.folder.mkdir(parents=True, exist_ok=True)
        environments = (*self.journal.environments, self.backup.key(prefix.resolve()))
        self.journal = replace(self.journal, environments=environments)
        self._write()

    def commit(self, lasting: Iterable[Path] = ()) -> None:
        """Make this the change that `--undo` takes back. It has made `lasting` whole."""
        whole = {self.backup.key(folder.resolve()) for folder in lasting}
        environments = tuple(key for key in self.journal.environments if key not in whole)
        self._adopt_installed()
        self.backup.note_written()
        self.journal = replace(self.journal, after=self._packages(), environments=environments)
        self._write()
        last = last_folder(self.destination.site)
        self._close_earlier(last)
        self._move(last)

    def roll_back(self) -> None:
        """Take back what this process has just done."""
        if self.has_begun:
            self._adopt_installed()
            with contextlib.suppress(InputError):  # A full disk must not stop what frees it.
                self.backup.save()
            self._restore()

    def recover(self) -> list[str]:
        """Take back what another process did. Return the packages installed since: they stay."""
        spared = self._restore()
        # Nothing tells a half-made environment from one that the user has made or finished since.
        for prefix in filter(Path.exists, map(self.backup.path, self.journal.environments)):
            summary = f"{prefix} is left as it is: the stopped repair began it, and it may be yours"
            fix = "if you have not made or used it since, it is half made; delete it"
            self.findings.append(Finding("left-alone", "warn", summary, fix=(fix,)))
        return spared

    def changes_since(self) -> list[str]:
        """How the environment and the project differ from what this finished change left."""
        then, now = self.journal.after, self._packages()
        changes = [f"{Path(key).stem} was installed" for key in now if now[key] != then.get(key)]
        changes += [f"{Path(key).stem} was removed" for key in then if key not in now]
        if changes:
            return changes
        paths = (*ProjectFiles(self.journal, self.backup).edited(), *self.backup.edited_since())
        return [f"{path} {'was edited' if path.exists() else 'is not there'}" for path in paths]

    def reopen(self) -> bool:
        """Make a finished change pending, so that a killed undo gets finished. Say if it was."""
        pending = pending_folder(self.destination.site)
        if self.backup.folder == pending:
            return False
        discard(pending)
        self._move(pending)
        return True

    def close(self) -> None:
        """Delete the journal and the kept files, but for the only copy of any package."""
        self.findings += keepsakes.set_aside(self.backup, self.journal.before, self.destination)
        discard(self.backup.folder)

    def conda_is_as_before(self) -> bool:
        """Whether conda lists every package that it did before the change."""
        return {key for key in self.journal.before if key.endswith(".json")} <= set(
            self._packages()
        )

    def is_condas_only_change(self) -> bool:
        """Whether going back to conda's earlier revision would take nobody else's package away."""
        new = {key for key in self._packages() if key.endswith(".json")} - set(self.journal.before)
        own = new.intersection(self.backup.manifest.added)
        return own == new or not own  # With none of its own, conda had not said what it would do.

    def _restore(self) -> list[str]:
        manifest, path = self.backup.manifest, self.backup.path
        planned = set(map(path, (*manifest.listings, *manifest.added)))
        later = later_installs(self.destination, set(map(path, self.journal.before)), planned)
        files = {file for package in later for file in package.files}
        names = {package.name for package in later}
        self.backup.restore(files | shared_lists(later, self.destination), names)
        project = ProjectFiles(self.journal, self.backup)
        for file in filter(Path.exists, project.edited()):
            summary = f"{file} was saved since the repair began, so it is left as it is"
            fix = "it may still hold the repair's own change; take that out if you do not want it"
            self.findings.append(Finding("left-alone", "warn", summary, fix=(fix,)))
        project.restore()
        return sorted(names)

    def _adopt_installed(self) -> None:
        """Add the files that the incoming packages turned out to have, such as scripts."""
        own = (each for each in all_metadata(self.destination) if name_of(each) in self._incoming)
        packages = [installed_footprint(metadata, self.destination) for metadata in own]
        self.backup.adopt([file for package in packages for file in package.files])

    def _close_earlier(self, folder: Path) -> None:
        try:
            earlier = Transaction.find(self.destination, folder)
        except ValueError:
            self.findings.append(keepsakes.set_aside_unread(folder, self.destination))
            return
        if earlier:
            earlier.close()
            self.findings += earlier.findings
        discard(folder)

    def _is_in_a_site(self, folder: Path) -> bool:
        return any(site in folder.parents for site in self.destination.sites)

    @property
    def _conda_meta(self) -> Path:
        return self.destination.prefix / "conda-meta"

    @property
    def _own_folders(self) -> list[Path]:
        """Those in which any install may make files."""
        return [*self.destination.sites, self.destination.folders["scripts"], self._conda_meta]

    def _folders_of(self, files: Iterable[Path]) -> set[Path]:
        folders = {file.parent for file in files}
        above = {parent for folder in folders for parent in folder.parents}
        return folders | {each for each in above if each.is_relative_to(self.destination.prefix)}

    def _packages(self) -> dict[str, str]:
        return {self.backup.key(each): fingerprint(each) for each in all_metadata(self.destination)}

    def _write(self) -> None:
        """The manifest comes first, so that a journal always has one."""
        self.backup.watch(self._own_folders)
        self.backup.save()
        text = json.dumps(asdict(self.journal))
        write_all({self.backup.folder / RECORD: text})
        for folder in (self.backup.folder, *list(self.backup.folder.parents)[:2]):
            sync_folder(folder)

    def _move(self, target: Path) -> None:
        self.backup.folder = self.backup.folder.rename(target)
        sync_folder(target.parent)


def tidy(destination: Destination) -> None:
    """Delete what a killed repair had kept before it changed anything, or was deleting."""
    pending = pending_folder(destination.site)
    if not (pending / RECORD).exists():
        with contextlib.suppress(OSError):
            discard(pending)


def discard(folder: Path) -> None:
    """Delete a transaction's folder, so that no part of it can be taken for the whole."""
    trash = folder.with_name("trash")
    shutil.rmtree(trash, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(trash), ignore_errors=True)
    with contextlib.suppress(OSError):  # It holds another transaction.
        folder.parent.rmdir()
