"""Taking back an earlier `fix`: one that was killed, or the last one that ended."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from gpufix.environment.journal import last_folder, pending_folder
from gpufix.install.fix.destination import Destination
from gpufix.install.fix.in_use import in_use
from gpufix.install.fix.installer import Installer, InstallerFailed
from gpufix.install.fix.interrupts import Interrupts
from gpufix.install.fix.revisions import revert_conda
from gpufix.install.fix.transaction import Transaction
from gpufix.model import Finding


class CannotUndo(Exception):
    """The earlier state cannot be brought back. `finding` says why."""

    def __init__(self, summary: str, evidence: tuple[str, ...] = (), *fix: str) -> None:
        super().__init__(summary)
        self.finding = Finding("cannot-undo", "fail", summary, evidence, fix)


def unfinished(destination: Destination) -> Transaction | None:
    """The repair that was killed before it ended, if there is one."""
    folder = pending_folder(destination.site)
    try:
        return Transaction.find(destination, folder)
    except ValueError as error:
        summary = f"a repair was left half done, and its journal cannot be used: {error}"
        fix = f"delete {folder}, then run `gpufix fix` with the packages that you need"
        raise CannotUndo(summary, (), fix) from None


def undoable(destination: Destination) -> Transaction:
    """The last finished repair. Raises CannotUndo if there is none, or much has happened since."""
    folder = last_folder(destination.site)
    free = f"to free the disk that its kept files hold, delete {folder}"
    try:
        transaction = Transaction.find(destination, folder)
    except ValueError as error:
        raise CannotUndo(f"the last fix cannot be undone: {error}", (), free) from None
    if transaction is None:
        raise CannotUndo(f"there is nothing to undo: no fix is kept for {destination.prefix}")
    if changes := transaction.changes_since():
        summary = "the environment has changed since the last fix, so nothing was undone"
        raise CannotUndo(summary, tuple(changes[:8]), free)
    return transaction


def take_back(transaction: Transaction, installer: Installer) -> list[str]:
    """Restore the state before a transaction, with no network.

    Return the names of what the user has changed by hand since it was killed, and which stays so.
    """
    _check_free(transaction.backup.to_restore())
    with Interrupts():
        try:
            was_finished = transaction.reopen()
            if was_finished and transaction.is_condas_only_change():
                # conda runs the packages' own scripts, and the kept files do what it leaves
                # undone: mamba passes over another build of the same version.
                with contextlib.suppress(InstallerFailed):
                    revert_conda(transaction.journal, transaction.destination, installer)
            spared = transaction.recover()
            if was_finished and not transaction.conda_is_as_before():
                raise OSError("conda does not list the packages that it did before")
            transaction.close()
        except OSError as error:
            fix = "remove the cause, and run this command again"
            raise CannotUndo("the old packages could not be put back", (str(error),), fix) from None
    return spared


def _check_free(files: list[Path]) -> None:
    """Raise CannotUndo for whatever would stop the undoing half way."""
    if held := in_use(files, "cannot-undo"):
        raise CannotUndo(held.summary, held.evidence, *held.fix)
    for folder in sorted({file.parent for file in files}):
        if folder.is_dir() and not os.access(folder, os.W_OK):
            summary = f"{folder} cannot be written to, so nothing was changed"
            raise CannotUndo(summary, (), "run gpufix as its owner")
