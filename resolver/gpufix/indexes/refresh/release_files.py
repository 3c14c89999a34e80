"""Rows for the wheels that a project attaches to its releases on GitHub."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpufix.catalog import Catalog
from gpufix.catalog.learned import LEARNED, key_of
from gpufix.indexes.pages import Page, Wheel
from gpufix.indexes.refresh.diff import MatrixDiff
from gpufix.indexes.refresh.new_releases import pypi_address
from gpufix.indexes.refresh.source_pages import Address, PageReader, listed_builds
from gpufix.model import Build, Package
from gpufix.versions import cuda_of, minor_of, ver

_ORIGIN = "github"
#: Files are often attached some time after a release, so this many of the last are read again.
_RELEASES = 3


def add_release_files(catalog: Catalog, reader: PageReader, diff: MatrixDiff) -> None:
    """Add the files of each project's last releases that are named like those listed already."""
    for package in catalog.packages.known.values():
        listed = listed_builds(catalog, package.name, _ORIGIN)
        on_pypi = reader.pages.get(pypi_address(package.name))
        if not listed or not on_pypi:
            continue
        project = str(listed[0].file).partition("/releases/")[0]
        addresses = [
            Address(_ORIGIN, f"{project}/releases/expanded_assets/v{release}", name=package.name)
            for release in _last_releases(on_pypi)
        ]
        known = {key_of(build) for build in listed}
        beside = [*listed_builds(catalog, package.name, "pypi"), *diff.added.values()]
        for address in reader.read(addresses, may_be_absent=True):
            tag = address.path.rpartition("/")[2]
            folder = f"{project}/releases/download/{tag}"
            for build in _builds(reader.pages[address], folder, package, listed, beside):
                if key_of(build) not in known:
                    earlier = diff.added.get(key_of(build), build).pythons
                    pythons = tuple(dict.fromkeys(earlier + build.pythons))
                    diff.added[key_of(build)] = replace(build, pythons=pythons)


def _last_releases(page: Page) -> list[str]:
    versions = {wheel.version for wheel in page.wheels if not wheel.yanked}
    versions |= {sdist.version for sdist in page.sdists if not sdist.yanked}
    return [str(each) for each in sorted(v for v in versions if not v.is_prerelease)[-_RELEASES:]]


def _shape(filename: str) -> str:
    """A file's name without its numbers: what is left tells the ABI and the kind of platform."""
    return re.sub(r"\d+(\.\d+)*(\.post\d+)?", "#", filename.format(python_tag="cp3"))


def _builds(
    page: Page, folder: str, package: Package, listed: Sequence[Build], on_pypi: Sequence[Build]
) -> Iterator[Build]:
    """A build for each file on a page, like the newest listed one whose name has its shape."""
    series = max(ver(minor_of(build.release)) for build in listed)
    recent = [build for build in listed if ver(build.release) >= series]
    models = {
        _shape(posixpath.basename(str(build.file))): build
        for build in sorted(recent, key=lambda build: ver(build.release))
    }
    # Before the first host that has a row for a whole CUDA major, the ABI differs by variant.
    hosts = [str(build.torch) for build in recent if "." not in str(build.cuda)]
    oldest_host = min((ver(host.strip("=.*")) for host in hosts), default=ver("0"))
    for wheel in page.wheels:
        model, release = models.get(_shape(wheel.filename)), wheel.version.public
        variant, host = package.tag_of(str(wheel.version))
        if not (model and variant and cuda_of(variant)) or not folder.endswith(f"/v{release}"):
            continue
        pins = (b.torch for b in on_pypi if (b.name, b.release) == (package.name, release))
        torch = f"=={host}.*" if host else next(pins, None)
        if torch and (not host or ver(host) >= oldest_host) and ver(release) >= series:
            yield _like(model, wheel, folder, variant, torch)


def _like(model: Build, wheel: Wheel, folder: str, variant: str, torch: str) -> Build:
    tag, release = next(iter(wheel.tags)), wheel.version.public
    glibc = re.search(r"manylinux_(\d+)_(\d+)", wheel.filename)
    python = f"3.{tag.interpreter.removeprefix('cp3')}"
    filename = wheel.filename
    if tag.abi == "abi3":
        pythons = model.pythons
    else:
        pythons, filename = (python,), filename.replace(tag.interpreter, "{python_tag}")
    return replace(
        model,
        release=release,
        variant=variant,
        # flash-attn's metadata leaves out the tag that its files' names have.
        version=str(wheel.version) if "+" in model.version else release,
        pythons=pythons,
        torch=torch,
        glibc=f"{glibc[1]}.{glibc[2]}" if glibc else model.glibc,
        file=f"{folder}/{filename}",
        archs_inferred=True,
        known="seen",
        source=LEARNED,
    )
