"""Which of CUDA's libraries a file uses, and what that says of its CUDA."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from gpufix.binaries.sections import read_at, read_sections

#: The libraries that a package cannot do without once it links them. Others, such as NCCL,
#: TensorRT and cuTENSOR, serve optional features.
CORE_LIBRARY = re.compile(
    r"lib(cudart|cublas|cudnn|cufft|curand|cusolver|cusparse(?!Lt)|nvrtc|nvJitLink|npp|nvjpeg\.)"
    r"|(cudart|cublas(lt)?|cudnn\w*|cufft|curand|cusolver|cusparse|nvrtc|npp\w+|nvjpeg)64_"
    r"|nvjitlink_"
)
#: A copy of one of NVIDIA's libraries, whose kernels say nothing of the package's own.
BUNDLED = re.compile(r"lib(cu(blas|dnn|fft|rand|solver|sparse|tensor)|nccl|npp|nvjpeg|nvshmem)")
#: c10::, at::, torch:: and caffe2:: as GCC and MSVC mangle them, and the stable C interface.
TORCH_SYMBOL = re.compile(
    r"_Z[A-Z]*N[KRO]*(3c10|2at|5torch|6caffe2)|\?.*(c10|at|torch|caffe2)@@|aoti_torch_|torch_"
)
#: These carry CUDA's own major version. auditwheel puts a hash into the name of a bundled copy.
_NAMES_THE_MAJOR = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc)(?:[-.]\w{8})?\.so\.(\d+)")
#: The section of constants in an ELF file and in a DLL -> the names to look for there.
_OPENED = {
    ".rodata": re.compile(rb"libcu(?:blas|blasLt|dnn)\.so\.\d+(?=\0)"),
    ".rdata": re.compile(rb"cu(?:blas|blasLt|dnn)64_\d+\.dll(?=\0)"),
}
#: Such as cublaslt64_12.dll, cudart64_110.dll, nvrtc64_120_0.dll and nvjitlink_120_0.dll.
_DLL = re.compile(r"([a-z]+?)(?:64)?_(\d\d?)\d?(?:_0)?\.dll")
_SPELLINGS = {"cublaslt": "cublasLt", "nvjitlink": "nvJitLink"}
_BLOCK, _LONGEST_NAME = 1 << 20, 32


def linux_name(name: str) -> str:
    """'cublaslt64_12.dll' -> 'libcublasLt.so.12', as the matrices say. Other names stay."""
    found = _DLL.fullmatch(name) if CORE_LIBRARY.match(name) else None
    return f"lib{_SPELLINGS.get(found[1], found[1])}.so.{found[2]}" if found else name


def windows_name(name: str) -> str:
    """'libcudnn.so.9' -> 'cudnn64_9.dll'. NVIDIA's wheels are named so from CUDA 12 on."""
    stem, _, major = name.removeprefix("lib").partition(".so.")
    return f"{stem.lower()}64_{major}.dll"


def cuda_major(sonames: Iterable[str]) -> int | None:
    """The CUDA major that these libraries belong to, if one of them shows it."""
    found = (_NAMES_THE_MAJOR.match(linux_name(name)) for name in sonames)
    return max((int(match[1]) for match in found if match), default=None)


def opened_by_name(path: Path) -> tuple[str, ...]:
    """The versioned cuBLAS and cuDNN names among a file's constants, which it opens as it runs."""
    names: set[bytes] = set()
    with path.open("rb", buffering=0) as file:
        for section in read_sections(file):
            if section.name not in _OPENED:
                continue
            for start in range(0, section.size, _BLOCK):
                size = min(_BLOCK + _LONGEST_NAME, section.size - start)
                block = read_at(file, section.offset + start, size)
                names.update(_OPENED[section.name].findall(block))
    spelt = (name.lower() if name.endswith(b".dll") else name for name in names)
    return tuple(sorted(name.decode() for name in spelt))
