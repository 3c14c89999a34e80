"""What the pages add to the matrices, confirm in them, and show to be wrong."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpufix.catalog import Catalog
from gpufix.catalog.learned import LEARNED, confirmed, key_of
from gpufix.indexes.pages import Page, Wheel
from gpufix.indexes.refresh.inference import completed
from gpufix.indexes.refresh.sightings import Sighting, sightings
from gpufix.indexes.refresh.source_pages import Address, listed_builds
from gpufix.indexes.refresh.wheel_metadata import MetadataReader
from gpufix.model import Build
from gpufix.versions import matches, ver


@dataclass
class MatrixDiff:
    """The differences between the indexes and a catalog. Builds are held by `key_of`."""

    added: dict[str, Build] = field(default_factory=dict)
    #: Rows that have been confirmed, or have gained Pythons: as they were, and as they are.
    changed: dict[str, tuple[Build, Build]] = field(default_factory=dict)
    dropped: dict[str, Build] = field(default_factory=dict)
    #: Companion -> its release -> the torch that it accepts.
    pins: dict[str, dict[str, str]] = field(default_factory=dict)
    #: Companion -> torch's release -> its own.
    paired: dict[str, dict[str, str]] = field(default_factory=dict)
    #: What was seen and could not be placed.
    unplaced: list[str] = field(default_factory=list)
    #: Every build that was seen, new or not, with one of its files.
    files: list[tuple[Build, Wheel]] = field(default_factory=list)


def learn(
    catalog: Catalog, pages: Mapping[Address, Page], metadata_of: MetadataReader
) -> MatrixDiff:
    """Compare pages with the catalog. `pages` has torch's before its companions'."""
    learner = _Learner(catalog, metadata_of)
    for address, page in pages.items():
        seen = list(sightings(address, page, catalog.packages))
        keys = {key_of(build) for build in map(learner.see, seen) if build}
        # Only a page that is whole, and has files of that variant, shows that a guess is wrong.
        shown = {(each.name, each.variant) for each in seen if _names_its_variant(each, catalog)}
        if page.is_whole:
            learner.drop_guesses(address, shown, keys)
    return learner.diff


def _names_its_variant(seen: Sighting, catalog: Catalog) -> bool:
    """False for the untagged copies of PyPI's files that a vendor's index also lists."""
    return catalog.packages.origins[seen.address.origin].kind != "index" or bool(
        seen.wheel.version.local
    )


def _is_on(build: Build, address: Address, variant: str | None) -> bool:
    return (
        build.origin == address.origin
        and variant in (None, build.variant)
        and (not address.torch or build.torch == f"=={address.torch}.*")
        and build.page in (None, address.path)
    )


@dataclass
class _Learner:
    catalog: Catalog
    metadata_of: MetadataReader
    diff: MatrixDiff = field(default_factory=MatrixDiff)

    def see(self, seen: Sighting) -> Build | None:
        """Confirm or add the build that was seen, and return it."""
        rows = self._rows(seen.name, seen.platform)
        here = [row for row in rows if _is_on(row, seen.address, seen.variant)]
        same = [row for row in here if ver(row.version) == seen.wheel.version]
        build = None
        if same:
            build = same[0]
            self._confirm(same, seen)
        elif self._is_news(seen, here) and (build := self._new(seen, rows)):
            self.diff.added[key_of(build)] = build
        if build:
            self.diff.files.append((build, seen.wheel))
        return build

    def drop_guesses(
        self, address: Address, shown: set[tuple[str, str | None]], keys: set[str]
    ) -> None:
        """Drop the guessed builds of the packages and variants `shown` that are not in `keys`."""
        for name, variant in sorted(shown, key=str):
            for build in listed_builds(self.catalog, name, address.origin):
                is_absent = _is_on(build, address, variant) and key_of(build) not in keys
                if build.known == "guessed" and is_absent:
                    self.diff.dropped[key_of(build)] = build

    def _rows(self, name: str, platform: str) -> list[Build]:
        listed = (b for b in self.catalog.builds(name, platform) if not (b.is_conda or b.l4t))
        added = (b for b in self.diff.added.values() if (b.name, b.platform) == (name, platform))
        return [*listed, *added]

    def _pythons(self, seen: Sighting, row: Build | None = None) -> tuple[str, ...]:
        """Empty if only the metadata says, and that cannot be read."""
        if seen.pythons:
            return seen.pythons
        if row and any(python.endswith("+") for python in row.pythons):
            return row.pythons
        metadata = self.metadata_of(seen.wheel)
        return (f"{metadata.oldest_python}+",) if metadata else ()

    def _confirm(self, same: list[Build], seen: Sighting) -> None:
        """`same` is a build's rows. There are several where some Pythons are less sure."""
        row, pythons = same[0], self._pythons(seen, same[0])
        if not pythons or key_of(row) in self.diff.added:
            return
        if any(each.known != "seen" for each in same):
            self.diff.changed[key_of(row)] = row, confirmed(row, pythons)
        elif more := [p for p in pythons if not any(_covers(each, p) for each in same)]:
            self.diff.changed[key_of(row)] = row, confirmed(row, more)

    def _is_news(self, seen: Sighting, here: list[Build]) -> bool:
        """Old releases that the matrices leave out stay out, as do files of no known variant."""
        release, listed = ver(seen.release), [ver(row.release) for row in here]
        if release in listed or not _names_its_variant(seen, self.catalog):
            return False
        everywhere = [ver(each) for each in self.catalog.releases(seen.name)]
        if seen.address.origin == "pypi":
            return release > max(listed or everywhere)
        return release >= min(everywhere)

    def _new(self, seen: Sighting, rows: list[Build]) -> Build | None:
        address, package = seen.address, self.catalog.packages.known[seen.name]
        torch = f"=={address.torch}.*" if address.torch else None
        if package.is_library and not (torch := self._pin(seen)):
            self.diff.unplaced.append(f"{seen.wheel.filename} does not say which torch it is for")
            return None
        variant = seen.variant or self._variant_on_pypi(seen, rows, torch)
        if not variant:
            self.diff.unplaced.append(f"{seen.wheel.filename} does not say which CUDA it is for")
            return None
        if not (pythons := self._pythons(seen)):
            return None
        has_own_page = any(row.page for row in rows if row.origin == address.origin)
        build = Build(
            name=seen.name,
            release=seen.release,
            variant=variant,
            version=str(seen.wheel.version),
            origin=address.origin,
            platform=seen.platform,
            pythons=pythons,
            torch=torch,
            glibc=None if package.is_library else seen.glibc,
            macos=seen.macos,
            source=LEARNED,
            page=address.path if has_own_page else None,
        )
        return completed(build, rows, package, self.catalog.hardware)

    def _pin(self, seen: Sighting) -> str | None:
        """The torch that a library accepts. A new release's is noted in the diff."""
        name, pins = seen.name, self.diff.pins.setdefault(seen.name, {})
        known = self.catalog.pin(name, seen.release) or pins.get(seen.release)
        # Where one page has every variant, a release is built anew for each torch.
        is_rebuilt = bool(seen.variant and not seen.address.variant)
        if known and not is_rebuilt:
            return known
        metadata = self.metadata_of(seen.wheel)
        if metadata is None:
            return None
        pin = metadata.pin_on(str(self.catalog.packages.known[name].host), seen.platform)
        if is_rebuilt:
            return pin or known
        if pin := pin or self._open_ended_pin(name, seen.release):
            pins[seen.release] = pin
        exact = re.fullmatch(r"==([\d.]+)", pin or "")
        if exact and not self.catalog.paired(name, exact[1]):
            self.diff.paired.setdefault(name, {})[exact[1]] = seen.release
        return pin

    def _open_ended_pin(self, name: str, release: str) -> str | None:
        """The pin of the release before, if that has no upper bound."""
        earlier = [each for each in self.catalog.releases(name) if ver(each) < ver(release)]
        pin = self.catalog.pin(name, max(earlier, key=ver)) if earlier else None
        return pin if pin and pin.startswith(">=") and "<" not in pin else None

    def _variant_on_pypi(self, seen: Sighting, rows: list[Build], torch: str | None) -> str | None:
        """A framework's pins give its CUDA, and a companion has that of its torch."""
        host = self.catalog.packages.known[seen.name].host
        if host and torch:
            hosts = self._rows(host, seen.platform)
            return _newest_on_pypi([row for row in hosts if matches(torch, row.release)])
        metadata = self.metadata_of(seen.wheel)
        if metadata is None:
            return None
        if variant := metadata.cuda_variant(seen.platform):
            return variant
        return "cpu" if _newest_on_pypi(rows) == "cpu" else None


def _newest_on_pypi(rows: list[Build]) -> str | None:
    """The variant of the newest of these builds that PyPI has."""
    on_pypi = [row for row in rows if row.origin == "pypi"]
    return max(on_pypi, key=lambda row: ver(row.release)).variant if on_pypi else None


def _covers(row: Build, python: str) -> bool:
    return python in row.pythons or (not python.endswith("+") and row.has_python(python))
