"""Where a build's file is: on an index, on a page of links, or at an address of its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gpufix.model import Build, Package, Packages, Placement
from gpufix.versions import minor_of, ver

#: The folder that `gpufix build` puts its wheels in.
BUILT_WHEELS = "gpufix-wheels"


@dataclass(frozen=True)
class Addresses:
    """The addresses of one environment's builds. A companion's depend on its framework's build."""

    placement: Placement
    known: Packages
    #: Origin -> base URL.
    sources: Mapping[str, str]
    python: str

    def package(self, build: Build) -> Package:
        """Its package. One that only a recipe names is taken as an extension of torch."""
        return self.known.get(build.name)

    def kind(self, build: Build) -> str:
        """The kind of its origin; but 'url' for any build whose very file is known."""
        return "url" if build.file else self.known.origins[build.origin].kind

    def root(self, build: Build) -> Build:
        """The build of its framework, or itself if the environment has no such build."""
        framework = self.package(build).framework
        own = (b for b in self.placement.pinned if self.package(b).framework == framework)
        return next(own, build)

    def page(self, build: Build) -> str:
        """The page that lists it."""
        root, origin = self.root(build), self.known.origins[build.origin]
        if build.page and origin.kind == "index":
            # It is a devpi, which lists its files for every client only under +simple.
            return f"{self.sources[build.origin]}/{build.page}/+simple/{build.name}/"
        # A package that is not in step with torch has its own variant's page, such as the CPU's.
        is_tagged = ver(build.version).local == build.variant
        is_own = is_tagged and not self.package(build).is_in_step
        variant = build.variant if is_own else root.variant
        page = origin.page.format(name=build.name, variant=variant, host=minor_of(root.release))
        return f"{self.sources[build.origin]}/{build.page or page}"

    def index(self, build: Build) -> str | None:
        """The vendor's index that an installer can ask for it by its version, if there is one."""
        # Without a tag of its own, a wheel on an index cannot be told from PyPI's.
        if self.kind(build) != "index" or not ver(build.version).local:
            return None
        return self.page(build).removesuffix(f"/{build.name}/")

    def url(self, build: Build) -> str:
        """The address of its wheel, for a build of the kind 'url'."""
        tag = "cp" + self.python.rstrip("t").replace(".", "")
        file = (build.file or "").replace("{python_tag}", tag)
        return file if "://" in file else f"{self.sources[build.origin]}/{file}"


def with_extras(build: Build) -> str:
    """A build's name with the extras that make it this build: torch[device-gfx1101]."""
    return f"{build.name}[{','.join(build.extras)}]" if build.extras else build.name
