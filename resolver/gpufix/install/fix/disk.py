"""Linking, copying and removing files, with no link followed and no attribute lost."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import sys
from pathlib import Path


def is_folder(path: Path) -> bool:
    """Whether `path` is a folder, and no link to one."""
    return path.is_dir() and not path.is_symlink()


def is_same(one: Path, other: Path) -> bool:
    """Whether both are names of one file, or are links that say the same."""
    try:
        if one.is_symlink():
            return one.readlink() == other.readlink()
        return os.path.samestat(one.lstat(), other.lstat())
    except OSError:
        return False


def unused_name(path: Path) -> Path:
    """`path`, with a number after it if that is taken."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it is there."""
    if is_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        try:
            path.unlink()
        except PermissionError:
            if sys.platform != "win32":
                raise
            # Windows will rename a file that a program has loaded, though it will not delete it.
            path.rename(unused_name(path.with_name(f"~{path.name}.in-use")))


def link(source: Path, target: Path) -> None:
    """Give a file a second name, or copy it where that cannot be done."""
    if not source.is_symlink():
        with contextlib.suppress(OSError):  # Another disk, or one that has no hard links.
            os.link(source, target)
            return
    copy(source, target)


def copy(source: Path, target: Path) -> None:
    """Copy a file or a link to the disk, with its mode, its times and its owner."""
    shutil.copy2(source, target, follow_symlinks=False)
    if sys.platform != "win32":
        status = source.lstat()
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.lchown(target, status.st_uid, status.st_gid)
    if not target.is_symlink():
        with contextlib.suppress(PermissionError), target.open("rb+") as file:
            os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Write a folder's entries to the disk. Windows and some network filesystems cannot."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
