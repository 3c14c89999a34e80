"""What an environment holds, read from its metadata and the frameworks' version files."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from pathlib import Path

from gpufix.environment.conda_records import CondaRecord, conda_records
from gpufix.environment.distributions import InstalledDistribution, distributions, valid_version
from gpufix.environment.interpreter import missing_compiler
from gpufix.environment.uv_workspace import locked_project
from gpufix.files import read_file
from gpufix.model import Environment, Installed, Interpreter, Package, Packages
from gpufix.versions import variant_of, ver

_LOCAL_TAG = re.compile(r"\+(?:pt\d+)?(cpu|cu\d{2,3}|rocm\d+(?:\.\d+)*|xpu)")


def read_environment(interpreter: Interpreter, known: Packages) -> Environment:
    """Everything that is installed for an interpreter, with each variant that is stated."""
    prefix = Path(interpreter.prefix)
    records = {record.name: record for record in conda_records(prefix)}
    found, stating = distributions(interpreter.path), _stating_their_variant(known)
    packages = {name: Installed(name, each.version) for name, each in found.items()}
    for name in found.keys() & stating.keys():
        installed = _as_stated(stating[name], found[name], interpreter)
        packages[name] = _with_conda(installed, found[name], records.get(stating[name].conda))
    _mark_twins(packages, known)
    listed = {known.known[name].module for name in found.keys() & known.known.keys()}
    for module, folder in interpreter.modules.items():
        if module not in listed and (unlisted := _unlisted(module, Path(folder), known)):
            packages[unlisted.name] = unlisted

    is_conda = (prefix / "conda-meta").is_dir()
    builds = [packages[name] for name in packages.keys() & stating.keys()]
    return Environment(
        python=interpreter.executable,
        prefix=interpreter.prefix,
        installer=_installer(prefix, is_conda, builds),
        is_conda=is_conda,
        in_uv_project=_in_uv_project(prefix),
        externally_managed=interpreter.externally_managed,
        packages=packages,
        path=interpreter.path,
        records=found,
        lacks_compiler=missing_compiler(interpreter),
        conda_builds={name: each.build for name, each in records.items()},
        conda_packages={name: valid_version(each.version) or "0" for name, each in records.items()},
    )


def _stating_their_variant(known: Packages) -> dict[str, Package]:
    """A framework and its companions say which build they are, in a version file or a tag."""
    return {name: package for name, package in known.known.items() if package.is_in_step}


def _mark_twins(packages: dict[str, Installed], known: Packages) -> None:
    """Where both of a framework's packages are installed, neither can stay."""
    for framework in known.frameworks:
        roots = [name for name in known.roots(framework) if name in packages]
        for name, twin in itertools.permutations(roots, 2):
            packages[name] = replace(packages[name], broken=f"shares its files with {twin}")


def _installer(prefix: Path, is_conda: bool, builds: list[Installed]) -> str:
    """In a conda environment it is conda, unless pip has installed all of these builds."""
    if is_conda and (not builds or any(each.conda_channel for each in builds)):
        return "conda"
    is_from_uv = re.search(r"^uv\s*=", read_file(prefix / "pyvenv.cfg"), re.MULTILINE)
    return "uv" if is_from_uv else "pip"


