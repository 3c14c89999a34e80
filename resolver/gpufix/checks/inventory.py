"""What is under examination: each installed GPU package, as the build that its own files show."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from gpufix.binaries import Libraries, Library, Loader
from gpufix.catalog import Catalog
from gpufix.catalog.loading_rows import Loading, loading_of
from gpufix.checks.devices import Visible, visible
from gpufix.environment import InstalledDistribution
from gpufix.environment.gpu_files import GpuFile
from gpufix.environment.overlaps import Overlap, find_overlaps
from gpufix.environment.shadows import Shadow
from gpufix.model import Build, Environment, Gpu, Installed, Interpreter, Machine, Package
from gpufix.model.markers import marker_values
from gpufix.versions import parsed_requirement


def for_cuda(name: str, major: int) -> str:
    """What a package such as cudf-cu13 is called for another CUDA. Other names stay as they are."""
    return re.sub(r"(-cu(?:da)?)1\d(?=x?(-|$))", rf"\g<1>{major}", name)


@dataclass(frozen=True)
class Linkage:
    """What one of a package's libraries would meet as it is loaded."""

    file: GpuFile
    #: Why it does not suit the installed torch, as the rest of a sentence about it.
    torch_fault: str | None = None
    #: CUDA's core libraries that are nowhere; and those that are installed, out of its reach.
    missing: tuple[str, ...] = ()
    unreachable: tuple[Path, ...] = ()
    #: The other libraries that are nowhere. It is then a plugin, for something that is not there.
    absent: tuple[str, ...] = ()
    #: The core libraries that it gets from installed wheels.
    supplied: tuple[Path, ...] = ()
    #: How many files could serve in its place, itself included.
    alternatives: int = 1


@dataclass(frozen=True)
class InstalledPackage:
    """A framework, a companion, or any other distribution that carries or links GPU code."""

    #: Its row of the matrices, or one that was made from its files.
    package: Package
    installed: Installed
    build: Build
    #: The folder that importing it would load.
    folder: Path | None = None
    #: The installed framework that it is built against.
    host: InstalledPackage | None = None
    #: Whether the build's architectures were read from its files.
    measured: bool = False
    #: The libraries that its import loads, where its row names them, and all that they bring in.
    binaries: tuple[Path, ...] = ()
    libraries: Libraries = field(default_factory=Libraries)
    #: Where it names none: its GPU files, and the best of each set of alternatives among them.
    files: tuple[GpuFile, ...] = ()
    linkages: tuple[Linkage, ...] = ()
    #: Whether it works without those files, or its users work without it.
    is_optional: bool = False

    @property
    def name(self) -> str:
        """The distribution's normalised name."""
        return self.package.name

    @property
    def label(self) -> str:
        """Its name, its version and its variant, as far as that is known."""
        is_vague = self.build.variant in ("unknown", "cuda")
        return self.installed.label if is_vague else self.build.label

    @property
    def is_root(self) -> bool:
        """Whether it is torch or Paddle itself."""
        return self.package.is_framework

    @property
    def computes_alone(self) -> bool:
        """That of its package."""
        return self.package.computes_alone

    @property
    def vital_linkages(self) -> list[Linkage]:
        """Its linkages, less the plugins for things that are not there."""
        return [each for each in self.linkages if not each.absent]

    @property
    def can_be_linked(self) -> bool:
        """Whether all that its import loads has been read, so that its symbols are known."""
        return bool(self.elves) and not self.libraries.missing and not self.libraries.damaged

    @property
    def linked(self) -> list[Library]:
        """The libraries of its import that it answers for. Its host answers for the rest."""
        return self.elves if self.host else list(self.libraries.loaded.values())

    @property
    def elves(self) -> list[Library]:
        """Those of `binaries` that could be read."""
        return [elf for elf in self.libraries.loaded.values() if elf.path in self.binaries]


