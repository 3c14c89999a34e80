"""What is known of NVIDIA's drivers and GPU generations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpufix.model.machine import Gpu
from gpufix.versions import ver


class Capability(NamedTuple):
    """What is known of the GPUs of one compute capability."""

    generation: str
    first_toolkit: str
    last_toolkit: str | None = None
    last_driver_branch: str | None = None
    #: Tegra runs only code compiled for exactly this capability...
    tegra: bool = False
    #: ...until this CUDA level, if there is one.
    plain_code_from: str | None = None
    same_as: str | None = None
    soc: str | None = None
    names: tuple[str, ...] = ()
    vgpu: tuple[str, ...] = ()
    pci_ids: tuple[str, ...] = ()
    #: The models that come only with an Arm processor, as every Tegra does.
    arm_only: tuple[str, ...] = ()

    def targeted_by(self, cuda: str) -> bool:
        """Whether this CUDA level can compile for it."""
        return ver(self.first_toolkit) <= ver(cuda) <= ver(self.last_toolkit or cuda)


class Hardware(NamedTuple):
    """NVIDIA's GPUs and drivers, and which CUDA levels they run."""

    capabilities: Mapping[str, Capability]
    #: CUDA major, or exact level, -> operating system -> the oldest driver that runs it.
    floors: Mapping[str, Mapping[str, str]]
    #: CUDA level -> operating system -> the driver that it shipped with.
    toolkits: Mapping[str, Mapping[str, str]]
    #: Driver branch -> its highest CUDA level.
    branches: Mapping[str, str]

    def rows_of(self, gpus: Iterable[Gpu]) -> list[Capability]:
        """Return the rows of those GPUs whose capability is known."""
        rows = (self.capabilities.get(gpu.compute_capability or "") for gpu in gpus)
        return [row for row in rows if row]

    def is_dropped_by(self, gpu: Gpu, cuda_major: int) -> bool:
        """Whether that CUDA no longer compiles for a GPU."""
        lasts = (row.last_toolkit for row in self.rows_of([gpu]))
        return any(last and ver(last).major < cuda_major for last in lasts)

    def has_arm_host(self, gpu: Gpu) -> bool:
        """Whether a GPU comes only with an Arm processor."""
        words = set((gpu.name or "").split())
        return any(row.tegra or words & set(row.arm_only) for row in self.rows_of([gpu]))

    def last_branch(self, gpus: Iterable[Gpu]) -> str | None:
        """The last driver branch that drives all of them, if support for one has ended."""
        lasts = (row.last_driver_branch for row in self.rows_of(gpus))
        return min(filter(None, lasts), key=ver, default=None)

    def branch_of(self, driver: str) -> str | None:
        """Return the known branch that a driver belongs to, or follows."""
        below = [branch for branch in self.branches if ver(branch).major <= ver(driver).major]
        return max(below, key=ver, default=None)

    def cuda_of_driver(self, driver: str) -> str | None:
        """Return the highest CUDA level that a driver runs in full."""
        branch = self.branch_of(driver)
        return self.branches[branch] if branch else None

    def branch_for_cuda(self, cuda: str) -> str | None:
        """The oldest branch that reaches this CUDA level."""
        able = [branch for branch, top in self.branches.items() if ver(top) >= ver(cuda)]
        return min(able, key=ver, default=None)

    def own_driver(self, cuda: str, os: str) -> str | None:
        """The oldest driver that runs this CUDA level in full."""
        return self.toolkits[cuda][os] if cuda in self.toolkits else self.branch_for_cuda(cuda)

    def floor(self, cuda: str, os: str) -> str | None:
        """The oldest driver that runs this CUDA level's compiled kernels at all."""
        floors = self.floors.get(cuda) or self.floors.get(str(ver(cuda).major))
        return floors[os] if floors else self.own_driver(cuda, os)

    def capability_of_device(self, pci_id: str) -> str | None:
        """Look up a PCI device id's compute capability."""
        wanted = pci_id.upper()
        return next((cc for cc, row in self.capabilities.items() if wanted in row.pci_ids), None)
