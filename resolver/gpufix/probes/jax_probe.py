"""Computations for JAX."""

from __future__ import annotations

import importlib
import os
from typing import Any

from . import answers
from .answers import OnCpu, Result, Values

# Otherwise JAX takes three quarters of each GPU's memory as it starts.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "float32"
# A list that leaves the CPU out forbids falling back on it. The first stage computes there.
_PLATFORMS = os.environ.get("JAX_PLATFORMS")
if _PLATFORMS and "cpu" not in _PLATFORMS.split(","):
    os.environ["JAX_PLATFORMS"] = f"{_PLATFORMS},cpu"


def find_gpus(jax: Any, kind: str) -> dict[str, Any]:
    """The GPUs that JAX offers. Asked for them by name, it does not fall back on the CPU."""
    try:
        return {"gpus": [f"cuda:{index}" for index in range(len(jax.devices("gpu")))]}
    except RuntimeError as error:
        return {"gpus": [], "reason": f"RuntimeError: {error}"}


def _jitted(jax: Any, device: str, function: Any, *inputs: Values) -> Any:
    index = device.partition(":")[2]
    target = jax.devices("gpu")[int(index)] if index else jax.devices("cpu")[0]
    numpy = importlib.import_module("numpy")
    arrays = [jax.device_put(numpy.array(each, "float32"), target) for each in inputs]
    got = jax.jit(function)(*arrays).block_until_ready()
    if got.devices() != {target}:
        raise OnCpu(f"its result is on {got.devices()}")
    return got


def matmul(jax: Any, device: str) -> Result:
    """A compiled matrix product, which reaches XLA's compiler and cuBLAS."""
    got = _jitted(jax, device, jax.numpy.matmul, answers.LEFT, answers.RIGHT)
    return Result(got, answers.product(answers.LEFT, answers.RIGHT), has_own_kernels=False)


def convolution(jax: Any, device: str) -> Result:
    """A compiled convolution, which reaches cuDNN."""

    def convolve(image: Any, filters: Any) -> Any:
        return jax.lax.conv(image, filters, (1, 1), "VALID")

    got = _jitted(jax, device, convolve, [answers.IMAGE], answers.FILTERS)
    return Result(got, answers.convolved(answers.IMAGE, answers.FILTERS), has_own_kernels=False)


OPERATIONS = {"jax": (matmul, convolution)}
