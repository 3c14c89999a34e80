"""What `verify` found, in the solver's terms: marked packages, and the names to ask for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpufix.checks import Inventory, Verdict
from gpufix.files import read_file
from gpufix.inputs.cures import name_to_ask_for
from gpufix.inputs.lines import Line
from gpufix.install.successors import successor
from gpufix.model import Environment, Installed


def marked(inventory: Inventory, faults: Iterable[Verdict]) -> Environment:
    """The environment, with what the solver could not know: real builds, sources and faults."""
    packages, damaged = dict(inventory.environment.packages), set[str]()
    for each in inventory.packages:
        # The solver trusts such a build over its row, so a guess must not pass for one.
        was_read = each.package.binaries and each.binaries
        build = each.build if was_read else None
        source = _source_of(each.name, inventory)
        packages[each.name] = replace(each.installed, build=build, source=source)
    for verdict in faults:
        damaged.update(verdict.remove)
        for name in verdict.packages:
            packages[name] = _with_fault(packages[name], verdict, inventory)
            if is_left_to_the_index(name, verdict, inventory):
                damaged.update(successor(name, verdict, inventory).leaving)
    return replace(inventory.environment, packages=packages, damaged=frozenset(damaged))


def _with_fault(installed: Installed, verdict: Verdict, inventory: Inventory) -> Installed:
    broken = installed.broken or verdict.replace
    if is_users_own(installed.name, inventory):
        if installed.source is None:  # Nothing could take its place.
            broken = None
        elif not verdict.install:
            broken = broken or "fails here"
    return replace(installed, broken=broken, lacks=(*installed.lacks, *verdict.install))


def is_users_own(name: str, inventory: Inventory) -> bool:
    """Whether gpufix knows nothing of a package, and it is not known to be the index's."""
    catalog = inventory.catalog
    is_listed = name in catalog.packages.known or name in catalog.packages.applications
    is_known = is_listed or catalog.recipes.find(name)
    installed = inventory.distributions.get(name)
    return bool(not is_known and installed and (installed.is_self_built or installed.is_direct))


def is_left_to_the_index(name: str, verdict: Verdict, inventory: Inventory) -> bool:
    """Whether the matrices have no build, and no twin, to cure a package with."""
    catalog = inventory.catalog
    if not catalog.chooses(name):
        return not is_users_own(name, inventory)
    package = catalog.packages.get(name)
    takes_a_twin = verdict.finding.id in ("cpu-build", "wrong-vendor", "package-clash")
    return not (takes_a_twin or package.is_compiled or package.closed or catalog.releases(name))


def _source_of(name: str, inventory: Inventory) -> str | None:
    """What the user compiled a package from, if that is still there to be compiled again."""
    distribution = inventory.distributions.get(name)
    if distribution is None or not distribution.is_self_built:
        return None
    package = inventory.catalog.packages.get(name)
    if package.host not in inventory.environment.packages:  # `gpufix build` compiles against it.
        return None
    # A wheel in place of an editable install would cut it off from the user's edits.
    if '"editable": true' in read_file(distribution.folder / "direct_url.json"):
        return None
    from gpufix.install.build import source_of

    source = source_of(name, distribution.folder)
    if not source or (os.path.isabs(source) and not os.path.exists(source.partition("#")[0])):
        return None
    # A source that names only a release gives way to the release that the solver chooses.
    is_fork = "/" in source or os.sep in source
    return source if is_fork or is_users_own(name, inventory) else None


def cure_lines(inventory: Inventory, faults: Sequence[Verdict]) -> list[Line]:
    """What a request must hold for these faults to be cured."""
    lines = [line for verdict in faults for line in _lines_for(verdict, inventory)]
    return [Line(text) for text in dict.fromkeys(lines)]


def _lines_for(verdict: Verdict, inventory: Inventory) -> Iterator[str]:
    known, installed = inventory.catalog.packages, inventory.environment.packages
    for name in verdict.packages:
        package, found = known.get(name), inventory.find(name)
        if is_users_own(name, inventory):
            yield from verdict.install  # On an index, its own name may be somebody else's.
        elif is_left_to_the_index(name, verdict, inventory):
            yield from successor(name, verdict, inventory).lines
        elif package.is_in_step:
            yield known.roots(package.framework)[0]
            yield from (each for each in known.companions(package.framework) if each in installed)
        elif verdict.finding.id == "package-clash":
            yield name  # Of two twins, the one that reports their clash is the one to keep.
        else:
            yield name_to_ask_for(name, inventory.machine, known)
        if found and found.package.host and found.host is None:
            yield found.package.host
