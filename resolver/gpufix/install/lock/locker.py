"""A problem -> a lock for each of its environments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix import accelerators, config
from gpufix.catalog.installers import load_installer_facts
from gpufix.errors import ResolveError, SourceError
from gpufix.indexes.client import Client
from gpufix.indexes.downloads import sha256_of
from gpufix.indexes.pages import Wheel
from gpufix.indexes.tags import best_of, files_of
from gpufix.indexes.uv import Resolver
from gpufix.install.addresses import Addresses
from gpufix.install.lock.lockfile import Lock
from gpufix.install.lock.stand_ins import stand_in
from gpufix.install.lock.vendor_files import LockedFile, VendorFiles
from gpufix.install.solving import solve_for_lock
from gpufix.model import Build, Finding, Machine, Placement, Solution
from gpufix.model.dependencies import Stub
from gpufix.model.markers import marker_values
from gpufix.redaction import holds_secret
from gpufix.solver import Problem

#: An index that lacks more of the matrices' builds than this is not the one that they describe.
_MAX_ABSENT = 12


@dataclass(frozen=True)
class LockResult:
    """Each environment's lock, and what the solver had to say."""

    locks: Sequence[tuple[Placement, Lock]]
    findings: tuple[Finding, ...]
    reasons: tuple[str, ...]
    #: The local projects that the locks leave out.
    folders: tuple[str, ...]


