"""Computations for the torch extensions that language models use.

They work in half precision, on a GPU. Only bitsandbytes has a CPU path.
"""

from __future__ import annotations

import importlib
import importlib.util
import math
from typing import Any

from . import answers
from .answers import OnCpu, Result, grid
from .torch_probe import select, tensor

HALF_PRECISION = 2e-2
POSITIONS, WIDTH = 64, 64


def _attend(function: Any, device: str) -> Result:
    select(device)
    inputs = [grid(POSITIONS, WIDTH, seed=seed) for seed in (1, 2, 3)]
    inputs[0] = [[value / 8 for value in row] for row in inputs[0]]  # Or one key takes it all.
    tensors = [tensor(each, device, "float16").reshape(1, POSITIONS, 1, WIDTH) for each in inputs]
    return Result(function(*tensors).float(), answers.attention(*inputs), HALF_PRECISION)


def attention(xformers: Any, device: str) -> Result | None:
    """xformers' memory-efficient attention."""
    if device == "cpu":
        return None
    return _attend(importlib.import_module("xformers.ops").memory_efficient_attention, device)


def flash_attention(flash_attn: Any, device: str) -> Result | None:
    """FlashAttention's forward pass."""
    if device == "cpu":
        return None
    return _attend(flash_attn.flash_attn_func, device)


def quantisation(bnb: Any, device: str) -> Result | None:
    """A round trip through bitsandbytes' 4-bit format."""
    if device == "cpu" and not hasattr(bnb, "_ops"):  # Its CPU path came with 0.46.
        return None
    library = importlib.import_module("bitsandbytes.cextension").lib
    # A library that fails to load is only logged.
    if device.startswith("cuda") and not (library and getattr(library, "compiled_with_cuda", True)):
        raise OnCpu("it loaded none of its GPU libraries")
    select(device)
    values = grid(16, 64)
    packed, state = bnb.functional.quantize_4bit(
        tensor(values, device, "float16"), quant_type="nf4"
    )
    got = bnb.functional.dequantize_4bit(packed, state, quant_type="nf4")
    if got.device != packed.device or not device.startswith(got.device.type):
        raise OnCpu(f"its result is on {got.device}")
    return Result(got.float(), values, 0.16)  # Half the widest gap between NF4's 16 levels.


def rms_norm(vllm: Any, device: str) -> Result | None:
    """One of vLLM's own kernels. It needs no model."""
    if device == "cpu" or not _has_module("vllm.platforms"):  # That came with 0.5.1.
        return None
    platform = importlib.import_module("vllm.platforms").current_platform
    if not (platform.is_cuda() or platform.is_rocm()):
        raise OnCpu(f"it chose the platform {type(platform).__name__}")
    select(device)
    rows, weights = grid(8, WIDTH), grid(WIDTH, seed=2)
    values = tensor(rows, device, "float16")
    got = values.new_zeros(values.shape)
    operations = importlib.import_module("vllm._custom_ops")
    operations.rms_norm(got, values, tensor(weights, device, "float16"), 1e-6)
    expected = []
    for row in rows:
        root_mean_square = math.sqrt(sum(value * value for value in row) / WIDTH)
        expected.append([v * weight / root_mean_square for v, weight in zip(row, weights)])
    return Result(got.float(), expected, HALF_PRECISION)


def vllm_attention(vllm: Any, device: str) -> Result | None:
    """vLLM's copy of FlashAttention 2, which has its own library and its own architectures."""
    if device == "cpu" or not _has_module("vllm.vllm_flash_attn._vllm_fa2_C"):
        return None
    torch = importlib.import_module("torch")
    # vLLM takes another backend before Ampere, and first tries others on Hopper and on B200.
    if torch.cuda.get_device_capability(device)[0] not in (8, 12):
        return None
    interface = importlib.import_module("vllm.vllm_flash_attn.flash_attn_interface")
    ends = tensor([0, POSITIONS], device, "int32")

    def attend(queries: Any, keys: Any, values: Any) -> Any:
        return interface.flash_attn_varlen_func(
            queries[0],
            keys[0],
            values[0],
            max_seqlen_q=POSITIONS,
            cu_seqlens_q=ends,
            max_seqlen_k=POSITIONS,
            cu_seqlens_k=ends,
        )

    return _attend(attend, device)


def _has_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # Its parent is not there either.
        return False


OPERATIONS = {
    "xformers": (attention,),
    "flash_attn": (flash_attention,),
    "bitsandbytes": (quantisation,),
    "vllm": (rms_norm, vllm_attention),
}
