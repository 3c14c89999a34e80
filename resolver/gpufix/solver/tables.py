"""The answers that the matrices allow, the best first. With no index, that is the whole search."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from gpufix import accelerators
from gpufix.model import Build, Objection, Rule
from gpufix.model.limit import CUDA, Limit
from gpufix.model.package import CUDA_MAJORS
from gpufix.solver import candidates, compat, inventory
from gpufix.solver.candidates import Candidate
from gpufix.solver.evidence import Evidence
from gpufix.solver.options import CONFLICT, Options
from gpufix.solver.problem import Problem
from gpufix.solver.score import Runtime, Score, bound, score
from gpufix.versions import cuda_of, matches, ver

CLASH = "package-clash"


class Stack(NamedTuple):
    """A runtime, with a candidate on it for each package that must be there."""

    runtime: Runtime
    #: By the name that asks for each.
    picks: Mapping[str, Candidate]
    score: Score
    #: The packages that have no candidate on this runtime.
    lacking: tuple[str, ...] = ()
    #: What is against the runtime itself.
    objections: tuple[Objection, ...] = ()

    @property
    def fits(self) -> bool:
        """Whether the matrices have nothing against it."""
        is_blocked = any(each.blockers for each in self.picks.values())
        return not (is_blocked or self.lacking or self.objections)

    @property
    def builds(self) -> list[Build]:
        """The builds that are picked."""
        return [each.build for each in self.picks.values()]


class Tables:
    """A problem as far as the matrices, and the evidence so far, decide it."""

    def __init__(self, problem: Problem, evidence: Evidence) -> None:
        self.problem, self.evidence = problem, evidence
        #: The catalogued packages that the user asked for, and those that every answer holds.
        self.named = _named(problem)
        self.required = _required(problem, [*self.named, *evidence.users])
        self.options = Options(problem, evidence, self.named)
        self._stacks: dict[Runtime, Stack] = {}
        self._runtimes: dict[str | None, dict[Runtime, Score]] = {}

    @cached_property
    def frameworks(self) -> list[str]:
        """The required frameworks, by the names that ask for them."""
        known = self.problem.packages
        names = (known.roots(framework)[0] for framework in known.frameworks)
        return [name for name in names if name in self.required]

    @property
    def lead(self) -> str | None:
        """The framework that the other packages are chosen around."""
        return next(iter(self.frameworks), None)

    def runtimes(self, framework: str | None) -> dict[Runtime, Score]:
        """A framework's runtimes, each with the best score that it could reach."""
        if framework not in self._runtimes:
            self._runtimes[framework] = dict(self._find_runtimes(framework))
        return self._runtimes[framework]

    def _find_runtimes(self, framework: str | None) -> Iterator[tuple[Runtime, Score]]:
        if framework is None:
            majors = _cuda_majors(self.problem, next(iter(self.required), "torch"))
            yield from ((Runtime(None, major), Score()) for major in majors)
            return
        rows = candidates.listed(self.problem, framework)
        on_pypi = {(build.release, build.variant) for build in rows if build.origin == "pypi"}
        for host in self.options.offered(framework):
            runtime = Runtime(host, host.build.cuda_major)
            is_default = (host.build.release, host.build.variant) in on_pypi
            yield runtime, bound(self.problem, runtime, is_default)

    def stacks(self, framework: str | None) -> Iterator[Stack]:
        """The stacks that fit, the best first. Each is judged only when its turn could be next."""
        ready: list[tuple[Score, int, Stack]] = []
        bounds = sorted(self.runtimes(framework).items(), key=lambda pair: pair[1])
        for number, (runtime, best) in enumerate(bounds):
            while ready and ready[0][0] <= best:
                yield heapq.heappop(ready)[-1]
            if self._may_fit(runtime) and (stack := self.stack(framework, runtime)).fits:
                heapq.heappush(ready, (stack.score, number, stack))
        while ready:
            yield heapq.heappop(ready)[-1]

    def _may_fit(self, runtime: Runtime) -> bool:
        """Whether anything could go on a runtime. It is far quicker to tell than what would."""
        if any(self.broken_limits(runtime, self.options.limits)):
            return False
        return runtime.host is None or not self.options.judged(runtime.host).blockers

    def best(self, framework: str | None) -> Stack | None:
        """The best stack around a framework, if any fits."""
        return next(self.stacks(framework), None)

    def stack(self, framework: str | None, runtime: Runtime) -> Stack:
        """The best that the matrices can put on one of a framework's runtimes."""
        if runtime not in self._stacks:
            self._stacks[runtime] = self._find_stack(framework, runtime)
        return self._stacks[runtime]

    def _find_stack(self, framework: str | None, runtime: Runtime) -> Stack:
        picks = {framework: self.options.judged(runtime.host)} if framework and runtime.host else {}
        names, lacking = self._members(framework, runtime), []
        for name in names:
            if pick := self._pick(name, runtime, picks.values()):
                picks[name] = pick
                needed = (rule.needed.name for rule in self._needs([pick]))
                names += [
                    each for each in needed if each not in names and self.options.has_say(each)
                ]
            else:
                lacking.append(name)
        objections = (*self.broken_limits(runtime, self.options.limits), *self._clashes(runtime))
        return Stack(runtime, picks, self.score(framework, runtime, picks), (*lacking,), objections)

    def _members(self, framework: str | None, runtime: Runtime) -> list[str]:
        """The packages to choose on a runtime: the required ones, and those that must follow it."""
        names = self.following(runtime)
        if framework == self.lead:
            names = [*self.required, *names]
        if own_triton(runtime):
            names = [name for name in names if name != "triton"]
        return [n for n in dict.fromkeys(names) if n != framework and self.options.has_say(n)]

    def following(self, runtime: Runtime) -> list[str]:
        """The installed packages that have to be chosen anew, since their framework changes."""
        problem, host = self.problem, runtime.host
        if host is None or host.is_installed:
            return []
        names = []
        for name in filter(problem.is_catalogued, problem.environment.packages):
            package = problem.packages.get(name)
            if package.host != host.build.name or not self.options.has_say(name):
                continue
            can_stay = any(each.is_installed for each in self.options.fitting(name, runtime))
            if package.host_match or (problem.installed(package.host) and not can_stay):
                names.append(name)
        return names

    def _needs(self, picks: Iterable[Candidate]) -> Iterator[Rule]:
        for pick in picks:
            yield from compat.needs(pick.build, self.problem.machine, self.problem.catalog)

    def _pick(self, name: str, runtime: Runtime, others: Iterable[Candidate]) -> Candidate | None:
        """The preferred candidate that the other picks' needs allow."""
        if name in self.frameworks:
            guests = [self._as_guest(guest, runtime) for guest in self._guests[name]]
            return min(guests, key=lambda guest: bool(guest.blockers), default=None)
        needs = (rule.needed for rule in self._needs(others))
        specifier = ",".join(str(need.specifier) for need in needs if need.name == name)
        found = self.options.fitting(name, runtime)
        return next((each for each in found if matches(specifier, each.build.release)), None)

    @cached_property
    def _guests(self) -> dict[str, list[Candidate]]:
        """The builds of each framework but the first, in that framework's own order."""
        return {n: [stack.picks[n] for stack in self.stacks(n)] for n in self.frameworks[1:]}

    def _as_guest(self, guest: Candidate, runtime: Runtime) -> Candidate:
        """Another framework's build, as it would be in one environment with the runtime's."""
        is_shared = runtime.host and self.problem.request.one_env
        why = runtime.host and is_shared and clash(self.problem, runtime.host, guest)
        return guest.against([Objection(CLASH, guest.build.name, why)] if why else [])

    def _clashes(self, runtime: Runtime) -> Iterator[Objection]:
        for bystander in self.bystanders:
            yield from self._as_guest(bystander, runtime).objections

    @cached_property
    def bystanders(self) -> list[Candidate]:
        """The installed frameworks that nothing requires."""
        problem, known = self.problem, self.problem.packages
        names = (known.roots(framework)[0] for framework in known.frameworks)
        installed = filter(None, (problem.installed(n) for n in names if n not in self.frameworks))
        builds = (inventory.build_of(each, problem.machine, problem.catalog) for each in installed)
        return [Candidate(build, is_installed=True) for build in builds]

    def broken_limits(self, runtime: Runtime, limits: Iterable[Limit]) -> Iterator[Objection]:
        """The limits that a runtime breaks, by its framework's release or by its CUDA major."""
        host, major = runtime.host, runtime.cuda_major
        for limit in limits:
            if host and limit.name in self.problem.names_of(host.build.name):
                is_met = limit.allows_build(host.build)
            elif limit.name == CUDA:
                is_met = major is None or limit.allows(str(major))
            else:
                is_met = limit.name not in barred_wheels(self.problem, major)
            if not is_met:
                yield Objection(CONFLICT, limit.name, "", limit=limit)

    def score(
        self, framework: str | None, runtime: Runtime, picks: Mapping[str, Candidate]
    ) -> Score:
        """The score of these picks. A second framework has one of its own."""
        own = {n: pick for n, pick in picks.items() if n == framework or n not in self.frameworks}
        lags = {name: self._lag(name, own[name]) for name in self.named if name in own}
        return score(self.problem, runtime, self.runtimes(framework)[runtime], own, lags)

    def lagging(self, stack: Stack) -> list[str]:
        """The named packages that a stack holds back, or has only with a warning."""
        picks = ((name, stack.picks[name]) for name in self.named if name in stack.picks)
        return [name for name, pick in picks if self._lag(name, pick) or pick.is_demoted]

    def _lag(self, name: str, pick: Candidate) -> int:
        """How many releases that the machine could run are newer than a pick."""
        if pick.is_installed or pick.is_to_compile or self.problem.packages.get(name).is_in_step:
            return 0
        own, releases = ver(pick.build.release).release, set()
        for each in self.options.offered(name):
            release = ver(each.build.release).release
            if release <= own or release in releases or each.build.name != pick.build.name:
                continue
            if not (self.problem.is_late(each.build) or self.options.judged(each).blockers):
                releases.add(release)
        return len(releases)


