"""Solving, reading the answer's wheels, and solving again without those that would fail."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpufix.install.screening.reader import Reader, Reading
from gpufix.install.screening.suspects import suspects
from gpufix.install.screening.verdicts import Surroundings, objections
from gpufix.model import Finding, Objection, Placement, Solution
from gpufix.solver.problem import Problem

#: How often one package may send the solver back.
_MAX_TRIES = 8

Solve = Callable[[Problem], Solution]


class _Review(NamedTuple):
    """One wheel of an answer, judged."""

    reading: Reading
    objections: Sequence[Objection]
    #: What could not be judged, as a clause.
    doubt: str | None

    @property
    def summary(self) -> str:
        return f"{self.reading.label} {self.objections[0].reason}"


class _Answer(NamedTuple):
    problem: Problem
    solution: Solution
    reviews: dict[str, _Review]
    #: For each package that sent the solver back, what was first held against it.
    causes: dict[str, _Review]


def screened(problem: Problem, solution: Solution, solve: Solve, reader: Reader) -> Solution:
    """An answer in which no wheel that could be read would fail; or the refusal that says why.

    A dependency may never be used, so one that has no better release only gets a warning.
    """
    answer = _Answer(problem, solution, _reviews(problem, solution, reader), {})
    asked, tried = {*problem.request.projects, *problem.request.wanted}, set[str]()
    while faulty := [n for n, each in answer.reviews.items() if each.objections and n not in tried]:
        name = faulty[0]
        tried.add(name)
        mended, failures = _mended(answer, name, solve, reader)
        if mended is None and name in asked:
            return Solution((), (_refusal(failures),))
        answer = mended or answer
    return _annotated(answer)


def _reviews(problem: Problem, solution: Solution, reader: Reader) -> dict[str, _Review]:
    reviews = {}
    for placement in solution.placements:
        readings = reader.read(suspects(problem, placement))
        here = Surroundings(problem.machine, problem.catalog, placement)
        if here.torch and any(map(_needs_torch_symbols, readings)):
            here = here._replace(torch_symbols=reader.torch_symbols(here.torch, placement))
        for each in readings:
            against = objections(each.name, each.release, each.code, here)
            reviews[each.name] = _Review(each, against, _doubt(each, here))
    return reviews


def _needs_torch_symbols(reading: Reading) -> bool:
    return any(file.torch_symbols for file in reading.code.files)


def _doubt(reading: Reading, here: Surroundings) -> str | None:
    if reading.gap and here.uses_cuda:
        return f"{reading.label}: {reading.gap}"
    if here.torch and here.torch_symbols is None and _needs_torch_symbols(reading):
        return f"{reading.label}: it links torch, and only a download shows {here.torch.label}"
    return None


def _mended(
    answer: _Answer, name: str, solve: Solve, reader: Reader
) -> tuple[_Answer | None, list[_Review]]:
    """The first answer in which a package passes, and its wheels that failed on the way."""
    failures = [answer.reviews[name]]
    causes = {**answer.causes, name: failures[0]}
    problem = answer.problem
    for _ in range(_MAX_TRIES):
        problem = _next_problem(problem, answer.problem, failures)
        solution = solve(problem)
        if not solution.placements:
            if problem.request.limits == answer.problem.request.limits:
                break
            continue  # No torch has its CUDA, but another of its releases may have torch's.
        reviews = _reviews(problem, solution, reader)
        review = reviews.get(name)
        if review and review.objections:
            failures.append(review)
        elif _is_evasion(name, review, failures[-1], solution):
            break
        else:
            return _Answer(problem, solution, reviews, causes), failures
    return None, failures


def _next_problem(last: Problem, first: Problem, failures: Sequence[_Review]) -> Problem:
    """Move torch to the wheel's CUDA, unless that has just been tried. Else drop the release."""
    name, limit = failures[-1].reading.name, failures[-1].objections[0].limit
    if limit and limit not in last.request.limits:
        return last.asking(limits=(*first.request.limits, limit))
    clauses = [first.request.constraints.get(name, "")]
    clauses += dict.fromkeys(f"!={each.reading.release}" for each in failures)
    specifier = ",".join(filter(None, clauses))
    return first.asking(constraints={**first.request.constraints, name: specifier})


def _is_evasion(name: str, review: _Review | None, failed: _Review, solution: Solution) -> bool:
    """Whether a release passes only because it has no wheel, or shows no GPU code."""
    if review is None:
        return any(name in placement.unbuilt for placement in solution.placements)
    # Where the last one took a download to judge, this one will get a download too.
    is_put_off = bool(review.reading.gap) and failed.reading.code.is_downloaded
    return not is_put_off and (bool(review.reading.gap) or not review.reading.code.files)


def _refusal(failures: Sequence[_Review]) -> Finding:
    first = failures[0]
    objection, name = first.objections[0], first.reading.name
    others = {each.reading.release: each.summary for each in failures[1:]}
    others.pop(first.reading.release, None)
    evidence = tuple(others.values())[:3]
    fix = objection.fix or f"do without {name}, or look for a build of it for this machine"
    if objection.id == "driver-too-old" and objection.needs:
        fix = f"use driver {objection.needs} or newer"
    return Finding(objection.id, "fail", first.summary, evidence, (fix,))


def _annotated(answer: _Answer) -> Solution:
    solution = answer.solution
    findings = [
        replace(_refusal([review]), status="warn")
        for review in answer.reviews.values()
        if review.objections
    ]
    if doubts := {name: each.doubt for name, each in answer.reviews.items() if each.doubt}:
        summary = f"the native code of {', '.join(doubts)} is unchecked, and may not fit"
        fix = "`gpufix fix` reads it before it installs, and `gpufix verify` afterwards"
        findings.append(Finding("unchecked", "warn", summary, tuple(doubts.values()), (fix,)))
    return replace(
        solution,
        placements=tuple(_held(placement, answer) for placement in solution.placements),
        findings=(*solution.findings, *findings),
        reasons=(*solution.reasons, *_reasons(answer)),
    )


def _held(placement: Placement, answer: _Answer) -> Placement:
    """Keep the installer to the releases that were chosen, and say which a download must settle."""
    pins = placement.pins or {}
    limits = [f"{name}=={pins[name]}" for name in answer.causes if name in pins]
    unjudged = {
        name: review.reading.key
        for name, review in answer.reviews.items()
        if name in pins and review.doubt and not review.objections
    }
    return replace(
        placement, limits=(*dict.fromkeys([*placement.limits, *limits]),), unjudged=unjudged
    )


def _reasons(answer: _Answer) -> Iterator[str]:
    for name, cause in answer.causes.items():
        failed, objection = cause.reading.release, cause.objections[0]
        chosen = answer.reviews[name].reading.release if name in answer.reviews else None
        if chosen == failed and objection.limit:
            yield f"torch is for CUDA {objection.limit.specifier[2:]}, as {name} {failed} is"
        elif chosen:
            yield f"{name} is held at {chosen}: {failed} {objection.reason}"
