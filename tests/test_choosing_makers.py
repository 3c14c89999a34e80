"""Choosing builds for AMD's, Intel's and Apple's GPUs and for Jetson boards."""

import json
import random
import re

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version as V

import gpufix
from gpufix.catalog import bundled
from support.machines import chosen, refusal, resolve, warnings, words_of

OVERRIDE = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}


def machine(*gpus, python="3.12", **options):
    if not options:
        options = {"platform": "linux", "glibc": "2.39"}
    return gpufix.detect(gpus=gpus, python=python, **options)


def environment(request, target, **options):
    (only,) = resolve(request, target, **options).environments
    return only.to_json()


def versions(request, target, **options):
    return [row["version"] for row in environment(request, target, **options)["packages"]]


@pytest.mark.parametrize(
    ("gpu", "request_", "version"),
    [
        ("RX 7900 XTX", "torch", "2.15.0+rocm10.0"),
        ("MI300X", "torch<2.14", "2.13.0+rocm7.2"),
        ("Radeon VII", "torch", "2.9.1+rocm6.3"),  # Later ones list it, and abort on it.
        ("Vega 64", "torch", "2.9.1+rocm6.3"),
        ("RX 9070 XT", "torch==2.8.0", "2.8.0+rocm6.4"),
        ("RX 5700 XT", "torch", "2.15.0+rocm10.2.0"),  # Only AMD's index has it.
        ("RX 6600", "torch", "2.15.0+rocm10.2.0"),
        ("Radeon 8060S", "torch<2.12", "2.11.0+rocm7.2"),
        ("RX 7900 XTX", "torch==2.16.0", "2.16.0+rocm10.1"),  # Guessed, so only when pinned.
        ("Arc B580", "torch", "2.15.0+xpu"),
        ("Max 1550", "torch==2.6.0", "2.6.0+xpu"),
        ("Iris Xe", "torch<2.13", "2.12.1+cpu"),
        ("Steam Deck", "torch<2.13", "2.12.1+cpu"),
        ("Radeon 780M", "torch==2.5.1", "2.5.1+cpu"),  # An integrated GPU never stops a request.
    ],
)
def test_pick(gpu, request_, version):
    assert versions(request_, machine(gpu)) == [version]


def test_companions_come_from_the_same_index_with_their_extras():
    plan = resolve("torch torchvision torchaudio", machine("RX 7800 XT", platform="windows"))
    assert [(b.version, b.origin, b.extras) for b in plan.environments[0].packages] == [
        ("2.15.0+rocm10.2.0", "amd", ("device-gfx1101",)),
        ("0.29.2+rocm10.2.0", "amd", ("device-gfx1101",)),
        ("2.11.1+rocm10.2.0", "amd", ()),
    ]
    assert versions("torch==2.14.0 torchvision torchaudio", machine("RX 6600")) == [
        "2.14.0+rocm10.1.0",
        "0.29.0a0+rocm10.1.0",
        "2.11.0.3+rocm10.1.0",
    ]
    mixed = resolve("torch", machine("RX 6600", "RX 7900 XT"))
    assert "torch[device-gfx1032,device-gfx1100]==" in mixed.script


def test_override_is_offered_only_where_it_is_confirmed():
    plan = resolve("torch==2.6.0", machine("RX 6600"))
    assert plan.environments[0].to_json()["variables"] == OVERRIDE
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0" in words_of(warnings(plan)["arch-unsupported"])
    assert environment("torch", machine("RX 6600"))["variables"] == {}
    for gpus, request in [
        (["RX 5700 XT"], "torch==2.6.0"),  # It fails there.
        (["RX 6600"], "torch==2.10.0"),  # Crashes are reported from ROCm 6.4.3.
        (["RX 6600", "RX 7900 XT"], "torch==2.6.0"),  # It would change the other card too.
        (["RX 9070 XT"], "torch==2.5.1"),
    ]:
        assert refusal(request, machine(*gpus)).id == "arch-unsupported"


@pytest.mark.parametrize(
    ("buses", "variables"), [((1, 2), {"ROCR_VISIBLE_DEVICES": "1"}), ((2, 1), {})]
)
def test_ryzens_gpu_is_hidden_if_it_would_be_device_0(host, buses, variables):
    for bus in buses:
        host.radeon(bus, *([("164e", 100306), ("744c", 110000)][bus - 1]))
    plan = resolve("torch", host.detect(python="3.12"))
    assert plan.environments[0].to_json()["variables"] == variables
    assert ("visible-devices" in warnings(plan)) == bool(variables)


