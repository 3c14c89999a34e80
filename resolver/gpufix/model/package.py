"""The packages that gpufix knows, and how they depend on each other's binaries."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpufix.model.limit import Limit
from gpufix.model.meaning import Meaning
from gpufix.model.origin import Origin
from gpufix.versions import matches, parsed_requirement, ver

#: The CUDA majors that NVIDIA has wheels for, the newest first.
CUDA_MAJORS = (13, 12, 11)
#: The first CUDA major for which NVIDIA has wheels, and the first whose wheels share one folder.
_FIRST_WITH_WHEELS = 11
_FIRST_IN_ONE_FOLDER = 13


class VersionTag(NamedTuple):
    """What a version such as 2.1.2+pt28cu126 says of its build."""

    variant: str | None = None
    #: The minor release of the host that it was built for.
    host: str | None = None


class RuntimeWheel(NamedTuple):
    """Where one of NVIDIA's libraries comes from."""

    library: str
    requirement: str
    #: Where the library is then, under site-packages.
    folder: str


class Package(NamedTuple):
    """A row of packages.toml: a package that gpufix chooses a build for."""

    name: str
    module: str
    conda: str
    #: The framework whose ABI it is built for. None for a framework.
    host: str | None = None
    #: 'pin' if each release declares its host's, and is built beside it by the same vendor;
    #: 'minor' if there is a build of each release for each minor release of the host.
    host_match: str | None = None
    #: How much of the host's runtime level, such as CUDA 12.6, must be its own: 'major' or 'minor'.
    runtime_match: str = "major"
    #: The first release for which the major is enough, though `runtime_match` is 'minor'.
    major_match_from: str | None = None
    #: The name of a set of packages that install the same files, as the two Paddles do.
    provides: str | None = None
    #: What it has builds for, such as 'cpu' or 'cuda'. Empty if that is not limited.
    accelerators: tuple[str, ...] = ()
    #: Finds the groups `variant` or `cuda`, and `host`, in a version. Numbers may lack their dot.
    version_pattern: str = r"\+(?P<variant>cpu|cu\d{2,3}|rocm[\d.]*|xpu)(?![a-z\d])"
    aliases: tuple[str, ...] = ()
    implies: tuple[str, ...] = ()
    conda_holds: tuple[str, ...] = ()
    #: Debian's packages that it needs and a slim image lacks.
    apt: tuple[str, ...] = ()
    #: Patterns under its module folder: the libraries that its import loads, and those that hold
    #: its kernels, if they are others.
    binaries: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    #: Its CPU build does nearly all that its GPU build does, on GPU tensors too.
    gpu_optional: bool = False
    #: On a GPU that it has no kernels for, it computes zeros and raises nothing.
    silent_without_kernels: bool = False
    #: The probe that makes it compute: 'torch' stands for probes/torch_probe.py.
    probe: str | None = None
    #: Its rows are all that there is: a release beyond them is refused, and not assumed.
    closed: bool = False
    #: PyPI has only its source.
    source_only: bool = False
    #: The packages, one for each CUDA major, that its name is taken to ask for.
    means: tuple[str, ...] = ()
    #: The packages, one of which it needs in order to use a GPU.
    plugins: tuple[str, ...] = ()
    #: The package that holds its `kernels`, if that is another. {cuda} is the CUDA major.
    kernels_in: str | None = None
    #: It holds cuDNN's front library, which finds the rest only on the loader's path.
    own_cudnn: bool = False
    #: PyPI has its source, which compiles for the CPU unless this setting is made.
    cuda_setting: str | None = None

    @property
    def framework(self) -> str:
        """The name of the family that it is chosen with, such as 'torch' or 'paddle'."""
        return self.host or self.provides or self.name

    @property
    def is_framework(self) -> bool:
        """Whether an environment is chosen around its build, as it is around torch's."""
        return self.closed and self.host is None

    @property
    def computes_alone(self) -> bool:
        """Whether programs compute with it, and it has no host, as is true of torch and of JAX."""
        return self.host is None and self.probe is not None

    @property
    def is_in_step(self) -> bool:
        """Whether it is a framework, or is built anew for each of a framework's releases."""
        return self.is_framework or self.host_match is not None

    @property
    def is_compiled(self) -> bool:
        """Whether PyPI has no wheel of it, so that an installer must never be left to fetch it."""
        return self.is_extension or (self.source_only and not self.means)

    @property
    def is_library(self) -> bool:
        """Whether it is released in step with its host, as torchvision is."""
        return self.host_match == "pin"

    @property
    def is_extension(self) -> bool:
        """Whether it is compiled anew for each minor release of its host, as torch-scatter is."""
        return self.host_match == "minor"

    @property
    def gpu_only(self) -> bool:
        """Whether it has no CPU build."""
        return bool(self.accelerators) and "cpu" not in self.accelerators

    def runtime_digits(self, release: str) -> int:
        """How many numbers of its host's runtime level, such as CUDA 12.6, must be its own."""
        is_relaxed = self.major_match_from and ver(release) >= ver(self.major_match_from)
        return 2 if self.runtime_match == "minor" and not is_relaxed else 1

    def tag_of(self, version: str) -> VersionTag:
        """The variant and the host that one of its versions names, where it does."""
        found = re.search(self.version_pattern, version)
        groups = found.groupdict() if found else {}
        variant, host = groups.get("variant"), groups.get("host")
        if cuda := groups.get("cuda"):
            variant = "cu" + cuda.replace(".", "")
        if host and "." not in host:
            host = f"{host[0]}.{host[1:]}"
        return VersionTag(variant, host)


