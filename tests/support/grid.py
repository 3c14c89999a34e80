"""A seeded grid of requests, machines and installed environments, and what each one gets.

tests/stored/picks-0.2.0.txt has a line for each seed, so no change here may alter a seed's case.
"""

import random
import shlex

import gpufix
from support.machines import machine, resolve
from support.wheels import Venv

MACHINES = {
    "A100 580": lambda python: machine("A100", driver="580.95.05", python=python),
    "A100 570": lambda python: machine("A100", driver="570.133.07", python=python),
    "2xA100 535": lambda python: machine("2xA100", driver="535.104.05", python=python),
    "T4 470": lambda python: machine("T4", driver="470.82.01", python=python),
    "T4 glibc 2.17": lambda python: machine("T4", driver="535.104.05", glibc="2.17", python=python),
    "1080 580": lambda python: machine("1080", driver="580.95.05", python=python),
    "V100 550": lambda python: machine("V100", driver="550.54.14", python=python),
    "5090 575": lambda python: machine("5090", driver="575.57.08", python=python),
    "5090 595": lambda python: machine("5090", driver="595.71", python=python),
    "MI300X": lambda python: machine("MI300X", python=python),
    "780M": lambda python: machine("Radeon 780M", python=python),
    "B580": lambda python: machine("Arc B580", python=python),
    "no GPU": lambda python: machine(python=python),
    "cpu": lambda python: machine(cpu=True, python=python),
    "Windows": lambda python: machine(
        "4090", driver="581.29", platform="windows-x86_64", python=python
    ),
    "GH200": lambda python: machine(
        "GH200", driver="580.95.05", platform="linux-aarch64", python=python
    ),
    "Mac": lambda python: machine(platform="macos-arm64", python=python),
}
FRAMEWORKS = [
    *["", "", "", "torch", "torch", "torch>=2.13", "torch<2.6", "paddlepaddle"],
    *["torch==1.13.1", "torch==2.1.2", "torch==2.4.1", "torch==2.8.0", "torch==2.11.0"],
    *["torch paddlepaddle", "paddlepaddle-gpu==2.6.2"],
]
PACKAGES = [
    *["torchvision", "torchvision", "torchaudio", "torch-scatter", "torch-sparse", "pyg-lib"],
    *["xformers", "vllm", "flash-attn", "bitsandbytes", "triton", "torchcodec", "torchao"],
    *["mmcv", "mmdet", "onnxruntime-gpu", "onnxruntime", "ctranslate2", "jax", "jax[cuda12]"],
    *["tensorflow", "cupy", "cupy-cuda12x", "spconv", "detectron2", "monai", "numpy>=2"],
]
#: Each package is its name, its version, and the variant in its version file.
ENVIRONMENTS = {
    "empty": "",
    "cpu torch": "torch 2.8.0+cpu cpu, torchvision 0.23.0+cpu cpu",
    "torch 2.8": "torch 2.8.0 cu128, torchvision 0.23.0 cu128, nvidia-cudnn-cu12 9.10",
    "torch 2.16": "torch 2.16.0 cu132, nvidia-cudnn-cu13 9.20",
    "old torch": "torch 2.1.2+cu118 cu118, torchaudio 2.1.2+cu118 cu118, numpy 2.1.2",
    "scatter": "torch 2.5.1+cu121 cu121, torch-scatter 2.1.2+pt25cu121 cu121",
    "wrong scatter": "torch 2.5.1+cu121 cu121, torch-scatter 2.1.2+pt24cu121 cu121",
    "xformers": "torch 2.7.1 cu126, xformers 0.0.31.post1, bitsandbytes 0.46.1",
    "paddle": "paddlepaddle-gpu 3.3.1 cu126",
    "both paddles": "paddlepaddle-gpu 2.6.2 cu118, paddlepaddle 2.6.2 cpu",
    "others": "onnxruntime-gpu 1.23.2, cupy-cuda12x 14.3.0, jax 0.6.2, nvidia-cudnn-cu12 9.10",
}
_OPTIONS = [{}] * 6 + [{"upgrade": True}, {"format": "conda"}, {"one_env": True}]
#: The answers are recorded for Python 3.11, so whichever runs the tests says that it is that one.
_AS_PYTHON_311 = """#!/bin/sh
{python} "$@" | sed "s/'version': '[^']*'/'version': '3.11.7'/"
"""


def case_of(seed):
    """The request, the machine, the Python, the environment or None, and the options."""
    pick = random.Random(seed)
    words = [*pick.choice(FRAMEWORKS).split(), *pick.sample(PACKAGES, pick.choice([0, 1, 1, 2]))]
    installed = pick.choice(list(ENVIRONMENTS)) if seed % 3 == 0 else None
    machines = list(MACHINES)[:-3] if installed else list(MACHINES)
    python = "3.11" if installed else pick.choice(["3.9", "3.10", "3.11", "3.12", "3.12", "3.13"])
    options = pick.choice(_OPTIONS)
    return " ".join(words or ["torch"]), pick.choice(machines), python, installed, options


def title_of(seed):
    request, target, python, installed, options = case_of(seed)
    return " | ".join([request, target, python, installed or "fresh", *options])


def make_environments(folder):
    """Each environment's name -> its interpreter."""
    made = {}
    for name, packages in ENVIRONMENTS.items():
        env = Venv(folder / name)
        for package in filter(None, packages.split(", ")):
            env.add(*package.split())
        made[name] = env.python.with_name("python-of-the-grid")
        made[name].write_text(_AS_PYTHON_311.format(python=shlex.quote(str(env.python))))
        made[name].chmod(0o755)
    return made


def outcome_of(seed, environments):
    """The builds of each environment, with `=` before one that stays; or the refusal's id."""
    request, target, python, installed, options = case_of(seed)
    if installed:
        options = {**options, "python": environments[installed]}
    try:
        plan = resolve(request, MACHINES[target](python), losers=False, **options)
    except gpufix.ResolveError as error:
        return [finding.id for finding in error.findings if finding.failed][-1]
    return " / ".join(
        ", ".join(
            sorted(
                f"{'=' * (b.name in each.kept)}{b.name} {b.release} {b.variant} {b.origin}"
                for b in each.packages
            )
        )
        for each in plan.environments
    )
