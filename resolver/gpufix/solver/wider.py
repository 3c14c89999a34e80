"""Which builds of a wider package, such as vllm or jax, suit the machine and the framework."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpufix import accelerators
from gpufix.model import Build, Installed, Objection, Placement
from gpufix.solver import compat, compiling
from gpufix.solver.demands import Demand
from gpufix.solver.exclusions import CONFLICT, cuda_major
from gpufix.solver.problem import Problem
from gpufix.versions import matches, parsed_requirement, satisfiable, ver


class Base(NamedTuple):
    """What the wider packages are installed on top of."""

    #: The framework's own build, if the environment has one.
    host: Build | None = None
    host_kept: bool = False
    #: The CUDA major whose cuDNN and NCCL the environment holds.
    major: int | None = None


class Option(NamedTuple):
    """One build of a wider package, with what is against it."""

    build: Build
    kept: bool = False
    objections: tuple[Objection, ...] = ()

    @property
    def blocker(self) -> Objection | None:
        """The first objection that rules it out."""
        return next((objection for objection in self.objections if objection.blocks), None)

    @property
    def is_demoted(self) -> bool:
        """Whether it has a warning that puts it behind the builds with none."""
        return any(objection.demotes for objection in self.objections)


def names_of(problem: Problem, demand: Demand) -> tuple[str, ...]:
    """The packages that could meet a demand: for cupy, its wheels for each CUDA."""
    package = problem.catalog.packages.wider.get(demand.name)
    if not package or not package.means or not (problem.wants_cuda or package.gpu_only):
        return (demand.name,)
    named = tuple(each.name for each in problem.demands if each.name in package.means)
    return named or package.means


def listed(problem: Problem, demand: Demand) -> list[Build]:
    """The builds that the demand allows, whether they can run here or not."""
    catalog, platform = problem.catalog, problem.machine.platform
    package = catalog.packages.wider.get(demand.name)
    builds: list[Build] = []
    if package:
        for name in names_of(problem, demand):
            builds += problem.builds(name)
        installed = problem.environment.packages.get(demand.name)
        later = [demand.newest, *re.findall(r"[=>]=([\w.]*\w)(?:,|$)", problem.limit_on(demand))]
        later.append(ver(installed.version).public if installed else None)
        for release in sorted(set(filter(None, later))):
            builds += (b for b in catalog.builds_of(demand.name, release, platform) if b.like)
    if demand.newest and demand.is_named:
        builds = [b for b in builds if b.origin != "pypi" or ver(b.release) <= ver(demand.newest)]
    if demand.variant:
        major = demand.variant[:4]
        builds = [build for build in builds if build.variant in (demand.variant, major)]
    return [build for build in builds if matches(problem.limit_on(demand), build.release)]


def offers(problem: Problem, demand: Demand) -> list[Option]:
    """The builds of the kind that is wanted, newest first, as judged for the machine alone."""
    if demand not in problem.offers:
        found = [_judged(problem, build) for build in _of_wanted_kind(problem, demand)]
        if not demand.is_named and all(option.blocker for option in found):
            # Somebody's dependency may never be used, so it must not sink the whole request.
            found = [_as_warnings(each) for each in found if _is_installable(problem, each)]
        found.sort(key=lambda option: ver(option.build.release), reverse=True)
        problem.offers[demand] = found
    return problem.offers[demand]


def _judged(problem: Problem, build: Build) -> Option:
    return Option(build, objections=tuple(problem.judge(build)))


def _is_installable(problem: Problem, option: Option) -> bool:
    return compat.is_installable(option.build, problem.machine, problem.catalog)


def _as_warnings(option: Option) -> Option:
    lifted = (each._replace(blocks=each.id == CONFLICT) for each in option.objections)
    return option._replace(objections=tuple(lifted))


def _of_wanted_kind(problem: Problem, demand: Demand) -> list[Build]:
    """GPU builds where they can be had, else CPU builds; a build with no GPU code is both."""
    builds = listed(problem, demand)
    for_gpu = [build for build in builds if build.cuda]
    neutral = [build for build in builds if build.variant == "any"]
    for_cpu = [build for build in builds if build.variant == "cpu"]
    if extra := demand.gpu_extra:
        if not problem.wants_cuda:
            return []
        if is_chosen_by_extra(problem, demand.name):
            for_gpu = [build for build in for_gpu if build.extras]
        return [build for build in for_gpu if extra[1] in (None, str(cuda_major(build)))]
    package = problem.catalog.packages.wider.get(demand.name)
    if not problem.wants_cuda:
        is_cuda_only = package and package.gpu_only and demand.is_named
        return [] if is_cuda_only else [*_for_other_maker(problem, builds), *neutral, *for_cpu]
    if not for_cpu or (package and package.gpu_optional):
        return builds
    # A package whose newest release has no GPU build here, such as tensorflow on Windows, is not
    # taken back to one that has.
    newest = max(ver(build.release) for build in builds)
    is_current = any(ver(build.release) == newest for build in for_gpu)
    if is_current and not all(_judged(problem, build).blocker for build in for_gpu):
        return [*for_gpu, *neutral]
    return [*neutral, *for_cpu]


def _for_other_maker(problem: Problem, builds: Sequence[Build]) -> list[Build]:
    """Those that are for the GPU that torch is to use, where that is AMD's or Intel's."""
    accelerator = problem.accelerator("torch")
    if accelerator is None:
        return []
    return [b for b in builds if b.is_gpu and not b.cuda and b.accelerator == accelerator.NAME]


def is_chosen_by_extra(problem: Problem, name: str) -> bool:
    """Whether an extra is what gives the package a GPU, as it is for jax and tensorflow."""
    return any(build.extras for build in problem.catalog.builds(name, "linux-x86_64"))


def is_unlisted(problem: Problem, demand: Demand) -> bool:
    """Whether the matrices have nothing to say of a demand, which uv then solves like any other."""
    if demand.source or is_source_only(problem, demand):
        return False
    if demand.is_waived:
        return True
    package = problem.catalog.packages.wider[demand.name]
    is_for_any_maker = not package.accelerators and not package.gpu_optional
    is_other_maker = problem.machine.accelerator not in ("cuda", "cpu")
    has_rows = bool(_for_other_maker(problem, problem.builds(demand.name)))
    if is_for_any_maker and is_other_maker and not has_rows:
        return True  # It may have code for that maker all the same.
    if not demand.is_named:
        return not offers(problem, demand)
    releases = (r for name in names_of(problem, demand) for r in problem.catalog.releases(name))
    is_listed = any(matches(problem.limit_on(demand), release) for release in releases)
    return not is_listed and not listed(problem, demand)


def is_source_only(problem: Problem, demand: Demand) -> bool:
    """Whether PyPI has no wheel of it, so that pip must never be left to fetch it."""
    package = problem.catalog.packages.wider.get(demand.name)
    return package is None or (package.source_only and not package.means)


def is_on_index(problem: Problem, demand: Demand) -> bool:
    """Whether the index has wheels under the demand's own name."""
    package = problem.catalog.packages.wider.get(demand.name)
    return package is not None and not package.source_only and not demand.source


