"""A grid of requests gets the builds that 0.2.0 chose, or a better answer that is listed."""

from pathlib import Path

import pytest

from support import grid

_LINES = (Path(__file__).parent / "stored/picks-0.2.0.txt").read_text().splitlines()
RECORDED = {int(seed): outcome for seed, _, outcome in (line.partition(" ") for line in _LINES)}
#: The seeds, their answer today, and why that is the better one.
CHANGES = [
    (
        [229, 301, 459, 477],
        "arch-unsupported",
        "no allowed torch has kernels for the GPU, whatever is asked for beside it",
    ),
    (
        [45, 63, 306, 408],
        "arch-unsupported",
        "flash-attn does not support the GPU, so no wheel or torch would help",
    ),
    (
        [163],
        "no-matching-wheel",
        "the pinned torch has no wheel for the Python, whatever is asked for beside it",
    ),
    (
        [415],
        "dependency-conflict",
        "vllm 0.2.5 only lacks the pin of the next release, and cannot load beside torch 2.11",
    ),
    (
        [58, 120],
        "no-matching-wheel",
        "the pinned torch has an xformers, and it is the Python that lacks a wheel",
    ),
    (
        [376, 509],
        "driver-too-old",
        "the requirements agree with each other, and all of them fit with a newer driver",
    ),
    (
        [411, 456, 546],
        "wrong-vendor",
        "the extension has no build for this maker's GPUs, whatever its release or the Python",
    ),
    (
        [118],
        "bitsandbytes 0.48.2 cpu pypi, torch 2.8.0 rocm6.4 pytorch",
        "this Python has no bitsandbytes for ROCm, so it runs on the CPU, with a warning",
    ),
    (
        [339],
        "torch 2.15.0 rocm10.0 pytorch",
        "mmdet cannot run without torch, and 0.2.0 chose none",
    ),
    (
        [378],
        "cupy-cuda12x 14.3.0 cu12 pypi",
        "a new environment does not get a torch that only the old one had",
    ),
    (
        [480],
        "torch 2.5.1 cu118 conda-forge",
        "a new environment gets the onnxruntime that was asked for, and not the old one's twin",
    ),
    (
        [380],
        "torch 2.14.1 cu130 pytorch, triton-windows 3.8.0.post29 cu130 pypi"
        " / paddlepaddle-gpu 2.6.2 cu118 pypi",
        "on Windows, triton means triton-windows, which follows a torch",
    ),
    (
        [457],
        "torch 2.11.0 cu130 pytorch, triton-windows 3.6.0.post26 cu130 pypi",
        "on Windows, triton means triton-windows",
    ),
    (
        [396],
        "=torch 2.1.2 cu118 pytorch, tensorflow 2.14.1 cu118 pypi",
        "it is the same wheel, without the extra that cannot be installed for Python 3.11",
    ),
]
CHANGED = {seed: outcome for seeds, outcome, _ in CHANGES for seed in seeds}
#: On Linux and Windows, the predictor of Paddle 3.3 fails on the CPU.
BEFORE_PADDLE_3_3 = [
    *[2, 56, 61, 74, 144, 145, 153, 194, 231, 271],
    *[272, 295, 320, 322, 329, 351, 401, 409],
]
for seed in BEFORE_PADDLE_3_3:
    CHANGED[seed] = RECORDED[seed].replace("paddlepaddle 3.3.1 cpu", "paddlepaddle 3.2.2 cpu")
QUICK = 25


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    return grid.make_environments(tmp_path_factory.mktemp("grid"))


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(QUICK), id="first"),
        pytest.param(range(QUICK, 300), id="middle", marks=pytest.mark.slow),
        pytest.param(range(300, len(RECORDED)), id="last", marks=pytest.mark.slow),
    ],
)
def test_builds_or_refusal_are_as_recorded(seeds, environments):
    differences = []
    for seed in seeds:
        expected, outcome = CHANGED.get(seed, RECORDED[seed]), grid.outcome_of(seed, environments)
        if outcome != expected:
            differences.append(f"{seed}, {grid.title_of(seed)}: {outcome!r}, not {expected!r}")
    assert not differences, "\n".join(differences)


def test_every_listed_change_is_one():
    assert [seed for seed, outcome in CHANGED.items() if RECORDED[seed] == outcome] == []
