"""Why one whole answer beats another. docs/choosing.md gives the same order in words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gpufix import accelerators
from gpufix.model import Build
from gpufix.solver import inventory, residents
from gpufix.solver.candidates import Candidate
from gpufix.solver.problem import Problem
from gpufix.versions import ver

#: A package that requires this many of the GPU packages is an application, and no extension.
_APPLICATION = 3


class Runtime(NamedTuple):
    """What an environment's other packages are installed on top of."""

    #: The framework's own build, if the environment has one.
    host: Candidate | None
    #: The CUDA major whose cuDNN and NCCL the environment holds.
    cuda_major: int | None


class Score(NamedTuple):
    """The order of preference. Lower is better, and an earlier field outranks all later ones."""

    other_installer: bool = False
    #: Whether the framework is later than the request's date.
    late: bool = False
    compiles: int = 0
    warned: bool = False
    guessed: bool = False
    #: In a repair, how many releases the installed applications go back.
    retreat: int = 0
    #: 0 for what is installed or locked, 1 for another build of its release, and else more.
    distance: int = 0
    #: Whether its libraries would take the place of those that are installed.
    strands: bool = False
    #: How many releases the named packages go back, and how many of them have a warning.
    lag: tuple[int, int] = (0, 0)
    age: tuple[int, ...] = ()
    variant: tuple[int, ...] = ()
    changed: bool = False
    origin: int = 0


def bound(problem: Problem, runtime: Runtime, is_default: bool) -> Score:
    """The best score that an answer on this runtime could have, with nothing judged yet.

    `is_default` says that PyPI has the host's release in the host's variant.
    """
    if runtime.host is None:
        return Score()
    build, distance = runtime.host.build, _distance(problem, runtime.host)
    accelerator = accelerators.of_variant(build.variant)
    return Score(
        other_installer=problem.request.conda and not build.is_conda and distance > 0,
        distance=distance,
        late=problem.is_late(build),
        age=_age(problem, build),
        variant=accelerator.preference(build, problem.machine, is_default) if accelerator else (),
        changed=not runtime.host.is_installed,
        origin=list(problem.packages.origins).index(build.origin),
    )


def _distance(problem: Problem, host: Candidate) -> int:
    build, names = host.build, problem.names_of(host.build.name)
    for locked in problem.earlier:
        if locked.name in names and locked.release == build.release:
            return 0 if (locked.label, locked.origin) == (build.label, build.origin) else 1
    installed = None if problem.request.upgrade else problem.installed(build.name)
    if installed and inventory.release_of(installed) == build.release:
        return 0 if host.is_installed else 1
    return 2


def score(
    problem: Problem,
    runtime: Runtime,
    best: Score,
    picks: Mapping[str, Candidate],
    lags: Mapping[str, int],
) -> Score:
    """The score of an answer, given its runtime's bound, and each named package's lag."""
    chosen = list(picks.values())
    in_step = [c for c in chosen if problem.packages.get(c.build.name).is_in_step]
    doubted = [name for name in lags if picks[name].is_demoted and picks[name] not in in_step]
    lag = sum(lags.values()), len(doubted)
    if runtime.host is None:
        return _without_host(problem, runtime, chosen)._replace(lag=lag)
    host = runtime.host
    is_sound = problem.request.repair and all(each.is_installed for each in in_step)
    is_settled = best.distance == 0 and (is_sound or problem.earlier or problem.machine.l4t)
    return best._replace(
        compiles=sum(c.is_to_compile and not _is_rebuilt(problem, c.build, host) for c in chosen),
        warned=any(each.is_demoted for each in in_step) and not is_settled,
        guessed=any(each.build.known == "guessed" for each in chosen),
        retreat=sum(_retreat(problem, each.build) for each in chosen),
        strands=not host.is_installed and bool(residents.stranded_by(problem, host.build)),
        lag=lag,
    )


