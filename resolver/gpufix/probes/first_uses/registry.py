"""The table of first uses, and how one is run."""

from __future__ import annotations

import os
import re
import socket
import sys
from importlib import import_module
from typing import Any, Callable, NamedTuple, NoReturn

Call = Callable[[Any], None]


class FirstUse(NamedTuple):
    """One use of a package."""

    module: str
    #: What it does, as the subject of a sentence.
    doing: str
    #: The oldest and the newest release that it has worked with, among the packages of their day.
    oldest: str
    newest: str
    #: The other distributions that it takes, and those beside which it may well not be wanted.
    beside: list[str]
    without: list[str]
    #: Its requirements that must be installed at a release that it does not allow.
    unmet: list[str]
    #: False where many programs do without it, so that its failure is only a warning.
    is_needed: bool
    call: Call


#: (module, doing) -> the use.
USES: dict[tuple[str, str], FirstUse] = {}

#: With a launcher's variables set, a trainer would wait for the other ranks.
_OF_A_LAUNCHER = re.compile(r"(LOCAL_)?(RANK|WORLD_SIZE)$|(SLURM|PMI|OMPI|MV2|ACCELERATE)_")
_ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def first_use(
    module: str,
    releases: str,
    doing: str,
    beside: str = "",
    without: str = "",
    unmet: str = "",
    needed: bool = True,
) -> Callable[[Call], Call]:
    """Register a function. `releases` is such as '1.9 to 2.6'."""

    def register(call: Call) -> Call:
        oldest, newest = releases.split(" to ")
        conditions = beside.split(), without.split(), unmet.split()
        USES[module, doing] = FirstUse(module, doing, oldest, newest, *conditions, needed, call)
        return call

    return register


def run(module: str, doing: str) -> None:
    """Make one use, as a job of one process."""
    for name in list(filter(_OF_A_LAUNCHER.match, os.environ)):
        del os.environ[name]
    os.environ.update(_ON_THE_CPU)
    if "jax" in sys.modules:  # It has read its variables already.
        sys.modules["jax"].config.update("jax_platforms", "cpu")
    socket.getaddrinfo = _no_host  # Some packages report each use to their makers.
    USES[module, doing].call(import_module(module))


def _no_host(*arguments: object, **keywords: object) -> NoReturn:
    raise socket.gaierror("gpufix keeps this process off the network")
