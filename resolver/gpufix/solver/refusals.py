"""When the search finds nothing: the one constraint that stands in the way."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpufix.model import Build, Finding
from gpufix.model.dependencies import Conflict
from gpufix.model.limit import Limit
from gpufix.solver import candidates, causes, obstacles, residents, surveys, wording
from gpufix.solver.causes import MISSING, Reason
from gpufix.solver.index import Index
from gpufix.solver.options import CONFLICT, GUESSED
from gpufix.solver.problem import Problem
from gpufix.solver.remedies import remedies
from gpufix.solver.score import Runtime
from gpufix.solver.surveys import Survey
from gpufix.solver.tables import CLASH, Stack, Tables
from gpufix.versions import ver


@dataclass
class NoAnswer(Exception):
    """The search found nothing. It holds what was learnt on the way."""

    tables: Tables
    survey: Survey | None = None
    rejected: Mapping[Runtime, Conflict | Limit] = field(default_factory=dict)

    @property
    def framework(self) -> str | None:
        """The framework that has no build: a second one by itself, or else the first."""
        tables = self.tables
        return next((name for name in tables.frameworks[1:] if not tables.best(name)), tables.lead)


class Refusal(NamedTuple):
    """The finding, and for a conflict the packages that have a part in it."""

    finding: Finding
    parties: Sequence[str] = ()


class _Judged(NamedTuple):
    stack: Stack
    reasons: list[Reason]

    @property
    def main(self) -> Reason:
        """The reason that is hardest to lift. Among those alike, the Python is listed first."""
        hardest = max(self.reasons, key=lambda each: each.hardness)
        return [r for r in self.reasons if (r.id, r.name) == (hardest.id, hardest.name)][-1]


def refusal(failure: NoAnswer, index: Index | None) -> Refusal:
    """Why there is no answer, with the changes that would help where the matrices can tell."""
    tables = failure.tables
    for finding in itertools.chain(_uncompilable(tables), _unrunnable(tables)):
        return Refusal(finding)
    if index is None or not tables.best(failure.framework):
        return by_matrices(tables, failure.framework)
    return _by_index(failure, index)


def _uncompilable(tables: Tables) -> Iterator[Finding]:
    """The refusal of each named package whose very source leaves one of the GPUs out."""
    problem = tables.problem
    for name in tables.named:
        why = problem.catalog.recipes.gpu_obstacle(name, problem.machine)
        if why and problem.accelerator(name) == "cuda" and not tables.options.can_run(name):
            fix = f"do without {name}, or use another GPU"
            yield Finding("arch-unsupported", "fail", f"{name} {why}", fix=(fix,))


def _unrunnable(tables: Tables) -> Iterator[Finding]:
    """The refusal of each named package that has no build for the machine, on any runtime."""
    problem, options = tables.problem, tables.options
    for name in tables.named:
        package = problem.packages.get(name)
        if (
            package.is_in_step
            or package.is_compiled
            or not options.has_say(name)
            or options.can_run(name)
        ):
            continue
        found = [options.judged(each) for each in options.offered(name)]
        reasons = [Reason(o.id, name, each.build, o) for each in found for o in each.blockers]
        fixes = (*remedies(tables, name, reasons), *_other_systems(problem, name))
        asked = problem.request.line_of(name)
        if not found:
            summary = f"{asked} has no GPU build for {problem.machine.platform}"
            yield Finding("no-matching-wheel", "fail", summary, fix=fixes)
            continue
        closest = min(found, key=lambda each: len(each.blockers))
        main, *rest = closest.blockers
        summary = f"no build of {asked} fits: the closest, {closest.build.label}, {main.reason}"
        also = tuple(f"also, it {each.reason}" for each in rest)
        own = (each.fix for each in closest.blockers if each.fix)
        yield Finding(main.id, "fail", summary, also, (*own, *fixes))


def _other_systems(problem: Problem, name: str) -> Iterator[str]:
    if problem.machine.os != "linux":
        yield "use Linux, or WSL2 on Windows"
    if name in problem.request.extras and not problem.packages.get(name).gpu_only:
        yield f"ask for plain {name}, which can run on the CPU"


def by_matrices(tables: Tables, framework: str | None) -> Refusal:
    """The refusal where no stack around a framework fits."""
    problem, asked = tables.problem, _asked(tables, framework)
    against = _judged_stacks(tables, framework)
    if framework and (guarded := problem.guarded(framework)):
        summary = f"no GPU is in sight, and {asked} would replace the installed {guarded.label}"
        fix = ("give --cpu to replace it with a CPU build", obstacles.DESCRIBE)
        return Refusal(Finding("no-devices", "fail", summary, _evidence(problem, against), fix))
    if not against:
        return Refusal(_nothing_on_offer(tables, framework or tables.required[0], asked))
    closest = min(against, key=lambda each: causes.remoteness(each.reasons))
    if closest.main.id == CLASH:
        return Refusal(_no_sharing(closest.main))
    if closest.main.id == CONFLICT or framework is None:
        return _conflict(tables, *closest, asked)
    return Refusal(_no_build_fits(tables, framework, closest, against))


def _judged_stacks(tables: Tables, framework: str | None) -> list[_Judged]:
    """The best first. If the machine runs no build of the framework, nothing else is the cause."""
    stacks = [tables.stack(framework, runtime) for runtime in tables.runtimes(framework)]
    can_run = framework is None or tables.options.can_run(framework)
    judged = []
    for stack in sorted(stacks, key=lambda stack: stack.score):
        reasons = causes.reasons_against(tables, stack)
        judged.append(_Judged(stack, [r for r in reasons if can_run or r.build == stack.builds[0]]))
    return judged


def _no_build_fits(
    tables: Tables, framework: str, closest: _Judged, against: Sequence[_Judged]
) -> Finding:
    problem, (stack, reasons), main = tables.problem, closest, closest.main
    host = stack.builds[0]
    fixes = [each.objection.fix for each in reasons if each.objection and each.objection.fix]
    if main.id == GUESSED:
        fixes.append(f"to try it, pin it: {host.name}=={host.release}")
    fixes += remedies(tables, framework, [reason for each in against for reason in each.reasons])
    limits = [str(each) for each in tables.options.limits if each.name == host.name]
    why = wording.why(problem, stack.runtime, main).predicate
    also = (wording.why(problem, stack.runtime, each).predicate for each in reasons)
    summary = f"no build of {_asked(tables, framework)} fits: the closest, {host.label}, {why}"
    more = [f"also, it {text}" for text in dict.fromkeys(also) if text != why]
    evidence = (*more, *_evidence(problem, _other_variants(host, against), why), *limits[:2])
    id = "wrong-vendor" if _is_other_makers(problem, stack, main) else wording.public_id(main.id)
    return Finding(id, "fail", summary, evidence, tuple(dict.fromkeys(fixes)))


def _other_variants(host: Build, against: Sequence[_Judged]) -> list[_Judged]:
    """The best stack of each other variant of a build's release, the oldest CUDA first."""
    variants: dict[str, _Judged] = {}
    for each in against:
        if each.stack.builds[0].release == host.release:
            variants.setdefault(each.stack.builds[0].variant, each)
    del variants[host.variant]
    return sorted(variants.values(), key=lambda each: ver(each.stack.builds[0].cuda or "0"))


