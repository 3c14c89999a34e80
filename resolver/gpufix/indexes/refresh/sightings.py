"""A page's wheels, gathered into the builds that they are files of."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from packaging.tags import Tag

from gpufix.indexes.pages import Page, Wheel
from gpufix.indexes.refresh.source_pages import Address
from gpufix.model import PLATFORMS, Package, Packages
from gpufix.versions import ver

#: A platform -> the tags of its wheels.
_TAGS = {
    "linux-x86_64": r"(many)?linux\w*_x86_64",
    "linux-aarch64": r"(many)?linux\w*_aarch64",
    "windows-x86_64": r"win_amd64",
    "macos-arm64": r"macosx_\w+_(arm64|universal2)",
    "macos-x86_64": r"macosx_\w+_(x86_64|universal2)",
}


@dataclass(frozen=True)
class Sighting:
    """The files of one version for one platform, on one page."""

    address: Address
    platform: str
    #: Empty where the files are tagged py3, so that only their metadata says.
    pythons: tuple[str, ...]
    #: The floors that the tags state, if they do.
    glibc: str | None
    macos: str | None
    #: One of its files.
    wheel: Wheel

    @property
    def name(self) -> str:
        """The package."""
        return self.wheel.name

    @property
    def release(self) -> str:
        """Its version, less any tag that marks the build."""
        return self.wheel.version.base_version

    @property
    def variant(self) -> str | None:
        """The variant, if its page or its version names one."""
        return self.address.variant or self.wheel.version.local


def sightings(address: Address, page: Page, known: Packages) -> Iterator[Sighting]:
    """The builds on a page, the oldest first. Files that belong to another page are passed over."""
    files: dict[tuple[str, str], list[Wheel]] = {}
    for wheel in page.wheels:
        package = known.known.get(wheel.name)
        if package and not wheel.yanked and _belongs(wheel, address, package):
            files.setdefault((wheel.name, str(wheel.version)), []).append(wheel)
    for name, version in sorted(files, key=lambda key: (key[0], ver(key[1]))):
        wheels = files[name, version]
        for platform in sorted(PLATFORMS):
            own = _tagged(wheels, _TAGS[platform])
            # Of a package that is nothing without its binaries, such a wheel is a placeholder.
            if not own and not known.known[name].binaries:
                own = _tagged(wheels, "any")
            if sighting := _sighting(address, platform, own):
                yield sighting


def _tagged(wheels: Iterable[Wheel], pattern: str) -> list[Wheel]:
    return [w for w in wheels if any(re.fullmatch(pattern, tag.platform) for tag in w.tags)]


def _sighting(address: Address, platform: str, wheels: list[Wheel]) -> Sighting | None:
    tags = [tag for wheel in wheels for tag in wheel.tags]
    pythons = sorted(set(filter(None, map(_python, tags))))
    if not pythons and not any(tag.interpreter == "py3" for tag in tags):
        return None
    glibc, macos = _floor("manylinux", wheels), _floor("macosx", wheels)
    return Sighting(address, platform, tuple(pythons), glibc, macos, wheels[0])


def _python(tag: Tag) -> str | None:
    found = re.fullmatch(r"(?:cp|py)3(\d{1,2})", tag.interpreter)
    if not found:
        return None
    if tag.abi == "abi3" or tag.interpreter.startswith("py"):
        return f"3.{found[1]}+"
    return f"3.{found[1]}t" if tag.abi.endswith("t") else f"3.{found[1]}"


def _floor(prefix: str, wheels: Iterable[Wheel]) -> str | None:
    """Each file needs the lowest of its tags; the build, the highest of those."""
    lowest = []
    for wheel in wheels:
        platforms = (tag.platform.replace("manylinux2014", "manylinux_2_17") for tag in wheel.tags)
        found = filter(None, (re.match(rf"{prefix}_(\d+)_(\d+)", each) for each in platforms))
        if floors := [f"{match[1]}.{match[2]}" for match in found]:
            lowest.append(min(floors, key=ver))
    return max(lowest, key=ver, default=None)


def _belongs(wheel: Wheel, address: Address, package: Package) -> bool:
    """Whether a file is a release of what its page is for. Vendors' pages also hold strays."""
    version = wheel.version
    if version.epoch or address.name not in (None, wheel.name):
        return False
    if address.origin != "pypi" and not (address.variant or address.torch):
        # One page has every variant. AMD numbers a release's last candidate a0.
        is_final = version.dev is None and version.pre in (None, ("a", 0))
        return is_final and package.tag_of(str(version)).variant == (version.local or "")
    if version.is_prerelease:
        return False
    if address.torch:
        tag = "pt" + address.torch.replace(".", "")
        is_own = version.local in (None, tag, f"{tag}{address.variant}")
        return is_own and version.post is None and package.is_extension
    if version.post is not None and package.is_in_step:
        # Paddle's 2.6.2.post120 is its build for CUDA 12.0.
        return not version.local and f"cu{version.post}" == address.variant
    return version.local in (None, address.variant)
