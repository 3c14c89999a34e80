"""Choose, verify and repair the builds of torch, Paddle and their kind for your GPU."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpufix.api.detection import detect
    from gpufix.api.explanation import explain
    from gpufix.api.resolution import resolve
    from gpufix.api.verification import verify
    from gpufix.errors import GpufixError, InputError, MatrixError, ResolveError
    from gpufix.model import (
        Build,
        Command,
        Finding,
        Gpu,
        Loser,
        Machine,
        Plan,
        PlannedEnvironment,
        Verification,
    )
    from gpufix.model.diagnosis import Explanation

__version__ = "0.3.0"

__all__ = [
    "Build",
    "Command",
    "Explanation",
    "Finding",
    "Gpu",
    "GpufixError",
    "InputError",
    "Loser",
    "Machine",
    "MatrixError",
    "Plan",
    "PlannedEnvironment",
    "ResolveError",
    "Verification",
    "__version__",
    "detect",
    "explain",
    "resolve",
    "verify",
]

#: The names that are neither errors nor in `gpufix.model` itself.
_HOMES = {
    "Explanation": "model.diagnosis",
    "detect": "api.detection",
    "explain": "api.explanation",
    "resolve": "api.resolution",
    "verify": "api.verification",
}


def __getattr__(name: str) -> object:
    """Names load on first use, so that a command pays only for what it runs."""
    if name not in __all__:
        raise AttributeError(f"module 'gpufix' has no attribute {name!r}")
    module = _HOMES.get(name, "errors" if name.endswith("Error") else "model")
    return getattr(import_module(f"gpufix.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
