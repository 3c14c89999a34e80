"""A package that is in no table is judged by its wheel, on a look-alike index."""

import os
import random
import subprocess
from dataclasses import replace

import pytest
from uv import find_uv_bin

import gpufix
from gpufix.binaries import read_kernels
from gpufix.binaries.fatbin import sample_kernels
from gpufix.catalog import bundled
from gpufix.indexes import native_code
from gpufix.indexes.native_code import NativeCode, NativeFile
from gpufix.inputs.lines import Line
from gpufix.inputs.meanings import names_in
from gpufix.inputs.requirements import build_request
from gpufix.install.screening.downloads import rejection
from gpufix.install.screening.verdicts import Surroundings, objections
from gpufix.model import Environment, Installed, Placement, Request
from support.binaries import add_native, add_torch, container, library
from support.fixing import fix
from support.machines import chosen, machine, refusal, resolve, warnings
from support.shop import TAG, Shop
from support.verifying import check, ids
from support.wheels import PYTHON, installed, wheel

slow = pytest.mark.slow
OLD, NEW = "_ZN3c103oldEv", "_ZN3c103newEv"
A100 = machine("A100", driver="580.95.05")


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
def test_refusal_names_what_was_read_and_an_override_lifts_it(shop):
    shop.add("1.0", archs="70 75", requires=["nvidia-cudnn-cu12"])
    shop.indexes.add("/pypi", "app", "1.0", None, ["acme"])
    with pytest.raises(gpufix.ResolveError) as refused:
        solved("torch==2.8.0 acme")
    finding = refused.value.findings[-1]
    assert finding.id == "arch-unsupported"
    assert finding.summary.startswith("acme 1.0 has no kernels for A100")
    finding = refusal("torch==2.8.0 app", A100, offline=False)
    assert finding.evidence == ("app requires it",)
    assert finding.fix[-1].endswith("--override acme==1.0")
    plan = resolve("torch==2.8.0 app", A100, offline=False, overrides=["acme==1.0"])
    assert "arch-unsupported" in warnings(plan)


@slow
def test_large_library_is_judged_by_its_start_and_never_fetched_whole(shop, monkeypatch):
    for name in ("_BUDGET", "_HEAD", "_CHUNK"):
        monkeypatch.setattr(native_code, name, 1 << 18)
    for version, archs in {"1.0": "80", "2.0": "70"}.items():
        shop.add(version, "acmegpu", archs=archs, files=8, padding=2 << 20)
    plan, pins = solved("torch==2.8.0 acmegpu")
    assert (pins["acmegpu"], plan.findings) == ("1.0", ())


@pytest.mark.parametrize(
    ("code", "cubin"),
    [
        (container("70 80") * 9, ("7.0", "8.0")),
        (container("70 80") * 3, None),
        (container("70 80") * 9 + container("90") * 2, None),
        (b"", None),
    ],
)
def test_start_of_a_library_counts_only_if_enough_of_it_is_alike(tmp_path, code, cubin):
    (tmp_path / "head").write_bytes(code[:-100])
    kernels = sample_kernels(tmp_path / "head")
    assert (kernels and kernels.cubin) == cubin


def native(name, cubin=("7.0",), major=12, symbols=()):
    needed = (f"libcudart.so.{major}",)
    return NativeFile(name, True, bool(symbols), needed, major, cubin, (), None, symbols)


STALE = native("x/_ops.so", ("8.0",), symbols=(OLD,))
#: A package, its one library, who requires it, and whether each objection blocks.
AS_VERIFY_JUDGES = {
    "a dependency": ("x", native("x/lib.so"), "app", [True]),
    "an engine's kernels": ("x", native("x/lib.so"), "vllm", []),
    "an engine's extension": ("x", STALE, "vllm", [True]),
    "one of two for each CUDA": ("x-cu13", native("x/lib.so", major=13), "app", []),
    "a dependency for Hopper": ("x", native("x/lib.so", ("9.0",)), "app", []),
    "special kernels": ("x", native("x/lib.so", ("9.0a",)), None, [False]),
}


