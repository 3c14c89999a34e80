"""The target interpreter, and the packages installed for it. No framework is imported."""

from gpufix.environment.distributions import InstalledDistribution, distributions
from gpufix.environment.interpreter import (
    active_python,
    inspect_interpreter,
    python_version,
)
from gpufix.environment.packages import installed_as, read_environment

__all__ = [
    "InstalledDistribution",
    "active_python",
    "distributions",
    "inspect_interpreter",
    "installed_as",
    "python_version",
    "read_environment",
]