def _in_uv_project(prefix: Path) -> bool:
    """With no environment yet, the target is whichever Python is on PATH, and uv will make one."""
    project = locked_project(prefix)
    if project is None:
        return False
    is_isolated = (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists()
    return project.owns(prefix) or not (is_isolated or project.environment.exists())


def _version_file(module: Path) -> str:
    return read_file(module / "version.py") or read_file(module / "version/__init__.py")


def stated_version(folder: Path) -> str | None:
    """The version that a package's own source states."""
    source = _version_file(folder) or read_file(folder / "__init__.py")
    found = re.search(r"^(?:__version__|full_version) *= *['\"]([^'\"]+)", source, re.MULTILINE)
    return valid_version(found[1]) if found else None


def _unlisted(module: str, folder: Path, known: Packages) -> Installed | None:
    """A package with no metadata, such as a source tree on PYTHONPATH."""
    if not (version := stated_version(folder)):
        return None
    variant = variant_in(_version_file(folder) or read_file(folder / "__init__.py"))
    names = [package.name for package in known.known.values() if package.module == module]
    return Installed(names[0 if variant == "cpu" else -1], version, variant)


def _as_stated(
    package: Package, distribution: InstalledDistribution, interpreter: Interpreter
) -> Installed:
    version, folder = distribution.version, distribution.folder
    module = Path(interpreter.modules.get(package.module) or folder.parent / package.module)
    listed = re.search(
        rf"^{package.module}/__init__\.py,", read_file(folder / "RECORD"), re.MULTILINE
    )
    tag = package.tag_of(version)
    variant = variant_in(_version_file(module))
    if not package.provides:  # A twin's version says nothing of whose files are in place.
        variant = variant or tag.variant
    elif package.accelerators == ("cpu",):
        variant = "cpu"
    elif package.gpu_only and variant == "cpu":
        variant = None
    return Installed(
        package.name,
        version,
        variant,
        torch=tag.host,
        broken="has lost files" if listed and not (module / "__init__.py").exists() else None,
    )


def installed_as(name: str, version: str, known: Packages) -> Installed | None:
    """A package of which only the version is known. None if that is no version."""
    if not (valid := valid_version(version)):
        return None
    if not (package := _stating_their_variant(known).get(name)):
        return Installed(name, valid)
    tag = package.tag_of(valid)
    variant = "cpu" if package.accelerators == ("cpu",) else tag.variant
    return Installed(name, valid, variant, tag.host)


def variant_in(source: str) -> str | None:
    """The variant that a package's version file states.

    torch:        cuda: Optional[str] = '12.6'      hip = '6.2.41133'
    torchvision:  __version__ = '0.23.0+cu128'
    Paddle:       cuda_version = '11.8', or 'False'
    """
    assignment = r"^(\w+)(?:\s*:[^=\n]+)?\s*=\s*['\"]?([^'\"\s]*)"
    values = dict(re.findall(assignment, source, re.MULTILINE))
    tag = _LOCAL_TAG.search(values.get("__version__", ""))
    if hip := re.match(r"\d+\.\d+", values.get("hip", "")):
        # HIP's version is not ROCm's, so it is the last resort.
        stated = re.match(r"\d+\.\d+", values.get("rocm", ""))
        return tag[1] if tag and tag[1].startswith("rocm") else f"rocm{(stated or hip)[0]}"
    if values.get("xpu", "")[:1].isdigit():
        return "xpu"
    cuda = values.get("cuda", values.get("cuda_version"))
    if level := re.match(r"\d+\.\d+", cuda or ""):
        return variant_of(level[0])
    if tag:
        return tag[1]
    return "cpu" if cuda in ("None", "False") else None


def _with_conda(
    installed: Installed, distribution: InstalledDistribution, record: CondaRecord | None
) -> Installed:
    """Add conda's record of a package, unless pip has since put another build over it."""
    if record is None or _LOCAL_TAG.search(installed.version):
        return installed
    release, build = record.version, record.build
    if not valid_version(release) or ver(release).release != ver(installed.version).release:
        return installed
    # "cuda118_py311h...", "py3.11_cuda12.1_cudnn8_0", "py311_cu118", "cpu_mkl_py311..."
    cuda = re.search(r"cu(?:da)?(\d{1,2})\.?(\d)(?!\d)", build)
    variant = f"cu{cuda[1]}{cuda[2]}" if cuda else "cpu" if "cpu" in build else None
    # Some of conda's own packages name pip as their installer, so that alone shows nothing.
    is_other_variant = variant and installed.variant not in (None, variant)
    if is_other_variant and distribution.installer in ("pip", "uv"):
        return installed
    return replace(
        installed,
        version=str(ver(release)),
        variant=installed.variant or variant,
        conda_channel=record.channel.rpartition("/")[2] or "unknown",
    )
