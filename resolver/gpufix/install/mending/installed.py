"""For `fix`: the cures of the imports that `verify` found to fail."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

from packaging.utils import canonicalize_name

from gpufix.checks import Inventory, Verdict
from gpufix.checks.imports.faults import Fault
from gpufix.checks.imports.installed import ImportVerdict
from gpufix.checks.verdict import listed
from gpufix.indexes.pages import Wheel
from gpufix.inputs.cures import name_to_ask_for
from gpufix.install.faults import is_users_own
from gpufix.install.mending.cures import Cure, cures_for
from gpufix.install.mending.dates import by_date
from gpufix.install.mending.releases import Progress, Releases, open_releases, upload_day
from gpufix.model import Request
from gpufix.versions import matches, ver


def with_import_cures(
    inventory: Inventory,
    verdicts: Sequence[Verdict],
    request: Request,
    mirrors: Mapping[str, str],
    progress: Progress,
) -> list[Verdict]:
    """The verdicts, with the cures that are worth trying for each import that fails."""
    machine, prefix = inventory.machine, inventory.interpreter.prefix
    with open_releases(request, machine, mirrors, progress, prefix) as releases:
        return [
            _with_cures(each, inventory, request, releases)
            if isinstance(each, ImportVerdict) and each.failed
            else each
            for each in verdicts
        ]


def _with_cures(
    verdict: ImportVerdict, inventory: Inventory, request: Request, releases: Releases
) -> ImportVerdict:
    """What the wheels show comes first, and then what only the dates suggest."""
    fault, verdict = verdict.fault, replace(verdict, sought=None)
    read, obstacles = [], []
    found = (_for_the_machine(each, inventory) for each in cures_for(fault, releases))
    for part in (*_for_twins(fault, inventory), *found):
        if obstacle := _obstacle(part, inventory, request):
            obstacles.append(f"{part} may cure it, but {obstacle}")
        else:
            read.append([part, *_in_step_with(part, inventory)])
    if not _is_off_its_range(fault, inventory):
        read.sort(key=lambda cure: bool(_users_against(cure, inventory)))
    is_datable = fault.may_be_of_releases and fault.involved
    dated = [
        [part for part in cure if not _obstacle(part, inventory, request)]
        for cure in (by_date(fault, inventory, releases) if is_datable else ())
    ]
    cures = {}
    for cure in filter(None, (*read, *dated)):
        against = _users_against(cure, inventory)
        if own := [why for user, why in against.items() if inventory.distributions[user].is_direct]:
            obstacles.append(f"{listed(map(str, cure))} may cure it, but {own[0]}")
        else:
            cures[tuple(cure)] = _asking(verdict, cure, inventory, releases, against)
    unread = (f"{name}: {why}" for name, why in releases.unread.items())
    return replace(verdict.with_evidence([*obstacles, *unread]), cures=tuple(cures.values()))


def _is_off_its_range(fault: Fault, inventory: Inventory) -> bool:
    """Whether the caller never allowed this provider. The provider then moves, whoever holds it."""
    if fault.caller is None or fault.provider is None:
        return False
    name, version = fault.provider
    return not matches(_range_of(name, fault.caller.name, inventory), version)


def _range_of(name: str, user: str, inventory: Inventory) -> str:
    """The releases of a package that an installed one allows."""
    asked = (each for each in inventory.requirements(user) if canonicalize_name(each.name) == name)
    return ",".join(str(each.specifier) for each in asked if each.specifier)


def _for_the_machine(cure: Cure, inventory: Inventory) -> Cure:
    """The first framework to be added is the one for the GPU, such as onnxruntime-gpu."""
    if inventory.computing:
        return cure
    name = name_to_ask_for(cure.name, inventory.machine, inventory.catalog.packages)
    return replace(cure, name=name)


def _for_twins(fault: Fault, inventory: Inventory) -> Iterator[Cure]:
    """Two builds of one project, such as OpenCV's, can share a folder only at one release."""
    involved = {each.name for each in fault.involved}
    for overlap in inventory.overlaps if fault.is_unexplained else ():
        older, newer = sorted((overlap.one, overlap.other), key=lambda each: ver(each.version))
        is_mixed = overlap.are_twins and older.version != newer.version
        if is_mixed and involved & {older.name, newer.name}:
            yield Cure(older.name, f"=={newer.version}")
            yield Cure(newer.name, f"=={older.version}")