class Ceiling(NamedTuple):
    """A limit that a package has on another, and that its metadata does not state."""

    #: Each package that must be there, with its releases. The first is the one that breaks.
    when: Mapping[str, str]
    #: What it should have declared, such as 'torch<2.16'.
    requirement: str
    #: What happens where that is not met.
    reason: str
    #: The systems on which it holds. Empty for all.
    os: tuple[str, ...] = ()

    @property
    def package(self) -> str:
        """The package that breaks."""
        return next(iter(self.when))

    @property
    def name(self) -> str:
        """The package that it limits."""
        return parsed_requirement(self.requirement).name

    @property
    def earlier(self) -> str | None:
        """The releases that are free of it, where it began with one release and has stayed."""
        since = re.fullmatch(r">=([^,]+)", self.when[self.package])
        return f"<{since[1]}" if since else None

    def summary(self, label: str) -> str:
        """The sentence for a finding about the package, which `label` names."""
        other = "a newer" if "<" in self.requirement else "an older"
        return f"{label} needs {self.requirement}: with {other} one, {self.reason}"

    def limit(self, release: str | None) -> Limit:
        """The same, as a limit of that release of the package."""
        specifier = str(parsed_requirement(self.requirement).specifier)
        return Limit(self.package, release, self.name, specifier)

    def holds_for(self, versions: Mapping[str, str]) -> bool:
        """Whether an environment that has these versions is subject to it."""
        return all(n in versions and matches(own, versions[n]) for n, own in self.when.items())

    def is_broken_by(self, version: str, versions: Mapping[str, str]) -> bool:
        """Whether that version of the limited package fails in an environment with `versions`."""
        release, specifier = ver(version), parsed_requirement(self.requirement).specifier
        # A pre-release of the very release at the limit may be on either side of it.
        limits = [ver(each.version.removesuffix(".*")) for each in specifier]
        if release.is_prerelease and ver(release.base_version) in limits:
            return False
        return not self.limit(None).allows(release.base_version) and self.holds_for(versions)

    def is_exceeded(self, torch_version: str, versions: Mapping[str, str]) -> bool:
        """Whether that torch breaks the package, in an environment that has these versions."""
        return self.name == "torch" and self.is_broken_by(torch_version, versions)


