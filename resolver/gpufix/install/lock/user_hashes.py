"""Holding a lock to the `--hash` options of the user's requirements files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from gpufix.errors import InputError
from gpufix.indexes.tags import files_of
from gpufix.inputs.locations import Location
from gpufix.install.lock.lockfile import Lock
from gpufix.model import Build, Request
from gpufix.model.request import HashedRequirement

Entry = Mapping[str, Any]


def with_users_hashes(lock: Lock, builds: Iterable[Build], request: Request) -> Lock:
    """The lock, less the files that the user's hashes rule out. Raises InputError."""
    for build in builds:
        if build.origin == "source" and build.name in request.hashes:
            raise InputError(f"{build.name} must be compiled, so a lock cannot keep its hash")
    by_file = _by_file(request)
    packages = []
    for package in lock.packages:
        hashed = _hashed(package, request, by_file)
        packages.append(_narrowed(package, hashed) if hashed else package)
    return replace(lock, packages=tuple(packages))


def files_not_allowed(lock: Lock, request: Request) -> Iterator[str]:
    """What `lock --check` says of each package that has a file with some other hash."""
    by_file = _by_file(request)
    for package in lock.packages:
        hashed = _hashed(package, request, by_file)
        if hashed and not all(_is_allowed(file, hashed) for file in files_of(package)):
            yield f"a file of {package['name']} has a hash that the requirements do not list"


def _by_file(request: Request) -> dict[str, HashedRequirement]:
    """An archive that names no package is known by its file's name."""
    return {Location(key).file_name: hashed for key, hashed in request.hashes.items()}


def _hashed(
    package: Entry, request: Request, by_file: Mapping[str, HashedRequirement]
) -> HashedRequirement | None:
    file_name = Location(package.get("archive", {}).get("url", "")).file_name
    return request.hashes.get(package["name"]) or by_file.get(file_name)


def _is_allowed(file: Entry, hashed: HashedRequirement) -> bool:
    return f"sha256:{file.get('hashes', {}).get('sha256')}" in hashed.hashes


def _narrowed(package: Entry, hashed: HashedRequirement) -> Entry:
    narrowed = dict(package)
    for key in ("archive", "sdist"):
        if key in package and not _is_allowed(package[key], hashed):
            del narrowed[key]
    narrowed["wheels"] = [each for each in package.get("wheels", ()) if _is_allowed(each, hashed)]
    if not narrowed["wheels"]:
        del narrowed["wheels"]
    if not files_of(narrowed):
        raise InputError(
            f"no file of {hashed.text} for this machine has a sha256 that the requirements list; "
            "if the hashes were made for another platform, add this one's"
        )
    return narrowed
