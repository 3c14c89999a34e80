"""pixi's tables, in a pixi.toml or a pyproject.toml: those of its default environment."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Optional, Union

from msgspec import Struct

from gpufix.catalog import bundled
from gpufix.inputs.conda_files import conda_lines, with_pip_last
from gpufix.inputs.lines import Line, location_of
from gpufix.inputs.toml_tables import TomlFile

#: A `target` of pixi's -> the same as a marker.
_TARGETS = {
    "unix": "os_name == 'posix'",
    "linux": "sys_platform == 'linux'",
    "linux-64": "sys_platform == 'linux' and platform_machine == 'x86_64'",
    "linux-aarch64": "sys_platform == 'linux' and platform_machine == 'aarch64'",
    "osx": "sys_platform == 'darwin'",
    "osx-64": "sys_platform == 'darwin' and platform_machine == 'x86_64'",
    "osx-arm64": "sys_platform == 'darwin' and platform_machine == 'arm64'",
    "win": "sys_platform == 'win32'",
    "win-64": "sys_platform == 'win32'",
}


class _Dependency(Struct):
    version: str = "*"
    extras: tuple[str, ...] = ()
    path: Optional[str] = None
    editable: bool = False
    url: Optional[str] = None
    git: Optional[str] = None
    rev: Optional[str] = None
    tag: Optional[str] = None
    branch: Optional[str] = None
    subdirectory: Optional[str] = None
    index: Optional[str] = None


class _Environment(Struct):
    features: tuple[str, ...] = ()


def pixi_lines(file: TomlFile) -> list[Line]:
    """The requirements of the default environment. Empty if the file has none of pixi's."""
    root = "" if file.path.name == "pixi.toml" else "tool.pixi."
    shape = Union[list[str], _Environment]
    default: list[str] | _Environment = file.get(f"{root}environments.default", shape, [])
    features = default if isinstance(default, list) else default.features
    lines: list[Line] = []
    for table in (root, *(f"{root}feature.{name}." for name in features)):
        lines += _table_lines(file, table)
        for target, marker in _TARGETS.items():
            own = _table_lines(file, f"{table}target.{target}.")
            lines += [replace(line, marker=marker) for line in own]
    return lines


def _table_lines(file: TomlFile, table: str) -> list[Line]:
    specs = []
    for name, each in _dependencies(file, f"{table}dependencies").items():
        specs.append(f"./{name}" if each.path or each.git else f"{name} {each.version}")
    by_pip: list[Line] = []
    for name, each in _dependencies(file, f"{table}pypi-dependencies").items():
        by_pip += _pypi_lines(file, name, each)
    by_conda = conda_lines(specs, file.path, bundled().packages) if specs else []
    return with_pip_last(by_conda, by_pip)


def _dependencies(file: TomlFile, key: str) -> dict[str, _Dependency]:
    shape = dict[str, Union[str, _Dependency]]
    listed: dict[str, str | _Dependency] = file.get(key, shape, {})
    return {
        name: _Dependency(each) if isinstance(each, str) else each for name, each in listed.items()
    }


def _pypi_lines(file: TomlFile, name: str, dependency: _Dependency) -> Iterator[Line]:
    extras = f"[{','.join(dependency.extras)}]" if dependency.extras else ""
    if dependency.path:
        folder = file.path.parent / dependency.path
        if folder == file.path.parent and file.has("project"):
            yield file.line(name + extras)  # The project names itself, and perhaps its extras.
        else:
            option = "--editable" if dependency.editable else None
            yield Line(location_of(folder) + extras, option=option, file=file.path)
    elif address := dependency.url or _repository(dependency):
        yield file.line(f"{name}{extras} @ {address}")
    else:
        specifier = "" if dependency.version == "*" else dependency.version
        yield file.line(name + extras + specifier)
        if dependency.index:
            yield Line(dependency.index, option="--extra-index-url", file=file.path, project=name)


def _repository(dependency: _Dependency) -> str | None:
    if not dependency.git:
        return None
    address = "git+" + dependency.git.removeprefix("git+")
    if revision := dependency.rev or dependency.tag or dependency.branch:
        address += f"@{revision}"
    if dependency.subdirectory:
        address += f"#subdirectory={dependency.subdirectory}"
    return address
