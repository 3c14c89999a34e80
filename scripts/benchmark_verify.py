#!/usr/bin/env python3
"""Time `gpufix verify --quick` on torch with other GPU packages, beside torch's `collect_env`.

It adds packages to hard-linked copies of the CUDA torch that scripts/test-real.sh leaves in
.venv-real, and fails if a target is missed.
"""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

KEPT = Path(__file__).resolve().parents[1] / ".venv-real"
ROUNDS = 5
MEMORY_LIMIT_MIB = 200
#: What is added to torch -> the share of collect_env's time that `verify --quick` may take.
STACKS = {
    "xformers==0.0.35 onnxruntime-gpu==1.32.0 bitsandbytes==0.50.2": 0.25,
    "tensorflow==2.21.0": 1.0,
}


def measure(argv: Sequence[object], shows: str) -> tuple[float, float, float]:
    """Wall seconds; CPU seconds, with its children's; and peak MiB."""
    started = time.perf_counter()
    child = subprocess.Popen(
        list(map(str, argv)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    output = child.stdout.read() if child.stdout else ""
    usage = os.wait4(child.pid, 0)[2]
    if shows not in output:  # A quick failure must not be taken for speed.
        raise SystemExit(f"{argv} did not do its job:\n{output}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare(python: Path, stack: str, limit: float) -> bool:
    """Print the medians of both commands on one environment. Return whether the targets are met."""
    verify = [sys.executable, "-m", "gpufix", "verify", "--quick", "--python", python]
    verify += ["--gpu", "A100", "--driver", "580.95.05"]
    last = stack.split()[-1].partition("=")[0]
    ours, theirs = [], []
    for _ in range(ROUNDS + 1):  # They take turns, and the first round only warms up.
        ours.append(measure(verify, f"PASS kernels: {last}"))
        theirs.append(measure([python, "-m", "torch.utils.collect_env"], "PyTorch version"))
    wall, cpu, peak = map(statistics.median, zip(*ours[1:]))
    their_wall, their_cpu, _ = map(statistics.median, zip(*theirs[1:]))
    sys.stdout.write(
        f"| torch, {stack} | {wall:.2f} | {cpu:.2f} | {peak:.0f} | {their_wall:.2f} | "
        f"{their_cpu:.2f} | {cpu / their_cpu:.2f} |\n"
    )
    return bool(cpu <= limit * their_cpu and peak < MEMORY_LIMIT_MIB)


def main() -> None:
    """Print a row for each stack."""
    heads = ["Stack", "Wall, s", "CPU, s", "Peak, MiB", "collect_env's wall", "Its CPU", "Share"]
    sys.stdout.write(f"| {' | '.join(heads)} |\n{'| --- ' * len(heads)}|\n")
    folder, met = KEPT / "benchmark-verify", []
    for stack, limit in STACKS.items():
        try:
            subprocess.run(["cp", "-al", KEPT / "cuda-torch", folder], check=True)
            python = folder / "bin/python"
            install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", str(python)]
            subprocess.run([*install, *stack.split()], check=True)
            met.append(compare(python, stack, limit))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