def host_of(problem: Problem, demand: Demand) -> str | None:
    """The framework that the package is built against. Every recipe is for torch."""
    package = problem.catalog.packages.wider.get(demand.name)
    return package.host if package else "torch"


def options(problem: Problem, demand: Demand, base: Base) -> Iterator[Option]:
    """For each release that can go on `base`, its best build. The one to prefer comes first."""
    kept = _installed(problem, demand, base)
    if kept and not problem.request.upgrade:
        yield kept
    found = kept is not None
    for option in ranked(problem, demand, base):
        if option.blocker:
            continue
        found = True
        if not kept or option.build.release != kept.build.release:
            yield option
        elif problem.request.upgrade:
            yield kept
    if not found and base.host and (demand.source or is_source_only(problem, demand)):
        if demand.source:
            build, objections = compiling.given_source(problem, demand.name, base.host)
        else:
            specifier, objections = problem.limit_on(demand), []
            build = compiling.stand_in(problem, demand.name, specifier, base.host)
        if build and not problem.exclusion_of(build):
            yield Option(build, objections=tuple(objections))


def can_stay(problem: Problem, demand: Demand, base: Base) -> bool:
    """Whether the installed package is known to work on `base`."""
    return _installed(problem, demand, base) is not None


def base_of(problem: Problem, placement: Placement) -> Base:
    """The framework's build, and its CUDA major; else the major that suits the demands best."""
    host = placement.builds[0] if placement.builds else None
    host_kept = host is not None and host.name in placement.kept
    majors = [major for build in placement.builds if (major := cuda_major(build))]
    if majors or not problem.wants_cuda:
        return Base(host, host_kept, next(iter(majors), None))
    bases = [Base(host, host_kept, major) for major in problem.cuda_majors]
    return min(bases, key=lambda base: _cost(problem, base), default=Base(host, host_kept))