def _named(problem: Problem) -> list[str]:
    """A request for a CPU twin also asks for the installed GPU twin, which serves for it."""
    known, names = problem.packages, list(problem.request.wanted)
    for name in problem.request.wanted:
        if known.get(name).accelerators == ("cpu",) and problem.accelerator(name) == "cuda":
            installed = (twin for twin in known.twins(name) if twin in problem.environment.packages)
            names += (twin for twin in installed if known.get(twin).gpu_only)
    return list(dict.fromkeys(map(known.neutral_name, names)))


def _required(problem: Problem, asked: Iterable[str]) -> list[str]:
    """Each package brings its host. An installed GPU framework has a say in the CUDA major."""
    known = problem.packages
    names = list(dict.fromkeys(map(known.neutral_name, asked)))
    for name in names:
        package = known.get(name)
        needed = (rule.needed.name for rule in problem.catalog.rules_for(name, "need"))
        hosts = (known.get(each).host for each in (name, *filter(problem.is_catalogued, needed)))
        names += [each for each in (*hosts, *package.implies) if each and each not in names]
    if not names or any(known.get(name).is_framework for name in names):
        return names
    installed = (problem.installed(known.roots(framework)[0]) for framework in known.frameworks)
    return names + [known.neutral_name(each.name) for each in installed if each and each.is_gpu][:1]


