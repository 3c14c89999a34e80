"""One installable build of a package."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from gpufix.model.origin import is_conda_origin
from gpufix.versions import accelerator_of, cuda_of, ver


class Requirements(NamedTuple):
    """What a build requires, as its metadata would list it."""

    lines: tuple[str, ...]
    known: str
    #: Set where the build has no row of its own: the release whose row stands in.
    like: str | None = None


@dataclass(frozen=True)
class Build:
    """A release of a package, as compiled for one variant and platform and served by one origin."""

    name: str
    release: str
    #: 'cpu'; 'cu126'; 'cu12' where any level of that major will do; 'rocm7.2'; 'xpu'; or 'any'
    #: for a companion that has no GPU code of its own.
    variant: str
    #: The version that installers see: '2.14.1+cu126', '2.6.2.post120'.
    version: str
    origin: str
    platform: str
    #: '3.11', '3.14t', or '3.10+' for a wheel that serves every later Python.
    pythons: tuple[str, ...] = ()
    #: The releases of its host that a companion loads beside, as a specifier.
    torch: str | None = None
    glibc: str | None = None
    macos: str | None = None
    #: Compiled architectures. Empty where they set no limit of their own; None where unknown.
    cubin: tuple[str, ...] | None = ()
    ptx: tuple[str, ...] = ()
    archs_inferred: bool = False
    known: str = "seen"
    source: str = ""
    #: The cuDNN that it expects from the system, along with its CUDA toolkit.
    system_cudnn: str | None = None
    #: The page that lists it, under its origin's URL, if the origin has no pattern for that.
    page: str | None = None
    conda_build: str | None = None
    conda_selector: str | None = None
    conda_channels: tuple[str, ...] = ("conda-forge",)
    #: The CUDA functions that an installed extension calls. None where its files were not read.
    calls: frozenset[str] | None = None
    #: The extras that make it this build, such as jax's 'cuda12'.
    extras: tuple[str, ...] = ()
    #: For a wheel that is made for Jetson boards, the L4T releases that it runs on, as a specifier.
    l4t: str | None = None
    #: NVIDIA's libraries that it needs, and neither holds nor requires, such as 'libcublas.so.12'.
    libraries: tuple[str, ...] = ()
    #: It finds those only on the loader's path, or where torch has loaded them already.
    loader_path: bool = False
    #: Its wheel's path under its origin's URL. {python_tag} stands for a tag such as cp312.
    file: str | None = None
    #: For a release that is newer than the matrices, the release that it is taken to be like.
    like: str | None = None
    #: Set on a chosen macOS build that can use the GPU there. Its variant is still 'cpu'.
    uses_mps: bool = False
    #: Set on a chosen build that is one file for every variant. Its variant is then its host's.
    follows_host: bool = False
    #: The CUDA level that its PTX is written for, which a driver must reach to compile it.
    ptx_cuda: str | None = None

    @property
    def cuda(self) -> str | None:
        """The CUDA level that it was built with, such as '12.6'. None for any other build."""
        return cuda_of(self.variant)

    @property
    def cuda_major(self) -> int | None:
        """12 for a build for CUDA 12.6. None for one that is not for CUDA."""
        return ver(level).major if (level := self.cuda) else None

    @property
    def accelerator(self) -> str | None:
        """'cuda', 'rocm', 'xpu' or 'mps'; 'cpu' if it has no GPU code; None if unknown."""
        return "mps" if self.uses_mps else accelerator_of(self.variant)

    @property
    def is_gpu(self) -> bool:
        """Whether it is known to be built for some maker's GPUs."""
        return accelerator_of(self.variant) not in (None, "cpu")

    @property
    def is_conda(self) -> bool:
        """Whether it is a conda package, and not a wheel."""
        return is_conda_origin(self.origin)

    @property
    def label(self) -> str:
        """Its name and version, with the variant where the version does not say it."""
        if (self.origin, self.version) == ("source", "0"):  # Only its build will tell.
            return f"{self.name} ({self.variant})"
        if ver(self.version).local or self.variant == "any" or self.follows_host:
            return f"{self.name} {self.version}"
        return f"{self.name} {self.version} ({'mps' if self.uses_mps else self.variant})"

    def has_python(self, python: str) -> bool:
        """Whether there is a file of it for this Python, such as '3.12' or '3.14t'."""
        floors = [text[:-1] for text in self.pythons if text.endswith("+")]
        return python in self.pythons or any(ver(python.rstrip("t")) >= ver(f) for f in floors)

    def to_json(self) -> dict[str, Any]:
        """The package object of the commands' JSON."""
        return {
            "name": self.name,
            "release": self.release,
            "variant": "cpu" if self.variant == "any" else self.variant,
            "version": self.version,
            "origin": self.origin,
            "known": self.known,
            "accelerator": self.accelerator,
        }