def _without_host(problem: Problem, runtime: Runtime, chosen: list[Candidate]) -> Score:
    """With no framework, the CUDA major is that which changes least of what is installed."""
    major = runtime.cuda_major
    majors = map(problem.packages.runtime_cuda_major, problem.environment.packages)
    strangers = sum(each.build.cuda_major not in (None, major) for each in chosen)
    return Score(
        distance=sum(not each.is_installed for each in chosen),
        strands=major not in majors,
        variant=(strangers, -(major or 0)),
    )


def _retreat(problem: Problem, build: Build) -> int:
    """An extension follows torch. But an application such as vLLM is what the user runs."""
    installed = problem.environment.packages.get(build.name)
    if not problem.request.repair or installed is None:
        return 0
    if sum(map(problem.is_catalogued, residents.required_by(problem, build.name))) < _APPLICATION:
        return 0
    own, before = ver(build.release), ver(inventory.release_of(installed))
    passed = (ver(each) for each in problem.catalog.releases(build.name))
    return len({each.release[:2] for each in passed if own < each <= before} - {own.release[:2]})


def _is_rebuilt(problem: Problem, build: Build, host: Candidate) -> bool:
    """A repair compiles again, and keeps a healthy torch, where wheels are the exception."""
    is_usual = problem.packages.get(build.name).source_only
    is_usual = is_usual or problem.environment.is_self_built(build.name)
    return problem.request.repair and host.is_installed and is_usual


def preference(problem: Problem, runtime: Runtime, candidate: Candidate) -> tuple[object, ...]:
    """The order of one package's builds on a runtime. Lower is better."""
    build, package = candidate.build, problem.packages.get(candidate.build.name)
    host = runtime.host.build if runtime.host and package.host_match else None
    paired = problem.catalog.paired(build.name, host.release) if host else None
    is_locked = problem.preferred.get(build.name) == build.version
    return (
        build.known == "guessed",
        host is not None and build.variant not in (host.variant, "any", "unknown"),
        problem.is_late(build) and build.release != paired,
        not (candidate.is_installed and not problem.request.upgrade),
        not is_locked,
        build.release != paired,
        not _is_of_installed_series(problem, build),
        _age(problem, build),
        not candidate.is_installed,
        host is not None and build.origin != host.origin,
        build.variant == "cpu",
        build.known != "seen",
        candidate.is_demoted,
        not build.is_gpu,
        build.cuda_major != runtime.cuda_major,
        build.origin != "pypi",
        -(build.cuda_major or 0),
    )


def _is_of_installed_series(problem: Problem, build: Build) -> bool:
    """A repair keeps the release or takes a later patch, which the user's code will still suit."""
    if not problem.request.repair or problem.request.upgrade:
        return False
    names = (build.name, *problem.packages.twins(build.name))
    installed = next(filter(None, map(problem.installed, names)), None)
    if installed is None:
        return False
    own, before = ver(build.release), ver(inventory.release_of(installed))
    return own >= before and own.release[:2] == before.release[:2]


def _age(problem: Problem, build: Build) -> tuple[int, ...]:
    """The newest release first; but of those that are too late, the oldest."""
    version, sign = ver(build.release), 1 if problem.is_late(build) else -1
    return tuple(sign * part for part in (*(*version.release, 0, 0, 0)[:4], version.post or 0))


def is_far_behind(release: str, newest: str) -> bool:
    """Whether a release is more than one feature release behind another."""
    old, new = ver(release), ver(newest)
    if (old.major, old.minor) == (0, new.minor) and new.major == 0:
        return new.micro - old.micro > 1  # Before 1.0, as with xformers, features come in these.
    return old.major < new.major or new.minor - old.minor > 1


def gaps(versions: Mapping[str, str], newest: Mapping[str, str]) -> list[tuple[int, int]]:
    """How many major, or else minor, releases each package is behind; the furthest first."""
    found = []
    for name in newest.keys() & versions.keys():
        old, new = ver(versions[name]), ver(newest[name])
        found.append(
            (new.major - old.major, new.minor - old.minor if old.major == new.major else 0)
        )
    return sorted(found, reverse=True)
