"""What `refresh` has stored: only differences, so that a newer gpufix's rows still count."""

import datetime
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Optional

import msgspec

from gpufix import config
from gpufix.catalog import schema
from gpufix.catalog.builds import BuildFile, BuildTable, build_table
from gpufix.catalog.project_cache import learned_folder
from gpufix.model import Build, Packages

#: The source id of a row that was read from an index's page.
LEARNED = "refresh"


class _End(schema.Row):
    complete: bool


class _Store(schema.Row):
    #: The last table of the file, which shows that it was not cut off.
    end: _End
    as_of: Optional[datetime.date] = None
    dropped: frozenset[str] = frozenset()
    package: dict[str, BuildFile] = msgspec.field(default_factory=dict)


def store_path() -> Path:
    """The file that `refresh` writes."""
    return learned_folder() / f"matrices-{schema.FORMAT}.toml"


def store_in_use() -> Path:
    """The file that is read. A project with sources of its own starts from the user's store."""
    store = store_path()
    return store if os.path.exists(store) else config.cache_folder() / store.name


def key_of(build: Build) -> str:
    """What makes two rows the same build. An extension has one for each torch."""
    torch = build.torch if (build.torch or "").endswith(".*") else None
    words = (build.name, build.release, build.variant, build.platform, build.origin, torch)
    return " ".join(filter(None, words))


@dataclass(frozen=True)
class Learned:
    """The differences between the indexes, when they were last read, and the bundled rows."""

    #: The last day on which every source was read.
    as_of: Optional[datetime.date] = None
    tables: Mapping[str, BuildTable] = field(default_factory=dict)
    #: The keys of guesses that were seen not to exist.
    dropped: frozenset[str] = frozenset()

    def builds(self, name: str, platform: str) -> Iterable[Build]:
        """The stored builds of a package."""
        return self.tables[name].builds(platform) if name in self.tables else ()

    def over(self, name: str, platform: str, bundled: Iterable[Build]) -> tuple[Build, ...]:
        """The bundled builds, with those confirmed, dropped and added since."""
        if name not in self.tables and not self.dropped:
            return tuple(bundled)
        new = {key_of(build): build for build in self.builds(name, platform)}
        builds, matched = [], set()
        for build in bundled:
            key = key_of(build)
            if key in matched and build.known != "seen":
                continue  # A row for the Pythons that were less sure.
            if key in new and key not in matched:
                matched.add(key)
                builds.append(confirmed(build, new[key].pythons))
            elif build.known != "guessed" or key not in self.dropped:
                builds.append(build)
        return (*builds, *(build for key, build in new.items() if key not in matched))


def confirmed(build: Build, pythons: Iterable[str]) -> Build:
    """A row, now that its files have been seen for these Pythons."""
    earlier = build.pythons if build.known == "seen" else ()
    return replace(build, known="seen", pythons=tuple(dict.fromkeys((*earlier, *pythons))))


def load_learned(file: Path, packages: Packages, names: schema.Names) -> Learned:
    """Read the store. Raises MatrixError if it is corrupt or cut off."""
    store = schema.load(file, _Store, names)
    schema.check_names(file, "package", store.package, packages.known)
    tables = {
        name: build_table(document, packages.known[name], names, file, f"package.{name}.")
        for name, document in store.package.items()
    }
    return Learned(store.as_of, tables, store.dropped)