def _cuda_majors(problem: Problem, name: str) -> list[int | None]:
    """The CUDA majors that the driver runs and the request allows, the newest first."""
    if level := cuda_of(problem.variant(name) or ""):
        return [ver(level).major]
    if problem.accelerator(name) != "cuda":
        return [None]
    return [major for major in CUDA_MAJORS if major <= problem.driver_major] or [None]


def barred_wheels(problem: Problem, cuda_major: int | None) -> list[str]:
    """NVIDIA's wheels that would overwrite those of this CUDA major, or outrun the driver."""
    if cuda_major is None:
        return []
    known = problem.packages
    return [*known.shared_wheels(cuda_major), *known.wheels_beyond(problem.driver_major)]


def clash(problem: Problem, one: Candidate, other: Candidate) -> str | None:
    """Why two frameworks cannot share an environment. A repair has checked them side by side."""
    if problem.request.repair and one.is_installed and other.is_installed:
        return None
    return compat.clash(one.build, other.build, problem.machine, problem.catalog)


def own_triton(runtime: Runtime) -> str | None:
    """What triton is called beside a torch that brings its maker's own, such as triton-rocm."""
    names = accelerators.index_packages(runtime.host.build) if runtime.host else ()
    return next((name for name in names if "triton" in name and name != "triton"), None)
