"""Which first uses an environment is put to, and what it means if one fails."""

from __future__ import annotations

from collections.abc import Collection

from gpufix.checks.imports.faults import Fault
from gpufix.model.imports import Target
from gpufix.probes.first_uses import USES


def first_uses_of(module: str, installed: Collection[str]) -> list[Target]:
    """The uses of a package's main module for which all else is installed."""
    return [
        Target(module, first_use=use.doing)
        for use in USES.values()
        if use.module == module and all(name in installed for name in use.beside)
    ]


def shows_a_mismatch(fault: Fault) -> bool:
    """Whether two packages disagree. Any other error may only mean that the call is out of date."""
    if fault.kind in ("built-for", "crash"):
        return True
    if fault.provider:
        return fault.caller is not None
    if fault.kind != "error":
        return False
    return bool(fault.requirement or (fault.is_in_the_code and len(fault.involved) > 1))
