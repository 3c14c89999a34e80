"""Cures that need no reading of the error: releases of one day were tested together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date

from packaging.utils import canonicalize_name

from gpufix.checks import Inventory
from gpufix.checks.imports.faults import Fault, Release
from gpufix.install.mending.cures import Cure, any_newer
from gpufix.install.mending.releases import Releases, upload_day
from gpufix.versions import matches, ver


def by_date(fault: Fault, inventory: Inventory, releases: Releases) -> Iterator[tuple[Cure, ...]]:
    """Sets of requirements that may cure any failed import. Each changes more than the last."""
    failing, *beneath = fault.involved
    traced = [each.name for each in beneath]
    required = [name for each in fault.involved for name in _required(each.name, inventory)]
    in_step = {name for name in required if inventory.catalog.packages.get(name).is_in_step}
    is_framework = inventory.computing | in_step
    light = [name for name in (*traced, *required) if name not in is_framework]

    yield _as_of(failing, [name for name in traced if name in light], inventory, releases)
    yield _as_of(failing, light, inventory, releases)
    if beneath:
        yield _as_of(beneath[-1], [failing.name, *traced[:-1]], inventory, releases)
    if newer := any_newer(failing, releases):
        yield (newer,)
    yield _as_of(failing, [*traced, *required], inventory, releases)


def _required(name: str, inventory: Inventory) -> list[str]:
    return [canonicalize_name(each.name) for each in inventory.requirements(name)]


def _as_of(
    anchor: Release, names: Sequence[str], inventory: Inventory, releases: Releases
) -> tuple[Cure, ...]:
    """What takes these packages to the day of a release, as far as the other packages allow."""
    day = upload_day(releases.wheel(*anchor))
    installed = inventory.distributions
    moving = [name for name in dict.fromkeys(names) if name in installed and name != anchor.name]
    cures = []
    for name in moving if day != date.min else ():
        limit = ",".join(_limits_on(name, moving, inventory))
        cures.append(_to_day(Release(name, installed[name].version), day, limit, releases))
    return tuple(filter(None, cures))


def _limits_on(name: str, moving: Sequence[str], inventory: Inventory) -> Iterator[str]:
    for user in inventory.users_of(name):
        package = inventory.catalog.packages.get(user)
        if user in moving or (package.is_in_step and package.framework in moving):
            continue
        for requirement in inventory.requirements(user):
            if canonicalize_name(requirement.name) == name and requirement.specifier:
                yield str(requirement.specifier)


def _to_day(installed: Release, day: date, limit: str, releases: Releases) -> Cure | None:
    """None if it is there already. With no wheel by that day, the oldest is the nearest."""
    allowed = [each for each in releases.of(installed.name) if matches(limit, str(each.version))]
    if not allowed:
        return None
    wheel = next((each for each in reversed(allowed) if upload_day(each) <= day), allowed[0])
    then, now = ver(wheel.version.public), ver(ver(installed.version).public)
    if then == now:
        return None
    return Cure(wheel.name, f"<={then}" if then < now else f">={then}")
