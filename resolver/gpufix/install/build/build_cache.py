"""The cache of sources, toolchains and wheels. An entry is whole or absent, and made only once."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from gpufix.catalog.project_cache import learned_folder

_COMPLETE = ".gpufix-complete"


def build_folder() -> Path:
    """The part of gpufix's cache that builds use. It is created if need be."""
    folder = learned_folder().absolute() / "build"
    folder.mkdir(parents=True, exist_ok=True)
    # The standard mark of a cache. In CI it often lies inside the very folder that is built.
    if not (folder / "CACHEDIR.TAG").exists():
        (folder / "CACHEDIR.TAG").write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
    return folder


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder whose path needs no quoting: torch's ninja files and nvcc give none.

    The cache comes first, since /tmp is often small or forbids running programs.
    """
    choices = [build_folder() / "scratch", Path(tempfile.gettempdir()), Path("/tmp")]
    plain = (path for path in choices if re.fullmatch(r"[\w./\\:~-]+", str(path), re.ASCII))
    parent = next(plain)
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpufix-", dir=parent) as folder:
        yield Path(folder)


def digest(*values: object) -> str:
    """A short name for the values that an entry depends on."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def is_complete(folder: Path) -> bool:
    """Whether an entry has been made to its end."""
    return (folder / _COMPLETE).exists()


def ensure(folder: Path, make: Callable[[Path], object], progress: Callable[[str], None]) -> Path:
    """Return `folder`, after `make` has created it if nobody had.

    It is made in place, since a conda environment cannot be moved. The mark that is written last
    tells it from what a killed process left.
    """
    if is_complete(folder):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(f"{folder}.lock")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            progress(f"waiting for another gpufix build, which is making {folder.name}")
    try:
        if not is_complete(folder):
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            (folder / _COMPLETE).touch()
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        lock.release()
    return folder
