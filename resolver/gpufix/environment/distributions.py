"""Installed distributions, and what their metadata says that they need and hold."""

from __future__ import annotations

import contextlib
import csv
import json
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from gpufix.environment.conda_records import record_of
from gpufix.files import read_file
from gpufix.model.dependencies import Declared
from gpufix.versions import parsed_requirement, ver

if TYPE_CHECKING:
    from importlib.metadata import PathDistribution

_NATIVE = re.compile(r"\.(?:so[.\d]*|dll|pyd|dylib)$")
_NO_MODULE = re.compile(r"(\.\.|tests?|docs?|examples?|benchmarks?|scripts|bin)/|setup\.py$")
_EXTRA = re.compile(r"""\bextra *== *["']([^"']+)""")
#: How many files are looked at, to tell which of two records of one package is the live one.
_SAMPLE = 200
#: A lock installs an empty package of such a version in place of a twin that it leaves out.
_STAND_IN = "+gpufix"


class RecordedFile(NamedTuple):
    """A file as its installer wrote it."""

    hash: str
    size: int


class InstalledDistribution:
    """One .dist-info or .egg-info folder. Its files are read when they are first asked for."""

    def __init__(self, folder: Path) -> None:
        name, version, *_ = [*folder.stem.split("-"), ""]
        self.folder, self.site = folder, folder.parent
        self.name: str = canonicalize_name(name)
        self.version = valid_version(version) or self._declared_version()
        #: Other records of this package in the same folder, which describe files that are gone.
        self.stale: list[InstalledDistribution] = []

    @cached_property
    def _reader(self) -> PathDistribution:
        # `resolve` mostly needs only names and versions, which the folders' names give.
        from importlib.metadata import PathDistribution

        return PathDistribution(self.folder)

    def _declared_version(self) -> str:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            return valid_version(self._reader.version) or "0"
        return "0"

    def _text(self, name: str) -> str:
        with contextlib.suppress(OSError, ValueError):
            return self._reader.read_text(name) or ""
        return ""

    @cached_property
    def _requires(self) -> list[str]:
        with contextlib.suppress(OSError, TypeError, ValueError):
            return self._reader.requires or []
        return []

    @cached_property
    def requirements(self) -> list[Requirement]:
        """All that it declares, with their markers. Those that do not parse are left out."""
        return _parsed(self._requires)

    def requirements_with(self, extras: Iterable[str] = ()) -> list[Requirement]:
        """What it requires with just these extras, on one platform or another."""
        given = set(map(canonicalize_name, extras))

        def is_wanted(text: str) -> bool:
            named = _EXTRA.findall(text.partition(";")[2])
            return not named or not given.isdisjoint(map(canonicalize_name, named))

        return _parsed(filter(is_wanted, self._requires))

    @cached_property
    def required_names(self) -> set[str]:
        """The names of what it requires without any extra."""
        return {canonicalize_name(each.name) for each in self.requirements_with()}

    @cached_property
    def files(self) -> dict[str, RecordedFile]:
        """Its RECORD, by the path under `site`, less the C headers that are most of torch's.

        importlib.metadata's own list omits the files that are gone, from Python 3.12 on.
        """
        rows = csv.reader(line for line in self._text("RECORD").splitlines() if ".h," not in line)
        with contextlib.suppress(csv.Error):
            sized = (row for row in rows if len(row) == 3 and row[2].isdecimal())
            return {path: RecordedFile(digest, int(size)) for path, digest, size in sized}
        return {}

    @cached_property
    def code(self) -> Path:
        """The folder that its modules are in: `site`, or for an editable install its source."""
        with contextlib.suppress(KeyError, TypeError, ValueError):
            origin = json.loads(self._text("direct_url.json"))
            if origin["dir_info"]["editable"]:
                path = unquote(urlsplit(origin["url"]).path)
                project = Path(path.lstrip("/") if os.name == "nt" else path)
                in_src = any((project / "src" / name).is_dir() for name in self.top_level)
                return project / "src" if in_src else project
        return self.site

    @cached_property
    def top_level(self) -> list[str]:
        """The modules that setuptools says it has. Other build tools say nothing."""
        return [name for name in self._text("top_level.txt").split() if name.isidentifier()]

    @cached_property
    def libraries(self) -> dict[Path, RecordedFile]:
        """Its native libraries. Those that no RECORD lists are looked for, and have no hash."""
        if self.files and self.code == self.site:
            return {self.site / n: file for n, file in self.files.items() if _NATIVE.search(n)}
        found: list[Path] = []
        for name in self.top_level:
            found += self.code.glob(f"{name}.*")
            if (self.code / name / "__init__.py").is_file():
                found += (self.code / name).rglob("*")
        native = (path for path in sorted(found) if _NATIVE.search(path.name))
        return {path: RecordedFile("", size_of(path) or 0) for path in native}

    @cached_property
    def modules(self) -> dict[str, RecordedFile]:
        """The Python files that its main package or module has. Careless wheels hold others."""
        if self.code != self.site:
            return {}
        by_top: dict[str, dict[str, RecordedFile]] = {}
        for name, file in self.files.items():
            if name.endswith(".py") and file.size and not _NO_MODULE.match(name):
                by_top.setdefault(name.partition("/")[0], {})[name] = file
        own = self.name.replace("-", "_")
        named = by_top.get(own) or by_top.get(f"{own}.py")
        return named or max(by_top.values(), key=len, default={})

    @property
    def is_from_source(self) -> bool:
        """Whether its record says that it was built from a folder or from git, or by gpufix."""
        is_direct = re.search('"(dir|vcs)_info"', self._direct_url)
        return bool(is_direct or self._text("gpufix-build.json"))

    @cached_property
    def is_direct(self) -> bool:
        """Whether it came from a path, a URL, a build or a conda channel that may be private.

        On an index, its name may then be a stranger's.
        """
        from gpufix.catalog.conda_names import load_conda_names

        if self.is_from_source or self._direct_url:
            return True
        record = record_of(self.folder)
        return record is not None and not load_conda_names().is_public(record.channel)

    @property
    def _direct_url(self) -> str:
        """conda's packages name their builder's folder there, which is not the user's."""
        return "" if self.is_from_conda else self._text("direct_url.json")

    @property
    def is_self_built(self) -> bool:
        """Whether it seems to have been compiled on the user's side.

        A wheel that pip has compiled is tagged plain linux, and has no local version. So are a few
        on PyPI, such as vLLM's, whose makers rename the file.
        """
        is_plain = re.search(r"^Tag: .*-linux_", self._text("WHEEL"), re.MULTILINE)
        is_unlabelled = ver(self.version).local is None and not self.is_from_conda
        return self.is_from_source or bool(is_plain and is_unlabelled)

    @property
    def installer(self) -> str:
        """The program that its record says installed it."""
        return self._text("INSTALLER").strip()

    @property
    def links_torch(self) -> bool:
        """Whether any of its libraries is linked with torch's."""
        from gpufix.environment.gpu_files import links_torch

        return links_torch(self)

    @property
    def is_from_conda(self) -> bool:
        """Whether conda installed it. Its RECORD is then that of the original wheel."""
        return self.installer == "conda"

    def _likeness(self) -> tuple[bool, float, object]:
        """How well it describes the files in place: by their own version, and then by size."""
        stated = read_file(self.site / self.name.replace("-", "_") / "version.py")
        is_stated = re.search(rf"['\"]{re.escape(ver(self.version).public)}['\"+]", stated)
        sample = [each for each in self.files.items() if "-info/" not in each[0]][:_SAMPLE]
        in_place = sum(size_of(self.site / path) == file.size for path, file in sample)
        return bool(is_stated), in_place / max(len(sample), 1), ver(self.version)


