"""Which first uses an environment is put to, and what it means if one fails."""

from __future__ import annotations

from collections.abc import Collection

from gpufix.checks.imports.faults import Fault
from gpufix.model.imports import Target
from gpufix.probes.first_uses import USES
from gpufix.versions import ver


def first_uses_of(module: str, installed: Collection[str], unmet: Collection[str]) -> list[Target]:
    """The uses of a package's main module that suit what is installed, and what it disallows."""
    return [
        Target(module, first_use=use.doing)
        for use in USES.values()
        if use.module == module
        and all(name in installed for name in use.beside)
        and not any(name in installed for name in use.without)
        and all(name in unmet for name in use.unmet)
    ]


def may_be_the_call(target: Target, version: str, fault: Fault) -> bool:
    """Whether a release may only have rejected a call that was written for others."""
    if target.first_use is None or _is_between_packages(fault):
        return False
    use, release = USES[target.module, target.first_use], ver(version).release
    oldest, newest = ver(use.oldest).release, ver(use.newest).release
    is_lacked_by_the_call = bool(fault.wanted) and fault.caller is None
    return is_lacked_by_the_call or release < oldest or release[: len(newest)] > newest


def shows_a_fault(module: str, doing: str, fault: Fault) -> bool:
    """Whether programs need a use that has failed, and the install is to blame for it."""
    if not USES[module, doing].is_needed:
        return False
    if _is_between_packages(fault) or fault.requirement or fault.is_in_the_code:
        return True
    if fault.kind == "error" and fault.error.startswith("ImportError"):
        return True
    return fault.is_unexplained and fault.cause is not None  # The cause is known to be a release.


def _is_between_packages(fault: Fault) -> bool:
    return fault.kind in ("built-for", "crash") or bool(fault.provider and fault.caller)
