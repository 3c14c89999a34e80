"""Reading native libraries without loading them."""

from gpufix.binaries.cuda_libraries import (
    CORE_LIBRARY,
    cuda_major,
    linux_name,
    opened_by_name,
    windows_name,
)
from gpufix.binaries.elf import Elf, read_elf
from gpufix.binaries.fatbin import SECTIONS as CUDA_SECTIONS
from gpufix.binaries.fatbin import Kernels, read_kernels
from gpufix.binaries.loader import Libraries, Library, Loader, is_given, read_library
from gpufix.binaries.sections import BinaryError, damage_of, section_names
from gpufix.binaries.windows_loader import VISUAL_CPP, WindowsLoader

__all__ = [
    "CORE_LIBRARY",
    "CUDA_SECTIONS",
    "VISUAL_CPP",
    "BinaryError",
    "Elf",
    "Kernels",
    "Libraries",
    "Library",
    "Loader",
    "WindowsLoader",
    "cuda_major",
    "damage_of",
    "is_given",
    "linux_name",
    "opened_by_name",
    "read_elf",
    "read_kernels",
    "read_library",
    "section_names",
    "windows_name",
]
