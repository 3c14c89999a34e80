"""First uses of TensorFlow, JAX and the packages that are built on them."""

from __future__ import annotations

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .registry import first_use


@first_use("tensorflow", "2.9 to 2.22", "running a layer of its Keras")
def _run_keras(tensorflow: Any) -> None:
    has_keras_3 = int(tensorflow.__version__.split(".")[1]) >= 16
    if has_keras_3 and find_spec("optree"):
        import_module("optree")  # Keras would call it absent, whatever its error was.
    with tensorflow.device("CPU"):
        import_module("tensorflow.keras.layers").Dense(1)(tensorflow.ones((1, 1)))


@first_use("jax", "0.4.18 to 0.10", "inverting a matrix with jax.scipy")
def _invert(jax: Any) -> None:
    import_module("jax.scipy.linalg").inv(jax.numpy.eye(2))


@first_use("flax", "0.7.5 to 0.12", "making a layer")
def _make_layer(flax: Any) -> None:
    jax = import_module("jax")
    import_module("flax.linen").Dense(1).init(jax.random.PRNGKey(0), jax.numpy.ones(1))


@first_use("haiku", "0.0.11 to 0.0.17", "making a layer", beside="jax")
def _transform(haiku: Any) -> None:
    jax = import_module("jax")
    haiku.transform(lambda row: haiku.Linear(1)(row)).init(jax.random.PRNGKey(0), jax.numpy.ones(1))


@first_use("optax", "0.1.7 to 0.2", "a step of Adam")
def _optimise(optax: Any) -> None:
    weights, adam = import_module("jax").numpy.ones(1), optax.adam(0.1)
    adam.update(weights, adam.init(weights))


@first_use("tensorflow_probability", "0.16 to 0.25", "making a distribution", "tensorflow", "jax")
def _distribute(tensorflow_probability: Any) -> None:
    tensorflow_probability.distributions.Normal(0.0, 1.0)


@first_use("orbax.checkpoint", "0.5 to 0.12", "saving and restoring an array", without="flax")
def _save_array(orbax: Any) -> None:
    checkpointer, folder = orbax.PyTreeCheckpointer(), os.path.abspath("checkpoint")
    checkpointer.save(folder, {"weights": import_module("jax").numpy.ones(1)})
    checkpointer.restore(folder)