def distributions(path: Iterable[str]) -> dict[str, InstalledDistribution]:
    """Of each name, the first in import order."""
    found: dict[str, InstalledDistribution] = {}
    for entry in path:
        here: dict[str, list[InstalledDistribution]] = {}
        for folder in sorted(Path(entry).glob("*.*-info")):
            # pip leaves `~orch-2.8.0.dist-info` behind when it is interrupted.
            if not folder.name.startswith("~") and not folder.stem.endswith(_STAND_IN):
                distribution = InstalledDistribution(folder)
                here.setdefault(distribution.name, []).append(distribution)
        for name, records in here.items():
            if name not in found:
                found[name] = _live_one(records)
    return found


def _live_one(records: list[InstalledDistribution]) -> InstalledDistribution:
    if len(records) == 1:
        return records[0]
    live = max(records, key=InstalledDistribution._likeness)
    live.stale = [record for record in records if record.version != live.version]
    return live


def declared_in(metadata: str) -> Declared:
    """The requirements and the extras in the text of a wheel's METADATA."""
    from email.parser import HeaderParser

    fields = HeaderParser().parsestr(metadata)
    requirements = _parsed(fields.get_all("Requires-Dist", []))
    markers = " ".join(str(each.marker) for each in requirements)
    extras = [*fields.get_all("Provides-Extra", []), *re.findall(r'extra == "([^"]+)"', markers)]
    return Declared(requirements, frozenset(map(canonicalize_name, extras)))


def _parsed(texts: Iterable[str]) -> list[Requirement]:
    found = []
    for text in texts:
        with contextlib.suppress(InvalidRequirement):
            found.append(parsed_requirement(text))
    return found


def size_of(path: Path) -> int | None:
    """A file's size, or None if it is gone."""
    try:
        return path.stat().st_size
    except (OSError, ValueError):
        return None


def valid_version(version: str) -> str | None:
    """The version in its normal form, or None if it is not one."""
    try:
        return str(ver(version))
    except InvalidVersion:
        return None
