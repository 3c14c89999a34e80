"""The builds that could meet a request for one package: offered, installed or to be compiled."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpufix import accelerators
from gpufix.accelerators.cuda.jetson import is_jetson
from gpufix.model import Build, Installed, Objection, Package
from gpufix.solver import compat, inventory
from gpufix.solver.problem import Problem
from gpufix.versions import accelerator_of, matches, minor_of, ver

SOURCE = "source"
#: Stands for the version of a git branch or a folder, which only its build reveals.
UNVERSIONED = "0"
#: An extra that asks for a GPU build. Its group is the CUDA major, if it names one.
_GPU_EXTRA = re.compile(r"(?:and-)?cuda(\d\d)?\b.*|ctk")


class Candidate(NamedTuple):
    """One build of a package, with what is against it."""

    build: Build
    is_installed: bool = False
    #: It is known to work only with the framework that is installed beside it.
    is_bound: bool = False
    objections: tuple[Objection, ...] = ()

    @property
    def blockers(self) -> list[Objection]:
        """The objections that rule it out."""
        return [objection for objection in self.objections if objection.blocks]

    @property
    def is_demoted(self) -> bool:
        """Whether it has a warning that puts it behind the builds with none."""
        return any(objection.demotes for objection in self.objections)

    @property
    def is_to_compile(self) -> bool:
        """Whether `gpufix build` must make it first."""
        return self.build.origin == SOURCE and not self.is_installed

    def against(self, objections: Iterable[Objection]) -> Candidate:
        """The candidate, with more objections."""
        return self._replace(objections=(*self.objections, *objections))


def offered(problem: Problem, name: str, newest: str | None, seen: str | None) -> list[Candidate]:
    """What the request allows of a package, the newest first. Nothing has been judged yet.

    `newest` is the last release on the index, which may be before or after the matrices' own,
    and `seen` is any other that is known to be there.
    """
    installed = _installed(problem, name)
    if problem.packages.get(name).is_framework and problem.guarded(name):
        found = installed
    else:
        rows = listed(problem, name, filter(None, (newest, seen)))
        if newest:
            rows = [b for b in rows if b.origin != "pypi" or ver(b.release) <= ver(newest)]
        found = [Candidate(build) for build in rows if _is_on_offer(problem, build, installed)]
        found = _of_wanted_kind(problem, name, [*installed, *found])
    return sorted(found, key=lambda candidate: ver(candidate.build.release), reverse=True)


def listed(problem: Problem, name: str, later: Iterable[str] = ()) -> list[Build]:
    """The rows that the request's versions allow, with those assumed of `later` releases."""
    catalog, platform = problem.catalog, problem.machine.platform
    specifier, accelerator = problem.specifier(name), problem.accelerator(name)
    rows = [b for n in problem.names_of(name) for b in catalog.builds(n, platform, accelerator)]
    for release in sorted({*later, *re.findall(r"[=>]=([\w.]*\w)(?:,|$)", specifier)}):
        rows += catalog.assumed(name, release, platform)
    return [build for build in rows if matches(specifier, build.release)]


def _is_on_offer(problem: Problem, build: Build, installed: Sequence[Candidate]) -> bool:
    request, package = problem.request, problem.packages.get(build.name)
    origin = problem.packages.origins[build.origin]
    if origin.closed or (build.is_conda and not request.conda):
        return False
    if origin.url and request.skips_vendor_sites:
        return False
    if build.l4t and not is_jetson(problem.machine, problem.catalog):
        return False
    if build.name in request.hashes and build.origin != "pypi":
        return False
    if package.is_framework and installed and _identity(installed[0].build) == _identity(build):
        return False  # What is known of the installed copy overrules its row.
    return not request.absent or (build.label, build.origin) not in request.absent


def _identity(build: Build) -> tuple[str, ...]:
    return build.name, build.version, build.variant, build.origin


def _installed(problem: Problem, name: str) -> list[Candidate]:
    """The installed package as each build that it may be, if it is whole and the request allows."""
    installed = problem.installed(name)
    if installed is None or installed.broken:
        return []
    if not matches(problem.specifier(name), inventory.release_of(installed)):
        return []
    package, machine, catalog = problem.packages.get(name), problem.machine, problem.catalog
    if package.is_framework:
        build = inventory.build_of(installed, machine, catalog)
        is_dropped = problem.request.upgrade and is_unknown(problem, installed, build)
        return [] if is_dropped else [Candidate(build, True)]
    if installed.build:
        return [Candidate(installed.build, True, is_bound=True)]
    is_conda = installed.conda_channel is not None
    if rows := inventory.rows_of(installed, machine, catalog):
        return [Candidate(row, True, is_bound=is_conda) for row in rows]
    if package.host and (is_conda or _is_from_elsewhere(problem, installed)):
        return [Candidate(inventory.unlisted_build(installed, machine, catalog), True, True)]
    return []


def _is_from_elsewhere(problem: Problem, installed: Installed) -> bool:
    """Whether it was compiled for the framework beside it, here or by somebody else."""
    is_tagged = ver(installed.version).local is not None
    is_source_only = problem.packages.get(installed.name).source_only
    return is_tagged or is_source_only or problem.environment.is_self_built(installed.name)


