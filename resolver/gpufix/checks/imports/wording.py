"""A fault as a finding."""

from __future__ import annotations

from gpufix.catalog.import_names import removed_in
from gpufix.checks.imports.faults import Fault
from gpufix.model import Finding

_LIBRARY_FIX = "install the system package that has it; no package from an index does"
_SLOW = "if it is only slow, as on a network filesystem, raise --timeout"


def finding_of(fault: Fault) -> Finding:
    """The failure, with the package at fault. Its fix holds only what no install can do."""
    id, summary, *fix = _words(fault)
    return Finding(id, "fail", summary, fault.evidence, tuple(fix))


def lacking(fault: Fault) -> str:
    """What is lacking, as a noun."""
    if fault.keyword:
        return f"the argument {fault.keyword} of {fault.wanted}"
    return fault.wanted


def _words(fault: Fault) -> tuple[str, ...]:
    """The finding's id, its summary, and the lines of its fix."""
    caller, cause = fault.caller or "the project", fault.cause
    if fault.kind == "built-for":
        id = "numpy-abi" if fault.wanted == "numpy" else "api-mismatch"
        return id, f"{caller} was built for another {fault.wanted} than {fault.provider}"
    if fault.provider:
        return "api-mismatch", f"{caller} uses {lacking(fault)}, which {fault.provider} lacks"
    if fault.kind == "package":
        return _missing_package(fault)
    if fault.kind == "python":
        return _missing_from_python(fault)
    if fault.kind == "library":
        summary = f"{caller} needs the library {fault.wanted}, which cannot be found"
        return "library-missing", summary, *(cause.fix if cause else [_LIBRARY_FIX])
    fails, moment = "does not import", "as it is imported"
    if fault.first_use:
        caller, fails, moment = fault.involved[0], "fails in use", "in use"
    if fault.requirement:
        return "dependency-conflict", f"{caller} {fails} without {fault.requirement}"
    if cause:
        return cause.id, f"{caller} {fails}: {cause.summary}", *cause.fix
    if fault.kind == "hang":
        return "hang", f"{caller} hangs {moment}", _SLOW
    if fault.kind == "crash":
        return "crash", f"{caller} crashes {moment}"
    return "operation-error" if fault.first_use else "import-error", f"{caller} {fails}"


def _missing_package(fault: Fault) -> tuple[str, ...]:
    summary = f"{fault.caller or 'the project'} imports {fault.wanted}, which is not installed"
    if fault.requirement:
        return "package-missing", summary
    fix = "find out which package has it, and install that; gpufix guesses no name on an index"
    return "package-missing", summary, fix


def _missing_from_python(fault: Fault) -> tuple[str, ...]:
    summary = f"{fault.caller or 'the project'} uses {fault.wanted}, which this Python lacks"
    if version := removed_in(fault.wanted):
        return "api-mismatch", summary, f"use a Python before {version}"
    if "." in fault.wanted:
        return "api-mismatch", summary, "use a Python of the time when that was written"
    return "library-missing", summary, "use a Python that has it, such as one of uv's or conda's"
