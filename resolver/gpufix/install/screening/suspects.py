"""The packages of an answer that may have GPU code or link torch, and that no table describes."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpufix.inputs.package_names import is_cuda_library
from gpufix.model import Placement
from gpufix.solver.problem import Problem

_GPU_NAME = re.compile(r"cuda|gpu|-cu1\d")


class Suspect(NamedTuple):
    """A release whose wheel is worth a look."""

    name: str
    release: str
    #: Whether it requires a framework, or one of CUDA's wheels.
    needs_gpu_package: bool


def suspects(problem: Problem, placement: Placement) -> list[Suspect]:
    """Those that were asked for, or that show a sign of the GPU. What stays has been verified."""
    pins, known = placement.pins or {}, problem.packages
    needing = {
        user
        for name, users in placement.users.items()
        if known.get(name).is_framework or is_cuda_library(name, known)
        for user in users
    }
    located = {other.project for other in problem.request.others if other.is_located}
    installed = placement.existing.packages if placement.existing else {}
    asked, found = _asked(problem), []
    for name in sorted(_beyond_matrices(problem, placement) - located - placement.unbuilt):
        is_staying = name in installed and installed[name].version == pins[name]
        if not is_staying and (name in asked or name in needing or _GPU_NAME.search(name)):
            found.append(Suspect(name, pins[name], name in needing))
    return found


def _asked(problem: Problem) -> set[str]:
    return {*problem.request.projects, *problem.request.wanted}


def _beyond_matrices(problem: Problem, placement: Placement) -> set[str]:
    """What the request leads to, other than through a package whose rows vouch for its needs."""
    pins, known = placement.pins or {}, problem.packages

    def is_described(name: str) -> bool:
        is_nvidias = name.startswith("nvidia-") or is_cuda_library(name, known)
        return is_nvidias or name in placement.sources or bool(problem.catalog.releases(name))

    asked = _asked(problem)
    reached = [
        n for n in pins if (n in asked or not placement.users.get(n)) and not is_described(n)
    ]
    for user in reached:
        for name, users in placement.users.items():
            if user in users and name in pins and name not in reached and not is_described(name):
                reached.append(name)
    return set(reached)
