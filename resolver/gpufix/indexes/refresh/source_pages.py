"""Which pages to read, and reading them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from gpufix.catalog import Catalog
from gpufix.errors import SourceError
from gpufix.indexes.client import Client, Missing
from gpufix.indexes.pages import Page, read_page
from gpufix.model import PLATFORMS, Build, Origin, Package
from gpufix.versions import accelerator_of, cuda_of, minor_of, ver

_WORKERS = 8
#: After so many failures, an origin's other pages are not waited for.
_GIVE_UP = 3
#: So many minors are tried after each of the newest ones known, and in the next major.
_AHEAD = 3


@dataclass(frozen=True)
class Address:
    """A page of an origin, and what the files on it are."""

    origin: str
    path: str
    #: None where one page holds every variant, as on PyPI.
    variant: str | None = None
    #: The package that the page is for, or else the minor release of torch.
    name: str | None = None
    torch: str | None = None


@dataclass
class PageReader:
    """Reads pages several at a time, and keeps them along with what went wrong."""

    client: Client
    progress: Callable[[str], None]
    pages: dict[Address, Page] = field(default_factory=dict)
    errors: list[SourceError] = field(default_factory=list)

    def read(self, addresses: Sequence[Address], may_be_absent: bool = False) -> list[Address]:
        """Read pages of one origin, and return the addresses that have one."""
        if not addresses:
            return []
        origin = addresses[0].origin
        base = self.client.network.sources[origin]
        errors: list[SourceError] = []
        absences: list[Missing] = []

        def read_one(address: Address) -> Page | None:
            if len(errors) >= _GIVE_UP:
                return None
            self.progress(f"reading {base}/{address.path}")
            try:
                return read_page(self.client, f"{base}/{address.path}")
            except Missing as missing:
                absences.append(missing)
            except SourceError as error:
                errors.append(SourceError(error.url, error.cause, origin))
            return None

        with ThreadPoolExecutor(_WORKERS) as pool:
            found = zip(addresses, pool.map(read_one, addresses))
            # A page with no files teaches nothing, and may be a proxy's answer to every URL.
            pages = {at: page for at, page in found if page and (page.wheels or page.sdists)}
        if not (pages or errors or may_be_absent or any(each.is_certain for each in absences)):
            errors.append(SourceError(base, "it has none of the pages that it should", origin))
        self.pages.update(pages)
        self.errors += sorted(errors, key=str)[:_GIVE_UP]
        return list(pages)


def read_origins(reader: PageReader, catalog: Catalog) -> None:
    """Read each page that may list a build of a framework or a companion, hosts' pages first."""
    packages = [package for package in catalog.packages.known.values() if package.is_in_step]
    reader.read(
        [Address("pypi", f"{p.name}/", name=p.name) for p in packages if not p.is_extension]
    )
    origins = _origins_to_read(catalog, reader.client)
    for origin in origins:
        for package in packages:
            if package.is_framework:
                _read_framework(reader, catalog, origin, package)
    for origin in origins:
        reader.read(_extension_addresses(reader, catalog, origin))


def listed_builds(catalog: Catalog, name: str, origin: str | None = None) -> list[Build]:
    """A package's wheels on every platform, less those for Jetson boards: no page tells of them."""
    builds = (build for platform in PLATFORMS for build in catalog.builds(name, platform))
    return [b for b in builds if origin in (None, b.origin) and not (b.is_conda or b.l4t)]


def _origins_to_read(catalog: Catalog, client: Client) -> list[Origin]:
    """The vendors' sites. Someone who mirrors them is not sent to an optional one unasked."""
    origins = [o for o in catalog.packages.origins.values() if o.kind in ("index", "page")]
    mirrored = {o.name for o in origins if client.network.sources.get(o.name) != o.url}
    return [o for o in origins if not (o.optional and mirrored and o.name not in mirrored)]


def _read_framework(reader: PageReader, catalog: Catalog, origin: Origin, package: Package) -> None:
    """Read a framework's page for each variant, then its libraries' for the variants that exist."""
    builds = listed_builds(catalog, package.name, origin.name)
    if not builds:
        return
    newest = max(builds, key=lambda build: ver(build.release))
    pattern = newest.page.replace(newest.variant, "{variant}") if newest.page else origin.page

    def address(name: str, variant: str | None) -> Address:
        return Address(origin.name, pattern.format(name=name, variant=variant), variant, name)

    if "{variant}" in pattern:
        variants = _with_next({build.variant for build in builds})
        found = reader.read([address(package.name, variant) for variant in variants])
    else:
        found = reader.read([address(package.name, None)])
    companions = map(catalog.packages.get, catalog.packages.companions(package.name))
    libraries = [companion.name for companion in companions if companion.is_library]
    reader.read([address(name, a.variant) for a in found for name in libraries], may_be_absent=True)


def _extension_addresses(reader: PageReader, catalog: Catalog, origin: Origin) -> list[Address]:
    """A page for each minor release and variant of the host, from the oldest that has a row."""
    extensions = [package for package in catalog.packages.known.values() if package.is_extension]
    builds = [b for p in extensions for b in listed_builds(catalog, p.name, origin.name)]
    if not builds or "{host}" not in origin.page:
        return []
    host = str(catalog.packages.known[builds[0].name].host)
    pairs = {(minor_of(build.release), build.variant) for build in listed_builds(catalog, host)}
    for address, page in reader.pages.items():
        if address.name == host and address.variant:
            tagged = (w.version for w in page.wheels if w.version.local == address.variant)
            pairs |= {(minor_of(str(version)), address.variant) for version in tagged}
    oldest = min(ver(str(build.torch).strip("=.*")) for build in builds)
    accelerators = {build.accelerator for build in builds}
    return [
        Address(origin.name, origin.page.format(host=minor, variant=variant), variant, torch=minor)
        for minor, variant in sorted(pairs)
        if ver(minor) >= oldest and accelerator_of(variant) in accelerators
    ]


def _with_next(variants: set[str]) -> list[str]:
    """The variants that are known, and those that could come after them."""
    cudas = filter(None, map(cuda_of, variants))
    rocms = (each.removeprefix("rocm") for each in variants if accelerator_of(each) == "rocm")
    later = [f"cu{major}{minor}" for major, minor in _next_levels(cudas) if minor < 10]
    later += [f"rocm{major}.{minor}" for major, minor in _next_levels(rocms)]
    return sorted({*variants, *later})


def _next_levels(levels: Iterable[str]) -> list[tuple[int, int]]:
    """Every minor of the newest major, and a few more in the majors on either side of it."""
    last_minors = {version.major: version.minor for version in sorted(map(ver, levels))}
    if not last_minors:
        return []
    *older, newest = last_minors
    found = [(newest, minor) for minor in range(max(10, last_minors[newest] + _AHEAD + 1))]
    found += [(newest + 1, minor) for minor in range(_AHEAD)]
    for major in older[-1:]:
        found += [(major, last_minors[major] + step + 1) for step in range(_AHEAD)]
    return found
