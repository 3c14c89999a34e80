"""`gpufix.resolve`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpufix.accelerators import for_variant_on
from gpufix.api.detection import detect
from gpufix.arguments import StrPath, check_choice, several
from gpufix.catalog import current
from gpufix.cluster.login import check_login_node
from gpufix.inputs.request_options import (
    RequestOptions,
    asked_lines,
    folder_lines,
    installed_lines,
    request_of,
)
from gpufix.install.limits import within_limits
from gpufix.install.planning import make_plan, settings_for
from gpufix.install.settings import FORMATS
from gpufix.install.solving import solve_online
from gpufix.machine.target import target_of
from gpufix.model import Environment, Machine, Plan
from gpufix.shell import AUTO, SHELLS, usual_shell
from gpufix.solver import Problem


def resolve(
    requirements: Iterable[str] | str = (),
    *,
    requirement_files: Iterable[StrPath] | StrPath = (),
    machine: Machine | None = None,
    python: StrPath | None = None,
    variants: Iterable[str] | str = (),
    strict_driver: bool = False,
    one_env: bool = False,
    upgrade: bool = False,
    format: str | None = None,
    shell: str | None = None,
    mirrors: Mapping[str, str] | None = None,
    losers: bool = True,
    extras: Iterable[str] | str = (),
    groups: Iterable[str] | str = (),
    offline: bool = False,
    prebuilt: str | None = None,
    progress: Callable[[str], None] | None = None,
    as_of: str | None = None,
    overrides: Iterable[str] | str = (),
) -> Plan:
    """The builds that will run on `machine`, by default this one, and the commands to install them.

    Packages outside the matrices are solved against the user's index, unless `offline` is set.
    `progress` is told what is going on meanwhile.

    Raises ResolveError if the machine is broken, nothing fits it, the matrices cannot tell or the
    index cannot be read, and InputError for an argument or a file that cannot be used.
    """
    check_choice("format", format, FORMATS)
    check_choice("shell", shell, (*SHELLS, AUTO))
    options = RequestOptions(
        several(requirements),
        tuple(map(Path, several(requirement_files))),
        several(variants),
        strict_driver,
        one_env,
        upgrade,
        several(extras),
        several(groups),
        offline,
        prebuilt,
        as_of,
        several(overrides),
    )
    catalog, lines = current(), asked_lines(options)
    machine, environment = target_of(machine or detect(python=python), python, catalog.packages)
    defaults: tuple[str, ...] = ()
    if not lines:
        lines = folder_lines(environment, catalog.packages)
        defaults = tuple(line.text for line in installed_lines(environment, catalog.packages))
    if format == "dockerfile":
        from gpufix.install.dockerfile import in_image

        machine, environment, shell = in_image(machine), Environment(), "sh"
    request = replace(
        request_of(lines, options, machine, catalog.packages),
        thorough=losers,
        conda=(format or environment.default_format) == "conda",
    )
    for variant in request.variants.values():
        machine = for_variant_on(machine, variant, catalog)
    problem = Problem(request, check_login_node(machine), environment, catalog, defaults=defaults)
    problem = within_limits(problem, mirrors or {})
    solver = partial(solve_online, mirrors=mirrors or {}, progress=progress)
    settings = settings_for(problem, format, shell or usual_shell(machine.os), mirrors)
    return make_plan(problem, settings, solver)[0]
