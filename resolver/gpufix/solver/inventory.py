"""Installed or pasted packages as builds, so that they are judged like any other."""

from __future__ import annotations

from dataclasses import replace

from gpufix.catalog import Catalog
from gpufix.model import Build, Installed, Machine, Packages
from gpufix.versions import minor_of, ver


def release_of(installed: Installed) -> str:
    """An installed version, less its local tag and any `.post120` that names its CUDA."""
    version = ver(installed.version)
    return (
        version.base_version if installed.variant and not version.is_prerelease else version.public
    )


def origin_of(installed: Installed, known: Packages) -> str | None:
    """The conda channel that it came from, as an origin. None unless conda installed it."""
    if installed.conda_channel is None:
        return None
    channels = {origin.channel: name for name, origin in known.origins.items()}
    return channels.get(installed.conda_channel.lower(), "other-channel")


def rows_of(installed: Installed, machine: Machine, catalog: Catalog) -> list[Build]:
    """The builds in the matrices that it may be. One file of bitsandbytes is one for each CUDA."""
    name, release = installed.name, release_of(installed)
    rows = _rows_like(installed, machine, catalog)
    matching = [b for b in rows if b.variant == "any" or installed.variant in (None, b.variant)]
    if catalog.packages.get(name).is_framework and len({b.variant for b in matching}) > 1:
        return []
    # Being installed proves that the build exists, and for this Python.
    facts = {"release": release, "version": installed.version, "pythons": (machine.python,)}
    return [replace(build, **facts, known="seen") for build in matching]  # type: ignore[arg-type]


def _rows_like(installed: Installed, machine: Machine, catalog: Catalog) -> list[Build]:
    """The rows of its origin and its release, in any variant."""
    name, release = installed.name, release_of(installed)
    rows = catalog.builds(name, machine.platform)
    if origin := origin_of(installed, catalog.packages):
        # A channel builds every patch release of a minor from one recipe.
        near = [b for b in rows if (b.origin, minor_of(b.release)) == (origin, minor_of(release))]
        return [build for build in near if build.release == release] or near
    if installed.torch:
        # A page's older releases were built the same way as the newest, which is the one listed.
        return [b for b in rows if not b.is_conda and b.torch == f"=={installed.torch}.*"]
    rows = catalog.builds_of(name, release, machine.platform)
    return [build for build in rows if _is_told_by_version(build, installed)]


def _is_told_by_version(row: Build, installed: Installed) -> bool:
    """A release file's version may not say which torch it is for, so it is never recognised."""
    is_telling = row.origin == "pypi" or ver(row.version).local or installed.variant
    return bool(is_telling) and not row.is_conda and row.version == installed.version


def unlisted_build(installed: Installed, machine: Machine, catalog: Catalog) -> Build:
    """As much of a build as its version says. A GPU framework's architectures are then None."""
    package, release = catalog.packages.get(installed.name), release_of(installed)
    tag = package.tag_of(installed.version)
    variant, host = installed.variant or tag.variant or "unknown", installed.torch or tag.host
    return Build(
        installed.name,
        release,
        variant,
        installed.version,
        origin_of(installed, catalog.packages) or ("source" if package.host else "pypi"),
        machine.platform,
        pythons=(machine.python,),
        torch=f"=={host}.*" if host else catalog.pin(installed.name, release),
        cubin=None if package.is_framework and variant != "cpu" else (),
    )


def build_of(installed: Installed, machine: Machine, catalog: Catalog) -> Build:
    """The one build that a package is best known to be: by its binaries, its row or its version."""
    if installed.build:
        return installed.build
    rows = rows_of(installed, machine, catalog)
    return rows[0] if rows else unlisted_build(installed, machine, catalog)
