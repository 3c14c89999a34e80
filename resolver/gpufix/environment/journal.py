"""The record that `fix` keeps beside an environment's packages. This module only reads it.

lib/python3.11/site-packages/
lib/python3.11/.gpufix/pending/   a repair that has begun and has not ended
lib/python3.11/.gpufix/last/      the last one that ended, for `fix --undo`
lib/python3.11/.gpufix/kept/      replaced packages that no index can give back
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpufix.model import Finding

FORMAT = 2
RECORD = "journal.json"


@dataclass(frozen=True)
class Journal:
    """What a repair set out to do, and the state that it started from."""

    started: str
    commands: tuple[str, ...]
    #: A fingerprint of each installed package and project file, before the repair and after it.
    before: Mapping[str, str] = field(default_factory=dict)
    after: Mapping[str, str] = field(default_factory=dict)
    #: The revision that conda had reached, if the repair uses conda.
    conda_revision: int | None = None
    #: A fingerprint of what the repair wrote to each of a project's files; empty until it has.
    project: Mapping[str, str] = field(default_factory=dict)
    #: The environments that the repair makes.
    environments: tuple[str, ...] = ()
    #: Where site-packages was at the time.
    site: str = ""
    format: int = FORMAT


def pending_folder(site: Path) -> Path:
    """Where a repair of the packages in `site` keeps its journal while it runs."""
    return site.resolve().parent / ".gpufix" / "pending"


def last_folder(site: Path) -> Path:
    """Where the journal of the last finished repair is."""
    return site.resolve().parent / ".gpufix" / "last"


def kept_folder(site: Path) -> Path:
    """Where replaced packages that no index can give back stay, until the user deletes them."""
    return site.resolve().parent / ".gpufix" / "kept"


def read_journal(folder: Path) -> Journal | None:
    """The journal in `folder`, or None. Raises ValueError for one that cannot be used."""
    if not os.path.exists(folder / RECORD):
        return None
    try:
        values = json.loads((folder / RECORD).read_bytes())
        if values["format"] not in (1, FORMAT):
            raise ValueError("a later gpufix wrote it")
        return Journal(
            values["started"],
            tuple(values["commands"]),
            dict(values["before"]),
            dict(values["after"]),
            values["conda_revision"],
            dict(values.get("project", {})),
            tuple(values.get("environments", ())),
            values.get("site", ""),
            values["format"],
        )
    except (OSError, KeyError, TypeError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None


def unfinished_repair(import_path: Iterable[str]) -> Finding | None:
    """A failure if a repair of any packages on `import_path` has begun and has not ended."""
    for site in import_path:
        if not site.endswith(("site-packages", "dist-packages")):
            continue
        folder = pending_folder(Path(site))
        try:
            journal = read_journal(folder)
        except ValueError as error:
            return _half_done((f"its journal in {folder} cannot be read: {error}",))
        if journal:
            return _half_done((f"it began at {journal.started}, to run:", *journal.commands))
    return None


def _half_done(evidence: tuple[str, ...]) -> Finding:
    summary = "a repair of this environment was left half done, or is still running"
    fix = "run `gpufix fix`, which first puts back what was there before"
    return Finding("interrupted", "fail", summary, evidence, (fix,))
