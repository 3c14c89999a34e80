"""Each first use, with the real package. The releases are those of a fixed day."""

import os

import pytest

from gpufix.checks import Runner, examine, inspect_environment
from support.machines import machine
from support.verifying import passes, the_failure, verify

WITH_TORCH = """
    albumentations datasets diffusers easyocr evaluate gradio lightning mmengine monai openai peft
    pyannote-audio pycocotools pytorch-lightning sentence-transformers skorch speechbrain
    stable-baselines3 tensorboard torch-geometric transformers trl ultralytics umap-learn
"""


@pytest.mark.parametrize(
    ("day", "beside", "used"),
    [
        ("2026-10-01", "torch==2.14.1 accelerate fastai optimum ray[tune]", WITH_TORCH),
        ("2026-10-01", "scikit-learn", "jax flax dm-haiku optax gymnasium xgboost-cpu lightgbm"),
        ("2025-06-01", "", "catboost hdbscan jax mediapipe orbax-checkpoint shap xgboost"),
        (
            "2025-07-01",
            "tensorflow==2.19.0 tf-keras scikit-learn==1.5.2",
            "scikeras tensorflow tensorflow-probability",
        ),
        ("2025-10-01", "paddlepaddle==3.0.0 paddleocr==2.10.0 setuptools", "paddleocr"),
    ],
    ids=["torch", "jax and boosting", "tables and faces", "tensorflow", "paddle"],
)
def test_healthy_packages_pass_their_first_uses(empty, day, beside, used):
    python = empty.add(f"--exclude-newer {day} {beside} {used}").python
    runner = Runner(str(python), 120, lambda text: None, os.environ)
    verdicts = examine(inspect_environment(machine(glibc="2.36", cpu=True), python, ()), runner)
    assert [each.finding for each in verdicts if each.finding.status in ("fail", "warn")] == []
    passed = (each for each in verdicts if each.finding.summary.startswith("a first use"))
    assert {name for each in passed for name in each.packages} == set(used.split())


@pytest.mark.parametrize(
    ("releases", "finding", "cause", "passed"),
    [
        (
            "--exclude-newer 2026-10-01 paddlepaddle==3.3.0 paddleocr==3.4.0 setuptools",
            "dependency-conflict",
            "paddlepaddle<3.3",
            "a first use of paddleocr",
        ),
        (
            "--exclude-newer 2026-10-01 paddlepaddle==2.6.2 paddleocr==3.4.0 setuptools",
            "dependency-conflict",
            "paddlepaddle>=3",
            "paddlepaddle 3.2.2",
        ),
        (
            "--exclude-newer 2025-01-01 xgboost==2.1.3 scikit-learn==1.6.0",
            "operation-error",
            "__sklearn_tags__",
            "a first use of xgboost works",
        ),
    ],
    ids=["paddleocr on 3.3", "paddleocr on 2.6", "xgboost"],
)
def test_what_imports_and_fails_in_use_is_cured(online, empty, releases, finding, cause, passed):
    empty.add(releases)
    assert cause in the_failure(verify(online, empty, "--cpu"), finding)
    result = online.run("fix", "--yes", "--format", "uv", "--python", empty.python, "--cpu")
    assert result.code == 0, result.out + result.err
    assert passed in passes(verify(online, empty, "--cpu"))
