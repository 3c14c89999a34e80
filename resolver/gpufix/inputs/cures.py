"""The question that every cure puts to the solver, for `verify`, `fix` and `explain` alike."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from gpufix.catalog import Catalog
from gpufix.inputs.lines import Line
from gpufix.inputs.meanings import names_in
from gpufix.inputs.request_options import RequestOptions, request_of
from gpufix.model import Environment, Machine, Packages
from gpufix.solver import Problem


def cure_problem(
    lines: Iterable[Line],
    options: RequestOptions,
    machine: Machine,
    environment: Environment,
    catalog: Catalog,
    format: str | None = None,
) -> Problem:
    """Ask for the lines in an environment whose faulty packages are marked, and change no more.

    Raises InputError for a line that cannot be used.
    """
    request = request_of(lines, options, machine, names_in(environment, catalog.packages))
    # The user's own extension is in no table, and on an index its name may be somebody else's.
    own = {
        name: each.source
        for name, each in environment.packages.items()
        if each.broken and each.source and not catalog.chooses(name)
    }
    located = {other.project for other in request.others if other.is_located}
    own = {name: source for name, source in own.items() if name not in located}
    request = replace(
        request,
        others=tuple(other for other in request.others if other.project not in own),
        wanted={**dict.fromkeys(own, ""), **request.wanted},
        sources={**own, **request.sources},
        conda=(format or environment.default_format) == "conda",
        repair=True,
    )
    return Problem(request, machine, environment, catalog)


def name_to_ask_for(name: str, machine: Machine, known: Packages) -> str:
    """Of twins such as the Paddles, the onnxruntimes or the CuPys, the name for this machine's."""
    if known.get(name).is_framework or not known.twins(name):
        return known.neutral_name(name)
    twins = [known.get(each) for each in (name, *known.twins(name))]
    general = [each for each in twins if name in each.means]
    able = [each for each in twins if machine.accelerator in each.accelerators]
    return (*general, *able, twins[0])[0].name
