"""Look-alikes of the ROCm, XPU and Jetson indexes, with the traps of the real ones."""

import io
import re
import tarfile
from unittest import mock

from support import wheels

TARGETS = ("gfx942", "gfx1032", "gfx1100")
#: The `rocm` package is only a source release. This backend builds it with no real setuptools.
BACKEND = """
import shutil
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy({name!r}, wheel_directory)
    return {name!r}
"""
PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "backend"
backend-path = ["."]
"""


def wheel(name, version, variant=None, requires=(), extras=None, tag="py3-none-any"):
    """A wheel with extras, and for torch a `version.py` as that maker's builds have it."""
    lines = list(requires)
    for extra, needed in (extras or {}).items():
        lines += [f'{each}; extra == "{extra}"' for each in needed]
        lines[-1] += f"\nProvides-Extra: {extra}"
    files = wheels.files_of(name, version, variant)
    if name == "torch":
        level = re.fullmatch(r"rocm(.*)", variant)
        facts = {
            "__version__": version,
            "cuda": "12.6" if variant == "cu126" else None,
            "hip": level and "7.15.26333",
            "rocm": level and level[1],
            "xpu": "20260100" if variant == "xpu" else None,
        }
        files["torch/version.py"] = "".join(f"{key} = {value!r}\n" for key, value in facts.items())
    with mock.patch.object(wheels, "files_of", return_value=files):
        return wheels.wheel(name, version, variant, lines, tag)


def rocm_source(level):
    devices = {f"device-{target}": [f"rocm-sdk-device-{target}=={level}"] for target in TARGETS}
    extras = {
        **devices,
        "device-all": [line for lines in devices.values() for line in lines],
        "libraries": [f"rocm-sdk-libraries=={level}"],
    }
    name, built = wheel("rocm", level, None, [f"rocm-sdk-core=={level}"], extras)
    files = {name: built, "backend.py": BACKEND.format(name=name), "pyproject.toml": PYPROJECT}
    files["PKG-INFO"] = f"Metadata-Version: 2.1\nName: rocm\nVersion: {level}\n"
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            member = tarfile.TarInfo(f"rocm-{level}/{path}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return f"rocm-{level}.tar.gz", buffer.getvalue()


def serve(user):
    """Add the indexes to a user's world. PyPI has placeholders under their packages' names."""
    indexes = user.indexes

    def add(index, name, *arguments, **options):
        indexes._put(f"{index}/{name}/", *wheel(name, *arguments, **options))

    def add_runtime(index, level):
        indexes._put(f"{index}/rocm/", *rocm_source(level))
        for part in ("core", "libraries", *(f"device-{target}" for target in TARGETS)):
            add(index, f"rocm-sdk-{part}", level)

    def add_pair(index, variant, release, vision, requires, extras=lambda name, version: None):
        torch, vision = f"{release}+{variant}", f"{vision}+{variant}"
        add(index, "torch", torch, variant, requires, extras("torch", torch))
        needs = [f"torch=={release}", "numpy"]
        add(index, "torchvision", vision, variant, needs, extras("torchvision", vision))
        add(index, "numpy", "2.3.5")
        add(index, "setuptools", "78.1.0")

    def device_extras(name, version):
        extras = {}
        for target in TARGETS:
            add("/amd", f"amd-{name}-device-{target}", version)
            extras[f"device-{target}"] = [f"amd-{name}-device-{target}=={version}"]
            extras[f"device-{target}"].append(f"rocm[device-{target}]==10.0.0")
        return extras

    add_pair("/pytorch/rocm6.4", "rocm6.4", "2.8.0", "0.23.0", ["pytorch-triton-rocm==3.4.0"])
    add("/pytorch/rocm6.4", "pytorch-triton-rocm", "3.4.0")
    split = ["rocm[libraries,device-all]==7.14.*", "triton-rocm==3.9.0"]
    add_pair("/pytorch/rocm7.14", "rocm7.14", "2.14.1", "0.29.1", split)
    add("/pytorch/rocm7.14", "triton-rocm", "3.9.0")
    add_runtime("/pytorch/rocm7.14", "7.14.0")
    add_pair("/amd", "rocm10.0.0", "2.13.0", "0.28.0", ["rocm[libraries]==10.0.0"], device_extras)
    add_runtime("/amd", "10.0.0")
    add_pair("/pytorch/xpu", "xpu", "2.14.1", "0.29.1", ["triton-xpu==3.9.0", "intel-sycl-rt"])
    add("/pytorch/xpu", "triton-xpu", "3.9.0")
    for index in ("/pytorch/xpu", "/pypi"):
        add(index, "intel-sycl-rt", "2026.1.0")
    # Jetson's files have no local label, and PyPI has the same version.
    add("/jetson/jp6/cu126/+simple", "torch", "2.8.0", "cu126")
    add("/jetson/jp6/cu126/+simple", "torchvision", "0.23.0", "cu126", ["torch==2.8.0", "numpy"])
    add("/jetson/jp6/cu126/+simple", "numpy", "2.3.5")
    for release, vision in (("2.13.0", "0.28.0"), ("2.14.1", "0.29.1")):
        indexes.add("/pypi", "torch", release, "cu130", ["nvidia-cudnn-cu13"])
        indexes.add("/pypi", "torchvision", vision, "cu130", [f"torch=={release}", "numpy"])
    for name in ("rocm", "rocm-sdk-core", "rocm-sdk-libraries", "amd-torch-device-gfx1032"):
        add("/pypi", name, "0.1.0")
    for name in ("amd", "jetson", "nvidia"):
        user.host.env[f"GPUFIX_MIRROR_{name.upper()}"] = f"{indexes.url}/{name}"
    return user
