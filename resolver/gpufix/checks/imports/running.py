"""Importing modules and names, in as many child processes as their failures call for."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpufix import process
from gpufix.checks.child import Stage, run_probe
from gpufix.checks.running import Runner

_MAX_PROCESSES = 24
#: Without these, some packages reach the network as they are imported, or install others.
_QUIET = {
    "HF_HUB_OFFLINE": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
    "MPLBACKEND": "Agg",
}


class Target(NamedTuple):
    """`import module` or `from module import name`, and what is then asked of that."""

    module: str
    name: str | None = None
    attributes: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()

    @property
    def top_level(self) -> str:
        """The first part of its module's name."""
        return self.module.partition(".")[0]

    @property
    def dotted(self) -> str:
        """Its whole name, such as 'torch.jit.script'."""
        return ".".join(filter(None, (self.module, self.name, *self.attributes)))

    @property
    def code(self) -> str:
        """As a program would write it."""
        if self.attributes or self.keywords:
            return self.dotted
        return f"from {self.module} import {self.name}" if self.name else f"import {self.module}"


@dataclass
class Imports:
    """What became of each target."""

    passed: list[Target] = field(default_factory=list)
    failed: dict[Target, Stage] = field(default_factory=dict)
    #: Those of `passed` that failed after the targets before them, and work in a fresh process.
    only_alone: dict[Target, Stage] = field(default_factory=dict)
    #: Not tried: the project's own code, and what was left after too many failures.
    own: list[Target] = field(default_factory=list)
    left: list[Target] = field(default_factory=list)


def run_imports(targets: Sequence[Target], runner: Runner, project: Path | None = None) -> Imports:
    """Try each target, and run no code from the folder `project`.

    An import has failed only once it has done so in a process that imported nothing before it.
    """
    imports = Imports(left=list(dict.fromkeys(targets)))
    for _ in range(_MAX_PROCESSES):
        if not imports.left:
            break
        _take(imports, _one_process(imports, runner, project))
    return imports


def _one_process(imports: Imports, runner: Runner, project: Path | None) -> list[Stage]:
    job = {
        "targets": imports.left,
        "project": str(project.resolve()) if project else None,
        "known": [stage.fact("error") for stage in imports.failed.values()],
    }
    variables = {**process.without_working_folder(runner.variables), **_QUIET}

    def started(stage: Stage) -> None:
        runner.progress(f"importing {stage.module}")

    folder = tempfile.mkdtemp(prefix="gpufix-")
    try:
        file = Path(folder, "job.json")
        file.write_text(json.dumps(job), "utf-8")
        told = {"file": str(file), "modules": [(imports.left[0].module, None)]}
        run = run_probe(runner.python, told, variables, runner.timeout, started, "import_probe.py")
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # On Windows, the child may still hold it.
    return run.stages


def _take(imports: Imports, stages: list[Stage]) -> None:
    """Move the targets that one process has settled out of `left`."""
    tried, imports.left = imports.left[: len(stages)], imports.left[len(stages) :]
    for index, (target, stage) in enumerate(zip(tried, stages)):
        has_died = stage.facts is None
        if index > 0 and (has_died or stage.fact("is_new")):
            imports.only_alone[target] = stage
            imports.left[:0] = tried[index:]
            return
        if stage.failed:
            imports.only_alone.pop(target, None)
            imports.failed[target] = stage
        else:
            (imports.own if stage.fact("own") else imports.passed).append(target)
        if has_died:  # Whatever else is asked of that package may well end a process too.
            alike = [each for each in imports.left if each.top_level == target.top_level]
            imports.failed.update(dict.fromkeys(alike, stage))
            imports.left = [each for each in imports.left if each not in imports.failed]
