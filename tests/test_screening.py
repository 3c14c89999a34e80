"""A package that is in no table is judged by its wheel, on a look-alike index."""

import os

import pytest

import gpufix
from gpufix.binaries import read_kernels
from gpufix.catalog import bundled
from gpufix.indexes import native_code
from gpufix.inputs.lines import Line
from gpufix.inputs.meanings import names_in
from gpufix.inputs.requirements import build_request
from gpufix.model import Environment, Installed
from support.binaries import container, library
from support.fixing import fix
from support.machines import chosen, machine, refusal, resolve, warnings
from support.wheels import installed, wheel

slow = pytest.mark.slow
TAG = "py3-none-manylinux_2_17_x86_64"
OLD, NEW = "_ZN3c103oldEv", "_ZN3c103newEv"
A100 = machine("A100", driver="580.95.05")


class Shop:
    """Puts wheels with real libraries on the index."""

    def __init__(self, indexes, folder):
        self.indexes, self.folder = indexes, folder

    def add(self, version, cuda=12, archs="80", calls=(), name="acme", requires=(), padding=0):
        needs = [f"libcudart.so.{cuda}", *["libc10.so"] * bool(calls)]
        links = [library(self.folder / each) for each in needs]
        path = library(self.folder / "_ops.so", (), calls, links, container(archs))
        files = {f"{name}/_ops.so": path.read_bytes() + bytes(padding)}
        requires = [*requires, *["torch"] * bool(calls)]
        self.indexes._put(f"/pypi/{name}/", *wheel(name, version, None, requires, TAG, files))

    def add_torch(self, defines):
        files = {"torch/lib/libc10.so": library(self.folder / "libc10.so", defines).read_bytes()}
        self.indexes._put("/pypi/torch/", *wheel("torch", "2.8.0", "cu128", (), TAG, files))


