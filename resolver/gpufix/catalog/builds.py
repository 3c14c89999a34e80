"""A file under matrices/builds -> the builds that its rows stand for."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Optional

import msgspec
from packaging.specifiers import SpecifierSet

from gpufix.catalog import schema
from gpufix.catalog.schema import Known, Names, Number, SourceIds, Specifier, Words
from gpufix.model import PLATFORMS, Build, Package
from gpufix.versions import cuda_of, ver

_REQUIRED = ("release", "variant", "platform", "python", "known", "source")
_FIELDS = ("release", "variant", "conda_variant", "cuda", "torch", "machine")
#: The fields that are filled once the Python and the GPU are known.
_LATER = ("python_tag", "arch")


class Releases(Words):
    """Releases, in any form that PEP 440 allows."""

    @classmethod
    def parse(cls, text: str) -> Words:
        """Raises ValueError if one is no version."""
        for release in text.split():
            ver(release)
        return super().parse(text)


class Variants(Words):
    """What builds are compiled for."""

    PATTERN = r"cpu|any|cu\d{2,3}|(?!cu)[a-z]+[\d.]*"
    WHAT = "a variant, such as cpu, any, cu126, cu12 or rocm7.2"


class Platforms(Words):
    """Operating systems with their processors."""

    PATTERN = "|".join(PLATFORMS)
    WHAT = "one of " + ", ".join(PLATFORMS)


class _Pythons(Words):
    PATTERN = r"3\.\d+(t|\+|-3\.\d+)?"
    WHAT = "Pythons such as 3.9-3.13 3.13t, or 3.10+"


class _Architectures(Words):
    PATTERN = r"\d+\.\d[af]?(\+PTX)?|PTX\d+\.\d|[a-z][\w-]*"
    WHAT = "like 8.6 9.0+PTX, gfx1100, any or unknown"


class _Hosts(Words):
    PATTERN = r"\d+\.\d+|[<>=!~].+"
    WHAT = "minor releases such as 2.8 2.9, or a specifier"

    @classmethod
    def parse(cls, text: str) -> Words:
        hosts = super().parse(text)
        for host in hosts:
            SpecifierSet(host_specifier(host))
        return hosts


class _Template(str):
    @classmethod
    def parse(cls, text: str) -> "_Template":
        if not re.fullmatch(rf"([^{{}}]|\{{({'|'.join(_FIELDS + _LATER)})\}})+", text):
            raise ValueError(f"must be text whose fields are among {', '.join(_FIELDS + _LATER)}")
        return cls(text)


class _Keys(schema.Row):
    """A row's keys. Any of them may instead be a default of the row's origin."""

    release: Optional[Releases] = None
    torch: Optional[_Hosts] = None
    variant: Optional[Variants] = None
    platform: Optional[Platforms] = None
    python: Optional[_Pythons] = None
    version: Optional[_Template] = None
    glibc: Optional[Number] = None
    macos: Optional[Number] = None
    l4t: Optional[Specifier] = None
    extras: Optional[Words] = None
    libraries: Optional[Words] = None
    loader_path: Optional[bool] = None
    system_cudnn: Optional[Number] = None
    page: Optional[_Template] = None
    file: Optional[_Template] = None
    build: Optional[_Template] = None
    selector: Optional[_Template] = None
    channels: Optional[Words] = None
    archs: Optional[_Architectures] = None
    ptx_cuda: Optional[Number] = None
    archs_from: Optional[SourceIds] = None
    archs_inferred: Optional[bool] = None
    known: Optional[Known] = None
    source: Optional[SourceIds] = None


class _Section(_Keys, kw_only=True):
    builds: list[_Keys]


class BuildFile(schema.Row):
    """A file of builds, as it is written."""

    sources: dict[str, schema.Text] = msgspec.field(default_factory=dict)
    paired: dict[str, Releases] = msgspec.field(default_factory=dict)
    pins: dict[str, Specifier] = msgspec.field(default_factory=dict)
    origin: dict[str, _Section] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class BuildTable:
    """The rows of one file, each with its origin's defaults."""

    name: str
    rows: tuple[Mapping[str, Any], ...] = ()
    #: torch release -> the release of this package that goes with it.
    paired: Mapping[str, str] = field(default_factory=dict)
    #: Its release -> the torch that it accepts.
    pins: Mapping[str, str] = field(default_factory=dict)

    def builds(self, platform: str) -> Iterator[Build]:
        """A build for each combination of a row's releases, variants and torches."""
        for row in self.rows:
            if platform in row["platform"]:
                lists = row["release"], row["variant"], row.get("torch", [""])
                for release, variant, torch in itertools.product(*lists):
                    yield self._build(row, platform, release, variant, torch)

    def _build(
        self, row: Mapping[str, Any], platform: str, release: str, variant: str, torch: str
    ) -> Build:
        cuda = cuda_of(variant)
        dotted = {
            "release": release,
            "variant": variant,
            "conda_variant": variant.replace("cu", "cuda"),
            "cuda": cuda or "",
            "torch": torch,
            "machine": platform.partition("-")[2],
            "python_tag": "{python_tag}",
            "arch": "{arch}",
        }
        # Version tags drop the dots: 2.1.2+pt212cu130, 2.6.2.post120.
        packed = {**dotted, "cuda": (cuda or "").replace(".", ""), "torch": torch.replace(".", "")}
        filled = {
            key: row[key].format(**dotted)
            for key in ("page", "file", "build", "selector")
            if key in row
        }
        cubin, ptx = _architectures(() if variant in ("cpu", "any") else row.get("archs", ()))
        return Build(
            name=self.name,
            release=release,
            variant=variant,
            version=row.get("version", "{release}").format(**packed),
            origin=row["origin"],
            platform=platform,
            pythons=_pythons(row["python"]),
            torch=host_specifier(torch) if torch else self.pins.get(release),
            glibc=row.get("glibc") if platform.startswith("linux") else None,
            macos=row.get("macos") if platform.startswith("macos") else None,
            cubin=cubin,
            ptx=ptx,
            ptx_cuda=row.get("ptx_cuda") if ptx else None,
            archs_inferred=row.get("archs_inferred", False),
            known=row["known"],
            source=" ".join(row["source"]),
            system_cudnn=row.get("system_cudnn"),
            page=filled.get("page"),
            conda_build=filled.get("build"),
            conda_selector=filled.get("selector") if cuda else None,
            conda_channels=row.get("channels", ("conda-forge",)),
            extras=row.get("extras", ()),
            l4t=row.get("l4t"),
            libraries=row.get("libraries", ()),
            loader_path=row.get("loader_path", False),
            file=filled.get("file"),
        )


