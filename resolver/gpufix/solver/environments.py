"""Which environments there must be: torch beside Paddle, and a Python that is to be left alone."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpufix.model import Finding
from gpufix.model.dependencies import Graph
from gpufix.solver import refusals
from gpufix.solver.problem import Problem
from gpufix.solver.refusals import NoAnswer
from gpufix.solver.tables import CLASH, Tables, clash


class Part(NamedTuple):
    """The part of a request that goes into one environment."""

    name: str
    problem: Problem
    is_new: bool = False


def arrange(tables: Tables, graph: Graph) -> tuple[Sequence[Part], Sequence[Finding]]:
    """The environments, and the warnings that go with them. Raises NoAnswer."""
    problem = tables.problem
    for name in tables.frameworks:
        if not tables.best(name) and _may_use_cpu(problem, name):
            return _on_cpu(tables, graph, name, _for_integrated(tables, name))
    stacks = [tables.best(name) for name in (tables.lead, *tables.frameworks[1:])]
    if not all(stacks):
        raise NoAnswer(tables)
    hosts = [stack.runtime.host for stack in stacks if stack and stack.runtime.host]
    pairs = list(itertools.combinations([*hosts, *tables.bystanders], 2))
    if not (hosts and pairs):
        return [Part("default", problem)], []
    why = next(filter(None, (clash(problem, *pair) for pair in pairs)), None)
    parted = _keep_apart(tables, graph, why) if why and not problem.request.one_env else None
    return parted or ([Part("default", problem.asking(one_env=True))], [])


def _keep_apart(
    tables: Tables, graph: Graph, why: str
) -> tuple[Sequence[Part], Sequence[Finding]] | None:
    """For frameworks that clash. None where one program or one package needs both on the GPU."""
    problem = tables.problem
    if problem.request.one_program:
        spare = _spare(tables)
        return (
            _on_cpu(tables, graph, spare, _for_one_program(problem, spare, why)) if spare else None
        )
    owners = _owners(problem, graph)
    if any(len(frameworks) > 1 for frameworks in owners):
        return None
    return [_part(tables, name, owners) for name in tables.frameworks], [_two_environments(why)]


def _may_use_cpu(problem: Problem, name: str) -> bool:
    """An integrated GPU is a bonus, so a request that it cannot serve gets the CPU build."""
    gpus = problem.machine.gpus
    is_bonus = bool(gpus) and all(gpu.integrated for gpu in gpus)
    return is_bonus and problem.accelerator(name) in ("rocm", "xpu") and not problem.variant(name)


def _on_cpu(
    tables: Tables, graph: Graph, name: str, warning: Finding
) -> tuple[Sequence[Part], Sequence[Finding]]:
    problem = tables.problem.on_cpu(tables.problem.packages.get(name).framework)
    parts, warnings = arrange(Tables(problem, tables.evidence), graph)
    return parts, [warning, *warnings]


def _for_integrated(tables: Tables, name: str) -> Finding:
    gpu = tables.problem.machine.gpus[0].label
    summary = f"no build that was asked for suits {gpu}, so this is the CPU build"
    return Finding(
        "cpu-build", "warn", summary, (refusals.by_matrices(tables, name).finding.summary,)
    )


def _spare(tables: Tables) -> str | None:
    """A project imports both frameworks, so one that it names without a GPU goes on the CPU."""
    problem = tables.problem
    for name in tables.frameworks:
        for_gpu = problem.names_of(name)[1:]
        if for_gpu and not problem.variant(name) and for_gpu[0] not in problem.request.wanted:
            return name
    return None


def _for_one_program(problem: Problem, name: str, why: str) -> Finding:
    summary = f"the project has one environment, so {name} is the CPU build"
    evidence = f"GPU torch and GPU Paddle break each other: {why}"
    for_gpu = problem.names_of(name)[1]
    fix = f"to give it the GPU instead, use --variant torch=cpu, or ask for {for_gpu}"
    return Finding("cpu-build", "warn", summary, (evidence,), (fix,))


def _owners(problem: Problem, graph: Graph) -> list[list[str]]:
    """For each of the request's other lines, the frameworks that it needs."""
    known, needs = problem.packages, dict[str, set[str]]()
    for name in filter(problem.is_catalogued, graph.versions):
        if known.get(name).framework in known.frameworks:
            for user in graph.dependents(name):
                needs.setdefault(user, set()).add(known.get(name).framework)
    return [
        sorted({*needs.get(other.project or "", ()), *filter(None, [other.framework])})
        for other in problem.request.others
    ]


def _part(tables: Tables, name: str, owners: Iterable[list[str]]) -> Part:
    """One framework's environment. If it has the target to itself, it keeps that."""
    problem, known = tables.problem, tables.problem.packages
    framework, request = known.get(name).framework, problem.request
    first = known.get(tables.frameworks[0]).framework

    def family(package: str) -> str:
        own = known.get(package).framework
        return own if own in known.frameworks else first

    problem = problem.asking(
        wanted={name: "", **{n: s for n, s in request.wanted.items() if family(n) == framework}},
        others=tuple(o for o, own in zip(request.others, owners) if own in ([], [framework])),
    )
    present = (problem.installed(known.roots(each)[0]) for each in known.frameworks)
    on_gpu = [known.get(each.name).framework for each in present if each and each.is_gpu]
    is_new = on_gpu != [framework]
    return Part(framework, problem.fresh() if is_new else problem, is_new)


def _two_environments(why: str) -> Finding:
    return Finding(
        CLASH,
        "warn",
        "GPU torch and GPU Paddle break each other, so they get separate environments",
        (why,),
        (
            "for one environment, put either on the CPU: --variant paddlepaddle=cpu or torch=cpu",
            "give --one-env to look for a pair of GPU builds that can share one",
        ),
    )
