"""Reading the transactions of gpufix 0.2.0, which had no list of a project's files."""

from __future__ import annotations

from dataclasses import replace

from gpufix.environment.journal import Journal
from gpufix.install.fix.backup import Backup
from gpufix.install.fix.footprint import fingerprint


def upgraded(journal: Journal, backup: Backup) -> Journal:
    """The journal as it would be written today. The backup's manifest is changed to match."""
    manifest = backup.manifest
    keys = [key for key in journal.before if key.endswith((".toml", ".lock", ".whl"))]
    project = {key: _written(key, journal, backup) for key in keys}
    environments = [key for key in manifest.trees if not key.endswith(("-info", "__pycache__"))]
    manifest.added = [key for key in manifest.added if key not in project]
    manifest.trees = [key for key in manifest.trees if key not in environments]
    return replace(journal, project=project, environments=tuple(environments))


def _written(key: str, journal: Journal, backup: Backup) -> str:
    """A finished repair recorded a file's size and time, and a killed one only what it planned."""
    if backup.is_as_written(key):
        return fingerprint(backup.path(key))
    return journal.after.get(key, "")
