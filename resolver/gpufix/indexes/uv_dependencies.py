"""Dependency graphs from uv and the user's own index, with nobody's `setup.py` run."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import venv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name

from gpufix.environment.distributions import requirements_in
from gpufix.errors import SourceError
from gpufix.indexes import uv_output
from gpufix.indexes.client import Missing
from gpufix.indexes.downloads import read_metadata
from gpufix.indexes.pages import Wheel, read_page
from gpufix.indexes.stubs import write_stubs
from gpufix.indexes.tags import fitness
from gpufix.indexes.uv import Resolver, UvFailure
from gpufix.model.dependencies import Conflict, Graph, Query
from gpufix.versions import ver

#: uv asks an interpreter about itself in isolated mode, and runs build backends without it.
_REFUSE_BUILDS = "import os, sys; sys.flags.isolated or os._exit(1)\n"
_MAX_UNREAD = 40


class UvDependencies:
    """The `Dependencies` that asks uv. Its compiles share a cache that lasts for one solve."""

    is_complete = True

    def __init__(
        self, resolver: Resolver, progress: Callable[[str], None], may_build: bool = False
    ) -> None:
        self._client, self._progress, self._may_build = resolver.client, progress, may_build
        self._scratch = Path(tempfile.mkdtemp(dir=self._client.scratch))
        self._resolver = resolver
        self._python = None if may_build else self._python_that_builds_nothing()
        #: The source releases that only a build could read, as (name, version).
        self._unread: set[tuple[str, str]] = set()
        #: Whether each (name, version) has only a source release for the machine.
        self._is_source: dict[tuple[str, str], bool] = {}
        self._wheels = cache(self._read_wheels)

    def _python_that_builds_nothing(self) -> str:
        """`--no-build` would hide source releases, and uv would go back past them in silence."""
        folder, python = self._scratch / "python", self._resolver.python
        if python == sys.executable:
            venv.create(folder, symlinks=os.name != "nt")
        else:  # A free-threaded one, which uv has to find.
            arguments = ["venv", "--no-project", "--python", python, str(folder)]
            try:
                self._resolver.run([*arguments, "--directory", str(self._scratch)], self._scratch)
            except UvFailure as failure:
                raise failure.as_error() from None
        for site in folder.glob("[Ll]ib/**/site-packages"):
            (site / "refuse-builds.pth").write_text(_REFUSE_BUILDS)
        return str(folder)

    def graph(self, query: Query) -> Graph:
        """Solve a query. A compiled release with no wheel for the machine yields to one with."""
        graph = self._solve(query, ())
        wheels_only: list[str] = []
        tried: set[str] = set()
        while untried := sorted(graph.sources - tried):
            name = untried[0]
            tried.add(name)
            if any(wheel.version == ver(graph.versions[name]) for wheel in self._wheels(name)):
                try:
                    graph = self._solve(query, [*wheels_only, name])
                    wheels_only.append(name)
                except Conflict:
                    continue
        return graph

    def newest(self, query: Query) -> Mapping[str, str]:
        """The newest release that each requirement allows by itself."""
        try:
            return self._compile(query, "--no-deps").versions
        except UvFailure as failure:
            raise failure.as_error() from None

    def declared(self, name: str, release: str) -> Sequence[str] | None:
        """What a release on the index requires, read from its metadata alone."""
        wheels = [wheel for wheel in self._wheels(name) if wheel.version == ver(release)]
        if not wheels:
            return None
        machine = self._resolver.machine
        wheel = max(wheels, key=lambda each: fitness(each.tags, machine) is not None)
        self._progress(f"reading {wheel.filename}")
        metadata = read_metadata(self._client, wheel, self._progress)
        return [str(requirement) for requirement in requirements_in(metadata)]

    def _read_wheels(self, name: str) -> tuple[Wheel, ...]:
        if self._resolver.request.no_index:
            return ()
        try:
            return read_page(self._client, f"{self._resolver.index}/{name}/").wheels
        except Missing:
            return ()

    def _solve(self, query: Query, wheels_only: Sequence[str]) -> Graph:
        options = [f"--only-binary={name}" for name in wheels_only]
        left_out = [line for line in query.requirements if self._is_remote(line)]
        for _ in range(_MAX_UNREAD):
            lines = tuple(line for line in query.requirements if line not in left_out)
            try:
                graph = self._compile(replace(query, requirements=lines), *options)
            except UvFailure as failure:
                left_out += self._leave_out(failure, lines)
                continue
            unread = {name for name, pin in self._unread if graph.versions.get(name) == pin}
            sources = self._sources(graph.versions)
            return replace(graph, sources=sources, unread=frozenset({*unread, *left_out}))
        raise SourceError(self._resolver.index, f"over {_MAX_UNREAD} releases have only source")

    def _sources(self, versions: Mapping[str, str]) -> frozenset[str]:
        """The packages whose releases have no wheel for the machine."""
        # A stub has a local tag, and is a wheel.
        pins = [(name, version) for name, version in versions.items() if not ver(version).local]
        unknown = [pin for pin in pins if pin not in self._is_source]
        found = self._resolver.without_wheels(unknown)
        self._is_source.update({pin: pin in found for pin in unknown})
        return frozenset(name for name, version in pins if self._is_source[name, version])

    def _is_remote(self, line: str) -> bool:
        """A URL may lead anywhere, and a repository would have to be cloned."""
        return not self._may_build and re.search(r"(?<!file)://", line) is not None

    def _leave_out(self, failure: UvFailure, lines: Sequence[str]) -> list[str]:
        """Pass over what uv could not read. Returns the lines that must go; else re-raises."""
        text = "\n".join(failure.lines)
        unread = uv_output.failed_build(text)
        release = re.fullmatch(r"([\w.-]+)==(\S+)", unread or "")
        if release:
            # Another thread may have met the same release, which is no fault.
            self._unread.add((canonicalize_name(release[1]), release[2]))
            return []
        paths = [line for line in lines if re.search(r"^[.~]|[/\\]|\.tar\.gz$", line)]
        if self._may_build or not paths:
            raise failure.as_error()
        named = [path for path in paths if Path(path.partition("[")[0]).resolve().name in text]
        return (named or paths)[:1]

    def _compile(self, query: Query, *options: str) -> Graph:
        self._progress("solving the dependencies")
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        stubs = write_stubs(folder / "stubs", query.stubs)
        (folder / "out.txt").write_text(
            "".join(f"{name}=={version}\n" for name, version in query.preferred.items()), "utf-8"
        )
        unread = [{"name": name, "version": pin} for name, pin in sorted(self._unread)]
        arguments = ["--verbose", "--annotation-style=line", f"--find-links={stubs}", *options]
        if self._python:
            arguments.append("--no-build-isolation")
        try:
            log = self._resolver.compile(
                folder,
                query.requirements,
                query.constraints,
                "out.txt",
                arguments,
                python=self._python,
                settings={"dependency-metadata": unread},
            )
        except UvFailure as failure:
            if "No solution found" not in failure.lines[0]:
                raise
            raise uv_output.read_conflict(failure.lines) from None
        return uv_output.read_graph((folder / "out.txt").read_text("utf-8"), log)
