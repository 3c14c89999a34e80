"""Extensions that the user compiled are cured by compiling the same source again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from gpufix.catalog.recipes import load_recipes
from gpufix.checks import Inventory
from gpufix.files import read_file
from gpufix.model import Build, Placement, Solution


def is_own_extension(name: str, inventory: Inventory) -> bool:
    """Whether the user compiled a package that gpufix knows nothing of.

    The solver must not hear of it: on an index, that name may be somebody else's.
    """
    distribution = inventory.distributions.get(name)
    is_known = name in inventory.catalog.packages.known or load_recipes().find(name)
    return bool(distribution and distribution.is_self_built and not is_known)


def sources_of(names: Iterable[str], inventory: Inventory) -> dict[str, str]:
    """For each of these packages that the user compiled, its source, if that is still there."""
    sources = {}
    for name in names:
        distribution = inventory.distributions.get(name)
        if distribution is None or not distribution.is_self_built:
            continue
        from gpufix.install.build import source_of

        source = source_of(name, distribution.folder)
        # A wheel in place of an editable install would cut it off from the user's edits.
        is_editable = '"editable": true' in read_file(distribution.folder / "direct_url.json")
        is_gone = source and os.path.isabs(source) and not os.path.exists(source.partition("#")[0])
        if source and not is_editable and not is_gone:
            sources[name] = source
    return sources


def with_rebuilds(solution: Solution, own: Mapping[str, str], inventory: Inventory) -> Solution:
    """The solution, with `own` extensions compiled too, and each fork from its own source."""
    if not solution.placements:
        return solution
    placements = tuple(
        placement if placement.existing is None else _rebuilding(placement, own, inventory)
        for placement in solution.placements
    )
    # Their hint is of prebuilt wheels, which nobody has of these.
    warnings = [replace(load_recipes().compile_warning(n, inventory.machine), fix=()) for n in own]
    return replace(solution, placements=placements, findings=(*solution.findings, *warnings))


def _rebuilding(placement: Placement, own: Mapping[str, str], inventory: Inventory) -> Placement:
    # A source that names only a release gives way to the release that the solver chose.
    earlier = sources_of(placement.sources, inventory)
    forks = {name: text for name, text in earlier.items() if "/" in text or os.sep in text}
    torch = next((build for build in placement.pinned if build.name == "torch"), None)
    if torch is None:
        return placement
    versions = {name: inventory.distributions[name].version for name in own}
    builds = (
        Build(name, version, torch.variant, version, "source", torch.platform)
        for name, version in versions.items()
    )
    sources = {**placement.sources, **forks, **own}
    return replace(placement, deferred=(*placement.deferred, *builds), sources=sources)
