"""The pins of a `pip freeze` that were true only of the machine that made it."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from urllib.parse import unquote

from gpufix.model import Packages
from gpufix.solver.inputs.lines import Line
from gpufix.solver.inputs.package_names import (
    is_brought_by_framework,
    is_cuda_library,
    names_gpu_package,
)

_PIN = re.compile(r"[\w.-]+ *(\[[^\]]*\] *)?==")
#: How pip freezes a package that conda installed: by the folder that it was built in.
_BUILT_BY_CONDA = re.compile(r"([\w.-]+) @ file://(\S+/work\S*)")


def without_foreign_pins(lines: list[Line], known: Packages) -> list[Line]:
    """The lines, less the pins of one CUDA's libraries, and with a note of what went.

    Those pins stay where no framework is asked for, since nothing else would bring the libraries.
    """
    lines = [each for line in lines for each in _without_build_folder(line)]
    pins = [line for line in lines if line.kind in ("requirement", "constraint")]
    pins = [line for line in pins if not line.option and _PIN.match(line.text.strip())]
    of_cuda = {line for line in pins if is_cuda_library(line.name, known)}
    has_plugin = any(is_brought_by_framework(line.name) for line in pins)
    if not of_cuda or not (names_gpu_package(lines, known) or has_plugin):
        return lines
    brought = {line for line in pins if is_brought_by_framework(line.name)}
    kept = [_for_any_cuda(line) for line in lines if line not in of_cuda and line not in brought]
    also = "".join(f", and of {name}" for name in sorted({line.name for line in brought}))
    note = f"pins of nvidia-* and cuda-* libraries{also}: each build brings its own"
    return [*kept, Line(note, "note")]


def _for_any_cuda(line: Line) -> Line:
    """`cupy` stands for whichever of its wheels fits the machine."""
    text = re.sub(r"^cupy[-_]cuda\d+x(?===)", "cupy", line.text)
    return line if line.hashes else replace(line, text=text)  # Hashes are of that very wheel.


def _without_build_folder(line: Line) -> list[Line]:
    found = _BUILT_BY_CONDA.fullmatch(line.text)
    if not line.is_requirement or not found or os.path.exists(unquote(found[2])):
        return [line]
    note = "the folders that conda built some packages in: their newest versions are taken"
    return [replace(line, text=found[1]), Line(note, "note", file=line.file)]
