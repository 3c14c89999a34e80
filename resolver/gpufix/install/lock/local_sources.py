"""The local sources that uv would build to learn their requirements, which runs their code."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from gpufix.errors import InputError
from gpufix.model import Request

_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz|txz|tlz|tar\.\w+)$", re.IGNORECASE)


def refuse_unnamed(request: Request, typed: Iterable[str]) -> None:
    """Raise InputError for one that only a file names. The file may be a clone's."""
    named = set(map(_path_in, typed))
    for path in _sources(request):
        if path not in named:
            shown = os.path.join(os.curdir, os.path.relpath(path))
            raise InputError(
                f"only running {os.path.normpath(shown)} can tell what it requires; if you trust "
                f"it, name it beside the other requirements: gpufix lock -r FILE {shown}"
            )


def _sources(request: Request) -> Iterator[Path]:
    """A project with a static pyproject.toml has been read, and is not among them."""
    lines = [other.arguments[-1] for other in request.others]
    for path in filter(None, map(_path_in, [*lines, *request.overrides])):
        if path.suffix != ".whl" and os.path.exists(path):
            yield path
    for folder in filter(None, map(_local, request.find_links)):
        yield from (file for file in sorted(folder.glob("*")) if _ARCHIVE.search(file.name))


def _path_in(requirement: str) -> Path | None:
    """The file or folder in `./app[extra]` or `app @ file:///app ; marker`. None for a name."""
    location = re.sub(r"^[\w.-]+\s*(\[[^\]]*\])?\s*@\s*", "", requirement)
    location = re.sub(r"\[[^\]]*\]$", "", location.partition("; ")[0].strip())
    is_path = re.search(r"^[.~]|[/\\]", location) or _ARCHIVE.search(location)
    return _local(location) if is_path or "@" in requirement else None


def _local(location: str) -> Path | None:
    if re.match(r"(\w+\+)?file:", location, re.IGNORECASE):
        location = url2pathname(urlsplit(location).path)
        if not os.path.exists(location):
            location = location.rpartition("@")[0] or location  # A repository's revision.
    elif "://" in location:
        return None
    return Path(os.path.realpath(os.path.expanduser(location)))