def host_specifier(word: str) -> str:
    """A word of a row's `torch` as a specifier: '2.8' -> '==2.8.*'."""
    return f"=={word}.*" if word[0].isdigit() else word


@cache
def _architectures(archs: tuple[str, ...]) -> tuple[Optional[tuple[str, ...]], tuple[str, ...]]:
    """The compiled code, or None where that is unknown, and the PTX."""
    if "unknown" in archs:
        return None, ()
    cubin = (a.removesuffix("+PTX") for a in archs if a != "any" and not a.startswith("PTX"))
    ptx = (a.removesuffix("+PTX").removeprefix("PTX") for a in archs if "PTX" in a)
    return tuple(cubin), tuple(ptx)


@cache
def _pythons(words: tuple[str, ...]) -> tuple[str, ...]:
    """Spell out ranges such as 3.9-3.13."""
    pythons = []
    for word in words:
        first, _, last = word.partition("-")
        if last:
            pythons += [f"3.{minor}" for minor in range(int(first[2:]), int(last[2:]) + 1)]
        else:
            pythons.append(first)
    return tuple(pythons)


def load_builds(
    file: Path, package: Package, names: Names, pins: Optional[Mapping[str, str]] = None
) -> BuildTable:
    """Read a file of builds. An accelerator's file is given the `pins` of the package's own."""
    return build_table(schema.load(file, BuildFile, names), package, names, file, pins=pins)


def build_table(
    document: BuildFile,
    package: Package,
    names: Names,
    file: Path,
    prefix: str = "",
    pins: Optional[Mapping[str, str]] = None,
) -> BuildTable:
    """Give each row its defaults, and check that it is whole. `prefix` is its key in `file`."""
    pins = {**(pins or {}), **document.pins}
    rows = []
    for origin, section in document.origin.items():
        if origin not in names[schema.OriginNames]:
            raise schema.error(file, f"{prefix}origin.{origin}", "is not in origins.toml")
        defaults = schema.given(section, "builds")
        for index, keys in enumerate(section.builds):
            row = {**defaults, **schema.given(keys), "origin": origin}
            for key in _required_keys(row, package, pins):
                if key not in row:
                    where = f"{prefix}origin.{origin}.builds[{index}].{key}"
                    raise schema.error(file, where, "is missing")
            rows.append(row)
    paired = {torch: releases[0] for torch, releases in document.paired.items()}
    return BuildTable(package.name, tuple(rows), paired, pins)


def _required_keys(row: Mapping[str, Any], package: Package, pins: Mapping[str, str]) -> list[str]:
    required = list(_REQUIRED)
    if not package.is_library and any(map(cuda_of, row.get("variant", ()))):
        required.append("archs")
    if row.get("archs", ("any",)) != ("any",):
        required.append("archs_from")
    if package.host_match and not all(release in pins for release in row.get("release", ())):
        required.append("torch")
    return required