def is_unknown(problem: Problem, installed: Installed, build: Build) -> bool:
    """Whether an installed framework is beyond the matrices, as a nightly is."""
    # NVIDIA's own torch for a Jetson is in no table, and nothing else may replace it.
    if problem.guarded(build.name) or (problem.machine.l4t and build.cuda):
        return False
    is_newer = ver(build.release) > ver(known_releases(problem, build.name)[-1])
    return build.cubin is None or (is_newer and installed.build is None)


def known_releases(problem: Problem, name: str) -> list[str]:
    """The releases in the matrices, on any platform and under any of its names, oldest first."""
    names = problem.names_of(name)
    return sorted({r for each in names for r in problem.catalog.releases(each)}, key=ver)


def gpu_extra(problem: Problem, name: str) -> re.Match[str] | None:
    """The extra with which the request asks for a GPU build."""
    extras = problem.request.extras.get(name, ())
    return next(filter(None, map(_GPU_EXTRA.fullmatch, extras)), None)


def _of_wanted_kind(problem: Problem, name: str, found: list[Candidate]) -> list[Candidate]:
    """GPU builds where they can be had, else CPU builds. A build with no GPU code is both."""
    package, accelerator = problem.packages.get(name), problem.accelerator(name)
    if package.gpu_only and accelerator != "cuda" and not package.is_framework:
        return []
    kinds = defaultdict(list)
    for each in found:
        if has_asked_variant(problem, name, each.build):
            kinds[_kind_of(each.build)].append(each)
    for_cpu, neutral = kinds.pop("cpu", []), kinds.pop("any", [])
    for_gpu = kinds[accelerator]
    if extra := gpu_extra(problem, name):
        return [each for each in for_gpu if _is_asked_by(extra, each.build, package)]
    if accelerator in ("cpu", "mps") or package.gpu_optional:
        return [*for_gpu, *neutral, *for_cpu]
    if for_cpu and not package.closed and not _has_usable(problem, for_gpu, for_cpu):
        return [*neutral, *for_cpu]
    return [*for_gpu, *neutral]


def _kind_of(build: Build) -> str | None:
    """Its accelerator, or 'any'. An installed build of an unknown kind may be for any."""
    return "any" if build.variant in ("any", "unknown") else accelerator_of(build.variant)


def _is_asked_by(extra: re.Match[str], build: Build, package: Package) -> bool:
    return bool(build.extras or package.gpu_only) and extra[1] in (None, str(build.cuda_major))


def has_asked_variant(problem: Problem, name: str, build: Build) -> bool:
    """Whether it has the variant that --variant or a version's tag asks for, if either does."""
    if problem.packages.get(name).is_framework:
        variant = problem.variant(name)
        return variant is None or accelerators.variant_matches(variant, build.variant)
    tag = problem.request.tags.get(name)
    return tag is None or build.variant in (tag, tag[: len("cu12")])


def _has_usable(problem: Problem, for_gpu: list[Candidate], for_cpu: list[Candidate]) -> bool:
    """A package that has left this platform's GPUs, as tensorflow has on Windows, stays new."""
    newest = max(ver(each.build.release) for each in for_cpu)
    if all(ver(each.build.release) < newest for each in for_gpu):
        return False
    verdicts = (compat.judge(each.build, problem.machine, problem.catalog) for each in for_gpu)
    return any(not any(objection.blocks for objection in verdict) for verdict in verdicts)


def stand_in(problem: Problem, name: str, host: Build) -> Candidate | None:
    """For a package with no wheel of its own: somebody else's, if allowed, or a source build."""
    recipes, specifier = problem.catalog.recipes, problem.specifier(name)
    obstacle = recipes.obstacle(name, problem.machine, host.release, host.variant)
    if name in problem.request.sources and host.cuda:
        if recipes.gpu_obstacle(name, problem.machine, host.cuda):
            return None
        # A folder or a repository is tried even where it needs the user's own toolkit.
        warnings = [Objection("toolkit-missing", name, obstacle, False)] if obstacle else []
        return Candidate(_compiled(problem, name, UNVERSIONED, host)).against(warnings)
    package, recipe = problem.packages.get(name), recipes.find(name)
    # conda has builds of its own of the packages that are made in step with torch.
    if recipe is None or not package.is_compiled or (problem.request.conda and package.host_match):
        return None
    if problem.prebuilt and host.cuda and not recipes.gpu_obstacle(name, problem.machine):
        for build in problem.prebuilt(name, host.variant):
            if matches(build.torch or "", host.release) and matches(specifier, build.release):
                return Candidate(build)
    pinned = re.search(r"==([^,*]+)(,|$)", specifier)
    release = pinned[1] if pinned else (not recipe.git and recipe.release) or UNVERSIONED
    if obstacle or not (release == UNVERSIONED or matches(specifier, release)):
        return None
    return Candidate(_compiled(problem, name, release, host))


def _compiled(problem: Problem, name: str, release: str, host: Build) -> Build:
    machine = problem.machine
    build = Build(name, release, host.variant, release, SOURCE, machine.platform, (machine.python,))
    return replace(build, torch=f"=={minor_of(host.release)}.*")
