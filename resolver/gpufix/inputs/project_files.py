"""Finding a project's files, and reading each by its kind."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpufix.config import PROJECT
from gpufix.environment.uv_workspace import project_file
from gpufix.errors import InputError
from gpufix.files import read_text
from gpufix.inputs.conda_files import conda_list_lines, environment_lines, is_conda_list
from gpufix.inputs.lines import Line
from gpufix.inputs.package_names import names_gpu_package
from gpufix.inputs.project_tables import read_project
from gpufix.inputs.requirement_files import lines_in
from gpufix.model import Packages

#: What is looked for in the working directory, in this order.
_USUAL = (PROJECT, Path("requirements.txt"), Path("environment.yml"), Path("environment.yaml"))
_BY_HAND = "name its requirements as arguments, or put them in a requirements.txt"
#: A pattern of file names -> why such a file is not read, and what to do.
_UNREAD = {
    r".*\.py": f"gpufix runs no setup.py; {_BY_HAND}",
    r"setup\.cfg": f"gpufix does not read setup.cfg; {_BY_HAND}",
    r"Pipfile(\.lock)?": "gpufix does not read Pipenv's files; `pipenv requirements` converts them",
    r"pixi\.(toml|lock)": f"gpufix does not read pixi's files; {_BY_HAND}",
    r"(uv|poetry|pdm)\.lock|pylock(\..*)?\.toml": "it is a lock; give the pyproject.toml behind it",
}


def file_lines(
    path: Path, known: Packages, extras: Sequence[str] = (), groups: Sequence[str] = ()
) -> list[Line]:
    """Read a file of any kind. Extras and groups apply to a pyproject.toml."""
    if advice := _why_unread(path):
        raise InputError(f"{path} cannot be read: {advice}")
    if is_pyproject(path):
        project = read_project(path, extras)
        lines = project.lines(extras, groups, known)
        if not project.is_static and project.file.has("project"):
            note = f"its dependencies, which only a build would reveal: {_BY_HAND}"
            lines.append(Line(note, "note", file=path))
        return lines
    text = read_text(path)
    if path.suffix.lower() in (".yml", ".yaml"):
        return environment_lines(text, path, known)
    if is_conda_list(text):
        return conda_list_lines(text, path, known)
    return lines_in(text, path)


def is_pyproject(path: Path) -> bool:
    """Whether a file is read as a pyproject.toml, whatever the rest of its name."""
    return path.suffix.lower() == ".toml"


def find_project(known: Packages) -> tuple[Path | None, list[Line]]:
    """The file of the working directory to read, and notes on the files that are passed over.

    It is the first that names a GPU package, or else the first that has any requirement.
    """
    found: dict[Path, list[Line]] = {}
    for path in dict.fromkeys([*_USUAL, project_file()]):
        if path.is_file() and not _is_own_lock(path):
            found[path] = file_lines(path, known)
            if names_gpu_package(found[path], known):
                return path, list(_passed_over(path, found))
    listing = (path for path, lines in found.items() if any(line.is_requirement for line in lines))
    chosen = next(listing, None)
    return chosen, list(_passed_over(chosen, found))


def _passed_over(chosen: Path | None, found: dict[Path, list[Line]]) -> Iterator[Line]:
    used = {line.file for line in found[chosen]} if chosen else set()
    for path in _USUAL:
        if path == chosen or path in used or not path.is_file() or _is_own_lock(path):
            continue
        if path not in found or any(line.is_requirement for line in found[path]):
            yield Line(f"{path}, since {chosen} was read: give it with -r to read it", "note")
        else:
            yield from (line for line in found[path] if line.kind == "note")
    # A folder that is among the requirements has its own note.
    is_listed = chosen and any(line.text in (".", "./") for line in found[chosen])
    for path in map(Path, ("setup.py", "setup.cfg", "Pipfile", "pixi.toml")):
        if path.is_file() and (
            path.stem != "setup" or (not is_listed and _declares_requirements(path, chosen))
        ):
            yield Line(f"{path}: {_why_unread(path)}", "note")


def _declares_requirements(path: Path, chosen: Path | None) -> bool:
    """Whether one of setuptools' files may hold requirements that the chosen file lacks."""
    if chosen is None and path.suffix == ".py":
        return True
    text = read_text(path)
    return "install_requires" in text and not (chosen and chosen.name in text)


def _is_own_lock(path: Path) -> bool:
    return path.suffix == ".txt" and "[tool.gpufix]" in read_text(path)


def _why_unread(path: Path) -> str | None:
    return next((why for names, why in _UNREAD.items() if re.fullmatch(names, path.name)), None)
