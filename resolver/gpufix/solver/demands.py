"""The requirements on packages that uv solves and the matrices judge, such as vllm or jax."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpufix.catalog import Catalog
from gpufix.catalog.recipes import load_recipes
from gpufix.files import read_file
from gpufix.model import UnmanagedRequirement
from gpufix.solver.inputs.locations import parse_location
from gpufix.versions import ver

if TYPE_CHECKING:
    from gpufix.solver.problem import Problem

_GPU_EXTRA = re.compile(r"(?:and-)?cuda(\d\d)?\b.*|ctk")


class Demand(NamedTuple):
    """A package of the wider stack that the environment must hold."""

    name: str
    specifier: str = ""
    extras: tuple[str, ...] = ()
    #: The variant in a local tag, as in `vllm==0.30.0+cu129`.
    variant: str | None = None
    #: The git URL or folder that it is to be compiled from.
    source: str | None = None
    #: Who requires it. Empty for a package that the user named.
    users: tuple[str, ...] = ()
    #: Unset where only other wider packages require it, so that it may go when they change.
    is_certain: bool = True
    #: Set where its user pins a release that the matrices allow beside no torch that it accepts.
    is_waived: bool = False
    #: The newest release on the index, once that is known.
    newest: str | None = None

    @property
    def is_named(self) -> bool:
        """Whether the user asked for it."""
        return not self.users

    @property
    def gpu_extra(self) -> re.Match[str] | None:
        """The extra that asks for a GPU build. Its first group is the CUDA major, if it has one."""
        return next(filter(None, map(_GPU_EXTRA.fullmatch, self.extras)), None)

    def joined(self, other: Demand | None) -> Demand:
        """One demand for two lines that name the same package."""
        if other is None:
            return self
        return Demand(
            self.name,
            ",".join(filter(None, [other.specifier, self.specifier])),
            tuple(sorted({*other.extras, *self.extras})),
            self.variant or other.variant,
            self.source or other.source,
        )

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return self.name + extras + self.specifier


def requirement_of(other: UnmanagedRequirement) -> Requirement | None:
    """A line as a requirement. None for a bare path or URL."""
    try:
        return Requirement(other.arguments[-1]) if other.project else None
    except InvalidRequirement:
        return None


def is_judged(name: str, catalog: Catalog) -> bool:
    """Whether a package is one of the wider stack, or one that has to be compiled."""
    if name in catalog.packages.managed:
        return False
    recipe = load_recipes().find(name)
    return name in catalog.packages.wider or (recipe is not None and not recipe.has_wheel)


def demand_of(other: UnmanagedRequirement, problem: Problem) -> Demand | None:
    """The demand that a line of the request makes, if it makes one."""
    requirement = requirement_of(other)
    if requirement is None:
        return _compiled_from(other, other.arguments[-1], problem)
    if requirement.url:
        return _compiled_from(other, requirement.url, problem)
    name = str(canonicalize_name(requirement.name))
    if not is_judged(name, problem.catalog):
        return None
    clauses, variant = [], None
    for clause in requirement.specifier:
        release, _, tag = clause.version.partition("+")
        clauses.append(clause.operator.replace("===", "==") + release)
        if found := re.match(r"cu\d{2,3}|cpu", tag):
            variant = found[0]
    return Demand(name, ",".join(sorted(clauses)), tuple(sorted(requirement.extras)), variant)


def _compiled_from(other: UnmanagedRequirement, location: str, problem: Problem) -> Demand | None:
    """A git URL or a folder is known by its name, or else by the last part of its path."""
    place = parse_location(location)
    if place.is_wheel or "--editable" in other.arguments:
        return None
    name = (
        other.project
        or (place.is_repository and place.project)
        or canonicalize_name(place.file_name)
    )
    package = problem.catalog.packages.find(name)
    if recipe := load_recipes().find(package.name if package else name):
        return Demand(recipe.name, source=location)
    setup = "" if "://" in location else read_file(Path(location, "setup.py"))
    if "CUDAExtension" not in setup or not problem.wants_cuda:
        return None
    stated = re.search(r"\bsetup\(\s*name\s*=\s*['\"]([\w.-]+)", setup)
    name = canonicalize_name(stated[1] if stated else Path(location).resolve().name)
    return Demand(name, source=location) if re.fullmatch(r"\w([\w-]*\w)?", name) else None


def is_far_behind(release: str, newest: str) -> bool:
    """Whether a release is more than one feature release behind another."""
    old, new = ver(release), ver(newest)
    if (old.major, old.minor) == (0, new.minor) and new.major == 0:
        return new.micro - old.micro > 1  # Before 1.0, as with xformers, features come in these.
    return old.major < new.major or new.minor - old.minor > 1
