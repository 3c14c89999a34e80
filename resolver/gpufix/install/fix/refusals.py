"""Why a repair may not start, go on, or stay."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from gpufix.checks import Inventory
from gpufix.install.fix.destination import Destination, is_isolated
from gpufix.install.settings import Settings
from gpufix.model import Finding

_AGAIN = "run `gpufix fix` again, with the same arguments"


class Refused(Exception):
    """A repair that has begun must not go on. `finding` says why."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.finding = finding


def edited_meanwhile(path: Path) -> Finding:
    """A file that the plan rests on is no longer as it was read."""
    summary = f"{path} was edited while the repair was under way, and your edit stays"
    return Finding("cannot-install", "fail", summary, fix=(_AGAIN,))


def made_meanwhile(prefix: Path) -> Finding:
    """Something has taken the place of an environment that the plan was to make."""
    summary = f"{prefix} has appeared since the plan was made, and is not gpufix's to replace"
    return Finding("cannot-install", "fail", summary, fix=(_AGAIN,))


def remade_by_uv(prefix: str, python: str | None) -> Finding:
    """`uv sync` would not install into the environment that is there."""
    summary = f"uv would delete {prefix} with all that is in it, and make it anew"
    why = f"it wants Python {python}; " if python else ""
    why += "it goes by .python-version, requires-python and UV_PYTHON"
    fix = (
        "to keep the environment, make those agree with its Python, as with `uv python pin`",
        f"to remake it, note what you installed by hand, and run `uv sync`; then {_AGAIN}",
    )
    return Finding("cannot-install", "fail", summary, (why,), fix)


def other_python(own: str, incoming: str) -> Finding:
    """conda would change the environment's Python, which strands every package of pip's."""
    summary = f"conda would replace Python {own} with {incoming}, which has other packages"
    fix = "give --format pip, or make a new environment"
    return Finding("cannot-install", "fail", summary, fix=(fix,))


def did_harm(losses: Sequence[str]) -> Finding:
    """The install ended, and left the environment worse than it was."""
    summary = "the install broke what had worked, so it was taken back"
    fix = "name that package in the request too, or install into a new environment"
    return Finding("install-failed", "fail", summary, tuple(losses[:8]), (fix,))


def refusal(inventory: Inventory, settings: Settings) -> Finding | None:
    """The reason, if the environment is not gpufix's to change or its installer is absent."""
    python, prefix = inventory.interpreter.executable, Path(inventory.interpreter.prefix)
    if inventory.environment.externally_managed and not settings.document:
        summary = (
            f"{python} belongs to the system's package manager, and is marked EXTERNALLY-MANAGED"
        )
        fix = "make a virtual environment with `python3 -m venv .venv`, and give --python .venv"
        return Finding("externally-managed", "fail", summary, fix=(fix,))
    # Outside of these, pip turns to the user's own folder.
    if is_isolated(prefix) and not os.access(prefix, os.W_OK):
        fix = "run gpufix as its owner, or make an environment of your own"
        return Finding("cannot-install", "fail", f"{prefix} cannot be written to", fix=(fix,))
    program = {"uv": "uv", "conda": settings.conda}.get(settings.installer)
    if program and not shutil.which(program):
        summary = f"this environment is managed by {program}, which is not on PATH"
        fix = "put it there, or give --format pip"
        return Finding("cannot-install", "fail", summary, fix=(fix,))
    return None


def hidden(
    inventory: Inventory, destination: Destination, names: Collection[str]
) -> Finding | None:
    """The reason, if another copy would hide any of these packages once it is installed."""
    known = inventory.catalog.packages.known
    modules = {known[name].module for name in names if name in known}
    for shadow in inventory.shadows:
        if shadow.module in modules and not shadow.overrules_system:
            return _hiding(f"{shadow.winner} {shadow.cause}", shadow.cure)
    found = [
        Path(folder)
        for module, folder in inventory.interpreter.modules.items()
        if module in modules
    ]
    found += [each.folder for name, each in inventory.distributions.items() if name in names]
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    outside = {Path(entry).resolve() for entry in entries} - set(destination.sites)
    for path in found:
        if path.parent.resolve() in outside:
            return _hiding(f"{path} is on PYTHONPATH", f"take {path.parent} out of PYTHONPATH")
    return None


def _hiding(cause: str, cure: str) -> Finding:
    summary = f"nothing was changed: {cause}, and would hide whatever is installed"
    return Finding("package-clash", "fail", summary, fix=(f"{cure}, and run this command again",))
