"""A Python for uv that runs no build backend, and notes each one that uv tried to run.

`--no-build` would hide source releases, and uv would go back past them in silence.
"""

from __future__ import annotations

import contextlib
import os
import sys
import venv
from collections.abc import Iterable, Iterator
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename

from gpufix.files import read_file
from gpufix.indexes.uv import RUN_FOLDER, Resolver, UvFailure

_NOTES = "refused-builds.txt"
#: uv asks an interpreter about itself in isolated mode. It runs a backend in the source's folder.
_HOOK = (
    "import os, sys; sys.flags.isolated or ("
    f"open(os.path.join(os.environ['{RUN_FOLDER}'], '{_NOTES}'), 'ab', 0)"
    ".write(os.fsencode(os.getcwd() + '\\n')), os._exit(1))\n"
)


def python_that_builds_nothing(resolver: Resolver, scratch: Path) -> str:
    """Make such an environment. It must be given to uv with `--no-build-isolation`."""
    folder = scratch / "python"
    if resolver.python == sys.executable:
        venv.create(folder, symlinks=os.name != "nt")
    else:  # A free-threaded one, which uv has to find.
        arguments = ["venv", "--no-project", "--python", resolver.python, str(folder)]
        try:
            resolver.run([*arguments, "--directory", str(scratch)], scratch)
        except UvFailure as failure:
            raise failure.as_error() from None
    for site in folder.glob("[Ll]ib/**/site-packages"):
        (site / "refuse-builds.pth").write_text(_HOOK)
    return str(folder)


def refused_sources(run_folder: Path) -> list[Path]:
    """The folders that a run of uv tried to build in."""
    notes = run_folder / _NOTES
    return list(map(Path, os.fsdecode(notes.read_bytes()).splitlines())) if notes.exists() else []


def releases_of(sources: Iterable[Path], fetched: Iterable[str]) -> set[tuple[str, str]]:
    """Each source's name and version. One with no PKG-INFO may be any of the `fetched` files."""
    releases = set()
    for path in (source / "PKG-INFO" for source in sources):
        facts = HeaderParser().parsestr(read_file(path) if path.is_file() else "")
        if facts["Name"] and facts["Version"]:
            releases.add((str(canonicalize_name(facts["Name"])), facts["Version"].strip()))
        else:
            releases.update(_named_by(fetched))
    return releases


def _named_by(filenames: Iterable[str]) -> Iterator[tuple[str, str]]:
    for filename in filenames:
        with contextlib.suppress(InvalidSdistFilename):
            name, version = parse_sdist_filename(filename)
            yield name, str(version)
