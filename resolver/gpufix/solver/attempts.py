"""Solving one environment's dependencies, with the framework's builds already chosen."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpufix import accelerators
from gpufix.catalog.recipes import load_recipes
from gpufix.model import Build, Placement, UnmanagedRequirement
from gpufix.model.dependencies import Conflict, Edge, Graph, Query, Stub
from gpufix.solver import compat, residents, wider
from gpufix.solver.compiling import SOURCE, UNVERSIONED
from gpufix.solver.demands import Demand, demand_of, is_far_behind
from gpufix.solver.exclusions import cuda_major
from gpufix.solver.gaps import STUB_TAG, Index, stub_of
from gpufix.solver.problem import Problem
from gpufix.solver.wider import Base, Option
from gpufix.versions import matches, parsed_requirement, ver

#: A wider package's undeclared needs depend on its release, which they may change in turn.
_MAX_ROUNDS = 4


@dataclass(frozen=True)
class Slot:
    """A demand, with the builds that could meet it in this environment, the preferred one first."""

    demand: Demand
    options: tuple[Option, ...]
    #: A specifier that allows just their releases. Empty for a package that is not judged.
    limit: str = ""

    @property
    def name(self) -> str:
        """The package to install: `cupy-cuda12x` for `cupy`."""
        return self.options[0].build.name if self.options else self.demand.name

    @property
    def asked(self) -> str:
        """The demand as a requirement, with the extras that select the build."""
        extras = set(self.demand.extras)
        if self.options and self.demand.is_named and not self.demand.gpu_extra:
            extras.update(self.options[0].build.extras)
        return str(self.demand._replace(name=self.name, extras=tuple(sorted(extras))))

    def option_for(self, version: str | None) -> Option | None:
        """The option that a version in a graph stands for."""
        release = version and ver(ver(version).public)
        return next((each for each in self.options if ver(each.build.release) == release), None)


@dataclass(frozen=True)
class Attempt:
    """One environment, as far as it is decided. `solved` adds the graph."""

    problem: Problem
    placement: Placement
    base: Base
    #: The user's requirements that the matrices do not judge.
    others: tuple[UnmanagedRequirement, ...]
    slots: tuple[Slot, ...]
    graph: Graph = field(default_factory=lambda: Graph({}))

    @property
    def chosen(self) -> list[tuple[Slot, Option]]:
        """The build that the graph has for each demand that is judged."""
        pairs = ((slot, slot.option_for(self.graph.versions.get(slot.name))) for slot in self.slots)
        return [(slot, option) for slot, option in pairs if option and self.holds(slot.name)]

    @property
    def named(self) -> list[str]:
        """The packages that the user asked for by name, less the frameworks and companions."""
        names = [other.project for other in self.others if other.project]
        names += [slot.name for slot in self.slots if slot.demand.is_named]
        managed = self.problem.catalog.packages.managed
        return [name for name in dict.fromkeys(names) if name not in managed]

    def holds(self, name: str) -> bool:
        """False for a dependency that was expected, and that nothing turned out to require."""
        unwanted = (slot for slot in self.slots if slot.name == name and not slot.demand.is_named)
        return not any(unwanted) or bool(self.graph.users.get(name))

    def needs(self, builds: Sequence[Build]) -> list[Edge]:
        """What the wider `builds` and the framework's require without declaring it."""
        machine, catalog = self.problem.machine, self.problem.catalog
        together = [*self.placement.builds, *builds]
        edges = []
        for build in together:
            if build.is_conda:
                continue
            needed = [rule.needed for rule in compat.needs(build, machine, catalog, together)]
            if build in builds and not self.bundles_libraries_of(build):
                wheels = catalog.library_wheels(build)
                needed += [parsed_requirement(wheel.requirement) for wheel in wheels]
            for need in needed:
                specifier = ",".join(sorted(map(str, need.specifier), reverse=True))
                edges.append(Edge(build.name, build.release, need.name, specifier))
        return edges

    def bundles_libraries_of(self, build: Build) -> bool:
        """conda's torch, and torch on Windows, hold the libraries that are wheels elsewhere."""
        host = self.base.host
        if host is None or cuda_major(host) != cuda_major(build):
            return False
        return host.is_conda or self.problem.machine.os == "windows"

    def solved(self, index: Index, held: Sequence[str]) -> Attempt:
        """The attempt with its graph, under the further constraints `held`. Raises Conflict."""
        stubs = self._stubs(index)
        builds = [slot.options[0].build for slot in self.slots if _is_root(slot) and slot.options]
        for _ in range(_MAX_ROUNDS):
            needs = self.needs(builds)
            try:
                graph = index.graph(self._query(stubs, needs, held), self._spares())
            except Conflict as conflict:
                raise _with_needs(conflict, needs) from None
            solved = replace(self, graph=_with_users(graph, needs, builds))
            solved._check_stubs(stubs)
            builds = [option.build for _, option in solved.chosen]
            if _lines(self.needs(builds)) == _lines(needs):
                break
        return solved._under_ceilings(index, held)

    def _under_ceilings(self, index: Index, held: Sequence[str]) -> Attempt:
        """Itself, unless torch is too new for a package that does not say so. Raises Conflict."""
        torch = next((build for build in self.placement.builds if build.name == "torch"), None)
        for ceiling in self.problem.catalog.packages.ceilings:
            if torch is None or not ceiling.is_exceeded(torch.version, self.graph.versions):
                continue
            name = ceiling.package
            release = ver(self.graph.versions[name]).public
            # An installed or locked release is kept even where a newer one has been mended.
            if index.is_complete and self.problem.preferences(self.placement).get(name) == release:
                with contextlib.suppress(Conflict):
                    return self.solved(index, [*held, f"{name}>{release}"])
            shown = None if release == UNVERSIONED else release
            edge = Edge(name, shown, "torch", f"<{ceiling.torch_below}")
            raise Conflict(str(edge), [edge])
        return self

    def _query(self, stubs: Sequence[Stub], needs: Sequence[Edge], held: Sequence[str]) -> Query:
        """uv decides in order, so what the user named comes first, and the framework last."""
        problem = self.problem
        versions = {stub.name: stub.version for stub in stubs}
        pins = [f"{b.name}=={versions.get(b.name, b.release)}" for b in self.placement.builds]
        requirements = [other.arguments[-1] for other in self.others]
        constraints = [*user_limits(problem), *held]
        constraints += [f"{name}<0" for name in self.barred_wheels()]
        for slot in self.slots:
            if _is_root(slot):
                requirements += [slot.asked, slot.name + slot.limit]
            else:
                constraints.append(slot.name + slot.limit)
        constraints += [f"{name}=={versions[name]}" for name in self.stand_ins()]
        if problem.request.overrides:  # They replace requirements, and not constraints.
            constraints += pins
        preferred = dict(problem.preferences(self.placement))
        for stub in stubs:
            if preferred.get(stub.name) == stub.version.removesuffix(STUB_TAG):
                preferred[stub.name] = stub.version
        lines = (*requirements, *_lines(needs), *pins)
        return Query(tuple(dict.fromkeys(lines)), tuple(constraints), tuple(stubs), preferred)

    def barred_wheels(self) -> list[str]:
        """NVIDIA's wheels that would overwrite those of this CUDA major, or outrun the driver."""
        if self.base.major is None:
            return []
        return sorted({*self.problem.shared_wheels(self.base.major), *self.problem.undrivable})

    def stand_ins(self) -> dict[str, Build]:
        """Whatever requires paddlepaddle is served by paddlepaddle-gpu."""
        known = self.problem.catalog.packages
        neutral = {known.neutral_name(build.name): build for build in self.placement.builds}
        return {name: build for name, build in neutral.items() if name != build.name}

    def _stubs(self, index: Index) -> list[Stub]:
        options = [Option(b, b.name in self.placement.kept) for b in self.placement.builds]
        options += [option for slot in self.slots for option in slot.options]
        stubs = [stub_of(name, build.release) for name, build in self.stand_ins().items()]
        for option in options:
            requirements = self._requirements(option, index)
            if requirements is not None:
                stubs.append(stub_of(option.build.name, option.build.version, requirements))
        return stubs

    def _requirements(self, option: Option, index: Index) -> Sequence[object] | None:
        """What a build requires. None where the index's file of that release says it."""
        problem, build = self.problem, option.build
        is_managed = build.name in problem.catalog.packages.managed
        if option.kept and (is_managed or build.origin != "pypi"):
            return residents.requirements_on_index(problem, build.name)
        if build.origin == "pypi":
            return None
        if build.is_conda:
            return ()
        is_known = build.name in problem.catalog.packages.known
        if is_known and (stated := problem.catalog.requirements(build)):
            return stated.lines
        kind = problem.catalog.packages.origins[build.origin].kind
        if kind == SOURCE or (kind == "url" and load_recipes().find(build.name)):
            return load_recipes().complete(build.name).requires
        if kind == "url":
            return _for_major(index.declared(build.name, build.release), cuda_major(build))
        return None if _is_on_pypi_too(problem, build) else ()

    def _spares(self) -> list[Stub]:
        spares = {
            name: stub_of(name, installed.version)
            for name, installed in residents.present(self.placement).items()
        }
        spares.update({b.name: stub_of(b.name, b.release) for b in self.placement.builds})
        return list(spares.values())

    def _check_stubs(self, stubs: Sequence[Stub]) -> None:
        """Where a stub conflicts, uv takes the index's file of that release, which is wrong."""
        stubbed = {(stub.name, ver(stub.version).public) for stub in stubs}
        for slot, option in self.chosen:
            version, release = self.graph.versions[slot.name], option.build.release
            if (slot.name, release) in stubbed and not ver(version).local:
                explanation = f"what {option.build.label} requires conflicts with the rest"
                raise Conflict(explanation, [Edge("the request", None, slot.name, f"!={release}")])


