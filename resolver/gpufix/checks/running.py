"""Taking packages through every stage, in as many processes as their failures call for."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpufix.checks.child import Stage, Transcript, run_probe
from gpufix.model import Package

Progress = Callable[[str], None]

_SET = {
    # An error then belongs to the operation that raised it.
    "CUDA_LAUNCH_BLOCKING": "1",
    "NVIDIA_TF32_OVERRIDE": "0",
    "PYTORCH_ENABLE_MPS_FALLBACK": "0",
}
_UNSET = ("TRITON_INTERPRET",)
_NO_GPUS = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


@dataclass(frozen=True)
class Job:
    """What one child process is to do. probes/compute.py explains the fields."""

    packages: Sequence[Package]
    work: str = "compute"
    device: str | None = None
    nvidia: bool = False
    skip: Sequence[tuple[str, str]] = ()
    unused: Sequence[str] = ()


@dataclass(frozen=True)
class Runner:
    """Runs jobs in one interpreter, with a deadline for each stage."""

    python: str
    timeout: float
    progress: Progress
    #: The variables that the packages run under.
    variables: Mapping[str, str] = field(default_factory=lambda: os.environ)
    #: Whether packages are also put to gpufix's own first uses. A project has its own code.
    tries_first_uses: bool = True

    def run(self, job: Job) -> Transcript:
        """Do a job in one process, up to its first failure."""
        variables = {name: value for name, value in self.variables.items() if name not in _UNSET}
        variables.update(_SET if job.device else {**_SET, **_NO_GPUS})
        told = {**vars(job), "modules": [(each.module, each.probe) for each in job.packages]}
        del told["packages"]
        return run_probe(self.python, told, variables, self.timeout, self._started)

    def _started(self, stage: Stage) -> None:
        where = "" if stage.name == stage.stage else f" on {stage.stage}"
        self.progress(f"{stage.module}: {stage.name}{where}")

    def exercise(self, job: Job) -> Transcript:
        """Do a job. After a failure, a new process carries on with whatever that leaves."""
        whole = Transcript()
        rest: Job | None = job
        while rest:
            run = self.run(rest)
            whole.stages += run.stages
            whole.libraries |= run.libraries
            whole.noise.extend(run.noise)
            rest = _what_is_left(rest, run)
        return whole


def _what_is_left(job: Job, run: Transcript) -> Job | None:
    failure, root = run.failure, job.packages[0].module
    if failure is None or failure.hung:
        return None
    job = replace(job, skip=[*job.skip, *((stage.module, stage.stage) for stage in run.stages)])
    if failure.module != root:
        done = {stage.module for stage in run.stages} - {root}
        if failure.on_gpu:  # It may still work on the other GPUs.
            done.remove(failure.module)
        packages = [each for each in job.packages if each.module not in done]
        return replace(job, packages=packages) if len(packages) > 1 else None
    if failure.on_gpu:
        return replace(job, skip=[*job.skip, *((p.module, failure.stage) for p in job.packages)])
    if failure.stage == "devices" and len(job.packages) > 1:
        return replace(job, device=None)
    return None
