"""The `--hash` options of requirements files, which say what files a package may come from."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Sequence

from packaging.requirements import Requirement

from gpufix.errors import InputError
from gpufix.inputs.locations import Location, parse_location
from gpufix.model.request import HashedRequirement, UnmanagedRequirement

_HASH = re.compile(r"sha(256|384|512):[0-9a-f]+")


def checked_hash(text: str) -> str:
    """The value of a `--hash`, in lower case."""
    if not _HASH.fullmatch(text.lower()):
        raise InputError(f"--hash takes sha256:DIGITS, sha384 or sha512, not {text[:80]!r}")
    return text.lower()


def hashed_pin(requirement: Requirement) -> str:
    """A requirement less its extras. Like pip, this refuses one that names no single release."""
    for clause in requirement.specifier:
        if clause.operator in ("==", "===") and not clause.version.endswith("*"):
            return f"{requirement.name}{clause}"
    raise InputError(f"{requirement} has a hash, so it must be pinned with ==")


def refuse_unhashable(location: Location) -> None:
    """Raise InputError unless a path or a URL is of one file."""
    if location.is_repository or (location.path and os.path.isdir(location.path)):
        raise InputError(f"{location.address} is no single file, so its hash cannot be checked")


def refuse_unhashed(asked: UnmanagedRequirement, hashed: Container[str]) -> None:
    """Raise InputError if `--require-hashes` does not allow a requirement."""
    location = parse_location(asked.arguments[-1])
    if (asked.project or location.project or location.address) not in hashed:
        raise InputError(f"--require-hashes is given, and {asked.arguments[-1]} has no hash")


def with_hashes(
    earlier: HashedRequirement | None, text: str, hashes: Sequence[str]
) -> HashedRequirement:
    """What a package's lines allow together: as in pip, the hashes that all of them have."""
    allowed = set(hashes) & set(earlier.hashes) if earlier else set(hashes)
    if not allowed:
        raise InputError(f"{text} is given twice, with no hash in common")
    return HashedRequirement(text, tuple(sorted(allowed)))