@dataclass(frozen=True)
class Inventory:
    """An environment's GPU packages, and the machine that they are to run on."""

    machine: Machine
    interpreter: Interpreter
    environment: Environment
    catalog: Catalog
    distributions: Mapping[str, InstalledDistribution]
    loader: Loader
    #: Framework -> the variant that it is meant to be.
    variants: Mapping[str, str]
    #: Each framework, followed by its companions; then the others.
    packages: tuple[InstalledPackage, ...] = ()
    #: Companions with no framework beside them.
    orphans: tuple[Installed, ...] = ()
    #: The copies of modules that hide the environment's own.
    shadows: tuple[Shadow, ...] = ()
    #: The machine's GPUs as they are, where a variable makes those of `machine` pose as others.
    true_gpus: tuple[Gpu, ...] = ()
    #: The variables that the packages are to run under.
    variables: Mapping[str, str] = field(default_factory=lambda: os.environ)

    @cached_property
    def frameworks(self) -> dict[str, tuple[InstalledPackage, ...]]:
        """Each framework that is installed -> its own package, then its companions."""
        companions = [each for each in self.packages if each.package.host_match]
        return {
            root.package.framework: (root, *(c for c in companions if c.package.host == root.name))
            for root in self.packages
            if root.is_root
        }

    @property
    def groups(self) -> list[tuple[InstalledPackage, ...]]:
        """What is run in one process: each framework with its companions, then each other alone."""
        alone = [(each,) for each in self.packages if not each.package.is_in_step]
        return [*self.frameworks.values(), *alone]

    @property
    def awaited_frameworks(self) -> dict[str, list[str]]:
        """Each framework that is not installed -> the installed applications that are for it."""
        known, awaited = self.catalog.packages, dict[str, list[str]]()
        for user in sorted(self.distributions):
            for name in known.applications.get(user, ()):
                package = known.get(name)
                if package.is_framework and package.framework not in self.frameworks:
                    awaited.setdefault(name, []).append(user)
        return awaited

    @cached_property
    def visible(self) -> Visible:
        """The GPUs that a process here is given."""
        return visible(self.machine, self.variables)

    @cached_property
    def overlaps(self) -> list[Overlap]:
        """The distributions that have overwritten each other's files."""
        return find_overlaps(self.distributions.values())

    def shipped_for(self, name: str) -> dict[str, Path]:
        """The installed libraries that a package may count on, each by its name.

        They are its own, those of what it requires, and those of the frameworks and of NVIDIA's
        wheels. What any other wheel bundles is private to that wheel.
        """
        known = self.catalog.packages
        names = [each for each in self.distributions if known.get(each).is_framework]
        names += [each for each in self.distributions if each.startswith("nvidia-")]
        names += self._with_requirements(part.name for part in self.parts_of(name))
        paths = (path for each in dict.fromkeys(names) for path in self._present_libraries[each])
        if self.machine.os == "windows":
            return {path.name.lower(): path for path in paths}
        return {path.name: path for path in paths}

    @cached_property
    def _present_libraries(self) -> dict[str, list[Path]]:
        pattern = "*.dll" if self.machine.os == "windows" else "lib*"
        return {
            name: [path for path in each.libraries if fnmatch(path.name, pattern) and path.exists()]
            for name, each in self.distributions.items()
        }

    def _with_requirements(self, names: Iterable[str]) -> list[str]:
        """These, and the installed distributions that they require, directly or not."""
        found = list(names)
        for name in found:
            required = self.distributions[name].required_names & self.distributions.keys()
            found += sorted(required.difference(found))
        return found

    @cached_property
    def whole_catalog(self) -> Catalog:
        """The catalog, with a row for each installed package that it lacks, for the judge."""
        known, whole = self.catalog.packages, copy.copy(self.catalog)
        found = {each.name: each.package for each in self.packages}
        whole.packages = replace(known, known={**known.known, **found})
        return whole

    @cached_property
    def catalog_in_use(self) -> Catalog:
        """The catalog, less the frameworks that the installed applications have done without.

        A cure that names transformers must not bring torch to somebody who uses TensorFlow.
        """
        known, narrow = self.catalog.packages, copy.copy(self.catalog)
        applications = dict(known.applications)
        for name in applications.keys() & self.distributions.keys():
            needed = applications[name]
            applications[name] = tuple(
                n for n in needed if known.get(n).framework in self.frameworks
            )
        narrow.packages = replace(known, applications=applications)
        return narrow

    def find(self, name: str) -> InstalledPackage | None:
        """The package of that name."""
        return next((each for each in self.packages if each.name == name), None)

    def is_catalogued(self, name: str) -> bool:
        """Whether the matrices have a row for a package."""
        return name in self.catalog.packages.known

    def is_dependency(self, name: str) -> bool:
        """Whether a package is in no table, and another one requires it."""
        return not self.is_catalogued(name) and bool(self.users_of(name))

    def is_cpu_twin(self, name: str) -> bool:
        """Whether a distribution is the CPU build of something that has a GPU build as well."""
        package = self.catalog.packages.known.get(name)
        return package.accelerators == ("cpu",) if package else name.endswith("-cpu")

    def loading(self, name: str) -> Loading:
        """How an installed package finds its native libraries."""
        return loading_of(name, self.environment.packages[name].version, self.catalog)

    def parts_of(self, name: str) -> list[InstalledDistribution]:
        """A distribution, and then the others that hold its native code, as JAX's plugins do."""
        parts = [self.distributions[name]] if name in self.distributions else []
        for pattern in self.loading(name).parts:
            parts += [each for each in self.distributions.values() if fnmatch(each.name, pattern)]
        return parts

    def gpu_requirements(self, name: str) -> list[Requirement]:
        """What a distribution and its parts require, with the extra that brings NVIDIA's wheels."""
        extras = [self.loading(name).extra or ""]
        return [r for part in self.parts_of(name) for r in self.requirements(part.name, extras)]

    @property
    def computing(self) -> set[str]:
        """The names of the packages that compute alone."""
        return {each.name for each in self.packages if each.computes_alone}

    def wants_gpu(self, package: Package) -> bool:
        """Whether a package is meant to use a GPU here."""
        return self.machine.has_gpu and self.variants.get(package.framework) != "cpu"

    def requirements(self, name: str, extras: Collection[str] = ()) -> list[Requirement]:
        """Those of an installed distribution that apply on this machine, less their markers."""
        if name not in self.distributions:
            return []
        cases = [{**marker_values(self.machine), "extra": extra} for extra in ("", *extras)]
        declared = self.distributions[name].requirements_with(extras)
        return [
            parsed_requirement(str(each).partition(";")[0])
            for each in declared
            if not each.marker or any(map(each.marker.evaluate, cases))
        ]

    def users_of(self, name: str) -> list[str]:
        """The installed distributions that require this one, whatever extras they were given."""
        return self._users.get(name, [])

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        users: dict[str, list[str]] = {}
        for each in self.distributions.values():
            for name in each.required_names:
                users.setdefault(name, []).append(each.name)
        return users
