"""Whether a lock still matches its request and fits its target. It reads no network or cache."""

from __future__ import annotations

from collections.abc import Iterator

from gpufix.catalog import Catalog
from gpufix.indexes.tags import best_of, files_of
from gpufix.install.lock.lockfile import Lock
from gpufix.install.lock.record import LockedRequest, Record
from gpufix.install.lock.user_hashes import files_not_allowed
from gpufix.model import Build, Machine, Packages, Request
from gpufix.solver import compat
from gpufix.versions import matches, ver


def differences(
    lock: Lock,
    record: Record,
    asked: LockedRequest,
    request: Request,
    machine: Machine,
    catalog: Catalog,
) -> list[str]:
    """How a lock departs from a request and a machine. Empty if it is up to date."""
    changes = [
        *_of_request(record.asked, asked),
        *_of_target(lock, record, request, machine, catalog),
    ]
    return changes or list(_of_contents(lock, record, request, catalog.packages))


def _of_request(old: LockedRequest, new: LockedRequest) -> Iterator[str]:
    for what, before, now in (
        ("", old.requirements, new.requirements),
        ("--variant ", old.variants, new.variants),
        ("--extra ", old.extras, new.extras),
        ("--group ", old.groups, new.groups),
        ("--override ", old.overrides, new.overrides),
        ("--as-of ", [*filter(None, [old.as_of])], [*filter(None, [new.as_of])]),
    ):
        yield from (f"now asked for: {what}{text}" for text in sorted({*now} - {*before}))
        yield from (f"no longer asked for: {what}{text}" for text in sorted({*before} - {*now}))
    for option, was, is_now in (
        ("--strict-driver", old.strict_driver, new.strict_driver),
        ("--one-env", old.one_env, new.one_env),
        ("--prebuilt", old.prebuilt, new.prebuilt),
    ):
        if was != is_now:
            yield f"{'now' if is_now else 'no longer'} asked for: {option}"


def _of_target(
    lock: Lock, record: Record, request: Request, machine: Machine, catalog: Catalog
) -> Iterator[str]:
    old = record.machine
    if (old.platform, old.python) != (machine.platform, machine.python):
        was, now = (f"{each.platform} and Python {each.python}" for each in (old, machine))
        yield f"it is for {was}, not {now}"
        return
    # One wheel serves every Mac, with or without a GPU.
    if old.accelerator != machine.accelerator and machine.os != "macos":
        yield f"it is for {old.summary}, and the target is now {machine.summary}"
        return
    for build in record.builds:
        if build.name not in catalog.packages.known:  # Compiled from a recipe, for any machine.
            continue
        before = compat.judge(build, old, catalog, request.strict_driver)
        for objection in compat.judge(build, machine, catalog, request.strict_driver):
            if objection.blocks or (objection.demotes and objection not in before):
                yield f"{build.label} {objection.reason}"
    named = {build.name for build in record.builds}
    for package in lock.packages:
        if (
            (files := files_of(package))
            and not best_of(files, machine)
            and package["name"] not in named
        ):
            yield f"{package['name']} has no file for glibc {machine.glibc}"


def _of_contents(lock: Lock, record: Record, request: Request, known: Packages) -> Iterator[str]:
    """What an edit or a bad merge would change."""
    versions = lock.versions
    held = {package["name"] for package in lock.packages}
    for build in record.builds:
        if build.origin == "source":
            held.add(build.name)
        elif build.name not in versions or not _is_of(build, versions[build.name], known):
            yield f"it should hold {build.label}, and has {versions.get(build.name, 'none')}"
    # A build's release is what a specifier is met by, whatever tag its version has.
    versions = {**versions, **{b.name: b.release for b in record.builds if b.name in versions}}
    for name, specifier, framework in _asked_by_name(request, known):
        is_own = record.environment in ("default", framework)
        if name in versions and not matches(specifier, versions[name]):
            yield f"it has {name} {versions[name]}, not {specifier}"
        elif is_own and held.isdisjoint(_serving(name, known)):
            yield f"it lacks {name}"
    yield from files_not_allowed(lock, request)
    yield from (f"it lacks {name}" for name in record.names if name not in held)
    for package in lock.packages:
        if not all(file.get("hashes", {}).get("sha256") for file in files_of(package)):
            yield f"a file of {package['name']} has no hash"


def _asked_by_name(request: Request, known: Packages) -> Iterator[tuple[str, str, str | None]]:
    """Each package that is asked for, with its specifier and the framework that it goes with."""
    for name, specifier in request.wanted.items():
        yield name, specifier, known.get(name).framework
    for other in request.others:
        if other.name:
            yield other.name, other.specifier, other.framework


def _is_of(build: Build, version: str, known: Packages) -> bool:
    """Whether a version is that of a build. A file at its own address may be tagged otherwise."""
    if known.origins[build.origin].kind == "url":
        return ver(version).public == ver(build.version).public
    return ver(version) == ver(build.version)


def _serving(name: str, known: Packages) -> list[str]:
    """The packages that meet a requirement: itself, a twin, or its wheel for one CUDA."""
    return [name, *known.twins(name), *(known.known[name].means if name in known.known else ())]