def _nothing_on_offer(tables: Tables, subject: str, asked: str) -> Finding:
    problem = tables.problem
    what = f"{problem.kind(subject)} build of {asked} for {problem.machine.platform}"
    summary = f"the matrices have no {what}"
    anywhere = problem.asking(absent=frozenset(), skips_vendor_sites=False)
    if candidates.offered(anywhere, subject, None, None):
        summary = f"no {what} is to be had where gpufix may look"
    return Finding("no-matching-wheel", "fail", summary, fix=(*remedies(tables, subject, ()),))


def _evidence(problem: Problem, against: Sequence[_Judged], said: str = "") -> tuple[str, ...]:
    """Each build's main obstacle, unless it has been `said`. Builds that share one share a line."""
    labels: dict[str, list[str]] = {}
    for each in (each for each in against if each.reasons):
        why = wording.why(problem, each.stack.runtime, each.main)
        labels.setdefault(why.predicate, []).append(each.stack.builds[0].label)
    return tuple(
        f"{first} {why}" + (f", as with {wording.in_words(rest)}" if rest else "")
        for why, (first, *rest) in labels.items()
        if why != said
    )


def _asked(tables: Tables, framework: str | None) -> str:
    problem = tables.problem
    family = problem.packages.get(framework).framework if framework else None
    names = [
        n for n in problem.request.wanted if family in (None, problem.packages.get(n).framework)
    ]
    return " + ".join(map(problem.request.line_of, names)) or framework or "the requirements"


def _is_other_makers(problem: Problem, stack: Stack, reason: Reason) -> bool:
    """Whether the package at fault has no build at all for the host's maker."""
    is_gpu_only = problem.packages.get(reason.name).gpu_only
    maker = problem.machine.accelerator if is_gpu_only else stack.builds[0].accelerator
    if reason.id != MISSING or maker in ("cuda", "cpu"):
        return False
    rows = problem.catalog.builds(reason.name, problem.machine.platform, maker)
    return all(build.accelerator != maker for build in rows)