class Locker:
    """Makes locks. gpufix finds the builds' files itself, and uv resolves everything else."""

    def __init__(
        self, resolver: Resolver, progress: Callable[[str], None], hashes: dict[str, str]
    ) -> None:
        """`hashes` are those that are known, by URL. It learns more of them."""
        self._resolver, self._client = resolver, resolver.client
        self._progress, self._hashes = progress, hashes
        self._files = VendorFiles(resolver, progress, hashes)

    def make(self, problem: Problem, earlier: Sequence[Lock]) -> LockResult:
        """Lock a problem, keeping the earlier pins that still fit.

        Raises ResolveError, or SourceError.
        """
        for lock in earlier:
            for file in (file for package in lock.packages for file in files_of(package)):
                if "url" in file and file.get("hashes", {}).get("sha256"):
                    self._hashes[file["url"]] = file["hashes"]["sha256"]
        builds = (build for lock in earlier if lock.record for build in lock.record.builds)
        problem = replace(
            problem,
            preferred={
                name: version for lock in earlier for name, version in lock.versions.items()
            },
            earlier=tuple(b for b in builds if b.name in problem.catalog.packages.managed),
        )
        solution, absent = self._solve(problem)
        locks, folders = (
            [],
            [folder.project or folder.arguments[-1] for folder in problem.request.folders],
        )
        for placement in solution.placements:
            pins = {**problem.preferred, **(placement.pins or {})}
            for lock in earlier:
                if lock.record and lock.record.environment == placement.name:
                    pins = {**pins, **lock.versions, **_limited(placement)}
            packages = self._packages(problem, placement, pins)
            folders += [package["name"] for package in packages if "directory" in package]
            locked = (package for package in packages if "directory" not in package)
            locks.append((placement, Lock(tuple(sorted(locked, key=lambda each: each["name"])))))
        reasons = (*absent, *solution.reasons)
        return LockResult(locks, solution.findings, reasons, tuple(dict.fromkeys(folders)))

    def _solve(self, problem: Problem) -> tuple[Solution, list[str]]:
        """Solve until every chosen build really has a file. Also says which had none."""
        absent: list[str] = []
        while True:
            self._progress("choosing the builds")
            solution = solve_for_lock(problem, self._client, self._progress)
            if not solution.placements:
                *notes, last = solution.findings
                refusal = replace(last, evidence=(*absent[:3], *last.evidence))
                raise ResolveError(problem.machine, (*notes, refusal))
            lost = (
                (build, placement)
                for placement in solution.placements
                for build in _own_builds(placement)
                if not self._wheel(build, placement, problem)
            )
            build, placement = next(lost, (None, None))
            if build is None or placement is None:
                return solution, absent
            if len(absent) == _MAX_ABSENT:
                url = self._addresses(placement, problem).page(build)
                raise SourceError(
                    url, "it has none of the builds that the matrices expect", build.origin
                )
            label = problem.catalog.packages.origins[build.origin].label
            absent.append(f"not {build.label}: {label} has no file of it for this machine")
            problem = problem.asking(absent=problem.request.absent | {(build.label, build.origin)})

    def _addresses(self, placement: Placement, problem: Problem) -> Addresses:
        sources = self._client.network.sources
        return Addresses(placement, problem.catalog.packages, sources, problem.machine.python)

    def _wheel(self, build: Build, placement: Placement, problem: Problem) -> Wheel | None:
        addresses, asked = (
            self._addresses(placement, problem),
            problem.request.specifier(build.name),
        )
        return self._files.wheel_of(build, addresses, problem.machine, asked)

    def _packages(
        self, problem: Problem, placement: Placement, pins: Mapping[str, str]
    ) -> list[dict[str, Any]]:
        """Every package of one environment. uv sees the builds as stubs, and finds the rest."""
        known, request = problem.catalog.packages, problem.request
        own, requirements = self._own_files(problem, placement)
        stubs = [
            Stub(name, file.entry["version"], requirements[name]) for name, file in own.items()
        ]
        stubs += [Stub(build.name, build.release) for build in _compiled(placement)]
        twins = _twins(problem, placement)
        stubs += [Stub(name, release) for name, release in twins.items()]
        stubbed = {stub.name for stub in stubs}
        lines = [*(other.arguments[-1] for other in placement.others), *placement.needs, *own]
        limits = [f"{name}<0" for name in known.managed if name not in stubbed]
        limits += [
            name + limit for name, limit in request.constraints.items() if name not in known.managed
        ]
        limits += [line for line in placement.limits if _name(line) not in stubbed]
        preferred = {name: version for name, version in pins.items() if name not in stubbed}

        self._progress("resolving the dependencies")
        packages = [self._tidied(file.entry, problem.machine) for file in own.values()]
        for package in self._resolver.packages(lines, limits, stubs, preferred):
            if package["name"] in twins:
                packages.append(stand_in(package["name"], twins[package["name"]]))
            elif "directory" in package:
                packages.append(package)
            elif package["name"] not in stubbed:
                packages.append(self._tidied(package, problem.machine))
        return packages

    def _own_files(
        self, problem: Problem, placement: Placement
    ) -> tuple[dict[str, LockedFile], dict[str, tuple[str, ...]]]:
        """The files of the builds, and of what only their indexes have; and what each requires.

        Only the requirements that are left for uv are returned.
        """
        machine, addresses = problem.machine, self._addresses(placement, problem)
        files: dict[str, LockedFile] = {}
        pending: list[tuple[str, frozenset[str], Build]] = []
        for build in _own_builds(placement):
            wheel = self._wheel(build, placement, problem)
            assert wheel, "the solution holds only builds that have a file"
            files[build.name] = self._files.archive(wheel, build.origin)
            pending.append((build.name, frozenset(build.extras), build))
        left: dict[str, list[str]] = {name: [] for name in files}
        for name, extras, build in pending:
            index = addresses.index(build)
            for requirement in files[name].requirements:
                if not _applies(requirement, extras, machine):
                    # One of the user's requirements may yet ask for another extra.
                    left[name].append(str(requirement))
                    continue
                needed = canonicalize_name(requirement.name)
                if not (index and _is_vendors_own(requirement, build)):
                    left[name].append(_unconditional(requirement))
                    continue
                if needed not in files:
                    limit, left[needed] = requirement.specifier, []
                    files[needed] = self._files.dependency(
                        needed, limit, index, build.origin, machine
                    )
                if (item := (needed, frozenset(requirement.extras), build)) not in pending:
                    pending.append(item)
        return files, {name: tuple(dict.fromkeys(lines)) for name, lines in left.items()}

    def _tidied(self, package: dict[str, Any], machine: Machine) -> dict[str, Any]:
        """Only what stays the same from one run and one machine to the next."""
        tidy: dict[str, Any] = {key: package[key] for key in ("name", "version") if key in package}
        if "vcs" in package:
            tidy["vcs"] = _public_repository(package["vcs"])
        for key in ("archive", "sdist"):
            if key in package:
                tidy[key] = self._file(package[key])
        wheels = [wheel for wheel in package.get("wheels", ()) if best_of([wheel], machine)]
        return {**tidy, "wheels": [self._file(wheel) for wheel in wheels]} if wheels else tidy

    def _file(self, file: dict[str, Any]) -> dict[str, Any]:
        url = (
            _public_url(file["url"], self._client) if "url" in file else Path(file["path"]).as_uri()
        )
        digest = file.get("hashes", {}).get("sha256") or self._hashes.get(url)
        self._hashes[url] = digest or sha256_of(self._client, url, self._progress)
        extra = {key: file[key] for key in ("subdirectory",) if key in file}
        return {"url": url, "hashes": {"sha256": self._hashes[url]}, **extra}


