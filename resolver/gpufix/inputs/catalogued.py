"""Telling the lines whose builds gpufix chooses from those that are left to an installer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix.catalog import bundled
from gpufix.files import read_file
from gpufix.inputs.locations import Location, parse_location
from gpufix.model import Machine, Request, UnmanagedRequirement
from gpufix.model.limit import CUDA, Limit
from gpufix.versions import parsed_requirement


def with_catalogued(request: Request, machine: Machine) -> Request:
    """The request, with each of its other lines that names a catalogued package moved to `wanted`."""
    wanted, extras = dict(request.wanted), dict(request.extras)
    tags, sources, limits, others = {}, {}, list[Limit](), []
    for other in request.others:
        requirement = parsed_requirement(other.arguments[-1]) if other.project else None
        name = other.project or ""
        if requirement and requirement.extras:
            extras[name] = tuple(sorted({*extras.get(name, ()), *requirement.extras}))
        if requirement and not requirement.url:
            if not bundled().chooses(name) or name in request.indexes:
                others.append(other)
                continue
            clauses, tag = _untagged(requirement)
            wanted[name] = ",".join(dict.fromkeys(filter(None, [wanted.get(name), *clauses])))
            tags.update({name: tag} if tag else {})
            continue
        location = parse_location(
            requirement.url if requirement and requirement.url else other.arguments[-1]
        )
        if compiled := _compiled_name(other, location, machine):
            wanted.setdefault(compiled, "")
            sources[compiled] = str(location)
        else:
            limits += _limits_of_wheel(location)
            others.append(other)
    for limit in limits[:1]:
        wanted.setdefault(limit.name, "")
    changes = {"wanted": wanted, "extras": extras, "tags": tags, "sources": sources}
    return replace(request, others=tuple(others), limits=tuple(limits), **changes)  # type: ignore[arg-type]


def _untagged(requirement: Requirement) -> tuple[list[str], str | None]:
    """Its clauses less any local tag, and the variant in that tag, as in `vllm==0.30.0+cu129`."""
    clauses, variant = [], None
    for clause in requirement.specifier:
        release, _, tag = clause.version.partition("+")
        clauses.append(clause.operator.replace("===", "==") + release)
        if found := re.match(r"cu\d{2,3}|cpu", tag):
            variant = found[0]
    return sorted(clauses), variant


def _compiled_name(other: UnmanagedRequirement, location: Location, machine: Machine) -> str | None:
    """The package of a repository or a folder that `gpufix build` must compile against torch."""
    if location.is_wheel or "--editable" in other.arguments:
        return None
    name = other.project or (location.is_repository and location.project) or location.file_name
    package = bundled().packages.find(canonicalize_name(name))
    if recipe := bundled().recipes.find(package.name if package else canonicalize_name(name)):
        return recipe.name
    setup = read_file(location.path / "setup.py") if location.path else ""
    if not location.path or "CUDAExtension" not in setup or not machine.has_nvidia:
        return None
    stated = re.search(r"\bsetup\(\s*name\s*=\s*['\"]([\w.-]+)", setup)
    name = canonicalize_name(stated[1] if stated else location.path.resolve().name)
    return name if re.fullmatch(r"\w([\w-]*\w)?", name) else None


def _limits_of_wheel(location: Location) -> Iterator[Limit]:
    """A wheel that is given by its address binds torch, if its tag is like `+cu12torch2.6`."""
    tag = location.file_name.partition("+")[2] if location.is_wheel else ""
    user = f"the given wheel of {location.project}"
    if torch := re.search(r"(?:torch|pt)\.?([12])\.?(\d\d?)", tag):
        yield Limit(user, None, "torch", f"=={torch[1]}.{torch[2]}.*")
        if cuda := re.search(r"cu\.?(1\d)", tag):
            yield Limit(user, None, CUDA, f"=={cuda[1]}.*")
