"""From requirements to checked wheels, by way of the cache."""

from __future__ import annotations

import email
import json
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from gpufix import config
from gpufix.catalog import bundled
from gpufix.catalog.recipes import Recipe, load_recipes
from gpufix.environment import inspect_interpreter
from gpufix.errors import InputError
from gpufix.files import real_destination
from gpufix.indexes.wheel_files import metadata_of
from gpufix.install.build import build_cache
from gpufix.install.build.build_log import BuildLog, refusal
from gpufix.install.build.build_target import BuildTarget, inspect_target
from gpufix.install.build.build_tools import ToolInstaller, unmet
from gpufix.install.build.compilation import Compilation
from gpufix.install.build.host_compiler import require_python_headers
from gpufix.install.build.parallelism import default_jobs
from gpufix.install.build.provenance import copy_with_record
from gpufix.install.build.source_fetch import Location, fetch_source, locate
from gpufix.install.build.source_tree import SourceTree, apply_fixes
from gpufix.install.build.toolchain import Toolchain, choose_toolchain, fetch_toolchain
from gpufix.install.build.wheel_checks import check_wheel
from gpufix.install.isolation import isolated, shadows_pip
from gpufix.model import Machine

Progress = Callable[[str], None]

#: They change what a compiler makes, so they are part of a wheel's key.
_FLAGS = (
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "CMAKE_ARGS",
    "NVCC_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
)


@dataclass(frozen=True)
class BuildOptions:
    """The choices that hold for every package of one `gpufix build`."""

    #: Where the wheels are copied to. With None they stay in the cache.
    output: Path | None = None
    #: With None, as many as there are cores and memory for.
    jobs: int | None = None
    mirrors: Mapping[str, str] = field(default_factory=dict)
    #: A folder that holds the torch to build for, if that is not installed yet.
    staged: Path | None = None


@dataclass(frozen=True)
class BuiltWheel:
    """A wheel that has passed its checks."""

    name: str
    version: str
    path: Path
    #: The release, commit or folder that it was made from.
    source: str
    cached: bool
    target: BuildTarget
    #: The compilers that made it, what was changed in its source, and what could not be checked.
    notes: tuple[str, ...]
    #: Its requirements that the environment does not meet.
    lacks: tuple[str, ...]
    log: Path

    def to_json(self) -> dict[str, Any]:
        """The wheel as `--json` shows it."""
        return {
            "name": self.name,
            "version": self.version,
            "path": str(self.path),
            "source": self.source,
            "cached": self.cached,
            "torch": self.target.torch_version,
            "architectures": [f"sm_{code}" for code in self.target.codes],
            "notes": list(self.notes),
            "log": str(self.log),
        }


def build_wheels(
    requirements: Sequence[str],
    machine: Machine,
    python: str,
    options: BuildOptions,
    progress: Progress,
) -> list[BuiltWheel]:
    """Make a wheel of each requirement, for the torch of `python` and the machine's GPUs.

    No environment is changed. Raises BuildError, or InputError.
    """
    try:
        locations = [locate(text, load_recipes()) for text in requirements]
        if options.jobs is not None and options.jobs < 1:
            raise InputError(f"--jobs takes a number of 1 or more, not {options.jobs}")
        interpreter = inspect_interpreter(python, ["torch"])
        staged = options.staged.absolute() if options.staged else None
        target = inspect_target(interpreter, machine, bundled().hardware, staged)
        for location in locations:
            _require_new_enough_gpus(location.name or "", machine)
            _require_old_enough_torch(location.name or "", target)
        if options.output:
            options.output.mkdir(parents=True, exist_ok=True)
        builder = _Builder(target, options, progress)
        builder.stop_if_nothing_can_come()
        return [builder.wheel_of(location) for location in locations]
    except OSError as error:
        raise InputError(f"cannot use {error.filename or 'a file'}: {error.strerror}") from None


def install_commands(wheels: Sequence[BuiltWheel]) -> list[list[str]]:
    """The commands that install the wheels, and then what they require, and keep torch."""
    if not wheels:
        return []
    target = wheels[0].target
    python = target.interpreter.executable
    install = ["uv", "pip", "install", "--python", python]
    if "pip" in target.installed():
        install = [python, "-m", "pip", "install"]
        if shadows_pip(Path()):
            install = list(isolated(install))
    # A CPU-only build of the same version would otherwise be kept.
    commands = [[*install, "--force-reinstall", "--no-deps", *(str(each.path) for each in wheels)]]
    lacking = dict.fromkeys(line for wheel in wheels for line in wheel.lacks)
    if lacking:
        commands.append([*install, *lacking, f"torch=={target.torch_release}"])
    return commands


def _require_new_enough_gpus(name: str, machine: Machine, cuda: str | None = None) -> None:
    if reason := load_recipes().gpu_obstacle(name, machine, cuda):
        raise refusal("arch-unsupported", f"{name} {reason}")


