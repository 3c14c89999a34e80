"""Working a plan into a uv workspace, whose members share one lock and one environment.

uv reads constraints and overrides only from the root. Members inherit the root's sources, unless
they have their own for a package. So the pins go to one project, and the rest to the root.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from gpufix.config import PROJECT
from gpufix.environment.uv_workspace import UvProject
from gpufix.errors import InputError
from gpufix.install.pyproject import project_changes
from gpufix.install.pyproject_file import Edit
from gpufix.install.settings import Settings
from gpufix.model import Placement


def workspace_with_plan(
    texts: Mapping[Path, str], project: UvProject, placement: Placement, settings: Settings
) -> dict[Path, str]:
    """The text of each of a workspace's files, changed so that uv installs this placement."""
    changes = project_changes(placement, settings)
    edits = {path: Edit(text, changes, settings) for path, text in texts.items()}
    home, root = _home(edits, project), edits[project.root / PROJECT]
    home.add_what_was_asked_for()
    home.put_dependencies()
    for edit in edits.values():
        if edit is not home:
            edit.follow()
    for edit in edits.values():
        edit.relatives = [other for other in edits.values() if other is not edit]
        if edit is not root:
            edit.put_own_sources()
    root.put_limits()
    root.put_sources()
    root.put_indexes()
    return {path: edit.text() for path, edit in edits.items()}


def _home(edits: Mapping[Path, Edit], project: UvProject) -> Edit:
    """The project that gets the pins. A root that is no project leaves that to a member."""
    if edits[project.file].is_project:
        return edits[project.file]
    for edit in edits.values():
        if edit.is_project and edit.asks_for_a_build:
            return edit
    raise InputError(
        f"{project.file} has no [project] table; run `uv init`, or run this in a member's folder"
    )
