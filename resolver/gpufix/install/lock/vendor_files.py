"""Finding each build's file on its vendor's pages, with its hash and its requirements."""

from __future__ import annotations

import re
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from gpufix.environment.distributions import declared_in
from gpufix.errors import SourceError
from gpufix.indexes.client import Missing
from gpufix.indexes.downloads import download, inspect_wheel
from gpufix.indexes.pages import Page, Sdist, Wheel, read_page
from gpufix.indexes.tags import fitness
from gpufix.indexes.uv import Resolver, UvFailure
from gpufix.indexes.wheel_files import MAX_METADATA, metadata_of
from gpufix.install.addresses import Addresses
from gpufix.model import Build, Machine
from gpufix.versions import ver


@dataclass(frozen=True)
class LockedFile:
    """A package that gpufix locks by itself, and not through uv."""

    #: PEP 751's table for it.
    entry: dict[str, Any]
    requirements: tuple[Requirement, ...]


@dataclass
class VendorFiles:
    """The vendors' pages, each read once. Every method may raise SourceError."""

    resolver: Resolver
    progress: Callable[[str], None]
    #: The hashes that are known, by URL.
    hashes: dict[str, str]
    _pages: dict[str, Page | None] = field(default_factory=dict)

    def wheel_of(
        self, build: Build, addresses: Addresses, machine: Machine, asked: str
    ) -> Wheel | None:
        """A build's wheel for the machine. None if its page has none.

        As in pip, a yanked file is taken only if the specifier that was `asked` for pins it.
        """
        if addresses.kind(build) == "url":
            return _wheel_at(addresses.url(build))
        url = addresses.page(build)
        page = self._page(url, build.origin)
        if page is None:
            return None
        if not page.wheels:
            raise SourceError(url, "the page lists no wheel", build.origin)
        is_pinned = re.search(r"==[^,*]+(,|$)", asked)
        wheels = (
            wheel
            for wheel in page.wheels
            if (wheel.name, wheel.version) == (build.name, ver(build.version))
            if (is_pinned or not wheel.yanked) and not _is_stray(wheel, build)
        )
        return _best(wheels, machine)

    def archive(self, wheel: Wheel, origin: str) -> LockedFile:
        """A wheel as an `archive`, which pip installs even over another variant of its release."""
        self.progress(f"reading {wheel.filename}")
        # An earlier lock has the URL without its query.
        known = self.hashes.get(wheel.url) or self.hashes.get(wheel.url.partition("?")[0])
        wheel = replace(wheel, sha256=wheel.sha256 or known)
        try:
            metadata, self.hashes[wheel.url] = inspect_wheel(
                self.resolver.client, wheel, self.progress
            )
        except SourceError as error:
            raise SourceError(error.url, error.cause, origin) from None
        file = {"url": wheel.url, "hashes": {"sha256": self.hashes[wheel.url]}}
        entry = {"name": wheel.name, "version": str(wheel.version), "archive": file}
        return LockedFile(entry, tuple(declared_in(metadata).requirements))

    def dependency(
        self, name: str, specifier: SpecifierSet, index: str, origin: str, machine: Machine
    ) -> LockedFile:
        """The newest release on a vendor's index that meets a requirement of one of its builds."""
        url = f"{index}/{name}/"
        page = self._page(url, origin) or Page((), ())
        wheels = [each for each in page.wheels if fitness(each.tags, machine) is not None]
        files: list[Wheel | Sdist] = [*wheels, *page.sdists]
        listed = {file.version for file in files if file.name == name and not file.yanked}
        newest = max(specifier.filter(listed), default=None)
        if wheel := _best((each for each in wheels if each.version == newest), machine):
            return self.archive(wheel, origin)
        if sdist := next((each for each in page.sdists if each.version == newest), None):
            return self._source(sdist, origin)
        raise SourceError(url, f"it has no {name}{specifier} for this machine", origin)

    def _source(self, sdist: Sdist, origin: str) -> LockedFile:
        path = Path(tempfile.mkdtemp(dir=self.resolver.client.scratch), Path(sdist.filename).name)
        with path.open("w+b") as file:
            digest = download(self.resolver.client, sdist.url, file, self.progress)
        if digest != (sdist.sha256 or digest):
            raise SourceError(sdist.url, "its hash is not the one that was listed for it", origin)
        source = {"url": sdist.url, "hashes": {"sha256": digest}}
        entry = {"name": sdist.name, "version": str(sdist.version), "sdist": source}
        # A PKG-INFO that lists no requirement may only be too old to say.
        listed = declared_in(_package_info(path)).requirements
        listed = listed or declared_in(self._built(path, sdist, origin)).requirements
        return LockedFile(entry, tuple(listed))

    def _built(self, path: Path, sdist: Sdist, origin: str) -> str:
        """The metadata of the wheel that a source release builds."""
        self.progress(f"building {sdist.filename}")
        arguments = ["build", "--wheel", str(path), "--python", sys.executable]
        try:
            self.resolver.run([*arguments, "--out-dir", str(path.parent)], path.parent)
        except UvFailure:
            raise SourceError(
                sdist.url, "it does not build, so its needs are unknown", origin
            ) from None
        return metadata_of(next(path.parent.glob("*.whl")))

    def _page(self, url: str, origin: str) -> Page | None:
        """None if the vendor certainly has no such page."""
        if url not in self._pages:
            self.progress(f"reading {url}")
            try:
                self._pages[url] = read_page(self.resolver.client, url)
            except SourceError as error:
                if not (isinstance(error, Missing) and error.is_certain):
                    raise SourceError(error.url, error.cause, origin) from None
                self._pages[url] = None
        return self._pages[url]


def _wheel_at(url: str) -> Wheel:
    filename = unquote(urlsplit(url).path).rpartition("/")[2]
    return Wheel(*parse_wheel_filename(filename), filename, url, None, False, False)


def _best(wheels: Iterable[Wheel], machine: Machine) -> Wheel | None:
    """The wheel that an installer would take, of those of one version."""
    scored = [
        ((wheel.build, score, wheel.url), wheel)
        for wheel in wheels
        if (score := fitness(wheel.tags, machine)) is not None
    ]
    return max(scored, key=lambda pair: pair[0])[1] if scored else None


def _is_stray(wheel: Wheel, build: Build) -> bool:
    """Each of PyTorch's pages also lists the files at the root, which are of other variants."""
    is_untagged = (build.name, build.origin) == ("torch", "pytorch") and not wheel.version.local
    return is_untagged and bool(build.cuda) and f"/{build.variant}/" not in wheel.url


def _package_info(path: Path) -> str:
    """The metadata of a source release. Empty if it has none, or is no tar file."""
    try:
        with tarfile.open(path) as archive:
            members = (each for each in archive if re.fullmatch(r"[^/]+/PKG-INFO", each.name))
            file = next(map(archive.extractfile, members), None)
            return file.read(MAX_METADATA).decode("utf-8", "replace") if file else ""
    except (tarfile.TarError, EOFError, OSError):
        return ""
