"""The user's hashes and --no-index: which of them bind a plan, and where they cannot be kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpufix.errors import InputError
from gpufix.inputs.locations import parse_location
from gpufix.install.settings import Settings
from gpufix.install.step import Step
from gpufix.model import Placement, UnmanagedRequirement
from gpufix.model.request import HashedRequirement

_UNHASH = "take its hashes out of the file"


def package_of(other: UnmanagedRequirement) -> str | None:
    """The package that a requirement names, if only by the name of its file."""
    return other.project or parse_location(other.arguments[-1]).project


def hashed_requirements(settings: Settings, placement: Placement) -> dict[str, HashedRequirement]:
    """Those of the request's hashed packages that go into an environment."""
    if placement.is_met:
        return {}
    coming = {*map(_key, placement.others), *(placement.pins or ())}
    return {key: each for key, each in settings.request.hashes.items() if key in coming}


def with_own_hash(
    other: UnmanagedRequirement, hashed: Mapping[str, HashedRequirement]
) -> UnmanagedRequirement:
    """A requirement for a later command. An installer fetches a URL anew, so that has its hash."""
    *options, text = other.arguments
    if _key(other) not in hashed or "://" not in text:
        return other
    digest, *more = hashed[_key(other)].hashes
    if more:
        raise InputError(f"{text} is one file and has several hashes; keep only its own")
    fragment = ("&" if "#" in text else "#") + digest.replace(":", "=")
    location = parse_location(text)
    hashed_location = replace(location, address=location.address + fragment)
    return other._replace(arguments=(*options, str(hashed_location)))


def check_format(settings: Settings) -> None:
    """Raise InputError if no plan in this format could keep the user's limits."""
    if settings.request.no_index and settings.document == "pyproject":
        raise _needs_index("`uv sync` would read one", "use --format uv")


def check_limits(settings: Settings, placement: Placement, steps: Sequence[Step]) -> None:
    """Raise InputError if the steps would break a limit of the user's files."""
    if steps and settings.request.hashes:
        _check_hashes(settings, placement)
    if settings.request.no_index:
        _check_no_index(steps)


def _key(other: UnmanagedRequirement) -> str:
    return package_of(other) or parse_location(other.arguments[-1]).address


def _check_hashes(settings: Settings, placement: Placement) -> None:
    request = settings.request
    if settings.document == "pyproject":
        raise _lost("these requirements", "a pyproject.toml holds none", "use --format uv")
    if any(build.is_conda for build in placement.changed):
        why = "conda brings packages of its own in their place"
        raise _lost("these requirements", why, "use --format pip")
    for twin, name in placement.displaced.items():
        if twin in request.hashes:
            raise _lost(twin, f"{name} takes its place on this machine", _UNHASH)
    for build in placement.deferred:
        is_foreign = build.origin != "pypi" and build.name not in placement.kept
        if is_foreign and build.name in request.hashes:
            why = f"this machine needs {build.label}, which is another file than your index has"
            raise _lost(build.name, why, _UNHASH)
    asked = {*request.wanted, *map(_key, request.others)}
    only_limits = sorted(request.hashes.keys() - asked)
    unsure = [name for name in only_limits if name not in (placement.pins or ())]
    if unsure and (placement.pins is None or placement.unread):
        why = "they are in a file of constraints, and gpufix cannot tell whether it gets installed"
        raise _lost(unsure[0], why, "list it with its hashes among the requirements")


def _lost(subject: str, why: str, advice: str) -> InputError:
    return InputError(f"the hashes of {subject} cannot be enforced: {why}; {advice}")


def _check_no_index(steps: Sequence[Step]) -> None:
    for step in steps:
        if step.kind == "conda-install":
            raise _needs_index("conda would read its channels", "use --format pip")
        if step.kind == "build":
            advice = "build it with `gpufix build` where an index may be read, and drop --no-index"
            raise _needs_index(f"{step.wanted[0]} must be compiled, which takes downloads", advice)


def _needs_index(why: str, advice: str) -> InputError:
    return InputError(f"--no-index forbids every index, and {why}; {advice}")
