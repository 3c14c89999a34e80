"""conda's own record of each package that it has linked into an environment."""

from __future__ import annotations

import json
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpufix.files import read_file

_METADATA = re.compile(r"site-packages/([^/-]+)-[^/]+\.(?:dist|egg)-info(?:/|$)")
_PLATFORM = re.compile(r"/((linux|win|osx)-\w+|noarch)$")


class CondaRecord:
    """One of conda's packages, as it was linked. pip may have written over it since.

    Its file can be megabytes long, and is read when it is first needed.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self.name, self.version, self.build = file.stem.rsplit("-", 2)

    @cached_property
    def fields(self) -> dict[str, Any]:
        """All that it says. That is nothing if conda was killed while it wrote the record."""
        try:
            return dict(json.loads(read_file(self.file)))
        except (ValueError, TypeError):
            return {}

    @property
    def channel(self) -> str:
        """A URL or just a name, less the platform. Empty if it is not recorded."""
        return _PLATFORM.sub("", str(self.fields.get("channel") or "").rstrip("/"))

    @cached_property
    def files(self) -> frozenset[str]:
        """What it installed, as absolute paths."""
        prefix = os.path.realpath(self.file.parents[1])
        listed = self.fields.get("files", ())
        return frozenset(os.path.normpath(os.path.join(prefix, each)) for each in listed)

    @property
    def distributions(self) -> frozenset[str]:
        """The names of the distributions that it installed."""
        found = filter(None, map(_METADATA.search, self.fields.get("files", ())))
        return frozenset(canonicalize_name(each[1]) for each in found)


def conda_records(prefix: str | Path) -> list[CondaRecord]:
    """Every package that conda believes to be in an environment."""
    return [CondaRecord(file) for file in sorted(Path(prefix).glob("conda-meta/*-*-*.json"))]


def record_of(metadata: Path) -> CondaRecord | None:
    """The package that installed a .dist-info or .egg-info, if it is one of conda's."""
    listed = f"site-packages/{metadata.name}"
    prefixes = list(metadata.parents)[2:4]  # Lib/site-packages, or lib/python3.X/site-packages.
    records = (record for prefix in prefixes for record in conda_records(prefix))
    return next((record for record in records if listed in read_file(record.file)), None)
