"""Which packages own the same files. Removing any one of them takes those from all the others."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cache

from gpufix.environment.distributions import InstalledDistribution

#: What careless wheels put straight into site-packages, and no program misses.
_STRAY = re.compile(r"(tests?|docs?|examples?|benchmarks?)/|[^/.]+(\.(md|rst|txt))?$")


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
