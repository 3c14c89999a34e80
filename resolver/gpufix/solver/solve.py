"""The one solver, from a problem to its solution, for `resolve`, `fix`, `lock` and each cure."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gpufix import accelerators
from gpufix.model import Finding, Loser, Solution
from gpufix.model.dependencies import Conflict, Dependencies, Graph
from gpufix.model.limit import Limit
from gpufix.solver import (
    environments,
    evidence,
    held_back,
    obstacles,
    overrides,
    refusals,
    remedies,
    surveys,
)
from gpufix.solver.choices import Choice
from gpufix.solver.concessions import concessions
from gpufix.solver.environments import Part
from gpufix.solver.evidence import Evidence
from gpufix.solver.index import Index
from gpufix.solver.obstacles import Refused
from gpufix.solver.operations import Diff
from gpufix.solver.problem import Problem
from gpufix.solver.refusals import NoAnswer
from gpufix.solver.score import Runtime
from gpufix.solver.search import Resolution, Search, needs_index
from gpufix.solver.surveys import Survey
from gpufix.solver.tables import Tables
from gpufix.solver.warnings import warnings

#: One that is solved at all takes about five.
_QUERIES_FOR_ADVICE = 16


class _Answer(NamedTuple):
    """One environment's part of the request, solved."""

    part: Part
    resolution: Resolution
    survey: Survey | None


def solve(problem: Problem, dependencies: Callable[[], Dependencies] | None = None) -> Solution:
    """The builds and versions that meet a request, or the finding that says why none do.

    `dependencies` is called only if the matrices cannot answer alone. Without it, they have to.
    Raises SourceError if it cannot read its index.
    """
    problem = _as_asked(problem)
    if any(finding.failed for finding in problem.machine.findings):
        return Solution((), problem.machine.findings)
    known = (*problem.machine.findings, *problem.catalog.findings, *problem.request.findings)
    index = Index(problem, dependencies) if dependencies else None
    try:
        solution = _solution(problem, index)
    except Refused as refused:
        solution = _offering(refused.finding, _overrides(problem, (), index))
    except NoAnswer as failure:
        solution = _refused(problem, failure, index)
    if problem.request.skips_vendor_sites:
        solution = _saying(solution, "GPUFIX_NO_VENDOR_SITES leaves out the vendors' own builds")
    return replace(solution, findings=tuple(dict.fromkeys((*known, *solution.findings))))


def _saying(solution: Solution, fact: str) -> Solution:
    """With one more reason for the answer, or more evidence for the refusal."""
    if solution.placements:
        return replace(solution, reasons=(*solution.reasons, fact))
    *notes, refusal = solution.findings
    return replace(
        solution, findings=(*notes, replace(refusal, evidence=(*refusal.evidence, fact)))
    )


def _as_asked(problem: Problem) -> Problem:
    """The machine as the variants use it. Its faults do not stop a request for the CPU alone."""
    machine, request = problem.machine, problem.request
    for variant in sorted({*request.variants.values()}):
        machine = accelerators.for_variant_on(machine, variant, problem.catalog)
    problem = problem.asking(variants={**request.default_variants, **request.variants})
    if {problem.variant(name) for name in request.wanted or ["torch"]} == {"cpu"}:
        faults = (replace(f, status="warn") if f.failed else f for f in machine.findings)
        machine = replace(machine, findings=tuple(faults))
    return replace(problem, machine=machine)


def _solution(problem: Problem, index: Index | None) -> Solution:
    """Raises Refused or NoAnswer."""
    environment = problem.environment
    if problem.request.conda and environment.python and not environment.is_conda:
        return _elsewhere(problem, index, "is not in a conda environment")
    answers, notes, lines = _decide(problem, index)
    placements, findings, losers = [], list(notes), list[Loser]()
    for part, resolution, survey in answers:
        diff = Diff(resolution)
        placements.append(diff.placement(part.name, part.is_new))
        findings += warnings(resolution, diff, placements[-1], index)
        choices = list(_choices(resolution))
        lines += held_back.why_dated(resolution)
        lines += held_back.why_present(resolution)
        lines += [line for choice in choices for line in choice.lines()]
        lines += held_back.why_held(resolution, index, survey.graph if survey else Graph())
        if problem.request.lists_losers:
            losers += [loser for choice in choices for loser in choice.losers()]
            losers += held_back.losers(resolution)
    if environment.externally_managed and any(p.existing and not p.is_met for p in placements):
        return _elsewhere(problem, index, "belongs to the system's package manager")
    return Solution(tuple(placements), tuple(findings), tuple(lines), tuple(losers))


def _elsewhere(problem: Problem, index: Index | None, why: str) -> Solution:
    """The answer for a target that the commands must leave alone."""
    solution = _solution(problem.fresh(), index)
    summary = f"{problem.environment.python} {why}, so the commands make a new environment"
    return replace(
        solution,
        placements=tuple(replace(each, existing=None) for each in solution.placements),
        findings=(Finding("new-environment", "warn", summary), *solution.findings),
    )


def _decide(
    problem: Problem, index: Index | None
) -> tuple[list[_Answer], Sequence[Finding], list[str]]:
    """Each environment's answer, with the warnings and the reasons that are about them all."""
    try:
        return _as_stated(problem, index)
    except NoAnswer as failure:
        for lesser, said in concessions(problem, bool(failure.tables.lead)):
            with contextlib.suppress(NoAnswer, Refused):
                answers, notes, lines = _as_stated(lesser, index)
                return answers, [*notes, *said], lines
        raise


