"""The Pythons that a project's files ask for, against the one that it is resolved for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpufix.errors import InputError
from gpufix.inputs.lines import Line, check_text
from gpufix.model import Finding, Machine
from gpufix.versions import ver

#: The minor releases of Python 3 that gpufix can be asked about.
_MINORS = range(7, 30)


def python_findings(lines: Iterable[Line], machine: Machine) -> list[Finding]:
    """A failure for each range that excludes the target's Python; for conda's, a warning."""
    findings = []
    for line in lines:
        if allows(line, machine.python, machine.python_full):
            continue
        nearest = nearest_python([line], machine.python)
        fix = (f"give --python {nearest}, or the interpreter of such an environment",)
        here = machine.python_full or machine.python
        summary = f"{line.file} is for Python {line.text}, and the target has {here}"
        status: Literal["fail", "warn"] = "fail" if line.kind == "python" else "warn"
        findings.append(Finding("dependency-conflict", status, summary, fix=fix if nearest else ()))
    return findings


def nearest_python(lines: Iterable[Line], python: str) -> str | None:
    """The minor release nearest to `python` that the lines allow. It may be `python` itself."""
    ranges = [line for line in lines if line.kind in ("python", "made-with")]
    own = ver(python.rstrip("t")).minor
    by_distance = [f"3.{minor}" for minor in sorted(_MINORS, key=lambda minor: abs(minor - own))]
    allowed = (each for each in by_distance if all(allows(line, each) for line in ranges))
    return next(allowed, None)


def allows(line: Line, python: str, python_full: str | None = None) -> bool:
    """With no patch level known, it is enough that some patch level would do."""
    check_text(line.text)
    try:
        ranges = [SpecifierSet(text) for text in line.text.split("||")]
    except InvalidSpecifier:
        raise InputError(f"{line.where}{line.text[:80]!r} is not a range of Pythons") from None
    if python_full:
        return any(each.contains(python_full, prereleases=True) for each in ranges)
    return any(not (each & f"=={python.rstrip('t')}.*").is_unsatisfiable() for each in ranges)
