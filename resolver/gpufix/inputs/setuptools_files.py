"""setup.cfg and setup.py, read into the tables that a pyproject.toml would have."""

from __future__ import annotations

import configparser
import os
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpufix.errors import InputError
from gpufix.files import read_text
from gpufix.inputs.budget import Budget
from gpufix.inputs.lines import Line
from gpufix.inputs.project_tables import ProjectTables
from gpufix.inputs.requirement_files import lines_in, read_lines
from gpufix.inputs.setup_script import SetupScript
from gpufix.inputs.toml_tables import TomlFile

SETUP_FILES = ("setup.py", "setup.cfg")
_MAX_BYTES = 1 << 20


def read_setup(folder: Path) -> ProjectTables | None:
    """What a folder declares to setuptools. None if neither file describes a package."""
    script, config = (folder / name for name in SETUP_FILES)
    path = script if os.path.isfile(script) else config
    project = ProjectTables(TomlFile(path, {}, Budget(path)), "", [])
    is_package = os.path.isfile(config) and _read_config(project, config)
    if os.path.isfile(script):
        is_package |= _read_script(project, script)
    return project if is_package else None


def _read_config(project: ProjectTables, path: Path) -> bool:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(read_text(path, _MAX_BYTES))
    except configparser.Error as error:
        raise InputError(f"{path} is not valid: {str(error).splitlines()[0]}") from None
    project.name = canonicalize_name(parser.get("metadata", "name", fallback=""))
    listed = parser.get("options", "install_requires", fallback="")
    project.dependencies = _config_lines(listed, path, project.file.budget)
    project.settings += _python_lines(parser.get("options", "python_requires", fallback=""), path)
    if parser.has_section("options.extras_require"):
        for name, text in parser.items("options.extras_require"):
            project.extras[canonicalize_name(name)] = _config_lines(text, path, project.file.budget)
    return bool(project.name or project.dependencies)


def _config_lines(text: str, path: Path, budget: Budget) -> list[Line]:
    """A value is a list of lines, or one line with semicolons, or `file: a.txt, b.txt`."""
    if text.strip().startswith("file:"):
        names = text.strip().removeprefix("file:").split(",")
        return [line for name in names for line in read_lines(path.parent / name.strip(), budget)]
    listed = text if "\n" in text else text.replace(";", "\n")
    return [replace(line, number=None) for line in lines_in(listed, path)]


def _python_lines(text: str, path: Path) -> list[Line]:
    """Older releases of setuptools took anything for a range, such as '>=3.6.*'."""
    try:
        return [Line(text, "python", file=path)] if SpecifierSet(text) else []
    except InvalidSpecifier:
        return [Line(f"python_requires {text[:80]!r}, which is no range", "note", file=path)]


def _read_script(project: ProjectTables, path: Path) -> bool:
    """Its arguments outrank setup.cfg's, as they do for setuptools."""
    script = SetupScript(read_text(path, _MAX_BYTES), path, project.file.budget)
    arguments = script.arguments
    if arguments is None:
        project.is_static = bool(project.dependencies)
        return script.calls_setup
    project.name = canonicalize_name(script.text(arguments.get("name")) or project.name)
    project.settings += _python_lines(script.text(arguments.get("python_requires")) or "", path)
    if "install_requires" in arguments:
        lines = script.requirements(arguments["install_requires"])
        project.dependencies, project.is_static = lines or [], lines is not None
    for name, value in (script.table(arguments.get("extras_require")) or {}).items():
        if (lines := script.requirements(value)) is not None:
            project.extras[canonicalize_name(name)] = lines
    return True
