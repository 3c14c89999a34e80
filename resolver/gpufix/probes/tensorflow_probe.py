"""Computations for TensorFlow."""

from __future__ import annotations

import math
import os
from typing import Any

from . import answers
from .answers import OnCpu, Result, Values

# Otherwise TensorFlow takes all of each GPU's memory as it starts.
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
# One missing library leaves it with no GPU, and only this makes it log which.
os.environ["TF_CPP_VMODULE"] = "dso_loader=3"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
# Otherwise a small GPU beside a large one is listed, and cannot be used.
os.environ["TF_MIN_GPU_MULTIPROCESSOR_COUNT"] = "1"


def find_gpus(tf: Any, kind: str) -> dict[str, Any]:
    """The GPUs that TensorFlow offers."""
    count = len(tf.config.list_physical_devices("GPU"))
    return {"gpus": [f"cuda:{index}" for index in range(count)]}


def _placed(tf: Any, device: str, function: Any, *inputs: Values) -> Any:
    index = device.partition(":")[2]
    name = f"GPU:{index}" if index else "CPU:0"
    tf.config.set_soft_device_placement(False)
    with tf.device(f"/{name}"):
        got = function(*(tf.constant(each, tf.float32) for each in inputs))
    if not got.device.endswith(name):
        raise OnCpu(f"its result is on {got.device}")
    return got.numpy()


def matmul(tf: Any, device: str) -> Result:
    """A matrix product, which reaches cuBLAS."""
    got = _placed(tf, device, tf.matmul, answers.LEFT, answers.RIGHT)
    return Result(got, answers.product(answers.LEFT, answers.RIGHT))


def convolution(tf: Any, device: str) -> Result:
    """A convolution, which reaches cuDNN."""

    def convolve(image: Any, filters: Any) -> Any:
        # TensorFlow keeps the channels last.
        image, filters = tf.transpose(image, [0, 2, 3, 1]), tf.transpose(filters, [2, 3, 1, 0])
        return tf.transpose(tf.nn.conv2d(image, filters, 1, "VALID"), [0, 3, 1, 2])

    got = _placed(tf, device, convolve, [answers.IMAGE], answers.FILTERS)
    return Result(got, answers.convolved(answers.IMAGE, answers.FILTERS))


def xla(tf: Any, device: str) -> Result | None:
    """A compiled power, which needs ptxas and libdevice. Keras's optimisers do the same."""
    if tuple(map(int, tf.__version__.split(".")[:2])) < (2, 11):  # Earlier ones train without XLA.
        return None
    power = tf.function(lambda values: tf.pow(1.5, values), jit_compile=True)
    got = _placed(tf, device, power, answers.LEFT)
    expected = [math.pow(1.5, value) for value in answers.flat(answers.LEFT)]
    return Result(got, expected, has_own_kernels=False)


OPERATIONS = {"tensorflow": (matmul, convolution, xla)}