def _public_url(link: str, client: Client) -> str:
    """A file's address with no login or token, since a lock is committed. Raises SourceError."""
    url = config.without_login(link)
    if not holds_secret(url):
        return url
    bare = url.partition("?")[0]
    refusal = "the index serves it only with a token in the link, and a lock must not hold one"
    if holds_secret(bare):
        raise SourceError(bare, refusal)
    try:
        kind = client.get(bare, lambda reply: reply.headers.get("Content-Type"), Range="bytes=0-0")
    except SourceError as error:
        raise SourceError(bare, f"{error.cause}; {refusal}") from None
    if "html" in (kind or ""):  # A login page.
        raise SourceError(bare, refusal)
    return bare


def _public_repository(vcs: dict[str, Any]) -> dict[str, Any]:
    """git finds a login by itself, and has no use for a query."""
    if not holds_secret(vcs.get("url", "")):
        return vcs
    return {**vcs, "url": config.without_login(vcs["url"]).partition("?")[0]}


def _own_builds(placement: Placement) -> Iterator[Build]:
    """The builds whose wheels gpufix finds itself. uv finds the wider stack's on PyPI."""
    yield from (build for build in placement.pinned if build.origin != "source")
    yield from (build for build in placement.deferred if build.origin not in ("pypi", "source"))


def _compiled(placement: Placement) -> Iterator[Build]:
    return (build for build in placement.builds if build.origin == "source")


def _limited(placement: Placement) -> dict[str, str]:
    """The solver's versions of the wider stack, which an earlier lock's must give way to."""
    return {build.name: build.version for build in placement.deferred}


def _twins(problem: Problem, placement: Placement) -> dict[str, str]:
    """The packages that must stay out, each with the release of the one that serves for it."""
    known = problem.catalog.packages
    releases = {build.name: build.release for build in placement.builds}
    releases = {**(placement.pins or {}), **releases}
    served = {known.neutral_name(b.name): b.name for b in placement.pinned}
    served.update(placement.displaced)
    return {twin: releases[name] for twin, name in served.items() if twin != name}


def _name(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def _applies(requirement: Requirement, extras: frozenset[str], machine: Machine) -> bool:
    marker, values = requirement.marker, marker_values(machine)
    return not marker or any(marker.evaluate({**values, "extra": each}) for each in ("", *extras))


def _unconditional(requirement: Requirement) -> str:
    bare = Requirement(str(requirement))
    bare.marker = None
    return str(bare)


def _is_vendors_own(requirement: Requirement, build: Build) -> bool:
    """Whether a requirement of a build, or of its dependencies, is for that build's index alone."""
    name = canonicalize_name(requirement.name)
    is_tagged = any("+" in clause.version for clause in requirement.specifier)
    is_listed = name in accelerators.index_packages(build)
    return is_tagged or is_listed or load_installer_facts().is_vendors_own(name)
