"""The local sources that uv would build to learn their requirements, which runs their code."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpufix.errors import InputError
from gpufix.files import read_file
from gpufix.inputs.lines import location_of, parse_requirement
from gpufix.inputs.locations import Location, is_location, parse_location
from gpufix.model import Request
from gpufix.solver import Problem

_LINK = re.compile(r"""href\s*=\s*["']?([^"'\s>]+)""", re.IGNORECASE)


def refuse_local_sources(problem: Problem) -> None:
    """Raise InputError for the first. `lock` installs nothing, and the project may be a clone."""
    for path in (*_asked_for(problem), *_on_offer(problem.request)):
        shown = location_of(path)
        advice = f"build its wheel with `pip wheel --no-deps {shown}`, and give that instead"
        if os.path.isdir(path):
            advice = f"list its dependencies in a pyproject.toml, or {advice}"
        raise InputError(
            f"only running {shown} can tell what it requires, which `lock` does not do; {advice}"
        )


def _asked_for(problem: Problem) -> Iterator[Path]:
    """A static pyproject.toml has been read, and uv never sees what gpufix is to compile."""
    lines = list(problem.request.overrides)
    for other in problem.request.others:
        is_bare_folder = len(other.arguments) > 1 and not is_location(other.arguments[-1])
        lines.append(f"./{other.arguments[-1]}" if is_bare_folder else other.arguments[-1])
    for path in filter(None, map(_source_in, lines)):
        # A repository's path may end in its @revision.
        if not (os.path.exists(path) or "@" in str(path)):
            raise InputError(f"{location_of(path)} does not exist")
        yield path


def _source_in(line: str) -> Path | None:
    """The folder or source archive in `./app[extra]` or `app @ file:///app`, if it is one."""
    text = line.strip()
    if is_location(text):
        location = parse_location(text)
    elif url := parse_requirement(text).url:
        location = Location(url)
    else:
        return None
    path = location.path
    # A folder may be named like a wheel.
    return None if path and location.is_wheel and not os.path.isdir(path) else path


def _on_offer(request: Request) -> Iterator[Path]:
    """The source releases in the project's folders that stand for an index."""
    homes = {Path.cwd().resolve(), *(Path(file).resolve().parent for file in request.files)}
    given = (option.partition("=") for option in request.index_options)
    indexes = [url for option, _, url in given if option == "--extra-index-url"]
    for place in filter(None, [*request.find_links, *indexes, request.index_url]):
        path = Location(place).path
        if path and any(path.resolve().is_relative_to(home) for home in homes):
            for file in _files_at(path, is_flat=place in request.find_links):
                if Location(file.name).is_archive and file.suffix != ".whl":
                    yield file


def _files_at(path: Path, is_flat: bool) -> Iterator[Path]:
    """What is in a folder of files, or is linked from a page or from an index's pages."""
    if is_flat and os.path.isdir(path):
        yield from sorted(path.glob("*"))
        return
    for page in [path] if is_flat else sorted(path.glob("*/index.html")):
        for link in _LINK.findall(read_file(page)):
            if linked := Location(link.partition("#")[0]).path:
                yield page.parent / linked