def _in_step_with(cure: Cure, inventory: Inventory) -> list[Cure]:
    """What is released under one name and version goes back as one.

    An old JAX has jaxlib only in an extra. Paddle 3.3.0 pins opt-einsum 3.3.0 by mere chance.
    """
    installed = inventory.distributions.get(cure.name)
    if installed is None or not cure.is_below(installed.version):
        return []
    version, names = installed.version, []
    for requirement in installed.requirements:
        name = canonicalize_name(requirement.name)
        is_capped = Cure(name, str(requirement.specifier)).is_below(f"{ver(version).major + 1}")
        is_its_part = name != cure.name and name.startswith(cure.name)
        if is_capped and is_its_part and inventory.environment.version_of(name) == version:
            names.append(name)
    return [Cure(name, cure.specifier) for name in dict.fromkeys(names)]


def _asking(
    verdict: ImportVerdict,
    cure: Sequence[Cure],
    inventory: Inventory,
    releases: Releases,
    against: Iterable[str],
) -> ImportVerdict:
    """The packages that are `against` the cure have to move to releases which allow it."""
    # A package that is to move must not be asked for as it is.
    moving = [part.name for part in cure]
    staying = tuple(name for name in verdict.packages if name not in moving)
    prefers = [f"{name}=={ver(inventory.distributions[name].version).public}" for name in staying]
    prefers += filter(None, (_series(part, verdict.fault, inventory, releases) for part in cure))
    prefers += filter(
        None, (_nearest_allowing(cure, user, inventory, releases) for user in against)
    )
    return replace(
        verdict,
        packages=staying or verdict.packages[:1],
        curable=True,
        asks=(*map(str, cure), *_outermost(against, inventory)),
        prefers=tuple(prefers),
    )


def _nearest_allowing(
    cure: Sequence[Cure], user: str, inventory: Inventory, releases: Releases
) -> str | None:
    """A package in a cure's way goes no further than the first minor version that allows it."""
    parts = {part.name: part for part in cure}

    def allows(wheel: Wheel) -> bool:
        declared = releases.declared(wheel)
        return declared is not None and all(
            part.is_within(str(each.specifier))
            for each in declared.requirements
            if (part := parts.get(canonicalize_name(each.name))) and "extra" not in str(each.marker)
        )

    nearest = releases.nearest(user, inventory.distributions[user].version, allows)
    return nearest and _minor_of(user, nearest.wheel)


def _minor_of(name: str, wheel: Wheel) -> str:
    return f"{name}=={wheel.version.major}.{wheel.version.minor}.*"


def _outermost(names: Iterable[str], inventory: Inventory) -> list[str]:
    """Who requires them. Asked for by its own name, jaxlib would be kept new at the cost of JAX."""
    reached, tops = list(names), []
    for name in reached:
        users = [u for u in inventory.users_of(name) if not inventory.distributions[u].is_direct]
        reached += [user for user in users if user not in reached]
        if not users:
            tops.append(name)
    return tops


def _series(cure: Cure, fault: Fault, inventory: Inventory, releases: Releases) -> str | None:
    """A package that has to move on stops at the first minor version that suits all its users.

    A caller goes on to the day of its provider, since an earlier one may only fail later.
    """
    version = inventory.environment.version_of(cure.name)
    if version is None or ">=" not in cure.specifier or cure.is_below(version):
        return None
    allowed = [w for w in releases.of(cure.name) if matches(cure.specifier, str(w.version))]
    later = [each for each in allowed if each.version > ver(version)]
    for user in inventory.users_of(cure.name):
        its_range = _range_of(cure.name, user, inventory)
        later = [each for each in later if matches(its_range, str(each.version))] or later
    if fault.provider and fault.caller and fault.caller.name == cure.name:
        day = upload_day(releases.wheel(*fault.provider))
        later = [each for each in later if date.min < upload_day(each) <= day][-1:] or later
    return _minor_of(cure.name, later[0]) if later else None


def _obstacle(cure: Cure, inventory: Inventory, request: Request) -> str | None:
    """What rules a cure out whatever else moves, as a clause."""
    own, installed = request.limit_on(cure.name), inventory.distributions.get(cure.name)
    if not cure.is_within(own):
        return f"you asked for {cure.name}{own}"
    if installed and installed.is_from_source:
        return f"you installed {cure.name} from its source"
    if installed and installed.is_direct and is_users_own(cure.name, inventory):
        return f"your {cure.name} did not come from the index, whose own may be a stranger's"
    return cure.obstacle


def _users_against(cure: Sequence[Cure], inventory: Inventory) -> dict[str, str]:
    """Each installed package whose requirement leaves no room for a cure -> a clause on it."""
    parts, against = {part.name: part for part in cure}, {}
    for user in dict.fromkeys(user for name in parts for user in inventory.users_of(name)):
        if user in parts or inventory.catalog.packages.get(user).is_in_step:
            continue  # It moves anyway, or with its framework.
        for requirement in inventory.requirements(user):
            part = parts.get(canonicalize_name(requirement.name))
            if part and not part.is_within(str(requirement.specifier)):
                against[user] = f"{user} requires {requirement}"
    return against
