"""Whether a wheel that has just been built will work on its target."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from gpufix import process
from gpufix.accelerators.cuda.fit import runs_on
from gpufix.binaries import Libraries, Library, Loader, read_kernels
from gpufix.catalog.recipes import Recipe
from gpufix.install.build.build_log import BuildError, BuildLog, refusal
from gpufix.install.build.build_target import BuildTarget
from gpufix.install.build.compilation import recipe_variables
from gpufix.install.build.toolchain import torch_folders
from gpufix.model import Hardware
from gpufix.versions import ver

_NATIVE = re.compile(r".*\.(so[.\d]*|pyd|dll)")
#: How torch, Triton and tinycudann say that there is no GPU here, which is no fault of the wheel.
_NO_GPU = re.compile(
    r"no NVIDIA driver|No CUDA GPUs|0 active drivers|insufficient for CUDA runtime"
    r"|Unknown compute capability"
)


def check_wheel(
    wheel: Path,
    recipe: Recipe,
    target: BuildTarget,
    hardware: Hardware,
    scratch: Path,
    log: BuildLog,
) -> list[str]:
    """Raise BuildError unless it has the GPUs' kernels, links, and imports after torch.

    Return a note on whatever could not be tried here.
    """
    folder = scratch / "unpacked"
    shutil.unpack_archive(wheel, folder, "zip")
    files = sorted(path for path in folder.rglob("*") if _NATIVE.fullmatch(path.name))
    try:
        with_kernels = _check_kernels(wheel.name, files, recipe, target, hardware)
        needs_driver = _check_links(wheel.name, files, target)
    except BuildError as error:
        (finding,) = error.findings
        evidence = (*finding.evidence, f"log: {log.path}")
        raise BuildError(replace(finding, evidence=evidence)) from None
    env = {**target.variables(folder), **recipe_variables(recipe, target)}
    if needs_driver:
        paths = [os.environ.get("LD_LIBRARY_PATH"), str(scratch / "cuda/stub")]
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    return _check_import(wheel.name, folder, with_kernels, target, env, log)


def _check_kernels(
    label: str, files: Sequence[Path], recipe: Recipe, target: BuildTarget, hardware: Hardware
) -> list[Path]:
    """Check that the wheel, and each of its libraries, serves every GPU. Return those files."""
    kernels = {file: found for file in files if (found := read_kernels([file]))}
    if not kernels:
        raise refusal(
            "cpu-build",
            f"{label} has no GPU code: the package built only for the CPU",
            "look in its README or setup.py for the variable that turns CUDA on, and set it",
        )
    needed = {label: sorted({code for found in kernels.values() for code in found.cubin})}
    for file, found in kernels.items():
        # A library for targets such as sm_90a is an extra for those GPUs.
        if not recipe.own_architectures and any(code[-1].isdigit() for code in found.cubin):
            needed[f"{file.name} in {label}"] = list(found.cubin)
    for (what, codes), gpu in product(needed.items(), target.machine.gpus):
        capability = gpu.compute_capability or ""
        if not any(runs_on(code, capability, target.torch_cuda, hardware) for code in codes):
            raise refusal(
                "arch-unsupported",
                f"{what} has no kernels for {gpu.label}",
                "the package chooses its own architectures: see whether it supports this GPU",
                evidence=[f"it has kernels for {', '.join(codes) or 'no GPU, only PTX'}"],
            )
    return list(kernels)


def _check_links(label: str, files: Sequence[Path], target: BuildTarget) -> bool:
    """Check the libraries against the target's torch. Return whether they want an absent driver."""
    loader = Loader(Path(target.interpreter.executable), os.environ.get("LD_LIBRARY_PATH", ""))
    own = [target.torch_folder / "lib", *torch_folders(target, "lib")]
    torch = loader.load(target.torch_folder.glob("_C.*.so"), own)
    libraries = loader.load(files, own, after=torch)
    elves = [libraries.loaded[str(file)] for file in files if str(file) in libraries.loaded]
    for name, user in libraries.missing.items():
        summary = f"{user.name} in {label} needs {name}, which is not installed"
        raise refusal("library-missing", summary, "install the package that holds it")
    for elf in elves:
        _check_symbols(label, elf, libraries, target)
    wants_driver = any("libcuda.so.1" in elf.needed for elf in elves)
    return wants_driver and "libcuda.so.1" not in libraries.loaded


def _check_symbols(label: str, elf: Library, libraries: Libraries, target: BuildTarget) -> None:
    what = f"{elf.path.name} in {label}"
    if symbols := libraries.unresolved(elf):
        raise refusal(
            "extension-mismatch",
            f"{what} needs symbols that neither it nor torch {target.torch_version} defines",
            "look for a release of the package that supports this torch",
            evidence=[symbol[:200] for symbol in symbols[:3]],
        )
    for library, version in libraries.outdated(elf):
        summary = f"{what} needs {version}, which {library.path} lacks: the compiler is too new"
        raise refusal("compiler-unsupported", summary, "name an older g++ in CXX")
    glibcs = [text[6:] for _, text in elf.versions_needed if re.fullmatch(r"GLIBC_[\d.]+", text)]
    needed, glibc = max(glibcs, key=ver, default="0"), target.machine.glibc
    if glibc and ver(needed) > ver(glibc):
        summary = f"{what} needs glibc {needed}, and the target has {glibc}"
        cure = f"build on a system, or in a container, with glibc {glibc} or older"
        raise refusal("glibc-too-old", summary, cure)


def _check_import(
    label: str,
    folder: Path,
    libraries: Sequence[Path],
    target: BuildTarget,
    env: Mapping[str, str],
    log: BuildLog,
) -> list[str]:
    python = Path(target.interpreter.executable)
    argv = [python, process.PROBES / "wheel_import.py", folder, *libraries]
    succeeded = log.run(argv, f"importing {label}", env, folder)
    output = log.step_output()
    if not succeeded and not _NO_GPU.search(output):
        raise BuildError(log.failure("import-error", f"{label} does not import after torch"))
    if not succeeded:
        return ["it could not be imported here, since it wants a GPU for that"]
    absent = sorted({e["absent"] for e in process.Outcome(0, output).events() if "absent" in e})
    if absent:
        return [f"only its compiled code was imported, since {', '.join(absent)} is not installed"]
    return []
