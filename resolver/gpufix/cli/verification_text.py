"""A verification as text, which fits on a screen unless much is wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpufix.checks.verdict import listed
from gpufix.model import Finding, Verification

#: With more lines than this, the checks that call for nothing are folded.
_SCREEN = 20
_NAMED = 6
#: What needs doing comes last, where a terminal leaves it in sight.
_ORDER = ("pass", "skip", "warn", "fail")
_WORDS = {"fail": "failed", "warn": "warned", "skip": "not checked", "pass": "passed"}


def shown_findings(result: Verification, is_whole: bool) -> list[Finding]:
    """The findings in their order. Unless `is_whole`, a long list of passes and skips is folded."""
    findings = sorted(result.findings, key=lambda each: _ORDER.index(each.status))
    if is_whole or len(findings) <= _SCREEN:
        return findings
    kinds: dict[tuple[str, str], list[Finding]] = {}
    rest = []
    for finding in findings:
        if finding.status in ("pass", "skip") and finding.packages:
            kinds.setdefault((finding.status, finding.id), []).append(finding)
        else:
            rest.append(finding)
    folded = [*map(_folded, kinds.values()), *rest]
    return sorted(folded, key=lambda each: _ORDER.index(each.status))


def _folded(findings: Sequence[Finding]) -> Finding:
    if len(findings) == 1:
        return findings[0]
    names = dict.fromkeys(name for finding in findings for name in finding.packages)
    return replace(findings[0], summary=f"for {listed(names, _NAMED)}", evidence=(), fix=())


def package_line(result: Verification, is_whole: bool) -> str:
    """The GPU packages, of which a long list is cut short."""
    labels = [build.label for build in result.packages]
    if is_whole or len(labels) <= _NAMED + 1:
        return f"packages: {', '.join(labels)}"
    return f"packages: {listed(labels, _NAMED)}"


def unchecked_packages(result: Verification) -> list[str]:
    """The packages of which nothing was found out, since every check of them was skipped."""
    skipped = (n for each in result.findings if each.status == "skip" for n in each.packages)
    judged = {n for each in result.findings if each.status != "skip" for n in each.packages}
    return [name for name in dict.fromkeys(skipped) if name not in judged]


def result_lines(result: Verification) -> Iterator[str]:
    """How many checks ended in each way, and which packages had none."""
    counts = Counter[str](finding.status for finding in result.findings)
    totals = (f"{counts[status]} {word}" for status, word in _WORDS.items() if counts[status])
    yield f"result:   {', '.join(totals)}"
    if names := unchecked_packages(result):
        yield f"          nothing could be checked of {listed(names, 2 * _NAMED)}"
