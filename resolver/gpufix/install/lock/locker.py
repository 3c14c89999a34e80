"""A problem -> a lock for each of its environments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix import config
from gpufix.errors import ResolveError, SourceError
from gpufix.indexes.client import Client
from gpufix.indexes.downloads import sha256_of
from gpufix.indexes.tags import best_of, files_of
from gpufix.indexes.uv import Resolver
from gpufix.install.addresses import Addresses
from gpufix.install.lock.lockfile import Lock
from gpufix.install.lock.own_files import OwnFiles, own_builds, read_own_files
from gpufix.install.lock.stand_ins import stand_in
from gpufix.install.lock.vendor_files import VendorFiles
from gpufix.install.solving import solve_for_lock
from gpufix.model import Build, Finding, Machine, Placement, Solution
from gpufix.model.dependencies import Stub
from gpufix.redaction import holds_secret
from gpufix.solver import Problem
from gpufix.versions import matches

#: An index that lacks more of the matrices' builds than this is not the one that they describe.
_MAX_ABSENT = 12


class _NoFile(Exception):
    """A vendor's page lacks a build that the matrices list."""

    def __init__(self, build: Build, page: str) -> None:
        self.build, self.page = build, page


@dataclass(frozen=True)
class LockResult:
    """Each environment's lock, and what the solver had to say."""

    locks: Sequence[tuple[Placement, Lock]]
    findings: tuple[Finding, ...]
    reasons: tuple[str, ...]
    #: The local projects that the locks leave out.
    folders: tuple[str, ...]


class Locker:
    """Makes locks. The solver chooses every version, and uv writes down the files of those."""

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
            earlier=tuple(b for b in builds if problem.packages.get(b.name).is_in_step),
        )
        solution, own, absent = self._solve(problem)
        locks = []
        folders = [folder.project or folder.arguments[-1] for folder in problem.request.folders]
        for placement in solution.placements:
            packages = self._packages(problem, placement, own[placement.name], earlier)
            folders += [package["name"] for package in packages if "directory" in package]
            locked = (package for package in packages if "directory" not in package)
            locks.append((placement, Lock(tuple(sorted(locked, key=lambda each: each["name"])))))
        reasons = (*absent, *solution.reasons)
        return LockResult(locks, solution.findings, reasons, tuple(dict.fromkeys(folders)))

    def _solve(self, problem: Problem) -> tuple[Solution, dict[str, OwnFiles], list[str]]:
        """The solution, each environment's own files, and the builds that turned out to have none.

        It is solved again only where a vendor's file shows that the matrices were wrong about it.
        """
        absent: list[str] = []
        declared: dict[str, list[str]] = {}
        while True:
            solution = self._solution(problem, absent)
            try:
                own = {each.name: self._own_files(problem, each) for each in solution.placements}
            except _NoFile as error:
                build = error.build
                if len(absent) == _MAX_ABSENT:
                    cause = "it has none of the builds that the matrices expect"
                    raise SourceError(error.page, cause, build.origin) from None
                label = problem.packages.origins[build.origin].label
                absent.append(f"not {build.label}: {label} has no file of it for this machine")
                lacking = problem.request.absent | {(build.label, build.origin)}
                problem = problem.asking(absent=lacking)
                continue
            unmet: dict[str, list[str]] = {}
            for placement in solution.placements:
                unmet.update(_unmet_builds(placement, own[placement.name]))
            if unmet.keys() <= declared.keys():
                return solution, own, absent
            declared = {**unmet, **declared}
            problem = replace(problem, catalog=problem.catalog.with_declared(declared))

    def _solution(self, problem: Problem, absent: Sequence[str]) -> Solution:
        self._progress("choosing the builds")
        solution = solve_for_lock(problem, self._client, self._progress)
        if not solution.placements:
            *notes, last = solution.findings
            refusal = replace(last, evidence=(*absent[:3], *last.evidence))
            raise ResolveError(problem.machine, (*notes, refusal))
        return solution

    def _own_files(self, problem: Problem, placement: Placement) -> OwnFiles:
        """Raises _NoFile."""
        machine, sources = problem.machine, self._client.network.sources
        addresses = Addresses(placement, problem.packages, sources, machine.python)
        wheels = {}
        for build in own_builds(placement):
            asked = problem.request.specifier(build.name)
            wheel = self._files.wheel_of(build, addresses, machine, asked)
            if wheel is None:
                raise _NoFile(build, addresses.page(build))
            wheels[build] = wheel
        return read_own_files(wheels, self._files, addresses, machine)

    def _packages(
        self, problem: Problem, placement: Placement, own: OwnFiles, earlier: Sequence[Lock]
    ) -> list[dict[str, Any]]:
        """Every package of one environment. uv sees the builds as stubs, and lists the rest.

        It follows the requirements, since only they tell which package has an address of its own.
        """
        twins = _twins(problem, placement)
        stubs = list(_stubs(problem, placement, own))
        lines = [other.arguments[-1] for other in placement.others]
        lines += [*placement.needs, *(stub.name for stub in stubs)]
        stubs += [Stub(name, release) for name, release in twins.items()]
        stubbed = {stub.name for stub in stubs}
        limits = [
            line for line in _limits(problem, placement, earlier) if _name(line) not in stubbed
        ]
        staying = {**problem.preferred, **(placement.pins or {}), **_last_pins(placement, earlier)}
        preferred = {name: version for name, version in staying.items() if name not in stubbed}

        self._progress("listing the files")
        packages = [self._tidied(file.entry, problem.machine) for file in own.files.values()]
        for package in self._resolver.packages(lines, limits, stubs, preferred):
            if package["name"] in twins:
                packages.append(stand_in(package["name"], twins[package["name"]]))
            elif "directory" in package:
                packages.append(package)
            elif package["name"] not in stubbed:
                packages.append(self._tidied(package, problem.machine))
        return packages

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


