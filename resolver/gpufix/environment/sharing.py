"""Which packages own the same files. Removing any one of them takes those from all the others."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name

from gpufix.environment.distributions import InstalledDistribution
from gpufix.files import read_file

#: What careless wheels put straight into site-packages, and no program misses.
_STRAY = re.compile(r"(tests?|docs?|examples?|benchmarks?)/|[^/.]+(\.(md|rst|txt))?$")
_METADATA = re.compile(r"site-packages/([^/-]+)-[^/]+\.(?:dist|egg)-info(?:/|$)")


@dataclass(frozen=True)
class CondaRecord:
    """One of conda's packages, as it was linked. pip may have written over it since."""

    name: str
    version: str
    build: str
    #: A URL, or just a name.
    channel: str
    files: frozenset[str]
    #: The distributions that it installed.
    distributions: frozenset[str]


def conda_records(prefix: str) -> list[CondaRecord]:
    """Every package that conda believes to be in an environment."""
    records, real_prefix = [], os.path.realpath(prefix)
    for file in sorted(Path(prefix).glob("conda-meta/*-*-*.json")):
        try:
            record = json.loads(read_file(file))
            listed, channel = record["files"], str(record.get("channel", ""))
        except (ValueError, KeyError, TypeError):  # conda was killed while it wrote the record.
            continue
        name, version, build = file.stem.rsplit("-", 2)
        files = frozenset(os.path.normpath(os.path.join(real_prefix, each)) for each in listed)
        found = filter(None, map(_METADATA.search, listed))
        names = frozenset(canonicalize_name(each[1]) for each in found)
        channel = re.sub(r"/((linux|win|osx)-\w+|noarch)$", "", channel.rstrip("/"))
        records.append(CondaRecord(name, version, build, channel, files, names))
    return records


def needed_files(distribution: InstalledDistribution) -> set[str]:
    """The files that it cannot do without, as absolute paths."""
    site = os.path.realpath(distribution.site)
    return {
        os.path.normpath(os.path.join(site, name))
        for name, file in distribution.files.items()
        # Every one of NVIDIA's wheels has an empty nvidia/__init__.py, and works without it.
        if file.size and not name.endswith(".pyc") and not _STRAY.match(name)
    }


def deleted_with(distributions: Iterable[InstalledDistribution]) -> set[str]:
    """The needed files that uninstalling these deletes, also through conda's links to folders."""
    real_folder = cache(os.path.realpath)
    paths = {path for each in distributions for path in needed_files(each)}
    linked = (os.path.join(real_folder(folder), name) for folder, name in map(os.path.split, paths))
    return paths.union(linked)
