"""What can take the place of a faulty package of which the matrices list no builds."""

from __future__ import annotations

from typing import NamedTuple

from packaging.utils import canonicalize_name

from gpufix.checks import Inventory, Verdict
from gpufix.checks.inventory import for_cuda
from gpufix.model.package import CUDA_MAJORS
from gpufix.versions import ver

#: Faults of a copy, which the same release cures; and faults of the release itself.
_OF_THE_COPY = ("package-broken", "package-clash")
_OF_THE_RELEASE = ("arch-unsupported", "driver-too-old", "extension-mismatch", "cpu-build")


class Successor(NamedTuple):
    """The requirements to ask for, and the installed packages that must go first."""

    lines: tuple[str, ...]
    leaving: tuple[str, ...] = ()
    #: Whether it is known to be there without asking the index.
    is_known: bool = False


def successor(name: str, verdict: Verdict, inventory: Inventory) -> Successor:
    """The same release where the copy is at fault, and else the nearest thing to it."""
    version = inventory.environment.packages[name].version
    is_plain = ver(version).local is None
    same = f"{name}=={version}" if is_plain else name
    if not verdict.replace:  # What is beside it has to change.
        return Successor((name,), is_known=bool(verdict.install))
    if verdict.finding.id in _OF_THE_COPY:
        return Successor((same,), (name,), is_plain)
    if verdict.finding.id == "driver-too-old" and (renamed := _for_this_driver(name, inventory)):
        return renamed
    if verdict.finding.id in _OF_THE_RELEASE and (follows := inventory.loading(name).cuda_of):
        # Its bare name means the extra for this machine.
        return Successor((same,), _wheels_of_extra(name, follows, inventory))
    # The index's wheel of a release is another build than conda's.
    is_condas = name in inventory.distributions and inventory.distributions[name].is_from_conda
    if verdict.finding.id in _OF_THE_RELEASE and is_plain and not is_condas:
        return Successor((f"{name}!={version}",))
    return Successor((name,), (name,))


def _for_this_driver(name: str, inventory: Inventory) -> Successor | None:
    """cudf-cu13 becomes cudf-cu12 of its release, and so does all of its family.

    None if its name has no CUDA, or if a package that stays requires one of them.
    """
    known, installed = inventory.catalog.packages, inventory.environment.packages
    major = ver(inventory.machine.driver_cuda or "0").major

    def is_too_new(each: str) -> bool:
        is_renamed = for_cuda(each, major) != each and not known.runtime_cuda_major(each)
        return is_renamed and (known.cuda_major_of(each) or 0) > major

    if major not in CUDA_MAJORS or not is_too_new(name):
        return None
    family = [
        each for each in installed if is_too_new(each) and not inventory.catalog.releases(each)
    ]
    if any(user not in family for each in family for user in inventory.users_of(each)):
        return None
    tops = (each for each in family if not inventory.users_of(each))
    lines = (f"{for_cuda(each, major)}=={ver(installed[each].version).public}" for each in tops)
    # NCCL's and cuDNN's wheels for the two CUDAs have the same files.
    shared = (each for each in known.shared_wheels(major) if each in installed)
    unused = (each for each in shared if set(inventory.users_of(each)) <= set(family))
    return Successor(tuple(lines), (*family, *unused))


def _wheels_of_extra(name: str, follows: str, inventory: Inventory) -> tuple[str, ...]:
    """NVIDIA's wheels that came with its extra for that CUDA. They would hide an older CUDA's."""
    major = ver(inventory.environment.packages[follows].version).major
    asked = inventory.requirements(name, [f"cu{major}"])
    beneath = (each for one in asked for each in inventory.requirements(one.name, one.extras))
    names = dict.fromkeys(str(canonicalize_name(each.name)) for each in (*asked, *beneath))
    return tuple(n for n in names if n.startswith("nvidia-") and n in inventory.distributions)
