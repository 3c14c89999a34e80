"""A name that people ask for, and the package that it stands for on some machines."""

from __future__ import annotations

from typing import NamedTuple


class Meaning(NamedTuple):
    """A `[[meaning]]` of packages.toml. Of those that hold for a name, the first counts."""

    names: tuple[str, ...]
    #: A package, perhaps with extras. {name} is the name that was asked for.
    means: str
    os: tuple[str, ...] = ()
    #: It holds only where NVIDIA's driver and GPUs run this CUDA major.
    cuda: int | None = None
    #: The releases that there are under that name.
    release: str = ""
