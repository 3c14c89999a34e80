"""What the name of a requirement says about it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gpufix.inputs.lines import Line
from gpufix.model import Packages

#: CUDA's own wheels that are no single library, and so are not among the runtime wheels.
_TOOLKIT = re.compile(
    r"cuda-(toolkit|bindings|python)|nvidia-(cuda-(nvcc|cccl|crt|culibos)|nvvm)(-cu\d+)?"
)
#: What torch or JAX brings along, under a name that is tied to one kind of GPU.
_BROUGHT = re.compile(r"(pytorch-)?triton(-rocm|-xpu)?|jax-cuda\d+-(plugin|pjrt)")
_FILE_NAMES = re.compile(r"setup\.(py|cfg)|(environment|conda|env)[\w.-]*\.yaml|Pipfile|\w+\.lock")


def names_gpu_package(lines: Iterable[Line], known: Packages) -> bool:
    """Whether any line asks for a package of the matrices, or an application that needs one."""
    names = (line.name for line in lines if line.is_requirement)
    return any(
        known.find(name) or name in known.known or name in known.applications for name in names
    )


def is_cuda_library(name: str, known: Packages) -> bool:
    """Whether a package is one of the wheels that CUDA itself comes in."""
    return bool(known.runtime_cuda_major(name) or _TOOLKIT.fullmatch(name))


def is_brought_by_framework(name: str) -> bool:
    """Whether a framework's build installs this package, in the version that it needs."""
    return bool(_BROUGHT.fullmatch(name))


def looks_like_a_file(text: str) -> bool:
    """Whether a requirement is really a file of them. ruamel.yaml and discord.py are packages."""
    if not re.fullmatch(r"[\w./\\~: -]+", text) or "://" in text:
        return False
    path = Path(text)
    if path.suffix in (".txt", ".toml", ".yml") or _FILE_NAMES.fullmatch(path.name):
        return True
    return path.suffix in (".yaml", ".in", ".py") and os.path.isfile(path)