def _unmet_builds(placement: Placement, own: OwnFiles) -> Iterator[tuple[str, list[str]]]:
    """The label of each build whose file needs what the pins lack, with all that it requires."""
    if placement.pins is None:
        return
    for build, needs in own.needs.items():
        if build.origin != "pypi" and not all(_is_met(need, placement.pins) for need in needs):
            yield (
                build.label,
                list(dict.fromkeys([*own.requirements[build.name], *map(str, needs)])),
            )


def _is_met(requirement: Requirement, pins: Mapping[str, str]) -> bool:
    version = pins.get(canonicalize_name(requirement.name))
    return version is not None and matches(str(requirement.specifier), version)


def _stubs(problem: Problem, placement: Placement, own: OwnFiles) -> Iterator[Stub]:
    """What uv must not look for: gpufix's own files, and the builds that are to be compiled."""
    for name, file in own.files.items():
        yield Stub(name, file.entry["version"], tuple(dict.fromkeys(own.requirements[name])))
    for build in placement.builds:
        if build.origin == "source":
            requires = problem.catalog.recipes.complete(build.name).requires
            yield Stub(build.name, build.release, tuple(requires))


def _limits(problem: Problem, placement: Placement, earlier: Sequence[Lock]) -> Iterator[str]:
    """The solver's pins. Where the matrices answered alone, there are only the user's limits."""
    known = problem.packages.known.values()
    yield from (f"{package.name}<0" for package in known if package.is_in_step)
    yield from (name + limit for name, limit in problem.request.constraints.items())
    yield from placement.limits
    # The solver prefers one version of a package, and two environments may have had one each.
    last = _last_pins(placement, earlier)
    disputed = {name for name, version in last.items() if version != problem.preferred[name]}
    pins = (placement.pins or {}).items()
    yield from (f"{name}=={version}" for name, version in pins if name not in disputed)


def _last_pins(placement: Placement, earlier: Sequence[Lock]) -> Mapping[str, str]:
    for lock in earlier:
        if lock.record and lock.record.environment == placement.name:
            return lock.versions
    return {}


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
