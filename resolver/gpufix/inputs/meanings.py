"""A bare name, such as cudf, as the package that it stands for on a machine."""

from __future__ import annotations

from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpufix.catalog import bundled
from gpufix.model import Environment, Machine, Packages
from gpufix.model.meaning import Meaning
from gpufix.versions import satisfiable, ver


def meant(requirement: Requirement, known: Packages, machine: Machine) -> Requirement:
    """The requirement on the package that is meant. Most names mean themselves."""
    name = canonicalize_name(requirement.name)
    if requirement.url or requirement.extras:
        return requirement
    # triton 3.2.0 is triton-windows 3.2.0.post21.
    specifier = ",".join(
        f"{clause}.*" if clause.operator == "==" and _is_plain(clause.version) else str(clause)
        for clause in requirement.specifier
    )
    for meaning in known.meanings:
        if name in meaning.names and _holds(meaning, specifier, machine):
            return Requirement(meaning.means.replace("{name}", name) + specifier)
    return requirement


def names_in(environment: Environment, known: Packages) -> Packages:
    """The packages, as they are named there. conda's cudf and faiss mean themselves."""
    by_conda = {name for name, each in environment.packages.items() if each.conda_channel}
    if not any(by_conda.intersection(each.names) for each in known.meanings):
        return known
    meanings = (each._replace(names=tuple({*each.names} - by_conda)) for each in known.meanings)
    return replace(known, meanings=tuple(meanings))


def _is_plain(version: str) -> bool:
    return version.replace(".", "").isdigit()


def _holds(meaning: Meaning, specifier: str, machine: Machine) -> bool:
    if meaning.os and machine.os not in meaning.os:
        return False
    if meaning.cuda and not _runs(meaning.cuda, machine):
        return False
    return satisfiable(",".join(filter(None, [specifier, meaning.release])))


def _runs(cuda_major: int, machine: Machine) -> bool:
    if machine.accelerator != "cuda" or ver(machine.driver_cuda or "0").major < cuda_major:
        return False
    return not any(bundled().hardware.is_dropped_by(gpu, cuda_major) for gpu in machine.gpus)