def _require_old_enough_torch(name: str, target: BuildTarget) -> None:
    for ceiling in bundled().packages.ceilings:
        if ceiling.package != name:
            continue
        # A dependency that is not installed yet counts as an old release, which is not mended.
        versions = dict.fromkeys(ceiling.when, "0")
        versions.update({n: d.version for n, d in target.installed().items() if n in versions})
        if ceiling.is_exceeded(target.torch_version, versions):
            cure = f"install a torch that fits it: gpufix fix '{ceiling.requirement}'"
            raise refusal("dependency-conflict", ceiling.summary(name), cure)


class _Builder:
    def __init__(self, target: BuildTarget, options: BuildOptions, progress: Progress) -> None:
        self.target, self.options, self.progress = target, options, progress
        self.wheels = build_cache.build_folder() / "wheels" / target.cache_key()

    @cached_property
    def toolchain(self) -> Toolchain:
        toolchain = choose_toolchain(self.target, load_recipes().toolchains, bundled().hardware)
        require_python_headers(self.target)
        return toolchain

    def stop_if_nothing_can_come(self) -> None:
        """Check the toolchain before any download, unless the cache might make it needless."""
        if not any(self.wheels.glob("*/*.whl")):
            self.progress(f"compiling with {self.toolchain.summary}")

    def wheel_of(self, location: Location) -> BuiltWheel:
        log_name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.log"
        log = BuildLog(build_cache.build_folder() / "logs" / log_name, self.progress)
        source = fetch_source(location, self.options.mirrors, self.target.interpreter.prefix, log)
        recipe = load_recipes().complete(location.name or source.name())
        _require_new_enough_gpus(recipe.name, self.target.machine, self.target.torch_cuda)
        _require_old_enough_torch(recipe.name, self.target)
        key = build_cache.digest(
            [source.identity, source.subdirectory],
            [recipe.variables, recipe.own_architectures, repr(recipe.fixes)],
            {name: os.environ.get(name) for name in (*_FLAGS, *source.variables_read())},
        )
        folder = build_cache.ensure(
            self.wheels / f"{recipe.name}-{key}",
            lambda folder: self._build(source, recipe, folder, log),
            self.progress,
        )
        return self._deliver(folder, source, log)

    def _build(self, source: SourceTree, recipe: Recipe, folder: Path, log: BuildLog) -> None:
        target = self.target
        installer = ToolInstaller(target, self.options.mirrors, log)
        toolchain = fetch_toolchain(self.toolchain, target, installer)
        jobs = self.options.jobs or default_jobs(recipe.gib_per_job, config.system_root())
        notes = [f"compiled with {toolchain.summary}, {jobs} at a time"]
        with build_cache.scratch_folder() as scratch:
            project = source.copy_to(scratch / "source")
            for reason in apply_fixes(project, recipe.fixes, target.torch_release):
                notes.append(f"changed the source {reason}")
            compilation = Compilation(recipe, target, toolchain, jobs, scratch, log)
            wheel = compilation.run(source, project, installer)
            notes += check_wheel(wheel, recipe, target, bundled().hardware, scratch, log)
            record = {
                "requirement": source.requirement,
                "torch": target.torch_version,
                "cuda": target.torch_cuda,
                "architectures": target.capabilities,
            }
            folder.mkdir()
            copy_with_record(wheel, folder / wheel.name, record)
        (folder / "about.json").write_text(json.dumps({"notes": notes, "log": str(log.path)}))

    def _deliver(self, folder: Path, source: SourceTree, log: BuildLog) -> BuiltWheel:
        about = json.loads((folder / "about.json").read_text())
        (wheel,) = folder.glob("*.whl")
        name, version, _, _ = parse_wheel_filename(wheel.name)
        return BuiltWheel(
            name,
            str(version),
            _copy_into(self.options.output, wheel) if self.options.output else wheel,
            source=source.requirement,
            cached=about["log"] != str(log.path),
            target=self.target,
            notes=tuple(about["notes"]),
            lacks=tuple(unmet(_requirements_of(wheel), self.target)),
            log=Path(about["log"]),
        )


def _requirements_of(wheel: Path) -> list[str]:
    return email.message_from_string(metadata_of(wheel)).get_all("Requires-Dist", [])


def _copy_into(folder: Path, wheel: Path) -> Path:
    """Copy a wheel so that nobody sees half of it."""
    copy = folder.absolute() / wheel.name
    real_destination(copy)  # A clone's link may lead anywhere.
    partial = copy.with_name(f".gpufix-{os.getpid()}.part")
    try:
        shutil.copyfile(wheel, partial)
        partial.replace(copy)
    finally:
        partial.unlink(missing_ok=True)
    return copy
