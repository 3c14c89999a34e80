"""Finding a C++ compiler that both nvcc and torch accept, and Python's headers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpufix import process
from gpufix.catalog.recipes import NvccLimits, TorchHeaders
from gpufix.install.build.build_log import refusal
from gpufix.install.build.build_target import BuildTarget
from gpufix.versions import ver

_TIMEOUT = 120
#: Distributions install further versions beside the default as g++-12.
_NAMES = ("g++", "c++", *(f"g++-{major}" for major in range(20, 6, -1)), "clang++")


@dataclass(frozen=True)
class HostCompiler:
    """A C++ compiler, and the C compiler that goes with it."""

    cxx: Path
    cc: Path
    #: 'gcc' or 'clang'.
    family: str
    version: str

    @property
    def label(self) -> str:
        """Such as 'gcc 12.2.0'."""
        return f"{self.family} {self.version}"


def inspect_compiler(cxx: Path) -> HostCompiler | None:
    """Ask a program which compiler it is. None if it does not answer as gcc or clang does."""
    try:
        outcome = process.run([str(cxx), "--version"], _TIMEOUT)
    except OSError:
        return None
    # "g++ (Debian 12.2.0-14) 12.2.0", "Ubuntu clang version 18.1.3 (1ubuntu1)"
    found = re.search(r"(clang version|\)) (\d+\.\d+(?:\.\d+)?)", outcome.output)
    if outcome.code != 0 or not found:
        return None
    cc_name = cxx.name.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc")
    cc = cxx.with_name(cc_name)
    family = "gcc" if found[1] == ")" else "clang"
    return HostCompiler(cxx, cc if cc.exists() else cxx, family, found[2])


def objection(compiler: HostCompiler, limits: NvccLimits, headers: TorchHeaders) -> str | None:
    """Why the compiler's version will not do, as the rest of a sentence about it."""
    newest = limits.max_gcc if compiler.family == "gcc" else limits.max_clang
    if ver(compiler.version).major > newest:
        return f"is too new for CUDA {limits.cuda}, which takes up to {compiler.family} {newest}"
    if compiler.family == "gcc" and ver(compiler.version) < ver(headers.min_gcc):
        return f"is too old for this torch, which needs gcc {headers.min_gcc} or newer"
    return None


def _trial(compiler: HostCompiler, standard: int) -> str | None:
    """Why it cannot read a standard header as this C++ standard, if it cannot."""
    options = [f"-std=c++{standard}", "-fsyntax-only", "-include", "cstdlib", "-x", "c++"]
    outcome = process.run([str(compiler.cxx), *options, os.devnull], _TIMEOUT)
    if outcome.code == 0:
        return None
    errors = [line for line in outcome.output.splitlines() if "error" in line]
    return f"cannot compile C++{standard}: {errors[0][:200] if errors else 'it gives no reason'}"


def _candidates() -> Iterator[HostCompiler]:
    chosen = os.environ.get("CXX", "").strip()
    # CXX may hold a launcher and flags, as in "ccache g++ -pthread".
    programs = [word for word in chosen.split() if not word.startswith("-")][-1:]
    for name in [chosen, *programs] if chosen else _NAMES:
        path = process.which(name)
        if path and (compiler := inspect_compiler(Path(path).absolute())):
            yield compiler


def find_compiler(limits: NvccLimits, headers: TorchHeaders) -> HostCompiler:
    """The compiler that CXX names, or else the first on PATH that suits. Raises BuildError."""
    objections = {}
    for compiler in _candidates():
        reason = objection(compiler, limits, headers) or _trial(compiler, headers.standard)
        if reason is None:
            return compiler
        objections[compiler.cxx.resolve()] = f"{compiler.label} ({compiler.cxx}) {reason}"
    wanted = f"g++ {headers.min_gcc} to {limits.max_gcc}"
    example = max(min(12, limits.max_gcc), ver(headers.min_gcc).major)
    cures = [
        f"install {wanted}: apt install g++-{example}, or dnf install gcc-toolset-{example}",
        f"with no root: conda install -c conda-forge gxx={example}; on a cluster, load a module",
    ]
    if chosen := os.environ.get("CXX"):
        cures.insert(0, "unset CXX, or point it at another compiler")
    if objections:
        first, *others = objections.values()
        raise refusal("compiler-unsupported", first, *cures, evidence=others)
    summary = f"CXX is {chosen}, which is no gcc or clang" if chosen else "no C++ compiler on PATH"
    raise refusal("compiler-missing", summary, *cures)


def require_msvc() -> None:
    """Raise BuildError unless Microsoft's compiler is installed. setuptools finds it itself."""
    programs = Path(os.environ.get("PROGRAMFILES(X86)", ""))
    vswhere = programs / "Microsoft Visual Studio/Installer/vswhere.exe"
    component = "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"
    query = [str(vswhere), "-products", "*", "-requires", component, "-property", "instanceId"]
    if not (process.which("cl") or (vswhere.exists() and process.run(query, _TIMEOUT).output)):
        cure = "install Visual Studio's Build Tools, with Desktop development with C++"
        raise refusal("compiler-missing", "Microsoft's C++ compiler is not installed", cure)


def require_python_headers(target: BuildTarget) -> None:
    """Raise BuildError unless the target's Python has Python.h."""
    python = target.interpreter
    if not python.has_headers:
        raise refusal(
            "compiler-missing",
            f"Python's headers are not installed: {python.executable} has no Python.h",
            f"apt install python{python.python}-dev, or dnf install python{python.python}-devel",
            f"with no root, use a Python that has them: uv python install {python.python}",
        )
