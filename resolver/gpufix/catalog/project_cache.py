"""Keeping what a project's own sources serve away from every other folder."""

from __future__ import annotations

import contextlib
from pathlib import Path

from gpufix.config import (
    cache_folder,
    is_project_file,
    project_settings,
    uv_settings_files,
    uv_table,
)
from gpufix.errors import InputError


def learned_folder() -> Path:
    """The part of the cache for what is learned, fetched or built from the indexes.

    A project that names its own sources gets a part to itself, so that what they serve reaches
    no other folder.
    """
    sources = _project_sources()
    if not sources:
        return cache_folder()
    import hashlib

    digest = hashlib.sha256(ascii(sources).encode()).hexdigest()[:20]
    return cache_folder() / "projects" / digest


def _project_sources() -> dict[str, object]:
    """Each file of the project that names a source for gpufix to read, and what it says."""
    sources: dict[str, object] = {}
    with contextlib.suppress(InputError):  # Whatever would read a mirror reports it.
        if mirrors := project_settings().get("mirrors"):
            sources[str(Path.cwd())] = mirrors
    for file in filter(is_project_file, uv_settings_files()):
        table = uv_table(file)
        named = [table[key] for key in ("index-url", "extra-index-url") if key in table]
        named += filter(_serves_any_package, table.get("index", ()))
        if named:
            sources[str(file)] = named
    return sources


def _serves_any_package(index: object) -> bool:
    """An explicit index, as gpufix writes them, serves only the project's own `uv sync`."""
    return isinstance(index, dict) and bool(index.get("default") or not index.get("explicit"))
