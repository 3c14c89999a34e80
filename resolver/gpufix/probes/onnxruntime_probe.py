"""A computation for ONNX Runtime."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
import io
import os
from typing import Any

from . import answers
from .answers import OnCpu, Result

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def find_gpus(ort: Any, kind: str) -> dict[str, Any]:
    """The driver's GPUs, as ONNX Runtime lists none. It also loads CUDA, as programs must."""
    if CUDA not in ort.get_available_providers():
        raise OnCpu(f"it has only {', '.join(ort.get_available_providers())}")
    if importlib.util.find_spec("torch"):
        with contextlib.suppress(Exception):  # torch is judged by itself.
            importlib.import_module("torch")
    if hasattr(ort, "preload_dlls"):
        with contextlib.redirect_stdout(io.StringIO()):
            ort.preload_dlls()
    driver, count = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"), ctypes.c_int()
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return {"gpus": [f"cuda:{index}" for index in range(count.value)]}


def _field(number: int, value: int | bytes) -> bytes:
    """One protobuf field. Every number and length here is below 128, and so takes one byte."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


def _model() -> bytes:
    """The ONNX model `y = Conv(x, w) ** 2`. The onnx package, which writes these, is seldom there.

    The convolution only calls cuDNN. The product is a kernel of ONNX Runtime's own, and cannot be
    fused into it.
    """

    def floats(name: bytes) -> bytes:
        return _field(1, name) + _field(2, _field(1, _field(1, 1)))

    conv = _field(1, b"x") + _field(1, b"w") + _field(2, b"c") + _field(4, b"Conv")
    square = _field(1, b"c") + _field(1, b"c") + _field(2, b"y") + _field(4, b"Mul")
    nodes = _field(1, conv) + _field(1, square)
    inputs = _field(11, floats(b"x")) + _field(11, floats(b"w"))
    graph = nodes + _field(2, b"probe") + inputs + _field(12, floats(b"y"))
    ir_version, opset = _field(1, 7), _field(8, _field(2, 13))
    return ir_version + _field(7, graph) + opset


def _session(ort: Any, provider: tuple[str, dict[str, str]]) -> Any:
    options = ort.SessionOptions()
    if provider[0] == CUDA:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        return ort.InferenceSession(_model(), options, [provider], enable_fallback=False)
    except Exception as error:
        # All that it raises of a provider that does not load is this. It has logged the cause.
        if "fallback to CPU EP has been explicitly disabled" not in str(error):
            raise
        raise OnCpu("its CUDA provider did not load") from error


def convolution(ort: Any, device: str) -> Result:
    """A model of a convolution and a product, which reach cuDNN and its own kernels."""
    index = device.partition(":")[2]
    provider = (CUDA, {"device_id": index}) if index else (CPU, {})
    with contextlib.redirect_stdout(io.StringIO()) as said:
        session = _session(ort, provider)
    session.disable_fallback()
    if provider[0] not in session.get_providers():
        raise OnCpu(f"the model was given to {session.get_providers()[0]}\n{said.getvalue()}")
    array = importlib.import_module("numpy").array
    inputs = {"x": array([answers.IMAGE], "float32"), "w": array(answers.FILTERS, "float32")}
    convolved = answers.flat(answers.convolved(answers.IMAGE, answers.FILTERS))
    return Result(session.run(None, inputs), [value * value for value in convolved])


OPERATIONS = {"onnxruntime": (convolution,)}
