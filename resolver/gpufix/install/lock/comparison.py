"""An environment against a lock, for `verify --lock`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpufix import shell
from gpufix.checks import Inventory, Verdict
from gpufix.inputs.requirements import holds
from gpufix.install.cures import family_of
from gpufix.install.lock.lockfile import Lock
from gpufix.install.lock.stand_ins import is_stand_in
from gpufix.install.pip_commands import installer_program
from gpufix.model import Finding, Packages
from gpufix.versions import ver

_MAX_LINES = 8


def meant_for_cpu(lock: Lock, known: Packages) -> dict[str, str]:
    """The frameworks that a lock puts on the CPU, as variants to verify against."""
    builds = lock.record.builds if lock.record else ()
    packages = [known.get(build.name) for build in builds if build.variant == "cpu"]
    return {package.framework: "cpu" for package in packages if package.is_framework}


def with_lock(
    inventory: Inventory, verdicts: Sequence[Verdict], lock: Lock, path: Path
) -> list[Verdict]:
    """Add the lock's verdict. A package that is not the locked one is the cause of its faults."""
    target, interpreter = lock.record.machine if lock.record else None, inventory.interpreter
    if target and (target.platform, target.python) != (interpreter.platform, interpreter.python):
        summary = f"{path} is for {target.platform} and Python {target.python}"
        found = f"found: {interpreter.platform}, Python {interpreter.python}"
        return [*verdicts, Verdict(Finding("lock-mismatch", "fail", summary, (found,)))]
    differing = dict(_differences(inventory, lock))
    if not differing:
        summary = f"every package of {path} is installed"
        return [*verdicts, Verdict(Finding("lock", "pass", summary))]
    known = inventory.catalog.packages
    families = {known.get(name).framework for name in differing if known.get(name).is_in_step}
    families.update(differing)
    caused = [verdict for verdict in verdicts if _is_caused(inventory, verdict, families)]
    lines = list(differing.values())
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES} more"]
    finding = Finding(
        "lock-mismatch",
        "fail",
        f"the environment differs from {path}",
        (*lines, *(verdict.finding.summary for verdict in caused)),
        tuple(_commands(inventory, list(differing), path)),
    )
    return [*(verdict for verdict in verdicts if verdict not in caused), Verdict(finding)]


def _differences(inventory: Inventory, lock: Lock) -> Iterator[tuple[str, str]]:
    """Each package that is not as the lock has it, with how it differs."""
    here = replace(inventory.machine, platform=inventory.interpreter.platform)
    present, known = inventory.environment.packages, inventory.catalog.packages
    builds = {build.name: build for build in lock.record.builds} if lock.record else {}
    variants = {part.name: part.build.variant for part, *_ in inventory.frameworks.values()}
    for package in lock.packages:
        name, version = package["name"], package.get("version")
        if is_stand_in(package) or not holds(package.get("marker"), here):
            continue
        build = builds.get(name)
        # A file at its own address may be named for one tag, and installed under another.
        is_by_url = build and known.origins[build.origin].kind == "url"
        if name not in present:
            yield name, f"{name} {version or ''} is not installed"
        elif version and not _is_same(present[name].version, version, bool(is_by_url)):
            yield name, f"{name} is {present[name].version}, and the lock has {version}"
        elif build and variants.get(name, "unknown") not in ("unknown", build.variant):
            yield name, f"{name} {version} is for {variants[name]}, and the lock's {build.variant}"


def _is_same(one: str, other: str, whatever_the_tag: bool) -> bool:
    return ver(one).public == ver(other).public if whatever_the_tag else ver(one) == ver(other)


def _is_caused(inventory: Inventory, verdict: Verdict, families: set[str]) -> bool:
    if not verdict.failed:
        return False
    is_theirs = verdict.curable and family_of(inventory, verdict) in families
    return is_theirs or verdict.finding.id == "no-framework"


def _commands(inventory: Inventory, differing: list[str], path: Path) -> Iterator[str]:
    """The commands that make the environment agree with the lock."""
    known, present = inventory.catalog.packages, inventory.environment.packages
    installer, python = inventory.environment.installer, inventory.interpreter.executable
    system = inventory.interpreter.platform.partition("-")[0]
    kind = shell.current_shell(system)
    # An installer keeps a Paddle of the same version, and lets a twin overwrite it.
    with_twins = [
        each for name in differing if known.twins(name) for each in (name, *known.twins(name))
    ]
    if names := sorted({name for name in with_twins if name in present}):
        yield shell.command(kind, [*installer_program(installer, python, "uninstall"), *names]).text
    yield shell.command(
        kind, [*installer_program(installer, python, "install"), "-r", str(path)]
    ).text