def prepare(problem: Problem, placement: Placement) -> Attempt:
    """Work out what each wider package may be, beside the builds of a placement."""
    managed = problem.catalog.packages.managed
    frameworks = [managed[build.name].framework for build in placement.builds]
    if placement.existing is None or not placement.existing.packages:
        problem = problem.fresh()
    others = tuple(
        other
        for other in problem.request.others
        if other.framework in (None, *frameworks) and not demand_of(other, problem)
    )
    base = wider.base_of(problem, placement)
    is_theirs = frameworks[:1] == problem.frameworks[:1]
    demands = [each for each in problem.demands if each.name != "triton" or not own_triton(base)]
    slots = tuple(_slot(problem, demand, base) for demand in demands if is_theirs)
    return Attempt(problem, placement, base, others, slots)


def own_triton(base: Base) -> str | None:
    """What triton is called beside a torch that brings its maker's own, such as triton-rocm."""
    names = accelerators.index_packages(base.host) if base.host else ()
    return next((name for name in names if "triton" in name and name != "triton"), None)


def user_limits(problem: Problem) -> list[str]:
    """The user's constraints on packages that the matrices choose no build for."""
    managed = problem.catalog.packages.managed
    limits = problem.request.constraints.items()
    return [name + limit for name, limit in limits if limit and name not in managed]


