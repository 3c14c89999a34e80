"""Telling what a stopped installer has left from a user's files with names like it."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from gpufix.install.fix.disk import is_folder
from gpufix.install.fix.footprint import files_under

#: pip moves `torch` aside as `~orch`, or if that is taken as `~-rch`, `~~rch` and so on.
_PIP_ASIDE = re.compile(r"~[-~.=%\d]*(.+)")
#: To replace a file, uv first links the new one into a folder such as `.tmpA1b2C3`.
_UV_SCRATCH = re.compile(r"\.tmp[A-Za-z0-9]{6}")
#: conda and mamba rename each file that they unlink, and delete it only when all is done.
_CONDA_ASIDE = re.compile(r"(.+?)(\.c~|\.conda_trash(_\d+)?|\.mamba_trash)+")


def is_debris(entry: Path, folders: Collection[Path], file_names: Collection[str]) -> bool:
    """Whether a new entry is of an install that writes in `folders`, files of these names."""
    if not is_folder(entry):
        aside = _CONDA_ASIDE.fullmatch(entry.name)
        return bool(aside and aside[1] in file_names)
    if aside := _PIP_ASIDE.fullmatch(entry.name):
        beside = (folder.name for folder in folders if folder.parent == entry.parent)
        return any(name.endswith(aside[1]) and len(name) <= len(entry.name) for name in beside)
    if _UV_SCRATCH.fullmatch(entry.name):
        return all(file.name in file_names for file in files_under(entry))
    return False
