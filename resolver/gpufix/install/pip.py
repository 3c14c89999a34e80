"""The pip and uv steps that put the chosen builds in place."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from gpufix import accelerators
from gpufix.catalog.installers import load_installer_facts
from gpufix.install.addresses import BUILT_WHEELS, Addresses
from gpufix.install.machine_arguments import gpu_arguments
from gpufix.install.other_steps import OtherSteps
from gpufix.install.pip_commands import WHEELS_ONLY, PipCommands, by_name
from gpufix.install.pip_version import pip_requirement
from gpufix.install.settings import Settings
from gpufix.install.step import Argv, Step
from gpufix.model import Build, Environment, Placement


class PipSteps:
    """The steps that bring one environment's wheels about, by pip or by uv."""

    def __init__(self, settings: Settings, placement: Placement, python: str) -> None:
        self._settings, self._placement, self._python = settings, placement, python
        self._known = settings.packages
        self._is_uv = settings.installer == "uv"
        self._present = placement.existing or Environment()
        self._addresses = Addresses(
            placement, settings.packages, settings.sources, settings.machine.python
        )
        self._commands = PipCommands(settings, self._addresses, python)
        self._changed = [build for build in placement.changed if not build.is_conda]
        self._deferred = [build for build in placement.deferred if build.name not in placement.kept]
        self.others = OtherSteps(self._commands, placement)

    def preparation(self) -> Iterator[Step]:
        """Make sure that there is a pip, and one that can run the other commands."""
        if self._is_uv:
            return
        if self._present.python and "pip" not in self._present.packages:
            yield Step("prepare", (self._python, "-m", "ensurepip"))
        uses_index = any(self._addresses.kind(build) == "index" for build in self._changed)
        uses_index = uses_index and not self._settings.request.no_index
        if requirement := pip_requirement(self._settings, self._placement, uses_index):
            yield replace(self._commands.from_pypi((), {requirement: "pip"}), kind="prepare")

    def removals(self) -> Iterator[Step]:
        """Take out what an installer would keep, or would write another package's files over."""
        present = self._present.packages
        names = [
            name
            for build in (*self._placement.changed, *self._deferred)
            for name in self._in_the_way(build)
        ]
        names = [name for name in names if name not in present or not present[name].conda_channel]
        names += sorted({*self._placement.removed, *self._present.damaged})
        if names:
            yield self._commands.removal(names)

    def _in_the_way(self, build: Build) -> list[str]:
        package, present = self._addresses.package(build), self._present.packages
        # The commands are for an environment that gpufix has not seen, which may hold anything.
        is_unseen = self._placement.existing is not None and self._present.python is None
        twins = self._known.roots(package.framework) if package.is_framework else []
        if len(twins) > 1:  # Their versions do not say which CUDA, and they share their files.
            return [name for name in twins if name in present or (is_unseen and not build.is_conda)]
        installed = present.get(build.name)
        if build.origin == "source":  # It stays until its successor has been built.
            return []
        if installed is None:
            return [build.name] if is_unseen and build.l4t else []
        is_same = installed.version == build.version
        return [build.name] if is_same or installed.broken or build.is_conda else []

    def needs(self) -> Iterator[Step]:
        """What must be there before the builds, so that their own `numpy` is one that works."""
        wanted = by_name(self._placement.unmet)
        for name in list(wanted.values()):
            if limit := self._settings.request.limit_on(name):
                wanted[name + limit] = name
        yield from self._beneath(wanted.values())
        if wanted:
            # The user's own limit may leave only a source release.
            options = WHEELS_ONLY if self._placement.unbuilt.isdisjoint(wanted.values()) else ()
            yield replace(self._commands.from_pypi(options, wanted), is_self_contained=True)

    def _beneath(self, needed: Collection[str]) -> Iterator[Step]:
        """Another CUDA's wheel of a needed library goes in first, so that it is written over."""
        library_of = self._known.runtime_library
        libraries = set(map(library_of, needed)) - {None}
        rivals = {
            other.arguments[-1]: other.name
            for other in self._placement.others
            if other.name and other.name not in needed and library_of(other.name) in libraries
        }
        if rivals:
            step = self._commands.from_pypi((*WHEELS_ONLY, "--no-deps"), rivals)
            yield replace(step, is_self_contained=True)

    def installs(self) -> Iterator[Step]:
        """Install each framework with its companions, and then whatever PyPI has no wheel of."""
        wheels = [build for build in self._changed if build.origin != "source"]
        for root in dict.fromkeys(map(self._addresses.root, wheels)):
            yield from self._framework(root, [b for b in wheels if self._addresses.root(b) == root])
        for build in self._deferred:
            if build.origin not in ("pypi", "source"):
                yield self._commands.alone([build])
        yield from self.compiled()

    def _framework(self, root: Build, builds: list[Build]) -> Iterator[Step]:
        if self._settings.request.no_index:
            step = self._commands.from_pypi(WHEELS_ONLY, self._commands.pins([root, *builds]))
            yield self._bringing(step, root, builds)
            return
        by_index: dict[str, list[Build]] = {}
        extensions: dict[str, list[Build]] = {}
        from_pypi, bare = [], []
        for build in builds:
            if index := self._addresses.index(build):
                by_index.setdefault(index, []).append(build)
            elif self._addresses.kind(build) == "pypi":
                from_pypi.append(build)
            elif self._known.get(build.name).is_extension:
                extensions.setdefault(self._commands.address(build), []).append(build)
            else:
                # This gives just the file. A later command finds it, and adds what it needs.
                yield self._commands.alone([build])
                bare.append(build)
        for index, own in by_index.items():
            yield from self._from_index(index, root, own)
        if from_pypi or bare:
            yield self._from_pypi(root, from_pypi, bare)
        for own in extensions.values():
            yield self._commands.alone(own)

    def _from_index(self, index: str, root: Build, builds: list[Build]) -> Iterator[Step]:
        if root in builds and (first := load_installer_facts().needed_from_pypi(root)):
            step = self._commands.from_pypi(WHEELS_ONLY, by_name(first))
            yield replace(step, is_self_contained=True)
        options = list(WHEELS_ONLY)
        for name in accelerators.source_packages(root):
            options += ["--no-binary", name]
        options += ["--index" if self._is_uv else "--index-url", index]
        step = self._commands.install(tuple(options), self._commands.pins([root, *builds]))
        yield self._bringing(step, root, builds)

    def _from_pypi(self, root: Build, builds: list[Build], bare: list[Build]) -> Step:
        """Install PyPI's builds, and the dependencies of those that are there without them."""
        pins = self._commands.pins([root, *bare, *builds])
        step = self._commands.from_pypi((*WHEELS_ONLY, *self._for_dependencies(root)), pins)
        if not bare:
            return self._bringing(step, root, builds)
        if bare == [root] and self._own_index(root):
            return replace(step, is_self_contained=True)
        # A download of the whole would take PyPI's build of the same version.
        return replace(step, replacements=tuple(self._commands.pins(builds)))

    def _bringing(self, step: Step, root: Build, builds: list[Build]) -> Step:
        """A step with what it can download. Companions alone would fetch their framework again."""
        if root in builds:
            return replace(step, is_self_contained=True)
        return replace(step, replacements=tuple(self._commands.pins(builds)))

    def _own_index(self, root: Build) -> str | None:
        """The index that a framework's page belongs to, if it belongs to one."""
        is_on_page = self._addresses.kind(root) == "page"
        if is_on_page and root.page and root.page.endswith(f"/{root.name}/"):
            return self._addresses.page(root).removesuffix(f"{root.name}/")
        return None

    def _for_dependencies(self, root: Build) -> Argv:
        if index := self._own_index(root):
            return ("--index" if self._is_uv else "--extra-index-url", index)
        # uv would stop at the first index that has any torch, and find only tagged ones there.
        is_from_pypi = self._addresses.kind(root) == "pypi"
        if self._is_uv and self._settings.uv_has_extra_index and is_from_pypi:
            return ("--index-strategy", "unsafe-first-match")
        return ()

    def compiled(self) -> Iterator[Step]:
        """Have `gpufix build` make the wheels that nobody publishes, and install them."""
        builds = [build for build in (*self._changed, *self._deferred) if build.origin == "source"]
        if not builds:
            return
        machine, mirror = self._settings.machine, self._settings.pypi_mirror
        options = ["--python", self._python]
        if machine.described or self._settings.document:
            options += gpu_arguments(machine)
        if mirror:
            options += ["--mirror", f"pypi={mirror}"]
        sources, folder = self._placement.sources, self._settings.own_name(BUILT_WHEELS)
        wanted = {sources.get(b.name, f"{b.name}=={b.release}"): b.name for b in builds}
        options += ["-o", folder]
        yield Step("build", ("gpufix", "build"), tuple(options), tuple(wanted), packages=wanted)
        # A wheel that was built for another torch has the same version, and would be kept.
        again = "--reinstall" if self._is_uv else "--force-reinstall"
        built = {text if "==" in text else name: name for text, name in wanted.items()}
        yield self._commands.install(("--no-index", "--no-deps", again, "-f", folder), built)
