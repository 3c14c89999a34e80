"""What nearly every program does first with a package, on a tiny input and on the CPU.

Many packages import beside a release that they cannot work with. Each use is a function that is
given the package's module, and keeps to calls that it has had for years.
"""

from . import keras_and_jax, language, services, tables, training, vision  # noqa: F401
from .registry import USES, run

__all__ = ["USES", "run"]
