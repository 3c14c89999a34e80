"""What to resolve for: the requirements that were given, or those that go without saying."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from gpufix.arguments import check_choice
from gpufix.catalog import bundled
from gpufix.config import PROJECT, skips_vendor_sites
from gpufix.environment.uv_workspace import project_file
from gpufix.errors import InputError
from gpufix.inputs.lines import Line, parse_requirement
from gpufix.inputs.package_names import names_gpu_package
from gpufix.inputs.requirements import build_request
from gpufix.model import Environment, Finding, Machine, Packages, Request

PREBUILT = ("astral",)
NOW = "now"


@dataclass(frozen=True)
class RequestOptions:
    """The options that `resolve`, `fix` and `lock` share. Each is a parameter of `resolve`."""

    requirements: tuple[str, ...] = ()
    requirement_files: tuple[Path, ...] = ()
    variants: tuple[str, ...] = ()
    strict_driver: bool = False
    one_env: bool = False
    upgrade: bool = False
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    offline: bool = False
    prebuilt: str | None = None
    #: A day such as '2022-09-05'; or NOW, which sets a project's own date aside.
    as_of: str | None = None
    overrides: tuple[str, ...] = ()
    #: The project's own lock. It is no parameter: it is set where a whole project is read.
    lock: Path | None = None


def asked_lines(options: RequestOptions) -> list[Line]:
    """The lines that the options name. --extra and --group name the project that is here."""
    lines = [Line(text) for text in options.requirements]
    files, is_choosing = list(options.requirement_files), bool(options.extras or options.groups)
    if not files and not is_choosing:
        return lines
    from gpufix.inputs.project_files import file_lines, has_extras

    if is_choosing and not any(map(has_extras, files)):
        project = project_file()
        if not project.is_file():
            raise InputError(f"--extra and --group choose from a {PROJECT}; give one with -r")
        files.append(project)
    for file in files:
        lines += file_lines(file, bundled().packages, options.extras, options.groups)
    if not any(line.is_requirement for line in lines):
        notes = [line.text for line in lines if line.kind == "note"]
        unread = f", apart from {'; and '.join(notes)}" if notes else ""
        raise InputError(f"{files[0]} lists no requirements{unread}")
    return lines


def folder_lines(environment: Environment, known: Packages) -> list[Line]:
    """What a bare `resolve` asks for outside a project: a list, or else what is installed."""
    from gpufix.inputs.project_files import file_lines, find_project

    file, notes = find_project(known)
    return [*(file_lines(file, known) if file else installed_lines(environment, known)), *notes]


def default_lines(environment: Environment, known: Packages) -> list[Line]:
    """What a bare `fix` asks for: what is installed, or a `[project]` table that needs a GPU."""
    path = project_file(environment.prefix)
    if path.is_file():
        from gpufix.inputs.project_tables import read_project

        project = read_project(path)
        lines = project.lines((), (), known) if project.file.has("project.dependencies") else []
        if names_gpu_package(lines, known):
            kinds = ("requirement", "constraint", "override", "source")
            return [line for line in lines if line.kind in kinds]
    return installed_lines(environment, known)


def installed_lines(environment: Environment, known: Packages) -> list[Line]:
    """The frameworks and companions that are installed; else torch."""
    present = [each for each in known.known.values() if each.name in environment.packages]
    names = [known.neutral_name(each.name) for each in present if each.is_in_step]
    return [Line(name) for name in names or ["torch"]]


def request_of(
    lines: Iterable[Line], options: RequestOptions, machine: Machine, known: Packages
) -> Request:
    """The request that these lines make, with the options that say how to choose."""
    check_choice("--prebuilt index", options.prebuilt, PREBUILT)
    if options.prebuilt and skips_vendor_sites():
        raise InputError("--prebuilt needs a vendor's site, and GPUFIX_NO_VENDOR_SITES is set")
    lines = list(lines)
    overrides = [_override(text) for text in options.overrides]
    request = build_request([*lines, *overrides], options.variants, machine, known)
    return replace(
        request,
        findings=(*request.findings, *_overridden(lines, overrides)),
        as_of=day_of(options.as_of),
        variants_from_pins=not (options.variants or machine.cpu_only),
        strict_driver=options.strict_driver,
        skips_vendor_sites=skips_vendor_sites(),
        one_env=options.one_env,
        upgrade=options.upgrade,
        offline=options.offline,
        prebuilt=options.prebuilt,
        chosen=(
            *(f"--extra={name}" for name in options.extras),
            *(f"--group={name}" for name in options.groups),
        ),
        locked=_locked(options, machine),
    )


def _locked(options: RequestOptions, machine: Machine) -> dict[str, str]:
    if options.lock is None or options.upgrade:
        return {}
    from gpufix.inputs.project_locks import locked_releases

    return locked_releases(options.lock, machine)


def day_of(text: str | None) -> str | None:
    """The day that `--as-of` names. None for today."""
    if text is None or text.lower() == NOW:
        return None
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"(19[7-9]|2\d\d)\d-\d\d-\d\d", text):
            return date.fromisoformat(text).isoformat()
    raise InputError(f"--as-of takes a day such as 2022-09-05, or now, and not {text[:80]!r}")


def _override(text: str) -> Line:
    if parse_requirement(text).url:
        raise InputError(f"--override takes a name and its versions, and not {text[:80]!r}")
    return Line(text, "override")


def _overridden(lines: Sequence[Line], overrides: Sequence[Line]) -> Iterator[Finding]:
    """Nobody has tried a project with what an override gives it, so each gets a warning."""
    for override in overrides:
        own = (line for line in lines if line.kind in ("requirement", "constraint"))
        pins = (line for line in own if line.name == override.name != line.text.strip())
        evidence = dict.fromkeys(f"{line.where}{line.text.strip()} is set aside" for line in pins)
        summary = f"{override.text} takes the place of every other limit on {override.name}"
        yield Finding("pin-overridden", "warn", summary, tuple(evidence)[:3])
