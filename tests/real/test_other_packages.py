"""The real wheels of the other GPU packages: beside real CUDA torch, and with no torch at all."""

import io
import json
import re
import zipfile

import pytest

from gpufix.catalog import bundled
from gpufix.checks.running import Job, Runner
from support.verifying import A100, alarms, passes, the_failure, verify, with_gpus
from support.wheels import wheel

ON_A100 = ("--gpu", "A100", "--driver", "580.95.05")
SHARED_CASES = range(7)
pytestmark = pytest.mark.usefixtures("with_compiler")


def failures(result):
    return [f for f in result.json["findings"] if f["status"] == "fail"]


@pytest.mark.parametrize("number", SHARED_CASES)
def test_shared_environments(host, shared, copy_of, number):
    case = json.loads((shared / "cases/wider/environments.jsonl").read_text().splitlines()[number])
    machine = ("--gpu", case["machine"]["gpu"], "--driver", case["machine"]["driver"])
    result = verify(host, copy_of("cuda-torch").add(*case["install"]), "--quick", *machine)
    assert case["package"] in [each["name"] for each in result.json["packages"]]
    if case["truth"] == "healthy":
        assert (result.code, alarms(result)) == (0, [])
    else:
        assert case["package"] in the_failure(result, case["cause"]).splitlines()[0]


def test_four_broken_packages_are_each_named_and_fix_keeps_torch(online, copy_of):
    torch = copy_of("cuda-torch").add(
        "ctranslate2==4.9.4 onnxruntime-gpu==1.23.2",
        "--no-deps xformers==0.0.29.post3 bitsandbytes==0.45.5",
    )
    failed = failures(verify(online, torch, "--quick", *ON_A100))
    names = ["bitsandbytes", "ctranslate2", "onnxruntime-gpu", "xformers"]
    assert [finding["summary"].split()[0] for finding in failed] == names
    commands = [part for each in failed for line in each["fix"] for part in line.split(" && ")]
    naming_torch = [command for command in commands if "torch=" in command]
    assert all(command.startswith("printf") for command in naming_torch)  # It is only held.
    library = torch.site / "torch/lib/libtorch_cuda.so"
    before = library.stat().st_ino
    online.run("fix", "--yes", "--format", "uv", "--python", torch.python, *ON_A100)
    assert library.stat().st_ino == before
    # Only a variable can put ctranslate2's cuBLAS on the loader's path.
    told = the_failure(verify(online, torch, "--quick", *ON_A100), "library-missing")
    assert f"export LD_LIBRARY_PATH={torch.site}/nvidia/cublas/lib" in told
    online.env["LD_LIBRARY_PATH"] = f"{torch.site}/nvidia/cublas/lib"
    result = verify(online, torch, *ON_A100)
    assert result.code == 0, result.out
    for name in ("bitsandbytes", "ctranslate2", "onnxruntime-gpu"):
        assert f"{name} computes" in passes(result)


@pytest.mark.parametrize(
    ("commands", "id"),
    [
        (["onnxruntime-gpu==1.32.0", "onnxruntime==1.32.0"], "package-clash"),
        (["--no-deps mslk==0.0.0 xformers==0.0.36"], "library-missing"),
        (["--no-deps torchcodec==0.7.0"], "extension-mismatch"),
        (["cupy-cuda13x==14.2.0", "--no-deps cupy-cuda12x==14.3.0"], "package-clash"),
    ],
)
def test_fix_cures_it_from_pypi(online, copy_of, commands, id):
    torch = copy_of("cuda-torch").add(*commands)
    the_failure(verify(online, torch, "--quick", *ON_A100), id)
    result = online.run(
        "fix", "--yes", "--json", "--format", "uv", "--python", torch.python, *ON_A100
    )
    assert (result.code, result.json["changed"]) == (0, True), result.out + result.err
    assert result.json["packages"][0]["release"] == "2.14.1"


def spoil(install, module, statement):
    """Make a package compute wrongly, by a line at the end of its __init__.py."""
    install.rewrite(f"{module}/__init__.py", lambda text: f"{text}\n{statement}\n")


