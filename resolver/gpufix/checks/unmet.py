"""The requirements that an environment does not meet, as `pip check` would list them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from packaging.utils import canonicalize_name

from gpufix.checks.inventory import Inventory
from gpufix.checks.verdict import listed
from gpufix.model import Finding
from gpufix.versions import matches


class Demand(NamedTuple):
    """One installed release's requirement of another package."""

    user: str
    version: str
    name: str
    specifier: str


def demands(inventory: Inventory) -> dict[Demand, bool]:
    """Each requirement, with whether it is met. conda's packages go by conda's records."""
    found = {}
    for user, distribution in inventory.distributions.items():
        for requirement in () if distribution.is_from_conda else inventory.requirements(user):
            name = canonicalize_name(requirement.name)
            demand = Demand(user, distribution.version, name, str(requirement.specifier))
            found[demand] = _is_met(demand, inventory)
    return found


def _is_met(demand: Demand, inventory: Inventory) -> bool:
    if version := inventory.environment.version_of(demand.name):
        return matches(demand.specifier, version)
    # A twin serves in its place, as xgboost does for xgboost-cpu.
    twins = (*inventory.catalog.packages.twins(demand.name), demand.name.removesuffix("-cpu"))
    return any(name in inventory.distributions for name in twins)


def newly_unmet(
    before: Mapping[Demand, bool], after: Inventory, overridden: Collection[str]
) -> Iterator[Finding]:
    """The failure, if a package that has stayed no longer has what it requires."""
    lost = [
        demand
        for demand, is_met in demands(after).items()
        if before.get(demand) and not is_met and demand.name not in overridden
    ]
    if lost:
        users = listed(dict.fromkeys(demand.user for demand in lost))
        summary = f"the repair has left requirements of {users} unmet"
        evidence = tuple(_sentence(demand, after) for demand in lost[:4])
        fix = f"name {users} to `gpufix fix` too, or undo the repair"
        yield Finding("dependency-conflict", "fail", summary, evidence, (fix,))


def _sentence(demand: Demand, inventory: Inventory) -> str:
    version = inventory.environment.version_of(demand.name)
    state = f"{version} is installed" if version else "it is gone"
    return f"{demand.user} {demand.version} requires {demand.name}{demand.specifier}, and {state}"
