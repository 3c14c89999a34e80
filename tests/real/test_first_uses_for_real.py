"""Each first use, with the real package. The releases are those of a fixed day."""

import pytest

from gpufix.probes.first_uses import USES
from support.verifying import alarms, the_failure, verify

pytestmark = pytest.mark.usefixtures("with_compiler")
WITH_TORCH = """
    accelerate albumentations datasets diffusers lightning monai peft tensorboard torch-geometric
    transformers ultralytics gradio openai
"""


def used(result):
    findings = result.json["findings"]
    passed = [each for each in findings if each["summary"].startswith("a first use")]
    return {name for each in passed for name in each["packages"]}


@pytest.mark.parametrize(
    "packages",
    [
        f"--exclude-newer 2026-10-01 torch==2.14.1 {WITH_TORCH}",
        "--exclude-newer 2026-10-01 flax dm-haiku gymnasium xgboost-cpu lightgbm scikit-learn",
        "--exclude-newer 2026-10-01 optax",
        "--exclude-newer 2025-07-01 tensorflow-cpu==2.19.0 tensorflow-probability tf-keras",
    ],
    ids=["torch", "jax and boosting", "optax", "tensorflow"],
)
def test_healthy_packages_pass_their_first_uses(host, empty, packages):
    result = verify(host, empty.add(packages), "--cpu")
    assert (result.code, alarms(result)) == (0, []), result.out
    modules = {module for module, _ in USES}
    names = {word.replace("dm-", "").replace("-cpu", "") for word in packages.split()}
    expected = {name for name in names if name.replace("-", "_") in modules}
    assert {name.replace("dm-", "").replace("-cpu", "") for name in used(result)} >= expected


def test_xgboost_that_imports_and_fails_under_scikit_learn_is_cured(online, empty):
    empty.add("--exclude-newer 2025-01-01 xgboost==2.1.3 scikit-learn==1.6.0")
    assert "__sklearn_tags__" in the_failure(verify(online, empty, "--cpu"), "operation-error")
    result = online.run("fix", "--yes", "--format", "uv", "--python", empty.python, "--cpu")
    assert result.code == 0, result.out + result.err
    assert used(verify(online, empty, "--cpu")) == {"xgboost"}