@pytest.mark.parametrize("case", AS_VERIFY_JUDGES)
def test_only_what_verify_would_fail_blocks(case):
    name, file, user, expected = AS_VERIFY_JUDGES[case]
    torch = resolve("torch==2.8.0", A100).environments[0].packages
    users = {name: [user] if user else []}
    placement = Placement("", None, torch, pins={"x-cu12": "1", name: "1"}, users=users)
    here = Surroundings(A100, bundled(), placement, Request({}), {NEW})
    found = objections(name, "1", NativeCode((file,), read=(file.name,)), here)
    assert [each.blocks for each in found] == expected
    beside_module = NativeCode((STALE,), read=(STALE.name, "x/core.abi3.so"))
    assert not objections(name, "1", beside_module, here)


@pytest.mark.parametrize(
    ("brought", "pins", "is_lacking"),
    [
        ((), {}, True),
        (("x.libs/libcublas.so.12",), {}, False),
        ((), {"nvidia-cublas-cu12": "12.4"}, False),
        ((), {"nvidia-cublas": "13.0"}, True),
    ],
)
def test_library_of_nvidias_that_nothing_brings_is_named(brought, pins, is_lacking):
    here = Surroundings(A100, bundled(), Placement("", None, (), pins=pins), Request({}))
    file = replace(native("x/lib.so", ("8.0",)), needed=(), opened=("libcublas.so.12",))
    found = objections("x", "1", NativeCode((file,), brought=brought), here)
    assert [(each.id, each.blocks) for each in found] == [("library-missing", False)] * is_lacking


@slow
def test_wheel_with_gpu_code_needs_no_torch_and_gets_the_runtime_that_it_links(shop):
    shop.add("1.0", "acmegpu")
    plan, _ = solved("acmegpu")
    assert "nvidia-cuda-runtime-cu12>=12,<13" in plan.script
    assert "nvidia/cuda_runtime/lib" in warnings(plan)["library-missing"].fix[0]
    assert refusal("numpy", A100, offline=False).id == "not-covered"


@slow
@pytest.mark.parametrize("seed", range(6))
def test_what_resolve_prints_passes_verify(shop, env, monkeypatch, seed):
    pick = random.Random(seed)
    gpu, driver = pick.choice(["T4", "A100", "H100"]), pick.choice(["570.133.07", "580.95.05"])
    has_torch = seed % 2
    shop.add_torch([NEW])
    shop.indexes.add("/pypi", "app", "1.0", None, ["acmegpu"])
    shop.add("1.0", "acmegpu", archs="75 80 90", calls=[NEW] * has_torch)
    for version in ("2.0", "3.0", "4.0"):
        archs = pick.choice(["70 75 80 90", "70 70+PTX", "60 61 70", "80 86 89", "90 100 120"])
        calls = pick.choice([[], [NEW], [OLD]]) * has_torch
        shop.add(version, "acmegpu", cuda=pick.choice([12, 13]), archs=archs, calls=calls)
    asked = [pick.choice(["acmegpu", "app"]), *["torch==2.8.0"] * has_torch]
    monkeypatch.setenv("PATH", f"{os.path.dirname(find_uv_bin())}:{os.defpath}")
    target = machine(gpu, driver=driver, python=PYTHON)
    plan = resolve(asked, target, offline=False, python=env.python, format="uv")
    subprocess.run(["sh", "-c", plan.script], check=True)
    assert "acmegpu" in installed(env.python)[0]
    assert not ids(check(env, gpu, driver=driver), "fail"), (plan.script, plan.reasons)


