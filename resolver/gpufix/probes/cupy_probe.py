"""Computations for CuPy, which has no CPU path."""

from __future__ import annotations

import os
from typing import Any

from . import answers
from .answers import Result

# A kernel from the cache on disk would hide a compiler that no longer works.
os.environ["CUPY_CACHE_IN_MEMORY"] = "1"


def find_gpus(cupy: Any, kind: str) -> dict[str, Any]:
    """The GPUs that CuPy offers."""
    try:
        return {"gpus": [f"cuda:{index}" for index in range(cupy.cuda.runtime.getDeviceCount())]}
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return {"gpus": [], "reason": f"CUDARuntimeError: {error}"}


def squares(cupy: Any, device: str) -> Result | None:
    """A sum of squares, which NVRTC compiles against CUDA's headers."""
    if device == "cpu":
        return None
    with cupy.cuda.Device(int(device.partition(":")[2])):
        got = float((cupy.arange(8, dtype="float32") ** 2).sum())
    return Result(got, 140, has_own_kernels=False)


def matmul(cupy: Any, device: str) -> Result | None:
    """A matrix product, which reaches cuBLAS."""
    if device == "cpu":
        return None
    with cupy.cuda.Device(int(device.partition(":")[2])):
        got = cupy.array(answers.LEFT, "float32") @ cupy.array(answers.RIGHT, "float32")
        return Result(
            got.get(), answers.product(answers.LEFT, answers.RIGHT), has_own_kernels=False
        )


OPERATIONS = {"cupy": (squares, matmul)}