def test_variant_chooses_among_makers():
    linux = {"driver": "560.35.03", "platform": "linux", "glibc": "2.39"}
    both = machine("4090", "RX 7900 XTX", "A770", **linux)
    assert chosen(resolve("torch", both)) == chosen(resolve("torch", machine("4090", **linux)))
    picks = {"rocm7.2": "2.14.1+rocm7.2", "rocm": "2.15.0+rocm10.0", "xpu": "2.15.0+xpu"}
    assert {each: versions("torch", both, variants=each)[0] for each in picks} == picks
    assert versions("torch==2.9.1+rocm6.3", both) == ["2.9.1+rocm6.3"]
    assert refusal("torch", machine("RX 7900 XTX"), variants="cu126").id == "wrong-vendor"


def test_answer_says_when_its_row_was_not_seen():
    assert "users' reports" in words_of(warnings(resolve("torch", machine("B580")))["assumed"])
    assert "build plan" in words_of(warnings(resolve("torch==2.14.1", machine("B580")))["assumed"])
    assert warnings(resolve("torch==2.9.1", machine("B580"))) == {}


@pytest.mark.parametrize("gpu", ["RX 7900 XTX", "Arc B580"])
def test_cuda_only_package_is_refused_or_put_on_the_cpu(gpu):
    target = machine(gpu, python="3.11")
    plan = resolve("paddlepaddle", target)
    assert chosen(plan) == [["paddlepaddle 3.2.2 cpu"]]
    assert target.gpus[0].name in words_of(warnings(plan)["cpu-build"])
    for request in ("paddlepaddle-gpu", "torch torch-scatter"):
        assert refusal(request, target).id == "wrong-vendor"


@pytest.mark.parametrize(
    ("macos", "release"),
    [("12.7", "2.4.1"), ("13.6", "2.8.0"), ("14.7", "2.14.1"), ("26.1", "2.16.0")],
)
def test_mac_gets_the_newest_torch_whose_mps_runs(macos, release):
    plan = resolve("torch", machine(macos=macos))
    (row,) = plan.environments[0].to_json()["packages"]
    assert (row["release"], row["variant"], row["accelerator"]) == (release, "cpu", "mps")
    assert plan.findings == ()


def test_pinned_torch_that_has_no_mps_on_this_macos_says_so():
    plan = resolve("torch==2.5.1", machine("M1", macos="12.7.6"))
    assert plan.environments[0].packages[0].accelerator == "cpu"
    assert "only from macOS 13.0" in warnings(plan)["cpu-build"].summary


@pytest.mark.parametrize(
    ("board", "jetpack", "python", "pick"),
    [
        ("Xavier", "5.1.2", "3.8", ("2.1.0", "cu114", "nvidia")),
        ("Orin", "6.0", "3.10", ("2.4.0", "cu122", "nvidia")),
        ("Orin", "6.2", "3.10", ("2.8.0", "cu126", "jetson")),  # Later ones need cuDSS.
        ("Thor", "7.1", "3.12", ("2.14.1", "cu130", "pypi")),
        ("Orin", "7.2", "3.12", ("2.16.0", "cu132", "pypi")),
    ],
)
def test_jetson_gets_the_wheel_for_its_jetpack(board, jetpack, python, pick):
    target = machine(board, jetpack=jetpack, python=python)
    (build,) = resolve("torch", target).environments[0].packages
    assert (build.release, build.variant, build.origin) == pick


def test_jetsons_wheel_is_for_its_own_python_and_for_no_other_machine():
    assert "3.10" in words_of(refusal("torch", machine(jetpack="6.2", python="3.12")))
    server = gpufix.Machine("linux-aarch64", "3.10", "2.35", "560.35.03", "12.6", source="options")
    assert resolve("torch==2.8.0", server).environments[0].packages[0].origin == "pytorch"


