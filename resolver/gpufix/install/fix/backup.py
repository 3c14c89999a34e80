"""Files that are kept so that they can be put back, and the list of those that must then go.

Only what a change touches is kept. In a container, a hard link to a file of the image copies it,
so linking a whole environment would cost its size.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gpufix.files import write_all
from gpufix.install.fix import disk
from gpufix.install.fix.debris import is_debris
from gpufix.install.fix.footprint import files_under

#: The owner of a project's files. `ProjectFiles` decides whether they come back, and where.
PROJECT = "project"


@dataclass
class Manifest:
    """What a backup holds. Paths are relative, so that a copy of an environment is its own."""

    #: Each kept file, and the package that it belongs to. It is stored under its number here.
    kept: dict[str, str] = field(default_factory=dict)
    #: Files that were not there.
    added: list[str] = field(default_factory=list)
    #: Folders that go with all that is in them, before the kept files come back.
    trees: list[str] = field(default_factory=list)
    #: What each folder that the change writes in held; None for one that was not there.
    listings: dict[str, list[str] | None] = field(default_factory=dict)
    #: The size and time of each file that the finished change wrote.
    written: dict[str, list[int]] = field(default_factory=dict)
    #: The mode of each folder that an uninstall can take away, and those that were empty.
    modes: dict[str, int] = field(default_factory=dict)
    empty: list[str] = field(default_factory=list)


class Backup:
    """The files in `folder`, for a change at or around `base`."""

    def __init__(self, folder: Path, base: Path) -> None:
        self.folder, self.base = folder, base
        self.manifest = Manifest()
        self._real_folders: dict[Path, Path] = {}
        with contextlib.suppress(FileNotFoundError):
            self.manifest = Manifest(**json.loads((folder / "files.json").read_bytes()))

    def key(self, path: Path) -> str:
        """How the manifest names `path`."""
        try:
            return os.path.relpath(path, self.base)
        except ValueError:  # It is on another of Windows' drives.
            return str(path)

    def path(self, key: str) -> Path:
        """The path that the manifest calls `key`."""
        return Path(os.path.normpath(self.base / key))

    def stored(self) -> dict[str, Path]:
        """Where each kept file is, by its key."""
        return {key: self.folder / str(number) for number, key in enumerate(self.manifest.kept)}

    def keep(self, path: Path, owner: str = "", *, by_copy: bool = False) -> None:
        """Keep a file, by a hard link unless it may be rewritten in place; or note its absence."""
        real = self._past_links(path, owner)
        if real != path:  # If the link goes, an installer writes at this very place.
            self.manifest.added.append(self.key(path))
        key = self.key(real)
        if not os.path.lexists(real) or disk.is_folder(real):
            self.manifest.added.append(key)
        elif key not in self.manifest.kept:
            stored = self.folder / str(len(self.manifest.kept))
            if by_copy:
                disk.copy(real, stored)
            else:
                disk.link(real, stored)
            self.manifest.kept[key] = owner

    def keep_tree(self, folder: Path, owner: str = "") -> None:
        """Keep a folder that is to be put back exactly, whatever is written into it."""
        real = self._past_links(folder, owner)
        for file in files_under(real):
            self.keep(file, owner)
        self.manifest.trees += map(self.key, {folder, real})

    def keep_shape(self, folder: Path, owner: str) -> None:
        """Keep what goes with a package's folder though no record lists it.

        That is its mode, its links and its empty folders: pip sees only files, and takes away a
        folder whole if it knows them all.
        """
        if not disk.is_folder(folder) or self.key(folder) in self.manifest.modes:
            return
        self.manifest.modes[self.key(folder)] = stat.S_IMODE(folder.stat().st_mode)
        entries = list(folder.iterdir())
        if not entries:
            self.manifest.empty.append(self.key(folder))
        for entry in entries:
            if entry.is_symlink():
                self.keep(entry, owner)
            elif all(file.is_symlink() for file in files_under(entry)):
                self.keep_shape(entry, owner)

    def watch(self, folders: Iterable[Path]) -> None:
        """Note what `folders` hold now."""
        for folder in folders:
            names = os.listdir(folder) if folder.is_dir() else None
            self.manifest.listings.setdefault(self.key(folder), names)

    def adopt(self, files: Collection[Path]) -> None:
        """Count as part of the change those of `files` that are new in the watched folders."""
        new = set(self._new_entries())
        for file in files:
            lineage = [file, *file.parents]
            depth = next((n for n, each in enumerate(lineage) if each in new), None)
            if depth is None:
                continue
            self.manifest.added.append(self.key(file))
            for folder in lineage[1 : depth + 1]:
                self.manifest.listings.setdefault(self.key(folder), None)
        self.manifest.added = list(dict.fromkeys(self.manifest.added))

    def note_written(self) -> None:
        """Record how the finished change left its files."""
        for key in self._package_keys():
            if stamp := _stamp(self.path(key)):
                self.manifest.written[key] = stamp

    def is_as_written(self, key: str) -> bool:
        """Whether a file has the size and the time that `note_written` saw."""
        written = self.manifest.written
        return key in written and _stamp(self.path(key)) == written[key]

    def edited_since(self) -> Iterator[Path]:
        """The files that have been written to, or made anew, since `note_written`."""
        for key in self._package_keys():
            if _stamp(self.path(key)) not in (self.manifest.written.get(key), None):
                yield self.path(key)

    def save(self) -> None:
        """Write the manifest, so that it and the links outlast a power cut."""
        write_all({self.folder / "files.json": json.dumps(asdict(self.manifest))})
        disk.sync_folder(self.folder)

    def size(self) -> int:
        """The bytes in kept files that the environment no longer has."""
        pairs = ((kept, self.path(key)) for key, kept in self.stored().items())
        return sum(kept.lstat().st_size for kept, path in pairs if not disk.is_same(kept, path))

    def to_restore(self) -> list[Path]:
        """The files that `restore` would delete or replace."""
        stored = self.stored()
        paths = {key: self.path(key) for key in self._package_keys()}
        return [
            p for key, p in paths.items() if not (key in stored and disk.is_same(stored[key], p))
        ]

    def is_whole(self) -> bool:
        """Whether every kept file is still there."""
        return all(map(os.path.lexists, self.stored().values()))

    def restore(self, spared: Collection[Path] = (), spared_owners: Collection[str] = ()) -> None:
        """Put the packages back, but for `spared`. If it is cut short, it can be run again."""
        self._remove_debris()
        self._remove_added(spared)
        # The links come first, since a file's way may lead through one.
        for key, stored in sorted(self.stored().items(), key=lambda pair: not pair[1].is_symlink()):
            owner, path = self.manifest.kept[key], self.path(key)
            if owner != PROJECT and owner not in spared_owners and path not in spared:
                self.put_back(stored, path)
        for folder in map(self.path, self.manifest.empty):
            folder.mkdir(parents=True, exist_ok=True)
        for key, mode in self.manifest.modes.items():
            with contextlib.suppress(OSError):  # It was a spared package's, or is another user's.
                self.path(key).chmod(mode)

    def put_back(self, stored: Path, path: Path) -> None:
        """Make `path` the kept file again; in one step, if both are on one disk."""
        if disk.is_same(stored, path):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if disk.is_folder(path):
            _clear_away(path)
        draft = self.folder / "draft"
        disk.remove(draft)
        disk.link(stored, draft)
        try:
            draft.replace(path)
        except OSError:
            disk.remove(path)
            disk.copy(stored, path)

    def _past_links(self, path: Path, owner: str) -> Path:
        """Where `path` really is. The links on the way there are kept."""
        folder = path.parent
        if folder not in self._real_folders:
            self._real_folders[folder] = Path(os.path.realpath(folder))
            for link in filter(os.path.islink, path.parents):
                self.keep(link, owner)
        return self._real_folders[folder] / path.name

    def _package_keys(self) -> Iterator[str]:
        for key in dict.fromkeys([*self.manifest.kept, *self.manifest.added]):
            if not key.endswith(".pyc") and self.manifest.kept.get(key) != PROJECT:
                yield key

    def _remove_debris(self) -> None:
        folders = list(map(self.path, self.manifest.listings))
        names = set(map(os.path.basename, (*self.manifest.kept, *self.manifest.added)))
        for entry in list(self._new_entries()):
            if is_debris(entry, folders, names):
                disk.remove(entry)

    def _remove_added(self, spared: Collection[Path]) -> None:
        old_links = (self.path(key) for key, kept in self.stored().items() if kept.is_symlink())
        links = set(filter(os.path.islink, old_links))
        # Behind a link that is in its place lie other files, which have keys of their own.
        behind_links = tuple(f"{link}{os.sep}" for link in links)
        spared_folders = {file.parent for file in spared}
        for path in map(self.path, self.manifest.trees):
            if path not in spared_folders and not str(path).startswith(behind_links):
                disk.remove(path)
        for path in map(self.path, self.manifest.added):
            if path in spared or str(path).startswith(behind_links):
                continue
            if not disk.is_folder(path):
                disk.remove(path)
        new_folders = [self.path(k) for k, names in self.manifest.listings.items() if names is None]
        for folder in sorted(new_folders, reverse=True):
            with contextlib.suppress(OSError):  # It holds something that is not of this change.
                folder.rmdir()

    def _new_entries(self) -> Iterator[Path]:
        for key, names in self.manifest.listings.items():
            folder = self.path(key)
            if folder.is_dir():
                yield from (folder / name for name in set(os.listdir(folder)) - set(names or ()))


def _clear_away(folder: Path) -> None:
    """Free the place of a kept file or link. Files that are still in there are somebody's."""
    if all(file.suffix == ".pyc" for file in files_under(folder)):
        disk.remove(folder)
    else:
        folder.rename(disk.unused_name(folder.with_name(f"{folder.name}.moved-by-gpufix")))


def _stamp(path: Path) -> list[int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return None if stat.S_ISDIR(status.st_mode) else [status.st_size, int(status.st_mtime)]