@pytest.fixture
def shop(indexes, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{indexes.url}/pypi")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("GPUFIX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    return Shop(indexes, tmp_path / "libraries")


def solved(request, target=A100):
    plan = resolve(request, target, offline=False)
    return plan, plan.environments[0].pins


@slow
def test_release_is_held_back_for_its_cuda_major_its_kernels_and_its_symbols(shop):
    shop.add_torch([NEW])
    shop.add("1.0", calls=[NEW])
    shop.add("2.0", calls=[OLD])
    shop.add("3.0", archs="86 89")
    shop.add("4.0", cuda=13)
    reasons = {
        "acme": "4.0 needs driver 580",
        "acme<4": "3.0 has no kernels for A100",
        "acme<3": f"2.0 needs symbols that torch 2.8.0 (cu128) lacks, such as {OLD}",
    }
    for asked, reason in reasons.items():
        plan, pins = solved(f"torch==2.8.0 {asked}", machine("A100", driver="570.133.07"))
        assert pins["acme"] == "1.0"
        assert "acme==1.0" in plan.script
        assert f"acme is held at 1.0: {reason}" in "\n".join(plan.reasons)
        assert not plan.findings


@slow
def test_torch_takes_the_cuda_of_an_extension(shop):
    shop.add("1.0", calls=[NEW])
    plan, _ = solved("torch acme")
    assert plan.environments[0].packages[0].cuda_major == 12
    assert "torch is for CUDA 12, as acme 1.0 is" in plan.reasons
    (doubt,) = [each for each in plan.findings if each.id == "unchecked"]
    assert "acme 1.0: it links torch" in doubt.evidence[0]


@slow
def test_refusal_names_what_was_read_and_a_dependency_only_warns(shop):
    shop.add("1.0", archs="70 75", requires=["nvidia-cudnn-cu12"])
    shop.indexes.add("/pypi", "app", "1.0", None, ["acme"])
    with pytest.raises(gpufix.ResolveError) as refused:
        solved("torch==2.8.0 acme")
    finding = refused.value.findings[-1]
    assert finding.id == "arch-unsupported"
    assert finding.summary.startswith("acme 1.0 has no kernels for A100")
    plan, _ = solved("torch==2.8.0 app")
    assert [(f.id, f.status) for f in plan.findings] == [("arch-unsupported", "warn")]


@slow
def test_large_library_is_named_and_a_reading_is_kept(shop, monkeypatch):
    monkeypatch.setattr(native_code, "_BUDGET", 1 << 20)
    shop.add("1.0", archs="70", name="acmegpu", padding=2 << 20)
    plan, _ = solved("torch==2.8.0 acmegpu")
    assert [f.evidence for f in plan.findings] == [("acmegpu 1.0: it is too large",)]
    monkeypatch.setattr(native_code, "read_cheaply", None)
    assert solved("torch==2.8.0 acmegpu")[0].findings == plan.findings


@slow
def test_fix_reads_the_download_and_plans_anew(user, indexes, tmp_path):
    shop = Shop(indexes, tmp_path / "libraries")
    shop.add("1.0", name="acmegpu")
    shop.add("2.0", archs="70", name="acmegpu", padding=41 << 20)
    result = fix(user, "torch==2.8.0 acmegpu --gpu A100 --driver 570.133.07 --yes")
    assert installed(user.env.python)[0]["acmegpu"] == "1.0", result.err
    assert "arch-unsupported" not in result.findings("fail")


@pytest.mark.parametrize(
    ("asked", "gpu", "driver", "expected"),
    [
        ("cudf", "A100", "570.133.07", "cudf-cu12"),
        ("cudf", "A100", "580.95.05", "cudf-cu13"),
        ("cudf==24.10", "A100", "580.95.05", "cudf-cu12==24.10.*"),
        ("cudf", "V100", "580.95.05", "cudf-cu12"),
        ("tensorrt==8.6.1", "A100", "580.95.05", "tensorrt==8.6.1"),
        ("numba-cuda", "A100", "570.133.07", "numba-cuda[cu12]"),
    ],
)
def test_bare_name_means_the_machines_build(asked, gpu, driver, expected):
    request = build_request([Line(asked)], (), machine(gpu, driver=driver), bundled().packages)
    assert [other.arguments[-1] for other in request.others] == [expected]


def test_name_that_conda_has_installed_means_itself():
    faiss = Installed("faiss", "1.9.0", conda_channel="conda-forge")
    known = names_in(Environment(packages={"faiss": faiss}), bundled().packages)
    assert build_request([Line("faiss")], (), A100, known).projects == {"faiss"}


def test_makers_own_wheels_are_taken_and_a_cpu_build_is_never_silent():
    windows = machine("5090", driver="581.29", platform="windows-x86_64", python="3.12")
    assert chosen(resolve("torch triton", windows))[0][-1].startswith("triton-windows")
    assert "/nunchaku-1.2.1+cu13.0torch2.10-cp312" in resolve("nunchaku", windows).script
    assert "/v0.3.36-cu130/" in resolve("llama-cpp-python", windows).script
    assert "cpu-build" in warnings(resolve("llama-cpp-python==0.2.90", windows))


def test_source_that_this_cuda_cannot_compile_for_the_gpu_is_refused():
    asked = "torch==2.3.1 sageattention@git+https://github.com/thu-ml/SageAttention"
    finding = refusal(asked, machine("4090", driver="535.104.05", python="3.11"))
    assert "needs CUDA 12.4 or later" in finding.summary


@pytest.mark.parametrize(
    ("language", "level"), [((8, 4), "12.4"), ((8, 7), "12.8"), ((9, 2), "13.2")]
)
def test_ptx_says_which_cuda_it_needs(tmp_path, language, level):
    code = bytearray(container("80+PTX", language[0]))
    code[16 + 24] = language[1]
    assert read_kernels([library(tmp_path / "lib.so", fatbin=code)]).ptx_cuda == level


@pytest.mark.parametrize(
    ("asked", "gpu", "driver", "expected"),
    [
        ("ctranslate2", "H100", "535.104.05", "4.6.0"),
        ("ctranslate2", "H100", "550.54.15", "4.6.2"),
        ("vllm", "5090", "580.95.05", "0.34.0"),
    ],
)
def test_ptx_that_is_newer_than_the_driver_is_avoided(asked, gpu, driver, expected):
    plan = resolve(asked, machine(gpu, driver=driver, python="3.12"))
    assert plan.environments[0].packages[-1].release == expected


@slow
def test_package_steps_back_to_suit_a_pinned_framework(shop):
    for name in ("paddleocr", "pyclipper"):
        shop.indexes.add("/pypi", name, "1.3.0", None, ["pyclipper"] * (name == "paddleocr"))
    shop.indexes.add("/pypi", "pyclipper", "1.4.0")
    plan, pins = solved("paddleocr paddlepaddle-gpu==2.6.2", machine("A100", python="3.11"))
    assert (pins["paddleocr"], pins["pyclipper"]) == ("1.3.0", "1.3.0")
    assert "pyclipper==1.3.0" in plan.script
    assert "paddleocr 3.0 needs paddlepaddle>=3" in "\n".join(plan.reasons)
