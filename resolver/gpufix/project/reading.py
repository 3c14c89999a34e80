"""Reading a project's folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from gpufix.catalog import bundled
from gpufix.inputs.project_files import file_lines
from gpufix.project.model import Project


def read_project(folder: Path, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> Project:
    """What the project in a folder needs."""
    names = ("pyproject.toml", "requirements.txt", "environment.yml")
    files = [Path(name) for name in names if (folder / name).is_file()][:1]
    known = bundled().packages
    lines = [line for file in files for line in file_lines(folder / file, known, extras, groups)]
    return Project(folder, tuple(lines), tuple(files))
