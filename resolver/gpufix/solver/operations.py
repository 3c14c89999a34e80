"""An answer and what is installed -> what to install, compile, remove and set."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from gpufix import accelerators
from gpufix.model import Build, Placement, Rule, UnmanagedRequirement
from gpufix.model.dependencies import Graph
from gpufix.solver import compat, evidence, guards, queries, residents, search
from gpufix.solver.candidates import UNVERSIONED, Candidate
from gpufix.solver.queries import STUB_TAG
from gpufix.solver.search import Resolution
from gpufix.solver.twins import twins_of
from gpufix.versions import is_patch_of, matches, parsed_requirement, ver


class Diff:
    """The difference between one environment's answer and what it holds."""

    def __init__(self, resolution: Resolution) -> None:
        self._resolution, self._problem = resolution, resolution.tables.problem
        self._graph = resolution.graph or Graph()
        self._installed = self._problem.environment.packages
        self.twins = twins_of(resolution)
        picks = {each.build.name: each for each in resolution.stack.picks.values()}
        closed = [p.name for p in self._problem.packages.known.values() if p.closed]
        #: Each of these gets a command that pins its very file. The rest come with the last one.
        self._pinned = [picks[name] for name in closed if name in picks]
        rest = (picks[name] for name in picks if name not in {*closed, *self.twins.displaced})
        self._deferred = [*rest, *self._keepers(picks)]

    def _keepers(self, picks: dict[str, Candidate]) -> Iterator[Candidate]:
        """The packages that have no rows, and that the commands must install over a twin."""
        keepers = {*self.twins.displaced.values(), *self.twins.evicted.values()}
        platform = self._problem.machine.platform
        for name in sorted(keepers - picks.keys()):
            if version := self._graph.versions.get(name, "").removesuffix(STUB_TAG):
                yield Candidate(Build(name, version, "any", version, "pypi", platform))

    def placement(self, name: str, is_new: bool) -> Placement:
        """The operations, as the commands need them."""
        problem, is_met = self._problem, self._is_met()
        machine, catalog = problem.machine, problem.catalog
        pinned = tuple(accelerators.fitted(c.build, machine, catalog) for c in self._pinned)
        hosts = (build for build in pinned if problem.packages.get(build.name).is_framework)
        needs = dict(self._needs())
        return Placement(
            name,
            None if is_new else problem.environment,
            pinned,
            deferred=tuple(self._as_used(each.build) for each in self._deferred),
            kept=self._kept,
            needs=tuple(needs),
            unmet=(*self._lacks(self._pinned), *(need for need, met in needs.items() if not met)),
            others=() if is_met else self._asked,
            limits=tuple(self._limits()),
            pins=self._pins if self._resolution.graph else None,
            unread=self._graph.unread,
            late=self._graph.late,
            unbuilt=self._graph.sources,
            users=self._graph.users,
            displaced={} if is_met else self.twins.displaced,
            removed=self._removed(),
            sources=dict(self._sources()),
            variables={
                k: v for b in hosts for k, v in accelerators.variables(b, machine, catalog).items()
            },
            library_folders=tuple(
                dict.fromkeys(f for c in self._deferred for f in self.folders_for(c.build))
            ),
            needs_compiler=bool(self.compiler_rules()),
            **guards.guards(self._resolution, self.twins, is_met),
        )

    @cached_property
    def _kept(self) -> frozenset[str]:
        staying = {c.build.name for c in (*self._pinned, *self._deferred) if c.is_installed}
        return frozenset(staying - {*self.twins.evicted.values()})

    @cached_property
    def _pins(self) -> dict[str, str]:
        pins = {
            name: version.removesuffix(STUB_TAG) for name, version in self._graph.versions.items()
        }
        pins.update({c.build.name: c.build.version for c in (*self._pinned, *self._deferred)})
        wanted = sorted(pins.keys() - self.twins.displaced.keys())
        return {name: pins[name] for name in wanted if pins[name] != UNVERSIONED}

    def _as_used(self, build: Build) -> Build:
        """A package with no GPU code of its own runs wherever its framework does."""
        host = self._resolution.stack.runtime.host
        package = self._problem.packages.known.get(build.name)
        if host and package and package.host and build.variant in ("any", "unknown"):
            return replace(build, variant=host.build.variant, follows_host=True)
        return build

    def _needs(self) -> Iterator[tuple[str, bool]]:
        """What the pinned builds require and do not declare, each with whether it is met."""
        problem, builds = self._problem, self._resolution.stack.builds
        for each in self._pinned:
            for rule in compat.needs(each.build, problem.machine, problem.catalog, builds):
                version = problem.environment.version_of(rule.needed.name)
                specifier = rule.needed.specifier
                # An upper limit on something absent is broken only by what gets installed.
                is_idle = each.is_installed and bool(specifier)
                yield str(rule.needed), matches(str(specifier), version) if version else is_idle

    def _lacks(self, picks: list[Candidate]) -> list[str]:
        """The requirements that `verify` found unmet, of the packages that stay."""
        return [
            line for c in picks if c.is_installed for line in self._installed[c.build.name].lacks
        ]

    @cached_property
    def _asked(self) -> tuple[UnmanagedRequirement, ...]:
        """The last command's lines: the user's, and then what those need and do not declare."""
        problem, (tables, stack, _, moved, _) = self._problem, self._resolution
        lines, deferred = [], {each.build.name for each in self._deferred}
        for name in search.roots(tables, stack, moved):
            is_pinned = problem.packages.get(name).closed and name not in problem.request.extras
            # Under a date, the last command also takes the pinned builds' dependencies back.
            if (problem.request.as_of or not is_pinned) and name not in self.twins.displaced:
                lines.append(queries.line_for(problem, name, stack.picks.get(name)))
        for need in queries.needs_of(problem, stack):
            if need.user in deferred and not self._comes_with_host(need.name):
                lines.append(need.name + need.specifier)
        # These are installed without their dependencies, which the last command then adds.
        named = {parsed_requirement(line).name for line in lines}
        lines += [
            c.build.name
            for c in self._deferred
            if c.build.origin != "pypi" and c.build.name not in named
        ]
        lines += self._lacks(self._deferred)
        unpicked = {*problem.request.projects, *problem.request.wanted} - stack.picks.keys()
        for name in sorted(unpicked & self._installed.keys()):
            lines += self._installed[name].lacks
        return (*problem.request.others, *map(UnmanagedRequirement.of, dict.fromkeys(lines)))

    def _comes_with_host(self, name: str) -> bool:
        """Whether one of NVIDIA's wheels comes with the framework anyway."""
        host = self._resolution.stack.runtime.host
        is_nvidias = self._problem.packages.runtime_cuda_major(name)
        return bool(host and is_nvidias and host.build.name in self._graph.dependents(name))

    def _is_met(self) -> bool:
        """Whether the last command would have nothing to do."""
        if any(each.build.name not in self._kept for each in self._deferred):
            return False
        if not all(self._has(each.name, each.specifier) for each in self._asked if each.name):
            return False
        if self._resolution.graph is None:
            return all(other.name for other in self._asked)
        is_changing = any(not each.is_installed for each in self._pinned)
        if is_changing or any(other.is_located for other in self._asked):
            return not self._asked
        names = {other.project for other in self._asked}
        changing = [name for name, pin in self._pins.items() if not self._has(name, f"=={pin}")]
        return not any(
            name in names
            or (names.intersection(self._graph.dependents(name)) and self._is_missed(name))
            for name in changing
        )

    def _has(self, name: str | None, specifier: str) -> bool:
        installed = self._installed.get(name or "")
        return bool(installed and not installed.broken and matches(specifier, installed.version))

    def _is_missed(self, name: str) -> bool:
        """An installed package's own metadata counts, where it differs from the index's."""
        users = self._graph.users.get(name, ())
        required = (each for user in users for each in self._problem.environment.requirements(user))
        limits = [str(each.specifier) for each in required if evidence.name_of(each) == name]
        if self._problem.request.is_of_the_past or name in self._problem.request.overridden:
            limits = [f"=={self._pins[name]}"]
        return not all(self._has(name, limit) for limit in limits)

    def _limits(self) -> Iterator[str]:
        """Constraints on only those packages that an installer, left to itself, could get wrong."""
        problem, graph, tables = self._problem, self._graph, self._resolution.tables
        yield from filter(None, map(self._limit_on, self._deferred))
        libraries = [name for name in self._pins if problem.packages.runtime_cuda_major(name)]
        users = {user for name in libraries for user in graph.users.get(name, ())}
        users.update(self._pins if problem.request.is_of_the_past else ())
        # The frameworks pin these themselves, and the matrices' copy of such a pin may be a guess.
        doubtful = {name for name in users if not name.startswith(("nvidia-", "cuda-", "triton"))}
        doubtful |= {
            *evidence.behind(problem, graph, tables.evidence.newest),
            *self._resolution.moved,
        }
        doubtful |= evidence.retreats(problem, self._resolution.stack.builds).keys()
        doubtful |= {limit.name for limit in evidence.undeclared(problem, graph.versions)}
        doubtful |= graph.sources & problem.request.projects
        doubtful -= {each.build.name for each in (*self._pinned, *self._deferred)}
        yield from (f"{name}=={self._pins[name]}" for name in sorted(doubtful & self._pins.keys()))

    def _limit_on(self, pick: Candidate) -> str | None:
        build, (tables, stack, graph, *_) = pick.build, self._resolution
        host, installed = stack.runtime.host, self._installed.get(build.name)
        # torch pins its triton, and the matrices' copy of that pin may be a guess.
        is_hosts = host and host.build.name in self._graph.users.get(build.name, ())
        if build.release == UNVERSIONED or is_hosts:
            return None
        if build.origin == "pypi" and installed and ver(installed.version).local:
            return f"{build.name}==={build.version}"
        # A range would let the installer take the newest release, where a patch was chosen.
        is_patch = installed and installed.broken and is_patch_of(build.release, installed.version)
        if build.origin != "pypi" or graph or is_patch:
            return f"{build.name}=={build.version}"
        # With no index to ask, the installer may take any release down to the first that misfits.
        name = next(name for name, each in stack.picks.items() if each is pick)
        clauses = queries.span(tables, name, tables.options.fitting(name, stack.runtime)).split(",")
        gaps = [clause[2:] for clause in clauses if clause.startswith("!=")]
        return build.name + (f">{gaps[-1]},{clauses[1]}" if gaps else ",".join(clauses))

    def _sources(self) -> Iterator[tuple[str, str]]:
        """What to give `gpufix build` for each package that it is to compile."""
        for each in (*self._pinned, *self._deferred):
            name, release = each.build.name, each.build.release
            if each.is_to_compile:
                own = self._installed[name].source if name in self._installed else None
                published = name if release == UNVERSIONED else f"{name}=={release}"
                yield name, self._problem.request.sources.get(name) or own or published

    def folders_for(self, build: Build) -> list[str]:
        """A framework loads its own libraries as it is imported. Any others must be on the path."""
        runtime = self._resolution.stack.runtime
        if not build.loader_path or queries.has_libraries(self._problem, runtime, build):
            return []
        wheels = self._problem.catalog.library_wheels(build)
        if all(self._comes_with_host(parsed_requirement(each.requirement).name) for each in wheels):
            has_own = self._problem.packages.get(build.name).own_cudnn
            wheels = [each for each in wheels if has_own and each.library.startswith("libcudnn")]
        return [wheel.folder for wheel in wheels]

    def compiler_rules(self) -> list[tuple[Build, Rule]]:
        """The builds that compile C as they run, each with the rule that says so."""
        catalog, machine = self._problem.catalog, self._problem.machine
        builds = self._resolution.stack.builds
        return [
            (b, r)
            for b in builds
            for r in catalog.rules_for(b.name, "compiler")
            if r.applies(b, machine)
        ]

    @cached_property
    def incoming(self) -> list[Build]:
        """The new builds that bring NVIDIA's wheels with them."""
        changed = (
            c.build for c in (*self._pinned, *self._deferred) if c.build.name not in self._kept
        )
        return [b for b in changed if self._problem.packages.get(b.name).is_framework or b.extras]

    def _removed(self) -> tuple[str, ...]:
        """What shares files with the new packages, or is left over from the old ones."""
        problem = self._problem
        majors = {major for b in self.incoming if (major := residents.wheel_major(problem, b))}
        needed = set(self._pins) if self._resolution.graph else set()
        names = {*self.twins.evicted, *residents.foreign_wheels(problem, majors, needed)}
        for build in self.incoming:
            names.update(residents.other_makers(problem, build))
        return tuple(sorted(names))
