"""Which first uses an environment is put to, and what it means if one fails."""

from __future__ import annotations

from collections.abc import Collection

from gpufix.checks.imports.faults import Fault
from gpufix.model.imports import Target
from gpufix.probes.first_uses import USES
from gpufix.versions import ver


def first_uses_of(module: str, version: str, installed: Collection[str]) -> list[Target]:
    """The uses of a package's main module that suit its release, and what else is installed."""
    return [
        Target(module, first_use=use.doing)
        for use in USES.values()
        if use.module == module
        and ver(version) >= ver(use.oldest)
        and all(name in installed for name in use.beside)
        and not any(name in installed for name in use.without)
    ]


def shows_a_fault(target: Target, version: str, fault: Fault) -> bool:
    """Whether the install is to blame. A release that is newer than the call may just reject it."""
    if fault.kind in ("built-for", "crash") or (fault.provider and fault.caller):
        return True
    assert target.first_use
    newest = ver(USES[target.module, target.first_use].newest).release
    if ver(version).release[: len(newest)] > newest:
        return False
    is_known = fault.is_unexplained and fault.cause is not None
    return bool(fault.requirement) or is_known or fault.is_in_the_code
