"""Finding a project's files, and reading each by its kind."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpufix.config import PROJECT
from gpufix.environment.uv_workspace import project_file
from gpufix.errors import InputError
from gpufix.files import read_text
from gpufix.inputs.budget import Budget
from gpufix.inputs.conda_files import conda_list_lines, environment_lines, is_conda_list
from gpufix.inputs.lines import Line
from gpufix.inputs.package_names import names_gpu_package
from gpufix.inputs.project_tables import ProjectTables, read_project
from gpufix.inputs.requirement_files import lines_in
from gpufix.inputs.setuptools_files import SETUP_FILES, read_setup
from gpufix.inputs.toml_tables import TomlFile
from gpufix.model import Packages

#: What is looked for in a project's folder, in this order.
USUAL = (PROJECT.name, "requirements.txt", "environment.yml", "environment.yaml", "pixi.toml")
_BY_HAND = "name its requirements as arguments, or put them in a requirements.txt"
#: A pattern of file names -> why such a file is not read, and what to do.
_UNREAD = {
    r"(?!setup\.py).*\.py": f"it is code; {_BY_HAND}",
    r"Pipfile(\.lock)?": "gpufix does not read Pipenv's files; `pipenv requirements` converts them",
    r"pixi\.lock": "it is a lock; give the pixi.toml or the pyproject.toml behind it",
    r"(uv|poetry|pdm)\.lock|pylock(\..*)?\.toml": "it is a lock; give the pyproject.toml behind it",
}


def file_lines(
    path: Path, known: Packages, extras: Sequence[str] = (), groups: Sequence[str] = ()
) -> list[Line]:
    """Read a file of any kind. Extras and groups apply to one that has them."""
    if advice := _why_unread(path):
        raise InputError(f"{path} cannot be read: {advice}")
    if has_extras(path):
        project = package_tables(path, extras)
        lines = project.lines(extras, groups, known)
        if not project.is_static and (path.name in SETUP_FILES or project.file.has("project")):
            cause = "which only a build would reveal, and gpufix runs no setup.py"
            lines.append(Line(f"its dependencies, {cause}: {_BY_HAND}", "note", file=path))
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


def has_extras(path: Path) -> bool:
    """Whether a file is of a kind that describes a package, and so may have extras."""
    return is_pyproject(path) or path.name in SETUP_FILES


def package_tables(path: Path, extras: Sequence[str] = ()) -> ProjectTables:
    """What a pyproject.toml, a setup.py or a setup.cfg declares."""
    if is_pyproject(path):
        return read_project(path, extras)
    read_text(path)  # It names a file that is missing.
    nothing = ProjectTables(TomlFile(path, {}, Budget(path)), "", [], is_static=False)
    return read_setup(path.parent) or nothing


def usual_files(folder: Path) -> list[Path]:
    """The lists that a folder has under their usual names. A lock of gpufix's is none."""
    paths = (folder / name for name in USUAL)
    return [path for path in paths if os.path.isfile(path) and not is_own_lock(path)]


def setup_file(folder: Path) -> Path | None:
    """A folder's setup.py, or else a setup.cfg that is more than other tools' settings."""
    script, config = (folder / name for name in SETUP_FILES)
    if os.path.isfile(script):
        return script
    return config if os.path.isfile(config) and "[options]" in read_text(config) else None


def best_list(found: Mapping[Path, list[Line]], known: Packages) -> Path | None:
    """The first file that names a GPU package, or else the first that has any requirement."""
    for path, lines in found.items():
        if names_gpu_package(lines, known):
            return path
    listing = (path for path, lines in found.items() if any(line.is_requirement for line in lines))
    return next(listing, None)


def read_until_gpu_package(paths: Sequence[Path], known: Packages) -> dict[Path, list[Line]]:
    """The lines of each file, up to the first that names a GPU package."""
    found: dict[Path, list[Line]] = {}
    for path in paths:
        found[path] = file_lines(path, known)
        if names_gpu_package(found[path], known):
            break
    return found


def find_project(known: Packages) -> tuple[Path | None, list[Line]]:
    """The file of the working directory to read, and notes on the files that are passed over."""
    paths = [*usual_files(Path()), project_file(), setup_file(Path())]
    present = list(dict.fromkeys(path for path in paths if path and path.is_file()))
    found = read_until_gpu_package(present, known)
    chosen = best_list(found, known)
    return chosen, [*passed_over(present, chosen, found), *unread_notes(Path())]


def passed_over(
    paths: Sequence[Path], chosen: Path | None, found: Mapping[Path, list[Line]]
) -> Iterator[Line]:
    """A note on each of these files that may have requirements which the chosen one lacks."""
    used = {line.file for line in found[chosen]} if chosen else set()
    for path in paths:
        if path == chosen or path in used:
            continue
        if path in found and not any(line.is_requirement for line in found[path]):
            yield from (line for line in found[path] if line.kind == "note")
        elif path.name not in SETUP_FILES or _declares_more(path, chosen):
            yield Line(f"{path}, since {chosen} was read: give it with -r to read it", "note")


def unread_notes(folder: Path) -> list[Line]:
    """A note on a list in a format that gpufix does not read."""
    path = folder / "Pipfile"
    return [Line(f"{path}: {_why_unread(path)}", "note")] if os.path.isfile(path) else []


def _declares_more(path: Path, chosen: Path | None) -> bool:
    """Whether one of setuptools' files may hold requirements that the chosen file lacks."""
    text = read_text(path)
    return "install_requires" in text and not (chosen and chosen.name in text)


def is_own_lock(path: Path) -> bool:
    """Whether a requirements file is one that `gpufix lock` wrote."""
    return path.suffix == ".txt" and "[tool.gpufix]" in read_text(path)


def _why_unread(path: Path) -> str | None:
    return next((why for names, why in _UNREAD.items() if re.fullmatch(names, path.name)), None)
