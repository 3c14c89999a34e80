"""Importing modules and names, in as many child processes as their failures call for."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpufix import process
from gpufix.checks.child import Stage, run_probe
from gpufix.checks.running import Runner
from gpufix.model.imports import Target

_MAX_PROCESSES = 24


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

    def of(self, targets: Collection[Target]) -> Imports:
        """What became of some of them."""
        return Imports(
            [each for each in self.passed if each in targets],
            {each: stage for each, stage in self.failed.items() if each in targets},
            {each: stage for each, stage in self.only_alone.items() if each in targets},
            [each for each in self.own if each in targets],
            [each for each in self.left if each in targets],
        )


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
    variables = {**process.without_working_folder(runner.variables), "MPLBACKEND": "Agg"}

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