@dataclass(frozen=True)
class Packages:
    """Every name that gpufix knows."""

    known: Mapping[str, Package]
    applications: Mapping[str, tuple[str, ...]]
    #: One of NVIDIA's wheels, less its CUDA suffix -> the library that it is for.
    runtime_wheels: Mapping[str, str]
    #: The most preferred first.
    origins: Mapping[str, Origin]
    #: The runtime wheels that keep their suffix and their folder from CUDA 13 on.
    shared_across_majors: tuple[str, ...] = ()
    ceilings: tuple[Ceiling, ...] = ()
    meanings: tuple[Meaning, ...] = ()
    #: The packages whose versions are those of CUDA; and of those, CUDA's bindings for Python.
    versioned_as_cuda: tuple[str, ...] = ()
    cuda_bindings: tuple[str, ...] = ()

    def get(self, name: str) -> Package:
        """A package. One that has no table is taken as an extension of torch, to be compiled."""
        return self.known.get(name) or Package(name, name, name, "torch", source_only=True)

    def ceilings_on(self, os: str) -> list[Ceiling]:
        """The ceilings that hold on an operating system."""
        return [each for each in self.ceilings if not each.os or os in each.os]

    def twins(self, name: str) -> list[str]:
        """The other packages that install the same files as this one."""
        provides = self.known[name].provides if name in self.known else None
        same = (p.name for p in self.known.values() if provides and p.provides == provides)
        return [other for other in same if other != name]

    @cached_property
    def frameworks(self) -> list[str]:
        """The names of the frameworks' families, torch first."""
        return list(self._roots)

    @cached_property
    def _roots(self) -> dict[str, list[str]]:
        roots: dict[str, list[str]] = {}
        for package in self.known.values():
            if package.is_framework:
                roots.setdefault(package.framework, []).append(package.name)
        return roots

    def find(self, name: str) -> Package | None:
        """Look up a framework or a companion, by its normalised name or an alias."""
        in_step = (package for package in self.known.values() if package.is_in_step)
        return next((each for each in in_step if name in (each.name, *each.aliases)), None)

    def roots(self, framework: str) -> list[str]:
        """The framework's own packages: torch, or Paddle's two."""
        return self._roots.get(framework, [])

    def neutral_name(self, name: str) -> str:
        """The name that asks for a package without asking for a GPU."""
        package = self.get(name)
        return self.roots(package.framework)[0] if package.is_framework else name

    def companions(self, framework: str) -> list[str]:
        """The packages that are built anew for each release of this framework."""
        return [p.name for p in self.known.values() if p.host == framework and p.host_match]

    def runtime_library(self, name: str) -> str | None:
        """'nvidia-cudnn-cu12' -> 'libcudnn'. None for any other package."""
        return self.runtime_wheels.get(name) or self.runtime_wheels.get(name.rpartition("-cu")[0])

    def runtime_cuda_major(self, name: str) -> int | None:
        """The CUDA major of one of NVIDIA's runtime wheels; None for any other package."""
        if name in self.runtime_wheels:
            return 13
        base, _, major = name.rpartition("-cu")
        return int(major) if base in self.runtime_wheels and major.isdigit() else None

    def cuda_major_of(self, name: str) -> int | None:
        """The CUDA major that any package is tied to by its name, as cupy-cuda12x is."""
        found = re.search(r"-cu(?:da)?(1\d)[\dx]?(?:-|$)", name)
        return int(found[1]) if found else self.runtime_cuda_major(name)

    def runtime_wheel(self, library: str, cuda_major: int, os: str) -> RuntimeWheel | None:
        """The wheel that has a library such as 'libcublas.so.12'. None if NVIDIA has none."""
        stem, _, version = library.partition(".so.")
        holders = {held: wheel for wheel, held in self.runtime_wheels.items()}
        # cuBLASLt comes with cuBLAS.
        name = holders.get(stem) or holders.get(stem.removesuffix("Lt"))
        if not name or not version or cuda_major < _FIRST_WITH_WHEELS:
            return None
        if cuda_major < _FIRST_IN_ONE_FOLDER or name in self.shared_across_majors:
            folder = name.removeprefix("nvidia-").replace("-", "_")
            folder += "/bin" if os == "windows" else "/lib"
            name += f"-cu{cuda_major}"
        else:
            folder = f"cu{cuda_major}/" + ("bin/x86_64" if os == "windows" else "lib")
        # Each wheel's major is that of its library.
        major = int(version.partition(".")[0])
        return RuntimeWheel(library, f"{name}>={major},<{major + 1}", f"nvidia/{folder}")

    def shares_files(self, one: str, other: str) -> bool:
        """Whether two runtime wheels, of different CUDA majors, overwrite each other."""
        library = self.runtime_library(one)
        if not library or library != self.runtime_library(other) or one == other:
            return False
        majors = [self.runtime_cuda_major(name) or 0 for name in (one, other)]
        is_shared = one.rpartition("-cu")[0] in self.shared_across_majors
        return is_shared or max(majors) < _FIRST_IN_ONE_FOLDER

    def shared_wheels(self, cuda_major: int | None) -> list[str]:
        """NVIDIA's wheels for other CUDA majors that share files with this one's."""
        return self._shared_wheels.get(cuda_major or 0, [])

    @cached_property
    def _shared_wheels(self) -> dict[int, list[str]]:
        names = [(base, f"{base}-cu{m}") for base in self.runtime_wheels for m in CUDA_MAJORS]
        return {
            major: [name for base, name in names if self.shares_files(name, f"{base}-cu{major}")]
            for major in CUDA_MAJORS
        }

    def wheels_beyond(self, cuda_major: int) -> list[str]:
        """The wheels of the CUDA runtime and of cuBLAS that are for a later major."""
        vital = (n for n, held in self.runtime_wheels.items() if held in ("libcudart", "libcublas"))
        names = (name for base in vital for name in (base, *(f"{base}-cu{m}" for m in CUDA_MAJORS)))
        return [name for name in names if (self.runtime_cuda_major(name) or 0) > cuda_major]
