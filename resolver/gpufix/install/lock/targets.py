"""What to lock for, from the options or from the project, and the names of the files."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from gpufix import config
from gpufix.errors import InputError
from gpufix.inputs.request_options import RequestOptions
from gpufix.machine.describe import MachineOptions

_SYNONYMS = {
    "gpu": "gpus",
    "machine": "machine_files",
    "machines": "machine_files",
    "variant": "variants",
    "extra": "extras",
    "group": "groups",
    "override": "overrides",
}
_LISTS = ("gpus", "machine_files", "variants", "requirements", "extras", "groups", "overrides")
REQUEST_KEYS = (
    "variants",
    "strict_driver",
    "one_env",
    "extras",
    "groups",
    "prebuilt",
    "as_of",
    "overrides",
)
_FLAGS = ("cpu", "strict_driver", "one_env")


@dataclass(frozen=True)
class Target:
    """A machine to lock for, and how to choose for it. Each field is the option of its name."""

    name: str | None = None
    gpus: tuple[str, ...] = ()
    driver: str | None = None
    cuda: str | None = None
    cpu: bool = False
    machine_files: tuple[str, ...] = ()
    platform: str | None = None
    glibc: str | None = None
    python: str | None = None
    macos: str | None = None
    jetpack: str | None = None
    variants: tuple[str, ...] = ()
    strict_driver: bool = False
    one_env: bool = False
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    prebuilt: str | None = None
    as_of: str | None = None
    overrides: tuple[str, ...] = ()
    #: Beyond those that every target has.
    requirements: tuple[str, ...] = ()

    @classmethod
    def of(cls, machine: MachineOptions, request: RequestOptions) -> Target:
        """The target that the command line describes."""
        choosing = {key: getattr(request, key) for key in REQUEST_KEYS}
        files = tuple(map(str, machine.machine_files))
        return cls(**{**vars(machine), "machine_files": files}, **choosing)

    @property
    def names_hardware(self) -> bool:
        """Whether it says which GPUs there are, so that nothing need be recalled or detected."""
        return bool(self.gpus or self.cpu or self.machine_files or self.macos or self.jetpack)

    def machine_options(self) -> MachineOptions:
        """The part of it that describes the machine."""
        values = {each.name: getattr(self, each.name) for each in fields(MachineOptions)}
        return MachineOptions(**{**values, "machine_files": tuple(map(Path, self.machine_files))})

    def request_options(self, given: RequestOptions) -> RequestOptions:
        """The command line's requirements, with this target's way of choosing."""
        return replace(given, **{key: getattr(self, key) for key in REQUEST_KEYS})

    def under(self, options: Target) -> Target:
        """This target, with whatever the command line sets in the place of its own."""
        given = {key: value for key, value in vars(options).items() if value}
        if options.driver or options.cuda:
            given.update(driver=options.driver, cuda=options.cuda)
        return replace(self, **given)


def project_targets() -> list[Target]:
    """The targets under `[tool.gpufix.targets]`, in the project of the working directory."""
    return [
        _target(name, table) for name, table in config.project_settings().get("targets", {}).items()
    ]


def _target(name: str, table: object) -> Target:
    where = f"{config.PROJECT}: tool.gpufix.targets.{name}"
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*", name, re.ASCII):
        raise InputError(f"{where}: a target's name takes only letters, digits, - and _")
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table")
    values: dict[str, Any] = {}
    for given, value in table.items():
        key = _SYNONYMS.get(given, given.replace("-", "_"))
        if key not in [each.name for each in fields(Target)[1:]]:
            raise InputError(
                f"{where}: unknown key {given!r}; the keys are the options of `gpufix lock`"
            )
        items = value if isinstance(value, list) and key in _LISTS else [value]
        if not all(isinstance(item, bool if key in _FLAGS else str) for item in items):
            raise InputError(
                f"{where}.{given} must be {'true or false' if key in _FLAGS else 'text in quotes'}"
            )
        values[key] = tuple(items) if key in _LISTS else value
    target = Target(name, **values)
    if not (
        target.names_hardware
        or target.driver
        or target.cuda
        or (target.platform or "").startswith("macos")
    ):
        raise InputError(f"{where} must have gpu, machine or cpu = true")
    return target


def format_of(output: Path | None, format: str | None) -> str:
    """The kind of lock to write. Raises InputError if the file's name does not suit it."""
    format = format or ("requirements" if output and output.suffix != ".toml" else "pylock")
    if output and format == "pylock" and not re.fullmatch(r"pylock(\.[^.]+)?\.toml", output.name):
        raise InputError(
            f"installers need a lock to be named pylock.toml or pylock.NAME.toml, not {output.name}"
        )
    if output and format == "requirements" and output.suffix == ".toml":
        raise InputError(f"a requirements file cannot be named {output.name}")
    return format


def with_name(path: Path, name: str | None) -> Path:
    """pylock.toml -> pylock.a100.toml -> pylock.a100-torch.toml."""
    return path.with_name(f"{path.stem}{'-' if '.' in path.stem else '.'}{name}{path.suffix}")


def for_environment(path: Path, environment: str) -> Path:
    """The file of one environment of a plan."""
    return path if environment == "default" else with_name(path, environment)
