"""What a path or a URL says of a build: that it must be compiled, or which torch it is for."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from gpufix.catalog import bundled
from gpufix.files import read_file
from gpufix.inputs.locations import Location
from gpufix.model import Machine, UnmanagedRequirement
from gpufix.model.limit import CUDA, Limit


def compiled_name(other: UnmanagedRequirement, location: Location, machine: Machine) -> str | None:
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


def limits_of_wheel(location: Location) -> Iterator[Limit]:
    """A wheel that is given by its address binds torch, if its tag is like `+cu12torch2.6`."""
    tag = location.file_name.partition("+")[2] if location.is_wheel else ""
    user = f"the given wheel of {location.project}"
    if torch := re.search(r"(?:torch|pt)\.?([12])\.?(\d\d?)", tag):
        yield Limit(user, None, "torch", f"=={torch[1]}.{torch[2]}.*")
        if cuda := re.search(r"cu\.?(1\d)", tag):
            yield Limit(user, None, CUDA, f"=={cuda[1]}.*")