def _cost(problem: Problem, base: Base) -> tuple[object, ...]:
    found = [(d, next(options(problem, d, base), None)) for d in judged(problem)]
    met = [(demand, option) for demand, option in found if option]
    return (
        any(exclusion.cuda_major == base.major for exclusion in problem.exclusions),
        len(found) - len(met),
        sum(not option.kept for _, option in met),
        not any(map(problem.environment.packages.get, problem.own_wheels(base.major))),
        sum(lag(problem, demand, option) for demand, option in met),
        sum(cuda_major(option.build) not in (None, base.major) for _, option in met),
    )


def ranked(problem: Problem, demand: Demand, base: Base) -> Iterator[Option]:
    """For each release, newest first, the build that comes closest to fitting on `base`."""
    if demand.source:
        return
    found = offers(problem, demand)
    if len(names_of(problem, demand)) > 1:
        found = [each for each in found if cuda_major(each.build) == base.major] or found
    for _, same in itertools.groupby(found, lambda each: each.build.release):
        on_base = [_on_base(problem, demand, option, base) for option in same]
        yield max(on_base, key=lambda option: _merit(option, base))


def _merit(option: Option, base: Base) -> tuple[object, ...]:
    build = option.build
    return (
        -sum(objection.blocks for objection in option.objections),
        option.blocker is None or option.blocker.id != CONFLICT,
        build.variant != "cpu",
        build.known == "seen",
        not option.is_demoted,
        build.cuda is not None,
        cuda_major(build) == base.major,
        build.origin == "pypi",
        cuda_major(build) or 0,
    )


def _installed(problem: Problem, demand: Demand, base: Base) -> Option | None:
    """The installed package, if it can stay."""
    present = map(problem.environment.packages.get, names_of(problem, demand))
    installed = next(filter(None, present), None)
    if installed is None or installed.broken:
        return None
    release = ver(installed.version).public
    if not matches(problem.limit_on(demand), release):
        return None
    is_other_name = installed.name != demand.name
    major_of = problem.catalog.packages.cuda_major_of
    has_better = base.major in map(major_of, names_of(problem, demand))
    if is_other_name and has_better and major_of(installed.name) != base.major:
        return None
    rows = [
        _on_base(problem, demand, option._replace(kept=True), base)
        for option in offers(problem, demand)
        if _is_row_of(option.build, installed)
    ]
    if rows:
        best = max(rows, key=lambda option: _merit(option, base))
        return None if best.blocker else best
    is_foreign = is_source_only(problem, demand) or ver(installed.version).local
    if not (is_foreign and base.host and base.host_kept):
        return None
    # It was compiled for the torch that stays, here or by somebody else.
    variant, platform = installed.variant or base.host.variant, problem.machine.platform
    build = Build(demand.name, release, variant, installed.version, compiling.SOURCE, platform)
    return None if problem.exclusion_of(build) else Option(build, kept=True)


def _is_row_of(build: Build, installed: Installed) -> bool:
    """A release file's version may not say which torch it is for, so it is never recognised."""
    is_telling = build.origin == "pypi" or ver(build.version).local
    return bool(is_telling) and (build.name, build.version) == (installed.name, installed.version)


def _on_base(problem: Problem, demand: Demand, option: Option, base: Base) -> Option:
    build, host, found = option.build, base.host, []
    if reason := _misfit(problem, demand, build, base):
        found.append(Objection(CONFLICT, build.name, reason))
    elif host:
        found += compat.known_issues(build, problem.machine, problem.catalog, [host])
    return option._replace(objections=(*option.objections, *found)) if found else option


def _misfit(problem: Problem, demand: Demand, build: Build, base: Base) -> str | None:
    """Why a build cannot go on `base`, as the rest of a sentence about the build."""
    host = base.host
    if host and host_of(problem, demand) == host.name:
        if build.torch and not matches(build.torch, host.release):
            return f"needs {host.name}{build.torch}"
        if _is_outgrown(problem, demand, build, host):
            return f"is older than {host.name} {host.release}, which its later releases refuse"
        if build.variant != "any" and not _has_runtime_of(problem, build, host):
            return f"is built for {compat.runtime_of(build) if build.is_gpu else 'the CPU'}"
        if build.variant == "cpu" and host.is_gpu and not host.cuda:
            own = _for_other_maker(problem, [each.build for each in offers(problem, demand)])
            if own:
                return f"has no library for {compat.runtime_of(host)}"
    if reason := _library_clash(problem, build, base):
        return reason
    for rule in compat.needs(build, problem.machine, problem.catalog):
        need = Demand(rule.needed.name, str(rule.needed.specifier))
        if need.name in problem.catalog.packages.wider and not any(options(problem, need, base)):
            return f"needs {rule.requirement}, which has no build to go with it"
    return None


