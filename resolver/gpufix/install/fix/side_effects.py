"""What a plan would do to the packages that nobody named, and the lines that would prevent it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from gpufix.checks import Inventory
from gpufix.checks.unmet import demands
from gpufix.inputs.lines import Line
from gpufix.model import Environment, Placement
from gpufix.versions import matches, parsed_requirement, satisfiable, ver


def remedies(
    placement: Placement, inventory: Inventory, spared: Mapping[str, str]
) -> Iterator[list[Line]]:
    """For each side effect, the lines to solve with. `spared` has where frameworks should stay."""
    moved, unfinished = moved_by(placement, inventory), prereleases(placement, inventory)
    for name, version in moved.items():
        if not matches(spared.get(name, ""), version):
            yield [Line(name + spared[name], "constraint")]
        # uv takes a pre-release rather than move one more of the installed packages.
        if name in unfinished:
            yield [Line(f"{name}<{ver(version).base_version}", "constraint")]
    if lines := list(dict.fromkeys(_for_the_stranded(moved, placement, inventory))):
        yield lines


def prereleases(placement: Placement, inventory: Inventory) -> set[str]:
    """The installed packages that would leave a final release for one that is not."""
    return {
        name
        for name, version in moved_by(placement, inventory).items()
        if ver(version).is_prerelease
        and not ver(inventory.distributions[name].version).is_prerelease
    }


def moved_by(placement: Placement, inventory: Inventory) -> dict[str, str]:
    """The installed packages that the last command would change, each with its new version."""
    pins = placement.pins if placement.pins and placement.others else {}
    present = (each for each in inventory.distributions.values() if each.name in pins)
    return {
        each.name: pins[each.name]
        for each in present
        if ver(ver(each.version).public) != ver(ver(pins[each.name]).public)
    }


def _for_the_stranded(
    moved: Mapping[str, str], placement: Placement, inventory: Inventory
) -> Iterator[Line]:
    """A package outside the solution that would lose what it requires follows what has moved."""
    leaving = (placement.existing or Environment()).damaged.union(placement.removed)
    settled = leaving.union(placement.pins or ())
    # What a framework needs, such as an older NumPy, is installed by its range.
    ranges = {each.name: str(each.specifier) for each in map(parsed_requirement, placement.unmet)}
    ranges.update({name: f"=={ver(version).public}" for name, version in moved.items()})
    for demand, is_met in demands(inventory).items() if ranges else ():
        new = ranges.get(demand.name)
        if not is_met or not new or satisfiable(f"{demand.specifier},{new}"):
            continue
        if demand.user not in settled and not inventory.distributions[demand.user].is_direct:
            yield Line(demand.user)
            yield Line(demand.name + new, "constraint")
