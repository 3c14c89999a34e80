"""Which cure of a failed import to try next. Only the real import shows whether one has helped.

A cure that leads to another error is kept, and that error's cures are tried on top of it. One that
leaves the error as it was, or leads only to errors with no cure, gives way to its next best.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from gpufix.checks import Verdict
from gpufix.checks.imports.installed import ImportVerdict

#: What the plan for some faults is worth.
Worth = Literal["a try", "a last resort", "nothing"]


def subject_of(verdict: Verdict) -> str | None:
    """The package whose import failed. None for a verdict on anything else."""
    if not isinstance(verdict, ImportVerdict):
        return None
    return verdict.fault.involved[0].name if verdict.fault.involved else verdict.packages[0]


def with_relapses(planned: Sequence[Verdict], found: Sequence[Verdict]) -> list[Verdict]:
    """An import or a first use that was to be cured still fails, whatever its error now is."""
    cured = [each for verdict in planned for each in _for_each_package(verdict)]
    subjects = set(map(subject_of, cured))
    uses = {(subject_of(each), _first_use(each)) for each in cured if _first_use(each)}

    def is_relapse(verdict: ImportVerdict) -> bool:
        if verdict.is_whole:
            return subject_of(verdict) in subjects
        return (subject_of(verdict), _first_use(verdict)) in uses

    def judged(verdict: Verdict) -> Verdict:
        relapse = next(filter(is_relapse, _for_each_package(verdict)), None)
        return relapse.changed(status="fail") if relapse else verdict

    return list(map(judged, found))


def _for_each_package(verdict: Verdict) -> list[ImportVerdict]:
    """A verdict on several imports, with each of them as its subject in turn."""
    if not isinstance(verdict, ImportVerdict):
        return []
    return [replace(verdict, fault=fault) for fault in (verdict.fault, *verdict.alike)]


def _first_use(verdict: Verdict) -> str | None:
    return verdict.fault.first_use if isinstance(verdict, ImportVerdict) else None


def next_attempt(
    planned: Sequence[Verdict], failure: ImportVerdict, worth: Callable[[list[Verdict]], Worth]
) -> list[Verdict] | None:
    """The faults to plan for, now that the plan for `planned` has left this failure."""
    last_resort = None
    for attempt in _attempts(planned, failure):
        found = worth(attempt)
        if found == "a try":
            return attempt
        if found == "a last resort":
            last_resort = last_resort or attempt
    return last_resort


def without_cures_of(failure: Verdict, planned: Sequence[Verdict]) -> list[Verdict]:
    """What is left to plan for, once a failure is given up. What made its package import stays."""
    return [
        each
        for each in planned
        if subject_of(each) != subject_of(failure) or (_first_use(failure) and not _first_use(each))
    ]


def _attempts(planned: Sequence[Verdict], failure: ImportVerdict) -> Iterator[list[Verdict]]:
    subject = subject_of(failure)
    others = [each for each in planned if subject_of(each) != subject]
    own = [v for v in planned if isinstance(v, ImportVerdict) and subject_of(v) == subject]
    is_new = not any(_is_same(each, failure) for each in own)
    steps = [*own, failure] if is_new else own
    while steps:
        cures = steps.pop().cures
        for place, cure in enumerate(cures):
            yield [*others, *steps, replace(cure, cures=cures[place + 1 :])]


def _is_same(one: ImportVerdict, other: ImportVerdict) -> bool:
    def error(verdict: ImportVerdict) -> tuple[object, ...]:
        fault = verdict.fault
        return fault.kind, fault.wanted or fault.error, fault.caller and fault.caller.name

    return error(one) == error(other)