def _is_outgrown(problem: Problem, demand: Demand, build: Build, host: Build) -> bool:
    """An old release with no upper limit does not suit a torch that the newest one refuses."""
    newest = offers(problem, demand)[0].build
    if not build.torch or not newest.torch or newest.release == build.release:
        return False
    is_open = satisfiable(f"{build.torch},>{ver(host.release).major}.999")
    return is_open and not satisfiable(f"{newest.torch},>={host.release}")


def _has_runtime_of(problem: Problem, build: Build, host: Build) -> bool:
    package = problem.catalog.packages.known.get(build.name)
    if build.origin != "pypi" and build.variant != f"cu{cuda_major(build)}":
        return build.variant == host.variant
    if not build.cuda:
        return not build.is_gpu or accelerators.variant_matches(build.variant, host.variant)
    if cuda_major(build) != cuda_major(host):
        return False
    is_exact = package and package.runtime_match == "minor" and "." in build.cuda
    return not is_exact or build.cuda == host.cuda


def _library_clash(problem: Problem, build: Build, base: Base) -> str | None:
    """Two CUDA majors may be in one environment only if their wheels share no file."""
    major, catalog = cuda_major(build), problem.catalog
    if not major or not base.major:
        return None
    wheels = [parsed_requirement(each.requirement) for each in catalog.library_wheels(build)]
    if major != base.major:
        shared = problem.shared_wheels(base.major)
        # The extras of jax and tensorflow bring cuDNN and NCCL.
        if build.extras or any(wheel.name in shared for wheel in wheels):
            return f"needs CUDA {major}'s libraries, which overwrite CUDA {base.major}'s"
        return None
    stated = catalog.requirements(base.host) if base.host and wheels else None
    if stated is None:
        return None
    for own in map(parsed_requirement, stated.lines):
        for wheel in wheels:
            if wheel.name == own.name and not satisfiable(f"{wheel.specifier},{own.specifier}"):
                return f"needs {wheel}"
    return None


def judged(problem: Problem) -> list[Demand]:
    """The demands that have a say in the choice of a framework's build."""
    return [d for d in problem.demands if d.is_certain and not is_unlisted(problem, d)]


def why_on_cpu(problem: Problem, demand: Demand) -> str:
    """A clause on why a package that can use a GPU does not use this machine's."""
    for_gpu = [build for build in listed(problem, demand) if build.cuda]
    if others := _for_other_maker(problem, problem.builds(demand.name)):
        first = min((build.release for build in others), key=ver)
        return f"its code for this maker's GPUs starts at {first}, and needs a torch for them"
    if not problem.wants_cuda:
        return "the matrices have its GPU builds only for NVIDIA's GPUs"
    newest = max(for_gpu, key=lambda build: ver(build.release), default=None)
    blocker = _judged(problem, newest).blocker if newest else None
    if newest and blocker and blocker.id != "no-matching-wheel":
        return f"{newest.label} {blocker.reason}"
    return f"it has no GPU build for {problem.machine.platform}"


def lag(problem: Problem, demand: Demand, option: Option) -> int:
    """How many releases that the machine could run are newer than a named package's build."""
    if option.kept or not demand.is_named or option.build.origin == compiling.SOURCE:
        return 0
    own = ver(option.build.release).release
    runnable = (each.build for each in offers(problem, demand) if not each.blocker)
    releases = {ver(b.release).release for b in runnable if b.name == option.build.name}
    return sum(release > own for release in releases)


def why_none(problem: Problem, demand: Demand, base: Base) -> str:
    """A clause on why a demand has no option on `base`, such as 'vllm 0.35.0 needs torch==2.14'."""
    runnable = {each.build for each in offers(problem, demand) if not each.blocker}
    closest = next((each for each in ranked(problem, demand, base) if each.build in runnable), None)
    clauses = []
    if closest and closest.blocker:
        clauses.append(f"{closest.build.name} {closest.build.release} {closest.blocker.reason}")
    if base.host and is_source_only(problem, demand):
        obstacle = compiling.obstacle(problem, demand.name, base.host)
        clauses.append(f"{demand.name} {obstacle or 'has no source release that matches'}")
    return ", and ".join(clauses) or f"{demand} has no build that fits"