@pytest.mark.parametrize(
    ("requirement", "id", "cure", "statement"),
    [
        (
            "jax<=0.10.2",
            "cpu-build",
            "jax[cuda13]",
            "numpy.matmul = lambda a, b: (a @ b) * 1.01",
        ),
        (
            "onnxruntime==1.32.0",
            "cpu-build",
            "onnxruntime-gpu",
            "_run = InferenceSession.run; InferenceSession.run = lambda *a: [_run(*a)[0] * 1.01]",
        ),
        (
            "ctranslate2==4.9.4",
            "library-missing",
            "nvidia-cublas-cu12",
            "_f = Encoder.forward_batch; Encoder.forward_batch = lambda s, t: _f(s, [t[0][::-1]])",
        ),
        (
            "tensorflow==2.21.0",
            "library-missing",
            "tensorflow[and-cuda]",
            "_matmul = matmul; matmul = lambda a, b: _matmul(a, b) * 1.01",
        ),
    ],
    ids=["jax", "onnxruntime", "ctranslate2", "tensorflow"],
)
def test_framework_with_no_torch(host, empty, requirement, id, cure, statement):
    name = re.split("[<=]", requirement)[0]
    result = verify(host, empty.add(requirement))
    assert (result.code, alarms(result)) == (0, []), result.out
    assert f"{name} computes" in passes(result)
    told = the_failure(verify(host, empty, "--quick", *ON_A100), id)
    assert cure in told
    assert "torch" not in told.replace(str(empty.folder), "")
    spoil(empty, name, statement)
    assert "values wrong" in the_failure(verify(host, empty), "wrong-result")


def test_bitsandbytes_on_the_cpu(host, copy_of):
    torch = copy_of("cpu-torch").add("--no-deps bitsandbytes==0.50.2 packaging")
    result = verify(host, torch)
    assert (result.code, alarms(result)) == (0, []), result.out
    assert "bitsandbytes computes quantisation correctly on cpu" in passes(result)
    wrong = (
        "functional.dequantize_4bit = lambda *a, _f=functional.dequantize_4bit, **k: -_f(*a, **k)"
    )
    spoil(torch, "bitsandbytes", wrong)
    the_failure(verify(host, torch), "wrong-result")


def test_onnxruntime_cannot_fall_back_on_the_cpu_unseen(host, copy_of):
    torch = copy_of("cuda-torch").add("onnxruntime-gpu==1.26.0")
    with_gpus(host, A100).env["SIM_CUDA_INIT"] = "0"
    for path in torch.site.glob("torch*"):
        path.rename(path.with_name(f"~{path.name}"))
    result = verify(host, torch)
    assert "convolution on cuda:0" in the_failure(result, "library-missing")
    assert "cuda:0" not in passes(result)


#: Stand-ins, in torch's own operations, for the kernels that need a GPU.
STAND_INS = {
    "xformers/ops.py": "from flash_attn import flash_attn_func as memory_efficient_attention",
    "flash_attn/__init__.py": """
import torch
def flash_attn_func(*tensors):
    heads_first = (each.transpose(1, 2) for each in tensors)
    return torch.nn.functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)
""",
    "vllm/platforms.py": "class current_platform: is_cuda = lambda: True",
    "vllm/_custom_ops.py": """
import torch
def rms_norm(out, x, weight, epsilon):
    out.copy_(torch.nn.functional.rms_norm(x, weight.shape, weight, epsilon))
""",
}


def test_probes_with_no_cpu_path_agree_with_torch_and_a_rejected_call_is_undecided(
    host, with_simulated_gpus
):
    install = with_simulated_gpus()
    for name, version in {"xformers": "0.0.31", "flash-attn": "2.8.3", "vllm": "0.10.1"}.items():
        files = wheel(name, version)[1]
        zipfile.ZipFile(io.BytesIO(files)).extractall(install.site)
    for path, text in STAND_INS.items():
        (install.site / path).write_text(text)
    with_gpus(host, A100, A100)
    result = verify(host, install)
    assert (result.code, alarms(result)) == (0, []), result.out
    assert passes(result).count("correctly on cuda:0 and cuda:1") == 3
    (install.site / "xformers/ops.py").write_text("memory_efficient_attention = lambda q, k, v: v")
    (install.site / "vllm/_custom_ops.py").write_text("def rms_norm(x, weight): pass")
    failed = verify(host, install).findings("fail")
    assert "xformers" in failed.pop("wrong-result")["summary"]
    assert "cannot tell whether vllm" in failed.pop("not-covered")["summary"]
    assert not failed


CUPY_IN_NUMPY = """
import contextlib, numpy
class Array(numpy.ndarray):
    def get(self): return numpy.asarray(self) * FACTOR
class cuda:
    Device = lambda index: contextlib.nullcontext()
    class runtime: getDeviceCount = lambda: 1
arange = numpy.arange
array = lambda values, dtype: numpy.array(values, dtype).view(Array)
"""


@pytest.mark.parametrize(("factor", "wrong"), [(1, False), (1.01, True)])
def test_cupys_probe_agrees_with_numpy(real, tmp_path, monkeypatch, factor, wrong):
    (tmp_path / "cupy.py").write_text(f"FACTOR = {factor}{CUPY_IN_NUMPY}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    cupy = bundled().packages.known["cupy"]
    run = Runner(str(real("cpu-torch").python), 120, print).run(Job([cupy], device="cuda"))
    on_gpu = [(stage.name, stage.failed) for stage in run.stages if stage.on_gpu]
    assert on_gpu == [("squares", False), ("matmul", wrong)]
