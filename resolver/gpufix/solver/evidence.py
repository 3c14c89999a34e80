"""What the requirements turn out to need of the catalogued packages, as their metadata shows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix.model import Build
from gpufix.model.dependencies import Declared, Dependencies, Graph
from gpufix.model.limit import Limit
from gpufix.model.package import Ceiling
from gpufix.solver import compat
from gpufix.solver.problem import Problem
from gpufix.versions import has_ceiling, matches, satisfiable, ver


@dataclass(frozen=True)
class Evidence:
    """What is known beyond the request's own words. With no index, that is little."""

    #: Each catalogued package that the request leads to -> the packages that require it.
    users: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The versions that an answer is to have of some other packages, and their limits.
    held: Mapping[str, str] = field(default_factory=dict)
    limits: tuple[Limit, ...] = ()
    #: The newest release on the index that the request allows, for the packages that it names.
    newest: Mapping[str, str] = field(default_factory=dict)
    #: Releases that turned up in a solution. Those beyond the matrices become candidates.
    seen: Mapping[str, str] = field(default_factory=dict)
    #: The dependencies that are left as their users pin them, whatever the matrices say.
    waived: frozenset[str] = frozenset()


def from_matrices(problem: Problem) -> Evidence:
    """With no index to show a mended release, a named package is taken to be as last seen."""
    named = {*problem.request.projects, *problem.request.wanted}
    limits = [
        ceiling.limit(None)
        for ceiling in ceilings(problem)
        if ceiling.package in named
        and problem.packages.get(ceiling.name).is_framework
        and all(_may_be(problem, *each) for each in ceiling.when.items())
    ]
    return Evidence(limits=tuple(limits))


def ceilings(problem: Problem) -> list[Ceiling]:
    """The matrices' undeclared limits that hold on this machine, and that no override lifts."""
    listed = problem.packages.ceilings_on(problem.machine.os)
    return [each for each in listed if each.name not in problem.request.overridden]


def undeclared(problem: Problem, versions: Mapping[str, str]) -> Iterator[Limit]:
    """The limits that packages of these versions have, and do not declare."""
    for ceiling in ceilings(problem):
        if ceiling.holds_for(versions):
            release = ver(versions[ceiling.package]).public
            yield ceiling.limit(None if release == "0" else release)
    machine, catalog = problem.machine, problem.catalog
    for name, version in versions.items():
        # A package with no rows, such as the CPU's onnxruntime, is in no stack to state its needs.
        if catalog.rules_for(name, "need") and not catalog.releases(name):
            build = Build(name, ver(version).public, "cpu", version, "pypi", machine.platform)
            for needed in (rule.needed for rule in compat.needs(build, machine, catalog)):
                if needed.name not in problem.request.overridden:
                    yield Limit(name, build.release, needed.name, specifier_of(needed))


def retreats(problem: Problem, builds: Iterable[Build]) -> dict[str, str]:
    """Package -> its releases from before it came to need a later framework than these builds."""
    releases = {problem.packages.neutral_name(build.name): build.release for build in builds}
    found: dict[str, list[str]] = {}
    for ceiling in ceilings(problem):
        release = releases.get(ceiling.name)
        if release and ceiling.earlier and not ceiling.limit(None).allows(release):
            found.setdefault(ceiling.package, []).append(ceiling.earlier)
    return {name: ",".join(specifiers) for name, specifiers in found.items()}


def _may_be(problem: Problem, name: str, releases: str) -> bool:
    if installed := problem.environment.packages.get(name):
        return matches(releases, installed.version)
    limit = problem.request.limit_on(name)
    listed = [release for release in problem.catalog.releases(name) if matches(limit, release)]
    if listed:
        return matches(releases, max(listed, key=ver))
    return satisfiable(f"{releases},{limit}")


def from_graph(
    problem: Problem, graph: Graph, newest: Mapping[str, str], index: Dependencies, whole: bool
) -> Evidence:
    """Hold what the user named, and whatever requires a catalogued package, as a graph has them.

    Limits are read from the named packages, or with `whole` from all that are held.
    """
    named = problem.request.projects
    catalogued = [name for name in graph.versions if problem.is_catalogued(name)]
    users = {name: _steady_users(problem, graph, name) for name in catalogued}
    holding = {*named, *(user for each in users.values() for user in each)}
    held = {n: v for n, v in graph.versions.items() if n in holding and n not in catalogued}
    reading = {user for each in users.values() for user in each if whole or user in named}
    limits = [
        *declared_limits(problem, graph, reading, index),
        *hidden_limits(problem, graph, newest, index),
    ]
    needed = {name: each for name, each in users.items() if each}
    seen = {name: ver(graph.versions[name]).public for name in catalogued}
    return Evidence(needed, held, tuple(limits), newest, seen)


