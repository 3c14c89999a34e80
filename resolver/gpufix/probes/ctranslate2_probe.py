"""A computation for CTranslate2."""

from __future__ import annotations

import importlib
import math
import tempfile
from typing import Any

from . import answers
from .answers import OnCpu, Result, Values, grid

WIDTH = 16
TOKENS = ["<unk>", "<s>", "</s>", "a"]
EMBEDDINGS = grid(len(TOKENS), WIDTH)
FIRST, SECOND = grid(WIDTH, WIDTH, seed=2), grid(WIDTH, WIDTH, seed=3)


def find_gpus(ct2: Any, kind: str) -> dict[str, Any]:
    """The GPUs that CTranslate2 offers. Counting them does not load cuBLAS."""
    return {"gpus": [f"cuda:{index}" for index in range(ct2.get_cuda_device_count())]}


def _save_model(ct2: Any, folder: str) -> None:
    """An encoder of one layer, whose attention adds nothing, so that its output is simple."""
    numpy = importlib.import_module("numpy")
    encoder = ct2.specs.TransformerEncoderSpec(1, 1)
    layer = encoder.layer[0]
    encoder.scale_embeddings = False
    encoder.embeddings[0].weight = numpy.array(EMBEDDINGS, "float32")
    encoder.position_encodings.encodings = numpy.zeros((len(TOKENS), WIDTH), "float32")
    for norm in (encoder.layer_norm, layer.self_attention.layer_norm, layer.ffn.layer_norm):
        norm.gamma, norm.beta = numpy.ones(WIDTH, "float32"), numpy.zeros(WIDTH, "float32")
    layer.self_attention.linear[0].weight = numpy.zeros((3 * WIDTH, WIDTH), "float32")
    layer.self_attention.linear[1].weight = numpy.zeros((WIDTH, WIDTH), "float32")
    layer.ffn.linear_0.weight = numpy.array(answers.transposed(FIRST), "float32")
    layer.ffn.linear_1.weight = numpy.array(answers.transposed(SECOND), "float32")
    model = ct2.specs.TransformerEncoderModelSpec(encoder)
    model.register_vocabulary(TOKENS)
    model.validate()
    model.save(folder)


def _normalised(rows: Values) -> Values:
    result = []
    for row in rows:
        centred = [value - sum(row) / WIDTH for value in row]
        deviation = math.sqrt(sum(value * value for value in centred) / WIDTH)
        result.append([value / deviation for value in centred])
    return result


def _expected() -> Values:
    hidden = answers.product(_normalised(EMBEDDINGS), FIRST)
    added = answers.product([[max(value, 0) for value in row] for row in hidden], SECOND)
    return _normalised([[a + b for a, b in zip(*rows)] for rows in zip(EMBEDDINGS, added)])


def encoding(ct2: Any, device: str) -> Result | None:
    """One batch through a tiny transformer, which reaches cuBLAS."""
    if not hasattr(ct2, "Encoder"):  # It came with 3.15.
        return None
    kind, _, index = device.partition(":")
    with tempfile.TemporaryDirectory() as folder:
        _save_model(ct2, folder)
        model = ct2.Encoder(folder, kind, device_index=int(index or 0), compute_type="float32")
    output = model.forward_batch([TOKENS]).last_hidden_state
    if output.device != kind:
        raise OnCpu(f"its result is on {output.device}")
    if index and not hasattr(output, "to_device"):  # Before 4.0, only its shape can be fetched.
        return Result(list(output.shape), [1, len(TOKENS), WIDTH])
    if index:
        output = output.to_device(ct2.Device.cpu)
    return Result(importlib.import_module("numpy").array(output), _expected(), 1e-2)


OPERATIONS = {"ctranslate2": (encoding,)}