def _slot(problem: Problem, demand: Demand, base: Base) -> Slot:
    if wider.is_unlisted(problem, demand):
        return Slot(demand, ())
    found = list(wider.options(problem, demand, base))
    if not found:
        return Slot(demand, (), "<0")
    sound = [each for each in found if each.kept or not each.is_demoted]
    if (
        demand.is_named
        and sound
        and not is_far_behind(sound[0].build.release, found[0].build.release)
    ):
        found = [each for each in found if each in sound]
    first = found[0].build
    if first.release == UNVERSIONED:
        # Left free, the solve would take the index's package of this name, which is newer.
        return Slot(demand._replace(specifier=""), tuple(found), f"=={UNVERSIONED}")
    # One requirement cannot say "this release with one extra, or that with another".
    options = [
        each for each in found if (each.build.name, each.build.extras) == (first.name, first.extras)
    ]
    releases = sorted({ver(option.build.release) for option in options})
    if len(releases) == 1:
        return Slot(demand, tuple(options), f"=={releases[0]}")
    span = f">={releases[0]},<={releases[-1]}"
    others = sorted(set(map(ver, problem.catalog.releases(first.name))) - set(releases))
    gaps = [f"!={release}" for release in others if matches(span, str(release))]
    return Slot(demand, tuple(options), ",".join([span, *gaps]))


def _is_root(slot: Slot) -> bool:
    """As a requirement, a limit leaves the other packages' own limits legible in a conflict."""
    return slot.demand.is_certain


def _lines(needs: Sequence[Edge]) -> list[str]:
    return sorted({need.name + need.specifier for need in needs})


def _with_users(graph: Graph, needs: Sequence[Edge], builds: Sequence[Build]) -> Graph:
    """uv does not know whom an undeclared need is for."""
    users = dict(graph.users)
    for need in needs:
        if need.user in (build.name for build in builds):
            users[need.name] = (*users.get(need.name, ()), need.user)
    return replace(graph, users=users)


def _with_needs(conflict: Conflict, needs: Sequence[Edge]) -> Conflict:
    """uv takes the undeclared needs for the user's own requirements."""
    quoted = [need for need in needs if need.specifier and conflict.mentions(need.name)]
    return Conflict(conflict.explanation, [*conflict.edges, *quoted], conflict.absent)


def _is_on_pypi_too(problem: Problem, build: Build) -> bool:
    return any(
        (row.origin, row.release) == ("pypi", build.release)
        and compat.is_installable(row, problem.machine, problem.catalog)
        for row in problem.builds(build.name)
    )


def _for_major(lines: Sequence[str], major: int | None) -> list[str]:
    """vLLM's files for another CUDA differ only in their requirements' extras, such as `[cu13]`."""
    return [re.sub(r"(?<=[\[,])cu\d\d(?=[\],])", f"cu{major}", line) for line in lines]
