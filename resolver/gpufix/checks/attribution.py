"""Attaching a run's failure to the file check that predicted it, so one cause is one failure."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from dataclasses import replace

from gpufix.checks.verdict import Verdict

#: What the files can show that stops a package anywhere, on the CPU only, and on a GPU only.
_STOPS_ANYTHING = (
    "library-missing",
    "library-conflict",
    "extension-mismatch",
    "package-broken",
    "dependency-conflict",
    "glibc-too-old",
    "cpu-no-avx",
    "known-issue",
)
_STOPS_THE_CPU = (*_STOPS_ANYTHING, "numpy-abi")
_STOPS_A_GPU = (*_STOPS_ANYTHING, "driver-too-old", "arch-unsupported", "scatter-device-guard")
#: Failures that no fault of the install accounts for.
_NOT_THE_INSTALL = (
    "out-of-memory",
    "disk-full",
    "fabric-manager",
    "driver-library-mismatch",
    "gpu-lost",
    "hang",
    "unchecked",
)
#: Failures that have no cause of their own, and the warnings that can then be taken for it.
_UNEXPLAINED = ("operation-error", "wrong-result")
_MAY_BREAK_OPERATIONS = ("known-issue", "arch-unsupported")


def with_failure(verdicts: list[Verdict], failure: Verdict, on_gpu: bool) -> list[Verdict]:
    """The verdicts, with a run's failure as evidence for its cause, or else as one more of them."""
    causes = [verdict for verdict in verdicts if _explains(verdict, failure, on_gpu)]
    if not causes:
        return [*verdicts, failure]
    # A failure is a likelier cause than a warning, and one of the same kind than any other.
    cause = min(causes, key=lambda each: (not each.failed, each.finding.id != failure.finding.id))
    confirmed = cause.changed(status="fail").with_evidence(failure.finding.evidence)
    confirmed = replace(confirmed, disproved_by=None)
    if not cause.failed and cause.curable and not cause.install:
        confirmed = replace(confirmed, replace=failure.replace or "fails here")
    return [confirmed if verdict is cause else verdict for verdict in verdicts]


def _explains(verdict: Verdict, failure: Verdict, on_gpu: bool) -> bool:
    predicted, seen = verdict.finding, failure.finding
    if predicted.status not in ("fail", "warn") or failure.packages[0] not in verdict.packages:
        return False
    if predicted.id == seen.id:
        return True
    if seen.id in _NOT_THE_INSTALL or predicted.id not in (
        _STOPS_A_GPU if on_gpu else _STOPS_THE_CPU
    ):
        return False
    if not verdict.failed:
        return seen.id in _UNEXPLAINED and predicted.id in _MAY_BREAK_OPERATIONS
    # A library that is opened only for a GPU, and comes from no wheel, cannot stop the CPU.
    is_only_for_gpu = verdict.disproved_by == "gpu" and not verdict.curable
    return on_gpu or not is_only_for_gpu


def without_disproved(
    verdicts: list[Verdict], name: str, proved: set[str], loaded: Collection[str]
) -> list[Verdict]:
    """Turn into warnings the failures that a run has put to the test, and has got past.

    `loaded` are the paths of the libraries that it had loaded.
    """
    result = []
    for verdict in verdicts:
        is_tested = verdict.disproved_by in proved and _has_loaded(verdict.libraries, loaded)
        if verdict.failed and verdict.packages == (name,) and is_tested:
            warning = verdict.changed(status="warn")
            verdict = warning.with_evidence(["yet the operations that were tried work"])
        result.append(verdict)
    return result


def _has_loaded(names: Iterable[str], paths: Collection[str]) -> bool:
    """The file that serves for libcudnn.so.9 may be called libcudnn.so.9.1.0."""
    files = [os.path.basename(path) for path in paths]
    return all(any(file.startswith(name) for file in files) for name in names)