def _as_stated(
    problem: Problem, index: Index | None
) -> tuple[list[_Answer], Sequence[Finding], list[str]]:
    tables, survey = _read(problem, index)
    graph = survey.graph if survey else Graph()
    is_for_gpu = tables.required or any(map(problem.packages.cuda_major_of, graph.versions))
    is_known = problem.request.projects & problem.packages.applications.keys()
    if not (is_for_gpu or is_known or problem.is_for_gpu or _has_faults(problem)):
        if survey and isinstance(survey.outcome, Conflict):
            raise NoAnswer(tables, survey)
        if not problem.defaults:
            raise Refused(obstacles.no_gpu_package(problem))
        answers, notes, _ = _decide(
            problem.asking(wanted=dict.fromkeys(problem.defaults, "")), index
        )
        names = ", ".join(problem.defaults)
        return (
            answers,
            notes,
            [f"the project is not known to need a GPU package, so {names} is added"],
        )
    try:
        parts, notes = environments.arrange(tables, graph)
    except NoAnswer:  # Another release of a package may have other limits, which the search sees.
        if survey is None:
            raise
        blank = Evidence(dict.fromkeys(tables.frameworks, ()), newest=survey.newest)
        parts, notes = environments.arrange(Tables(problem, blank), graph)
    answers = []
    for part in parts:
        own = (tables, survey) if part.problem is problem else _read(part.problem, index)
        answers.append(_Answer(part, _search(*own, index), own[1]))
    return answers, notes, []


def _has_faults(problem: Problem) -> bool:
    """Whether it is a repair of something that `verify` has found, which may be any package."""
    marks = (each.lacks or each.broken for each in problem.environment.packages.values())
    return problem.request.repair and bool(problem.environment.damaged or any(marks))


def _read(problem: Problem, index: Index | None) -> tuple[Tables, Survey | None]:
    """The tables, with what the index shows of the requirements if it has to be asked."""
    tables = Tables(problem, Evidence())
    obstacles.check(tables)
    if index is None:
        likely = evidence.from_matrices(problem)
        limited = Tables(problem, likely)
        return limited if likely.limits and limited.best(limited.lead) else tables, None
    if not needs_index(problem, tables.required):
        return tables, None
    environments.arrange(tables, Graph())  # What the matrices refuse needs no index.
    survey = surveys.survey(problem, index)
    tables = Tables(
        problem, evidence.from_graph(problem, survey.graph, survey.newest, index, False)
    )
    obstacles.check(tables)
    return tables, survey


def _search(tables: Tables, survey: Survey | None, index: Index | None) -> Resolution:
    """Raises NoAnswer. A framework that turns up only in the answer starts the search anew."""
    search = Search(tables.problem, index, survey)
    resolution = search.run(tables)
    if resolution is None:
        raise NoAnswer(search.with_all_limits(tables), survey, search.rejected)
    known, graph = tables.problem.packages, resolution.graph or Graph()
    found = {known.neutral_name(name) for name in graph.versions if known.get(name).is_framework}
    if late := found - {*resolution.tables.frameworks}:
        wanted = {**dict.fromkeys(sorted(late), ""), **tables.problem.request.wanted}
        return _search(*_read(tables.problem.asking(wanted=wanted, one_env=True), index), index)
    return resolution


def _choices(resolution: Resolution) -> Iterator[Choice]:
    tables, stack = resolution.tables, resolution.stack
    for name in tables.frameworks:
        host = stack.picks[name]._replace(objections=())
        yield Choice(tables, name, Runtime(host, host.build.cuda_major), resolution.rejected)


def _versions(problem: Problem, index: Index | None) -> Mapping[str, str] | None:
    """The release of each package in a problem's answer, if it has one."""
    try:
        answers = _decide(problem, index)[0]
    except (Refused, NoAnswer):
        return None
    found: dict[str, str] = {}
    for _, resolution, _ in answers:
        found.update((resolution.graph or Graph()).versions)
        for name, pick in resolution.stack.picks.items():
            found.update(dict.fromkeys([name, pick.build.name], pick.build.release))
    return found


def _versions_soon(problem: Problem, index: Index | None) -> Mapping[str, str] | None:
    """The same for a mere suggestion, which is not worth a search of every runtime."""
    with index.rationed(_QUERIES_FOR_ADVICE) if index else contextlib.nullcontext():
        return _versions(problem, index)
    return None


def _overrides(problem: Problem, limits: Iterable[Limit], index: Index | None) -> Sequence[str]:
    return overrides.smallest(problem, limits, index, partial(_versions, index=index))


def _offering(refusal: Finding, lines: Sequence[str]) -> Solution:
    """A refusal, with the overrides that would lift it."""
    if lines:
        options = " ".join(f"--override {line}" for line in lines)
        fix = f"set the pin{'s' * (len(lines) > 1)} aside with {options}"
        refusal = replace(refusal, fix=(fix, *refusal.fix))
    return Solution((), (refusal,), overrides=tuple(lines))


def _refused(problem: Problem, failure: NoAnswer, index: Index | None) -> Solution:
    finding, parties = refusals.refusal(failure, index)
    lines = _overrides(problem, failure.tables.options.limits, index)
    if not lines:
        versions = partial(_versions_soon, index=index)
        changes = remedies.loosenings(problem, list(dict.fromkeys(parties)), versions)
        finding = replace(finding, fix=(*changes, *finding.fix))
    losers: list[Loser] = []
    if failure.framework and problem.request.lists_losers:
        losers += Choice(failure.tables, failure.framework, None, failure.rejected).losers()
    return replace(_offering(finding, lines), losers=tuple(losers))