def _no_sharing(reason: Reason) -> Finding:
    return Finding(
        CLASH,
        "fail",
        "no GPU torch and GPU Paddle that fit this machine can share an environment",
        (reason.objection.reason,) if reason.objection else (),
        (
            "drop --one-env, for an environment each",
            "for one environment, put either on the CPU: --variant paddlepaddle=cpu or torch=cpu",
        ),
    )


def _conflict(tables: Tables, stack: Stack, reasons: Sequence[Reason], asked: str) -> Refusal:
    problem, runtime = tables.problem, stack.runtime
    conflicts = [each for each in reasons if each.id == CONFLICT] or reasons
    conflicts = sorted(conflicts, key=lambda each: each.name != tables.lead)
    cause = ", and ".join(
        dict.fromkeys(wording.why(problem, runtime, r).clause for r in conflicts[:2])
    )
    limits = [each.limit for each in conflicts if each.limit]
    if any(each.name in problem.packages.wheels_beyond(problem.driver_major) for each in limits):
        return Refusal(Finding("driver-too-old", "fail", cause))
    parties = [
        *filter(None, [tables.lead]),
        *(r.name for r in conflicts),
        *(each.user for each in limits),
    ]
    if tables.lead is None:
        return Refusal(
            Finding(CONFLICT, "fail", f"no CUDA major suits {asked}: {cause}"),
            [*parties, *tables.named],
        )
    subject = tables.lead + problem.specifier(tables.lead)
    if not problem.is_pinned(tables.lead):
        subject = f"every build of {subject} that fits the machine"
    summary = f"{subject} conflicts with the other requirements: {cause}"
    return Refusal(Finding(CONFLICT, "fail", summary), parties)


def _by_index(failure: NoAnswer, index: Index) -> Refusal:
    """The refusal where the matrices allow a stack, and the requirements do not."""
    tables, problem = failure.tables, failure.tables.problem
    stack, newest = tables.best(tables.lead), failure.survey.newest if failure.survey else {}
    for name, line in surveys.named_lines(problem).items():
        if name not in newest and name not in problem.environment.packages:
            return Refusal(_absent(tables, line))
    builds = stack.builds if stack else []
    moved = residents.refusing(problem, builds)
    releases = {**newest, **index.newest(moved)}
    releases.update({b.name: b.release for b in builds if b.origin == "pypi" or b.name in newest})
    limits = causes.declared_by(problem, releases, index, stack)
    rejection = failure.rejected.get(stack.runtime) if stack else None
    limits += [rejection] if isinstance(rejection, Limit) else []
    # What conflicts before any build is chosen is not the fault of these builds.
    is_early = failure.survey is not None and isinstance(failure.survey.outcome, Conflict)
    versions = {} if is_early else {build.name: build.version for build in builds}
    if unmet := next(causes.unmet(problem, limits, versions, index), None):
        return _unmet(problem, unmet)
    outcomes = (failure.survey and failure.survey.outcome, rejection)
    conflict = next((each for each in outcomes if isinstance(each, Conflict)), Conflict())
    summary = f"the requirements exclude each other: {wording.quoted(conflict)}"
    return Refusal(
        Finding(CONFLICT, "fail", summary),
        [*tables.named, *newest, *moved, *problem.request.constraints],
    )


def _absent(tables: Tables, line: str) -> Finding:
    """A bare name may be a misspelt GPU package."""
    problem = tables.problem
    if not tables.required and line in problem.request.projects:
        return obstacles.no_gpu_package(problem)
    target = f"Python {problem.machine.python} on {problem.machine.platform}"
    fix = "check its name and version; --offline answers without the index"
    return Finding("no-matching-wheel", "fail", f"the index has no {line} for {target}", fix=(fix,))


def _unmet(problem: Problem, unmet: causes.Unmet) -> Refusal:
    limit, cause = unmet.limit, wording.unmet_words(problem, unmet)
    if unmet.against == "index":
        fix = f"ask for another release of {limit.user}, or add an index that has {limit.name}"
        return Refusal(Finding("no-matching-wheel", "fail", cause, fix=(fix,)))
    if unmet.against == "driver":
        return Refusal(Finding("driver-too-old", "fail", cause))
    parties = [
        limit.name,
        limit.user,
        *([unmet.against.user] if isinstance(unmet.against, Limit) else []),
    ]
    return Refusal(
        Finding(CONFLICT, "fail", f"the requirements exclude each other: {cause}"), parties
    )
