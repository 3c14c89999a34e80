"""The files that gpufix locks by itself: the builds, and what only their vendors' indexes have."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix import accelerators
from gpufix.catalog.installers import load_installer_facts
from gpufix.indexes.pages import Wheel
from gpufix.install.addresses import Addresses
from gpufix.install.lock.vendor_files import LockedFile, VendorFiles
from gpufix.model import Build, Machine, Placement
from gpufix.model.markers import marker_values


@dataclass
class OwnFiles:
    """One environment's files, and what they require of the user's index."""

    files: dict[str, LockedFile] = field(default_factory=dict)
    #: Package -> its requirements, less those that `files` meet.
    requirements: dict[str, list[str]] = field(default_factory=dict)
    #: Each build -> those of them that hold here, its vendor's other packages' included.
    needs: dict[Build, list[Requirement]] = field(default_factory=dict)


def own_builds(placement: Placement) -> Iterator[Build]:
    """The builds whose wheels gpufix finds itself. uv finds PyPI's, unless they are pinned."""
    yield from (build for build in placement.pinned if build.origin != "source")
    yield from (build for build in placement.deferred if build.origin not in ("pypi", "source"))


def read_own_files(
    wheels: Mapping[Build, Wheel], vendors: VendorFiles, addresses: Addresses, machine: Machine
) -> OwnFiles:
    """Read the builds' wheels, and follow their requirements as far as their indexes serve them."""
    own = OwnFiles()
    pending: list[tuple[str, frozenset[str], Build]] = []
    for build, wheel in wheels.items():
        own.files[build.name] = vendors.archive(wheel, build.origin)
        own.needs[build] = []
        pending.append((build.name, frozenset(build.extras), build))
    for name, extras, build in pending:
        index, left = addresses.index(build), own.requirements.setdefault(name, [])
        for requirement in own.files[name].requirements:
            if not _applies(requirement, extras, machine):
                # One of the user's requirements may yet ask for another extra.
                left.append(str(requirement))
            elif index and _is_vendors_own(requirement, build):
                needed = canonicalize_name(requirement.name)
                if needed not in own.files:
                    own.files[needed] = vendors.dependency(
                        needed, requirement.specifier, index, build.origin, machine
                    )
                if (item := (needed, frozenset(requirement.extras), build)) not in pending:
                    pending.append(item)
            else:
                own.needs[build].append(_unconditional(requirement))
                left.append(str(own.needs[build][-1]))
    return own


def _applies(requirement: Requirement, extras: frozenset[str], machine: Machine) -> bool:
    marker, values = requirement.marker, marker_values(machine)
    return not marker or any(marker.evaluate({**values, "extra": each}) for each in ("", *extras))


def _unconditional(requirement: Requirement) -> Requirement:
    bare = Requirement(str(requirement))
    bare.marker = None
    return bare


def _is_vendors_own(requirement: Requirement, build: Build) -> bool:
    """Whether a requirement of a build, or of its dependencies, is for that build's index alone."""
    name = canonicalize_name(requirement.name)
    is_tagged = any("+" in clause.version for clause in requirement.specifier)
    is_listed = name in accelerators.index_packages(build)
    return is_tagged or is_listed or load_installer_facts().is_vendors_own(name)