def _steady_users(problem: Problem, graph: Graph, name: str) -> tuple[str, ...]:
    """The users of a package that are there whichever builds are chosen."""

    def is_steady(user: str) -> bool:
        reached = [user]
        for each in reached:
            if problem.is_catalogued(each):
                continue
            if each in problem.request.projects or not graph.users.get(each):
                return True
            reached += [above for above in graph.users[each] if above not in reached]
        return False

    return tuple(filter(is_steady, graph.users.get(name, ())))


def declared_limits(
    problem: Problem, graph: Graph, users: Collection[str], index: Dependencies
) -> Iterator[Limit]:
    """What these packages of a graph require of the catalogued ones."""
    releases = {user: graph.versions[user] for user in sorted(users) if user in graph.versions}
    for user, declared in index.declared(releases).items():
        for limit in limits_in(problem, user, releases[user], declared):
            if limit.specifier and problem.is_catalogued(limit.name):
                yield limit


def limits_in(
    problem: Problem, user: str, release: str, declared: Declared, extras: Iterable[str] = ()
) -> list[Limit]:
    """A release's requirements on this machine, with `extras` and those that the request gives."""
    extras = (*extras, *problem.request.extras.get(user, ()))
    applying = problem.applying(declared.requirements, extras)
    binding = (each for each in applying if name_of(each) not in problem.request.overridden)
    return [Limit(user, release, name_of(each), specifier_of(each)) for each in binding]


def specifier_of(requirement: Requirement) -> str:
    """Its specifier, with the lower limit first."""
    return ",".join(sorted(map(str, requirement.specifier), reverse=True))


def hidden_limits(
    problem: Problem, graph: Graph, newest: Mapping[str, str], index: Dependencies
) -> Iterator[Limit]:
    """The limits on the frameworks that a graph has, and that no metadata in it states."""
    for limit in undeclared(problem, graph.versions):
        if problem.packages.get(limit.name).is_framework:
            yield limit
    for name in graph.versions:
        if problem.packages.runtime_cuda_major(name):
            users = _steady_users(problem, graph, name)
            yield from (Limit(user, graph.versions[user], name) for user in users[:1])
    yield from inherited_limits(problem, graph, newest, index)


def behind(problem: Problem, graph: Graph, newest: Mapping[str, str]) -> dict[str, str]:
    """The named packages that are neither at their newest nor meant to stay, with that newest."""
    staying, versions = problem.preferences(), graph.versions
    return {
        name: release
        for name, release in newest.items()
        if name in versions and ver(versions[name]) < ver(release)
        if ver(versions[name]).public != staying.get(name)
    }


def inherited_limits(
    problem: Problem, graph: Graph, newest: Mapping[str, str], index: Dependencies
) -> Iterator[Limit]:
    """No old release knows a torch that is too new for its successor, whatever it fails to say."""
    later = behind(problem, graph, newest)
    plain = {name: release for name, release in later.items() if not problem.is_catalogued(name)}
    for name, declared in index.declared(plain).items():
        for limit in _ceilings(problem, limits_in(problem, name, plain[name], declared)):
            own = _ceilings(problem, declared_limits(problem, graph, [name], index))
            if limit.name not in (each.name for each in own):
                yield limit._replace(is_ceiling=True)


def evading(
    problem: Problem, graph: Graph, newest: Mapping[str, str], index: Dependencies
) -> set[str]:
    """The packages that have gone back to a release which does not know what is too new for it.

    That is how a solver keeps NumPy 2 beside a package whose newest release asks for `numpy<2`.
    """
    versions, later = graph.versions, behind(problem, graph, newest)
    plain = {name: release for name, release in later.items() if not problem.is_catalogued(name)}
    inherited = list(inherited_limits(problem, graph, newest, index))
    ordinary = [
        limit
        for name, declared in index.declared(plain).items()
        for limit in limits_in(problem, name, plain[name], declared)
        if not problem.is_catalogued(limit.name)
    ]
    return {
        limit.user
        for limit in (*inherited, *ordinary)
        if limit.name in versions
        and not satisfiable(f"{limit.specifier},>={ver(versions[limit.name]).public}")
    }


def _ceilings(problem: Problem, limits: Iterable[Limit]) -> list[Limit]:
    on_frameworks = (each for each in limits if problem.packages.get(each.name).is_framework)
    return [limit for limit in on_frameworks if has_ceiling(limit.specifier)]


def missing_extras(
    problem: Problem, versions: Mapping[str, str], index: Dependencies
) -> set[tuple[str, str]]:
    """Each named package with an extra that was asked for, and that this release lacks."""
    asked = problem.request.extras
    releases = {name: versions[name] for name in asked if name in versions}
    return {
        (name, extra)
        for name, declared in index.declared(releases).items()
        for extra in asked[name]
        if declared.extras is not None and canonicalize_name(extra) not in declared.extras
    }


def name_of(requirement: Requirement) -> str:
    """The normalised name that a requirement is on."""
    return canonicalize_name(requirement.name)
