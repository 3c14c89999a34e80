"""Packages that install the same files, such as onnxruntime and onnxruntime-gpu."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpufix.model import Finding, Packages
from gpufix.model.dependencies import Graph
from gpufix.solver.obstacles import Refused
from gpufix.solver.search import Resolution


class Twins(NamedTuple):
    """What becomes of the twins of an answer's packages."""

    #: Each one that is required -> the package that serves in its place.
    displaced: Mapping[str, str]
    #: Each one that is installed and must go -> the package whose files it shares.
    evicted: Mapping[str, str]
    #: The CPU twins that nobody asked for, and that would overwrite a GPU package.
    harmful: Sequence[str]


def twins_of(resolution: Resolution) -> Twins:
    """Of each set of twins, the GPU package stays. Raises Refused if there are two of those."""
    problem, graph = resolution.tables.problem, resolution.graph or Graph()
    known, picks = problem.packages, resolution.stack.picks
    asked = (picks[name].build.name if name in picks else name for name in resolution.tables.named)
    names = sorted({*asked, *graph.versions, *(pick.build.name for pick in picks.values())})
    displaced, evicted, harmful = {}, {}, []
    for name in names:
        twins = known.twins(name)
        group = sorted({name, *set(twins).intersection(names)})
        for_gpu = [each for each in group if _is_for_gpu(known, each)]
        if for_gpu[1:]:
            raise Refused(_clash(for_gpu, graph))
        if name != (for_gpu or group)[0]:
            displaced[name] = (for_gpu or group)[0]
        elif not known.get(name).is_framework:  # A framework's own commands remove its twin.
            evicted.update({twin: name for twin in twins if twin in problem.environment.packages})
            harmful += [
                t for t in twins if for_gpu and t not in names and not _is_for_gpu(known, t)
            ]
    return Twins(displaced, evicted, harmful)


def _is_for_gpu(known: Packages, name: str) -> bool:
    return known.get(name).accelerators != ("cpu",) and not known.get(name).means


def _clash(names: Sequence[str], graph: Graph) -> Finding:
    users = {name: ", ".join(graph.users.get(name, ())) for name in names}
    evidence = tuple(f"{name} is needed by {users[name]}" for name in names if users[name])
    summary = f"{' and '.join(names)} install the same files, so only one of them can work"
    return Finding("package-clash", "fail", summary, evidence, ("ask for one of them",))
