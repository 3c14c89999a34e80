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
    FORMAT,
    RECORD,
    Journal,
    last_folder,
    pending_folder,
    read_journal,
)
from gpufix.errors import InputError
from gpufix.files import write_all
from gpufix.install.fix.backup import Backup, sync_folder
from gpufix.install.fix.destination import Destination
from gpufix.install.fix.footprint import (
    Footprint,
    all_metadata,
    fingerprint,
    installed_footprint,
    name_of,
    text_fingerprint,
)
from gpufix.model import Finding

_PROJECT = "project"


class Transaction:
    """A journal and the files that it keeps. Whoever uses one holds the environment's lock."""

    def __init__(self, destination: Destination, folder: Path, journal: Journal) -> None:
        self.destination, self.journal = destination, journal
        self.backup = Backup(folder, destination.site)
        #: What the user must be told: files that were left alone, and builds that are kept.
        self.findings: list[Finding] = []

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
        new = cls(destination, folder, Journal(started, tuple(commands)))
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
        """Keep all that installing `incoming`, and uninstalling `removed`, can destroy."""
        self.backup.folder.mkdir(parents=True, exist_ok=True)
        names = {*removed, *(each.name for each in incoming)}
        outgoing = [
            installed_footprint(metadata, self.destination)
            for metadata in all_metadata(self.destination)
            if name_of(metadata) in names
        ]
        # These are edited in place, which a hard link would not survive.
        for path in (self.destination.site / "easy-install.pth", self._conda_meta / "history"):
            if path.exists():
                self.backup.keep(path, by_copy=True)
        for package in outgoing:
            for file in package.files:
                self.backup.keep(file, package.name)
        for package in incoming:
            for file in package.files:
                # What is still there belongs to a package that stays, and uv may copy over it.
                self.backup.keep(file, by_copy=True)
            if package.metadata.suffix == ".dist-info":
                self.backup.keep_tree(package.metadata, package.name)
        files = [file for package in (*outgoing, *incoming) for file in package.files]
        for folder in {file.parent for file in files if file.suffix == ".py"}:
            self.backup.keep_tree(folder / "__pycache__")
        self.backup.watch(self._folders_of(files))
        self.journal = replace(self.journal, conda_revision=conda_revision)
        self._write()

    def protect_project(self, texts: Mapping[Path, str | None]) -> None:
        """Keep a project's files. `texts` has what each will hold, where that is known."""
        self.backup.folder.mkdir(parents=True, exist_ok=True)
        before, after = dict(self.journal.before), dict(self.journal.after)
        for path, text in texts.items():
            key = self.backup.key(path.resolve())
            self.backup.keep(path.resolve(), _PROJECT, by_copy=True)
            before[key] = fingerprint(path)
            if text is not None:
                after[key] = text_fingerprint(text)
        self.journal = replace(self.journal, before=before, after=after)
        self._write()

    def note_project(self, paths: Iterable[Path]) -> None:
        """Record what these protected files hold, just after a command has written them."""
        written = {self.backup.key(path.resolve()): fingerprint(path) for path in paths}
        self.journal = replace(self.journal, after={**self.journal.after, **written})
        self._write()

    def protect_new_environment(self, prefix: Path) -> None:
        """Note a folder that the change will make, and that goes if the change is not finished."""
        self.backup.folder.mkdir(parents=True, exist_ok=True)
        self.backup.keep_tree(prefix.resolve())
        self._write()

    def commit(self, lasting: Iterable[Path] = ()) -> None:
        """Make this the change that `--undo` takes back. The folders in `lasting` stay even so."""
        keys = {self.backup.key(folder.resolve()) for folder in lasting}
        self.backup.manifest.trees = [key for key in self.backup.manifest.trees if key not in keys]
        self.backup.adopt_new_files(self._own_folders)
        self.backup.note_written()
        self.journal = replace(self.journal, after=self._packages())
        self._write()
        last = last_folder(self.destination.site)
        discard(last)
        self._move(last)

    def roll_back(self) -> None:
        """Take back what this process has just done."""
        if self.has_begun:
            self.backup.adopt_new_files(self._own_folders)
            with contextlib.suppress(InputError):  # A full disk must not stop what frees it.
                self.backup.save()
            self.backup.restore()

    def recover(self) -> list[str]:
        """Take back what a killed process left. Return what the user changed since: that stays."""
        manifest, key = self.backup.manifest, self.backup.key
        known = {*self.journal.before, *manifest.listings, *manifest.added}
        later = [
            installed_footprint(metadata, self.destination)
            for metadata in all_metadata(self.destination)
            if key(metadata) not in known
        ]
        names = {package.name for package in later}
        for name, planned in self.journal.after.items():
            is_project = manifest.kept.get(name) == _PROJECT
            if is_project and self.backup.path(name).exists():
                now = fingerprint(self.backup.path(name))
                if now not in (planned, self.journal.before[name]):
                    names.add(_PROJECT)
        self.backup.restore({file for package in later for file in package.files}, names)
        return sorted(names)

    def changes_since(self) -> list[str]:
        """How the environment differs from what this finished change left."""
        then, now = self.journal.after, self._packages()
        changes = [f"{Path(key).stem} was installed" for key in now if now[key] != then.get(key)]
        changes += [f"{Path(key).stem} was removed" for key in then if key not in now]
        return changes or [f"{path} was edited" for path in self.backup.edited_since()]

    def reopen(self) -> bool:
        """Make a finished change pending, so that a killed undo gets finished. Say if it was."""
        pending = pending_folder(self.destination.site)
        if self.backup.folder == pending:
            return False
        discard(pending)
        self._move(pending)
        return True

    def close(self) -> None:
        """Delete the journal and the kept files."""
        discard(self.backup.folder)

    def conda_is_as_before(self) -> bool:
        """Whether conda lists the packages that it did before the change."""
        then = {key for key in self.journal.before if key.endswith(".json")}
        return then == {key for key in self._packages() if key.endswith(".json")}

    @property
    def _conda_meta(self) -> Path:
        return self.destination.prefix / "conda-meta"

    @property
    def _own_folders(self) -> list[Path]:
        """Those in which nothing but an installer makes files."""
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
        text = json.dumps({"format": FORMAT, **asdict(self.journal)})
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
