"""The smallest changes that get a refused request met. Each is solved before it is suggested."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Optional

from gpufix.solver.candidates import known_releases
from gpufix.solver.causes import MISSING, Reason
from gpufix.solver.evidence import Evidence
from gpufix.solver.problem import Problem
from gpufix.solver.tables import Tables
from gpufix.versions import satisfiable, ver

_MAX_TRIES = 5
_MAX_CHANGES = 2
_LATER_PYTHONS = 3
#: Gives the versions of a problem's answer, if it has one.
Solve = Callable[[Problem], Optional[Mapping[str, str]]]


class Change(NamedTuple):
    """A change in words, and the problem with it made."""

    words: str
    problem: Problem
    #: It counts only if the answer then has no warning.
    must_be_sound: bool = False


def remedies(tables: Tables, subject: str, reasons: Sequence[Reason]) -> Iterator[str]:
    """For each kind of change, the smallest with which the matrices have an answer.

    `reasons` are all that were found against the builds of `subject`.
    """
    for kind in (_drivers, _pythons, _glibcs, _requests, _installers, _removals, _cpu):
        for change in kind(tables.problem, subject, reasons):
            changed = Tables(change.problem, tables.evidence)
            stack = changed.best(subject if subject in changed.frameworks else changed.lead)
            if stack is None or not stack.builds:
                continue
            if not (change.must_be_sound and (stack.score.warned or stack.score.guessed)):
                # Only an index shows which triton goes with a torch.
                labels = [b.label for b in stack.builds if b.name != "triton" or subject == b.name]
                yield f"{change.words}: then {' + '.join(labels)} fits"
                break


def _needs(reasons: Sequence[Reason], id: str) -> list[str]:
    values = {each.objection.needs for each in reasons if each.id == id and each.objection}
    return sorted(filter(None, values), key=ver)


def _drivers(problem: Problem, subject: str, reasons: Sequence[Reason]) -> Iterator[Change]:
    hardware = problem.catalog.hardware
    last = hardware.last_branch(problem.machine.gpus)
    for driver in _needs(reasons, "driver-too-old"):
        if last and ver(hardware.branch_of(driver) or "0") > ver(last):
            return
        words = f"use driver {driver} or newer" + (f", up to branch {last}" if last else "")
        if problem.machine.driver_assumed:
            words = f"if the driver is {driver} or newer, say so with --driver"
        yield Change(words, problem.on(driver=driver, driver_cuda=hardware.cuda_of_driver(driver)))


def _pythons(problem: Problem, subject: str, reasons: Sequence[Reason]) -> Iterator[Change]:
    tables = Tables(problem.fresh(), Evidence())
    if problem.environment.packages and tables.best(tables.lead):
        return  # Another Python would help only by leaving the installed packages behind.
    own = ver(problem.machine.python.rstrip("t")).minor
    builds = (each.build for each in reasons if each.id == "no-matching-wheel" and each.build)
    listed = {python for build in builds for python in build.pythons if python[-1].isdigit()}
    for python in sorted(listed, key=lambda each: (abs(ver(each).minor - own), -ver(each).minor)):
        yield Change(f"use Python {python}", problem.fresh().on(python=python, python_full=None))


def _glibcs(problem: Problem, subject: str, reasons: Sequence[Reason]) -> Iterator[Change]:
    for glibc in _needs(reasons, "glibc-too-old"):
        yield Change(f"use a system or container with glibc {glibc}", problem.on(glibc=glibc))


def _requests(problem: Problem, subject: str, reasons: Sequence[Reason]) -> Iterator[Change]:
    request, words, variant = problem.request, "ask for another version", problem.variant(subject)
    if request.strict_driver:
        yield Change("drop --strict-driver", problem.asking(strict_driver=False))
    if request.skips_vendor_sites:
        unset = "unset GPUFIX_NO_VENDOR_SITES, and give --mirror NAME=URL if need be"
        yield Change(unset, problem.asking(skips_vendor_sites=False))
    if variant:
        yield Change(f"do not ask for {variant}", problem.asking(variants={}))
    loose = problem.asking(wanted=dict.fromkeys(request.wanted, ""), constraints={}, tags={})
    if loose.request == request:
        return
    # The first release after the one asked for is a smaller step than the newest.
    for release in known_releases(problem, subject):
        if reasons and not satisfiable(f"{problem.specifier(subject)},>{release}"):
            yield Change(words, loose.asking(constraints={subject: f"=={release}"}), True)
    yield Change(words, loose)
    own = ver(problem.machine.python.rstrip("t")).minor
    for python in (f"3.{minor}" for minor in range(own + 1, own + _LATER_PYTHONS + 1)):
        later = loose.fresh().on(python=python, python_full=None)
        yield Change(f"{words}, and use Python {python}", later)
    if variant:
        yield Change(f"{words} and variant", loose.asking(variants={}))


def _installers(problem: Problem, subject: str, reasons: Sequence[Reason]) -> Iterator[Change]:
    if not problem.request.conda:
        yield Change("use --format conda", problem.asking(conda=True))


def _removals(problem: Problem, subject: str, reasons: Sequence[Reason]) -> Iterator[Change]:
    present, wanted = problem.environment.packages, problem.request.wanted
    blamed = [name for name in dict.fromkeys(each.name for each in reasons) if name != subject]
    unasked = [name for name in blamed if name in present and name not in wanted]
    for names in (*([name] for name in unasked), *([unasked] if unasked[1:] else ())):
        yield Change(f"uninstall {' and '.join(names)}", _without_installed(problem, names))
    for name in dict.fromkeys(each.name for each in reasons if each.id == MISSING):
        if name in wanted:
            yield Change(f"do without {name}", problem.without([name]))


def _without_installed(problem: Problem, names: Collection[str]) -> Problem:
    rest = {name: each for name, each in problem.environment.packages.items() if name not in names}
    return replace(problem, environment=replace(problem.environment, packages=rest))


def _cpu(problem: Problem, subject: str, reasons: Sequence[Reason]) -> Iterator[Change]:
    gpu_only = any(problem.packages.get(name).gpu_only for name in problem.request.wanted)
    if problem.accelerator(subject) != "cpu" and not gpu_only:
        framework = problem.framework_of(problem.packages.get(subject))
        yield Change("do without the GPU, with --variant cpu", problem.on_cpu(framework))


def loosenings(problem: Problem, names: Sequence[str], solve: Solve) -> list[str]:
    """For a conflict among `names`: loosen one's limit, uninstall one, or do without one."""
    request = problem.request
    asked = {*request.projects, *request.wanted}
    spare = [name for name in names if not problem.packages.get(name).is_framework][:_MAX_TRIES]
    limited = [name for name in names if request.limit_on(name)][:_MAX_TRIES]
    changes = list(itertools.islice(_other_versions(problem, limited, solve), _MAX_CHANGES))
    for name in spare:
        if name in asked:
            if not changes and solve(problem.without([name])) is not None:
                return [f"leave {name} out, or give it an environment of its own"]
        elif problem.installed(name) and solve(_without_installed(problem, [name])) is not None:
            return [*changes, f"uninstall {name}"]
    return changes


def _other_versions(problem: Problem, names: Sequence[str], solve: Solve) -> Iterator[str]:
    for name in names:
        if version := (solve(problem.asking(**problem.request.loosened(name))) or {}).get(name):
            change = f"ask for {name}=={version} instead of {name}{problem.request.limit_on(name)}"
            is_in_file = name in problem.request.lines
            yield change + f", as with --override {name}=={version}" * is_in_file