@slow
@pytest.mark.parametrize("seed", range(12))
def test_wheel_is_rejected_just_where_verify_would_fail_it(env, seed):
    pick = random.Random(seed)
    gpu, driver = pick.choice(["T4", "A100", "H100"]), pick.choice(["560.35.03", "580.95.05"])
    needs_torch, is_required = pick.random() < 0.5, pick.random() < 0.5
    archs = pick.choice(["70 75 80 90", "70 70+PTX", "60 61 70", "80 86 89", "90a", "90 100 120"])
    contents = {"fatbin": container(archs, pick.choice([8, 8, 9]))}
    if needs_torch:
        contents.update(needs=["libtorch_cpu.so"], calls=[pick.choice([NEW, NEW, OLD])])
    add_torch(env).add("app", "1.0", requires=["acme"] * is_required)
    add_native(env, "acme", "1.0", {"acme/_ops.abi3.so": contents}, ["torch"] * needs_torch)
    target = machine(gpu, driver=driver)
    torch = resolve("torch==2.8.0+cu126", target).environments[0].packages
    users = {"acme": ["app"] * is_required, "torch": ["acme"] * needs_torch}
    placement = Placement("", None, torch, pins={"acme": "1.0"}, users=users)
    found = rejection(env.site, Surroundings(target, bundled(), placement, Request({})))
    failures = ids(check(env, gpu, driver=driver), "fail")
    assert bool(found) == bool(failures), (gpu, driver, archs, found, failures)


@slow
def test_download_that_showed_no_sign_is_read_by_the_next_solve(shop, tmp_path):
    shop.indexes.add("/pypi", "app", "1.0", None, ["acme"])
    shop.add("1.0")
    shop.add("2.0", archs="70")
    plan, pins = solved("torch==2.8.0 app")
    (tmp_path / "wheels").mkdir()
    name, data = shop.wheel("2.0", "acme", archs="70")
    (tmp_path / "wheels" / name).write_bytes(data)
    placement = Placement("", None, plan.environments[0].packages, pins=pins)
    here = Surroundings(A100, bundled(), placement, Request({}))
    compiled = here._replace(placement=replace(placement, unbuilt=frozenset({"acme"})))
    assert not rejection(tmp_path / "wheels", compiled).is_avoidable
    assert rejection(tmp_path / "wheels", here).is_avoidable
    assert solved("torch==2.8.0 app")[1]["acme"] == "1.0"


@slow
def test_given_wheel_is_judged_before_anything_is_installed(shop, tmp_path):
    name, data = shop.wheel("1.0", "acme", archs="70")
    (tmp_path / name).write_bytes(data)
    finding = refusal(["torch==2.8.0", str(tmp_path / name)], A100, offline=False)
    assert finding.summary.startswith("acme 1.0 has no kernels for A100")


@slow
def test_application_keeps_to_the_torch_of_its_extra(shop):
    for version, floor in {"1.0": "2.0", "2.0": "2.8", "3.0": "2.9", "4.0": "2.10"}.items():
        needs = [f'torch>={floor} ; extra == "torch"']
        shop.indexes.add("/pypi", "diffusers", version, None, needs)
    plan, _ = solved("torch==2.8.0 diffusers")
    assert "diffusers==2.0" in plan.script
    assert "diffusers is held at 2.0: 4.0 needs torch>=2.10, by its extra" in plan.reasons
    assert solved("torch==2.8.0 diffusers==4.0")[1]["diffusers"] == "4.0"


@slow
def test_large_library_is_named_and_a_reading_is_kept(shop, monkeypatch):
    for name in ("_BUDGET", "_HEAD", "_CHUNK"):
        monkeypatch.setattr(native_code, name, 1 << 18)
    shop.add("1.0", archs="70", name="acmegpu", padding=2 << 20)
    plan, _ = solved("torch==2.8.0 acmegpu")
    assert [f.evidence for f in plan.findings] == [("acmegpu 1.0: it is too large",)]
    monkeypatch.setattr(native_code, "read_cheaply", None)
    assert solved("torch==2.8.0 acmegpu")[0].findings == plan.findings


