"""Explaining an answer: why nothing newer was chosen, and why each other build lost."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property

from gpufix.model import Loser
from gpufix.model.dependencies import Conflict
from gpufix.model.limit import Limit
from gpufix.solver import causes, wording
from gpufix.solver.candidates import known_releases
from gpufix.solver.options import CONFLICT
from gpufix.solver.score import Runtime
from gpufix.solver.tables import Stack, Tables
from gpufix.solver.wording import Why
from gpufix.versions import matches, ver

#: For each field of Score, why a build that is worse in it lost.
_WORSE = {
    "other_installer": "is a wheel, and conda has a build that fits",
    "late": "is later than the date",
    "compiles": "has no {compiled} build to go with it; pin it, and `gpufix build` compiles one",
    "warned": "has a warning",
    "guessed": "may not exist",
    "retreat": "would take an installed application further back",
    "distance": "is further from what is installed",
    "strands": "would overwrite libraries that other installed packages use",
    "lag": "goes only with an older {behind}, or with one that has a warning",
    "age": "is {further} release",
    "variant": "fits too, and {chosen} suits the driver better",
    "changed": "is the same build as the one installed",
    "origin": "is the same build as {origin}'s",
}
_MAX_LINES = 3


class Choice:
    """The choice of one framework's build. With no `chosen`, nothing was."""

    def __init__(
        self,
        tables: Tables,
        framework: str,
        chosen: Runtime | None,
        rejected: Mapping[Runtime, Conflict | Limit],
    ) -> None:
        self._tables, self._problem, self._framework = tables, tables.problem, framework
        self._rejected = rejected
        self._chosen = tables.stack(framework, chosen) if chosen else None

    @cached_property
    def _runtimes(self) -> list[Runtime]:
        """The newest first, and within a release the variant that suits the driver best."""
        bounds = self._tables.runtimes(self._framework)
        return sorted(bounds, key=lambda runtime: (bounds[runtime].age, bounds[runtime].variant))

    def _stacks(self, release: str, is_conda: bool) -> list[Stack]:
        """Wheels stand in for conda's builds only as a last resort, and explain no conda choice."""
        hosts = ((runtime, runtime.host.build) for runtime in self._runtimes if runtime.host)
        same = (runtime for runtime, b in hosts if (b.release, b.is_conda) == (release, is_conda))
        return [self._tables.stack(self._framework, runtime) for runtime in same]

    def why_lost(self, stack: Stack) -> Why:
        """Why a stack was not chosen."""
        problem, chosen = self._problem, self._chosen
        if reasons := causes.reasons_against(self._tables, stack):
            return wording.whys(problem, stack.runtime, reasons)
        rejection = self._rejected.get(stack.runtime)
        if isinstance(rejection, Limit):
            return Why(wording.limit_words(problem, rejection, stack.runtime), True)
        if chosen is None or stack.score < chosen.score:
            if rejection is None and chosen and len(self._tables.frameworks) > 1:
                return Why("cannot share an environment with the other framework")
            return Why("does not go with the other requirements")
        return self._why_worse(stack, chosen)

    def _why_worse(self, stack: Stack, chosen: Stack) -> Why:
        compiled = [name for name, pick in stack.picks.items() if pick.is_to_compile]
        if stack.score.warned > chosen.score.warned and not compiled:
            picks = stack.picks.items()
            demoting = (
                causes.Reason(o.id, n, c.build, o)
                for n, c in picks
                for o in c.objections
                if o.demotes
            )
            return wording.whys(self._problem, stack.runtime, demoting)
        differing = zip(stack.score._fields, stack.score, chosen.score)
        text = next(
            (_WORSE[field] for field, own, best in differing if own != best), "is no better"
        )
        host = chosen.builds[0]
        return Why(
            text.format(
                chosen=host.variant,
                further="a still later" if chosen.score.late else "an older",
                origin=self._problem.packages.origins[host.origin].label,
                compiled=" or ".join(compiled),
                behind=" or ".join(self._tables.lagging(stack)),
            )
        )

    def losers(self) -> Iterator[Loser]:
        """Every build but the chosen one, the newest first, each with its reason."""
        for runtime in self._runtimes:
            if runtime.host and not (self._chosen and runtime == self._chosen.runtime):
                stack = self._tables.stack(self._framework, runtime)
                yield Loser(runtime.host.build, self.why_lost(stack).predicate)

    def lines(self) -> Iterator[str]:
        """Why an installed build stays or goes, and why nothing newer was chosen."""
        problem, chosen = self._problem, self._chosen
        if chosen is None:
            return
        host = chosen.picks[self._framework]
        locked = {build.label for build in problem.earlier}
        if host.is_installed and not problem.request.upgrade:
            yield f"{host.build.label} is installed, and stays; --upgrade looks for a newer one"
        elif host.build.label in locked:
            kept = ", ".join(build.label for build in chosen.builds if build.label in locked)
            yield f"kept from the last lock: {kept}; --upgrade looks for newer ones"
        else:
            yield from self._why_replaced(chosen)
            yield from (self._why_late if self._problem.near else self._why_not_newer)(chosen)

    def _why_replaced(self, chosen: Stack) -> Iterator[str]:
        installed = self._problem.installed(self._framework)
        if installed is None or chosen.picks[self._framework].is_installed:
            return
        own = next((each for each in self._runtimes if each.host and each.host.is_installed), None)
        why = Why(installed.broken or "is not what was asked for")
        if own:
            why = self.why_lost(self._tables.stack(self._framework, own))
        elif not installed.broken and installed.variant == "cpu" and chosen.builds[0].is_gpu:
            why = Why("is a CPU build")
        yield f"the installed {installed.label} is replaced: {why.clause}"

    def _why_late(self, chosen: Stack) -> Iterator[str]:
        """Under a date, it is a newer release that needs a reason, and not an older one."""
        problem, host = self._problem, chosen.builds[0]
        if not chosen.score.late or problem.is_pinned(host.name):
            return
        earlier = (r for r in known_releases(problem, host.name) if ver(r) < ver(host.release))
        for release in [r for r in earlier if matches(problem.specifier(host.name), r)][-1:]:
            why = self._why_not(release, chosen).clause
            yield f"{host.name} {host.release} is the oldest that fits; not {release}: {why}"

    def _why_not_newer(self, chosen: Stack) -> Iterator[str]:
        host = chosen.builds[0]
        if chosen.score.distance == 1:
            yield f"the release, {host.release}, stays; --upgrade looks for a newer one"
            return
        lines = self._newer_releases(chosen) or list(self._usual_variant(chosen))
        if len(lines) > _MAX_LINES:
            lines[_MAX_LINES:] = ["--why gives the reasons for the other releases"]
        yield from lines
        if host.is_conda:
            stacks = self._tables.stacks(self._framework)
            wheel = next((stack for stack in stacks if not stack.builds[0].is_conda), chosen)
            if wheel.score.age < chosen.score.age:
                yield f"--format pip has a newer one: {wheel.builds[0].label}"

    def _newer_releases(self, chosen: Stack) -> list[str]:
        problem, host = self._problem, chosen.builds[0]
        newer = [
            release
            for release in known_releases(problem, host.name)
            if ver(release) > ver(host.release) and matches(problem.specifier(host.name), release)
        ]
        spans: dict[str, list[str]] = {}
        for why, group in itertools.groupby(newer, lambda each: self._why_not(each, chosen)):
            first, *rest = group
            spans.setdefault(why.clause, []).append(" to ".join([first, *rest[-1:]]))
        return [f"not {host.name} {', '.join(runs)}: {why}" for why, runs in spans.items()]

    def _why_not(self, release: str, chosen: Stack) -> Why:
        """What the machine has against a release matters more than what a package has."""
        problem, host = self._problem, chosen.builds[0]
        stacks = sorted(self._stacks(release, host.is_conda), key=lambda stack: stack.score)
        if not stacks:
            where = f"on {problem.packages.origins[host.origin].label} " if host.is_conda else ""
            return Why(f"has no {problem.kind(host.name)} build known {where}for {host.platform}")
        against = [(stack, causes.reasons_against(self._tables, stack)) for stack in stacks]
        runnable = [pair for pair in against if all(each.id == CONFLICT for each in pair[1])]
        stack, reasons = min(runnable or against, key=lambda pair: causes.remoteness(pair[1]))
        if not reasons:
            return self.why_lost(stack)
        main = max(reasons, key=lambda r: (r.id != CONFLICT, r.hardness, r.name == host.name))
        return wording.why(problem, stack.runtime, main)

    def _usual_variant(self, chosen: Stack) -> Iterator[str]:
        """Where the driver alone would have picked another variant of this release."""
        host = chosen.builds[0]
        for stack in self._stacks(host.release, host.is_conda):
            if all(each.id != "driver-too-old" for each in stack.picks[self._framework].blockers):
                if stack.builds[0].variant != host.variant:
                    yield f"not {stack.builds[0].label}: {self.why_lost(stack).clause}"
                return
