"""`gpufix verify --node` and `gpufix fleet`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gpufix import config, hostlist
from gpufix.accelerators.makers import count_cards
from gpufix.arguments import check_count, checked_timeout
from gpufix.catalog import bundled
from gpufix.cluster.node import NodeCheck, check_node, vendor_of
from gpufix.cluster.summary import summarise
from gpufix.errors import InputError
from gpufix.machine.describe import MachineOptions, describe
from gpufix.machine.gathered import NodeReport
from gpufix.machine.node_reports import grouped, reports_in
from gpufix.model.nodes import Group

#: For one node: beyond the wait for its driver, and for the whole of `verify`.
_START_SECONDS = 15
_FULL_SECONDS = 600
#: `-m gpufix` would run a gpufix.py that lies in the working folder.
_START = "import sys; sys.path[:] = filter(None, sys.path); from gpufix.cli import main; main(True)"


def verify_node(expect_gpus: int | None, timeout: float | None, python: str | None) -> NodeCheck:
    """Check this node's driver and GPUs. `timeout` replaces the usual wait for the driver."""
    check_count(expect_gpus)
    if timeout is not None:
        checked_timeout(timeout)
    machine = describe(MachineOptions(python=python), timeout)
    cards = count_cards(config.system_root(), vendor_of(machine))
    return check_node(machine, cards, expect_gpus, os.environ)


def fleet_of_reports(texts: Iterable[tuple[str, str]], expect_gpus: int | None) -> list[Group]:
    """Judge gathered reports. `texts` are pairs of a name and what was gathered under it."""
    check_count(expect_gpus)
    said = (each for name, text in texts for each in reports_in(text, name))
    return summarise(grouped(said, bundled().hardware), expect_gpus, {})


@dataclass(frozen=True)
class Sweep:
    """Which nodes `fleet --slurm` checks, and how."""

    partition: str | None
    nodelist: str | None
    #: Whether to run the whole of `verify`, on `python`.
    full: bool
    python: str | None
    srun_options: Sequence[str]
    timeout: float | None


def fleet_of_slurm(
    sweep: Sweep, expect_gpus: int | None, progress: Callable[[str], None]
) -> list[Group]:
    """Run the check on each node, and judge the reports. Raises SlurmError."""
    from gpufix.cluster.slurm import list_nodes, run_on

    check_count(expect_gpus)
    timeout = _FULL_SECONDS if sweep.full else config.driver_timeout() + _START_SECONDS
    if sweep.timeout is not None:
        timeout = checked_timeout(sweep.timeout)
    try:
        named = hostlist.expand(sweep.nodelist) if sweep.nodelist is not None else []
    except ValueError as error:
        raise InputError(f"--nodelist {sweep.nodelist!r} cannot be used: {error}") from None
    nodes = list_nodes(sweep.partition, sweep.nodelist)
    if not nodes:
        where = sweep.nodelist or (
            f"partition {sweep.partition}" if sweep.partition else "any partition"
        )
        raise InputError(f"Slurm lists no node for {where}")
    if not named and any(node.gpus for node in nodes):
        nodes = [node for node in nodes if node.gpus]
    command = [sys.executable, "-c", _START, "verify", "--json"]
    if not sweep.full:
        command.append("--node")
    if sweep.python:
        command.append(f"--python={sweep.python}")
    said = run_on(nodes, command, sweep.srun_options, timeout, progress)
    configured = {node.name: node.gpus for node in nodes}
    said += [
        NodeReport(name, None, "Slurm does not list it") for name in named if name not in configured
    ]
    return summarise(grouped(said, bundled().hardware), expect_gpus, configured)