@slow
def test_fix_reads_the_download_and_plans_anew(user, indexes, tmp_path):
    shop = Shop(indexes, tmp_path / "libraries")
    indexes.add("/pypi", "app", "1.0", None, ["acme"])
    shop.add("1.0")
    shop.add("2.0", archs="70")
    result = fix(user, "torch==2.8.0 app --gpu A100 --driver 570.133.07 --yes")
    assert installed(user.env.python)[0]["acme"] == "1.0", result.err
    assert "arch-unsupported" not in result.findings("fail")


@slow
@pytest.mark.parametrize("user", ["uv"], indirect=True)
def test_fix_stops_at_a_wheel_from_an_address_that_would_fail(user, indexes, tmp_path):
    Shop(indexes, tmp_path / "libraries").add("1.0", archs="70")
    (path,) = (each for each in indexes.files if "/acme-" in each)
    asked = f"torch==2.8.0 {indexes.url}{path} --gpu A100 --driver 570.133.07 --yes"
    result = fix(user, asked)
    assert "has no kernels for A100" in result.findings("fail")["arch-unsupported"]["summary"]
    assert "planned anew" not in result.err
    assert installed(user.env.python)[0] == {}


@slow
def test_unread_wheel_steps_back_by_its_classifier_or_by_a_rule(shop, monkeypatch):
    for name in ("_BUDGET", "_HEAD", "_CHUNK"):
        monkeypatch.setattr(native_code, name, 1 << 18)
    for name, version, major in [
        ("acmegpu", "1.0", 12),
        ("acmegpu", "2.0", 13),
        *(("warp-lang", version, 12) for version in ("1.17", "1.18", "1.19")),
    ]:
        classifier = f"Classifier: Environment :: GPU :: NVIDIA CUDA :: {major}"
        module = name.replace("-", "_")
        files = {f"{module}/core.so": bytes(2 << 20)}
        built = wheel(name, version, None, [f"numpy\n{classifier}"], TAG, files)
        shop.indexes._put(f"/pypi/{name}/", *built)
    plan, pins = solved("acmegpu warp-lang", machine("A100", driver="570.133.07"))
    assert (pins["acmegpu"], pins["warp-lang"]) == ("1.0", "1.17")
    assert [each.id for each in plan.findings] == ["unchecked"]


@slow
def test_cpu_build_that_a_rule_names_is_refused_at_once(shop):
    for version in ("1.0", "1.1"):
        files = {"dgl/libdgl.so": library(shop.folder / "libdgl.so").read_bytes()}
        shop.indexes._put("/pypi/dgl/", *wheel("dgl", version, None, (), TAG, files))
    finding = refusal("torch==2.8.0 dgl", A100, offline=False)
    assert (finding.id, finding.evidence) == ("cpu-build", ())
    assert "conda install -c dglteam" in finding.fix[0]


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


@slow
@pytest.mark.parametrize("asked", ["onnxruntime==1.17.3", "reader"])
def test_what_a_package_with_no_rows_needs_is_kept_to(shop, asked):
    shop.indexes.add("/pypi", "onnxruntime", "1.17.3", None, ["numpy"])
    shop.indexes.add("/pypi", "reader", "1.0", None, ["onnxruntime"])
    plan, pins = solved(asked, machine(cpu=True, python="3.11"))
    assert (pins["numpy"], "numpy==1.26.4" in plan.script) == ("1.26.4", True)


@slow
def test_application_goes_back_only_as_far_as_the_drivers_cuda_asks(shop):
    for major in (12, 13):
        shop.indexes.add("/pypi", "cuda-bindings", f"{major}.9.4")
    releases = {
        "0.1": ["torch"],
        "0.5": ["torch==2.8.0", "cuda-bindings==12.*"],
        "0.6": ["torch==2.12.1", "cuda-bindings>=13"],
    }
    for version, requires in releases.items():
        shop.indexes.add("/pypi", "engine", version, None, requires)
    plan, pins = solved("engine", machine("4090", driver="570.133.07"))
    assert (pins["engine"], pins["torch"][:5]) == ("0.5", "2.8.0")
    assert "0.6 needs cuda-bindings>=13, which is for a later CUDA" in "\n".join(plan.reasons)