# The rules are stated afresh here, so that a slip in the judge or in its data shows.
AMD = ["gfx900", "gfx906", "gfx90a", "gfx942", "gfx950", "gfx1010", "gfx1030", "gfx1031"]
AMD += ["gfx1032", "gfx1100", "gfx1101", "gfx1201"]
AMD_INTEGRATED = ["gfx1036", "gfx1103", "gfx1151", "gfx1152"]
DISCRETE = {"4090": "cuda", **dict.fromkeys(AMD, "rocm"), "bmg": "xpu", "dg2": "xpu"}
INTEGRATED = {**dict.fromkeys(AMD_INTEGRATED, "rocm"), "lnl-m": "xpu"}
USELESS = ["gfx803", "gfx90c", "gfx1033", "tgllp"]
BROKEN_FROM = {"gfx900": "7.2", "gfx906": "6.4"}
RELEASES = ["2.2.2", "2.5.1", "2.7.1", "2.9.1", "2.10.0", "2.13.0", "2.14.0", "2.15.0"]


def meant_for(names):
    for kinds in (DISCRETE, INTEGRATED):
        for accelerator in ("cuda", "rocm", "xpu"):
            if own := [name for name in names if kinds.get(name) == accelerator]:
                return accelerator, own
    return "cpu", []


def rocm_runs(build, targets, variables):
    level = V(build.variant.removeprefix("rocm"))
    if "HSA_OVERRIDE_GFX_VERSION" in variables:
        is_rdna2 = set(targets) <= {"gfx1030", "gfx1031", "gfx1032", "gfx1036"}
        return variables == OVERRIDE and is_rdna2 and level < V("6.4")
    is_broken = any(level >= V(BROKEN_FROM.get(target, "99")) for target in targets)
    return set(targets) <= set(build.cubin) and not is_broken


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]
)
def test_any_mix_of_gpus_gets_a_build_that_runs_or_a_true_refusal(seed):
    pick, seen = random.Random(seed), set()
    for _ in range(20):
        names = pick.choices([*DISCRETE, *INTEGRATED, *USELESS], k=pick.choice([1, 1, 2, 3]))
        system = pick.choice(["linux", "linux", "windows"])
        target = machine(*names, platform=system, python=pick.choice(["3.10", "3.11", "3.12"]))
        limit = pick.choice(["", "", "==", "<="])
        request = [f"torch{limit}{pick.choice(RELEASES)}" if limit else "torch"]
        request += pick.sample(["torchvision", "torchaudio"], pick.randrange(3))
        accelerator, own = meant_for(names)
        case = (names, system, target.python, request)
        assert target.accelerator == accelerator, case
        try:
            plan = resolve(request, target)
        except gpufix.ResolveError:
            seen.add("refused")
            offered = bundled().builds("torch", target.platform)
            fitting = [
                build
                for build in offered
                if build.accelerator == accelerator and build.known != "guessed"
                if build.release in SpecifierSet(request[0][5:]) and build.has_python(target.python)
                if accelerator != "rocm" or rocm_runs(build, own, {})
            ]
            assert not fitting or len(request) > 1 or accelerator == "cuda", case
            continue
        torch, *companions = plan.environments[0].packages
        seen.add(torch.accelerator)
        assert {(b.variant, b.origin) for b in companions if b.accelerator != "cuda"} <= {
            (torch.variant, torch.origin),
            ("cpu", "pypi"),
            ("any", "pypi"),
        }, case
        assert torch.known != "guessed" or limit == "==", case
        if torch.accelerator != accelerator:
            assert (torch.variant, own[0] in INTEGRATED) == ("cpu", True), case
            assert "cpu-build" in warnings(plan), case
        elif accelerator == "rocm":
            assert rocm_runs(torch, own, plan.environments[0].to_json()["variables"]), case
            extras = {f"device-{name}" for name in own} if torch.origin == "amd" else set()
            assert set(torch.extras) == extras, case
            assert system == "linux" or torch.origin == "amd", case
    assert "rocm" in seen


def test_reference_machines(shared):
    for line in (shared / "cases/wider/other-gpus.jsonl").read_text().splitlines():
        case = json.loads(line)
        options = {"platform": case["platform"], "python": case["python"]}
        for option, pattern in {"macos": r"macOS (\S+)", "jetpack": r"JetPack ([\d.]+)"}.items():
            if found := re.search(pattern, case["os"]):
                options[option] = found[1]
        try:
            answer = environment(case["request"], machine(case["gpu"], **options))
        except gpufix.ResolveError:
            assert case["must"] == "refuse", case["id"]
            continue
        (row,) = answer["packages"]
        label = f"{row['version']}+jp6/cu126" if row["origin"] == "jetson" else row["version"]
        assert label in case["fits"] or (case["must"], row["accelerator"]) == ("refuse", "cpu")
        assert [f"{k}={v}" for k, v in answer["variables"].items()] == [
            *filter(None, [case["env"]])
        ]
