"""The rules of choice in a fresh environment, and the refusals."""

from dataclasses import replace

import pytest

from support.machines import chosen, machine, refusal, resolve, warnings, words_of

ADA = machine("4090", driver="580.95.05")


@pytest.mark.parametrize(
    ("release", "driver", "variant", "origin"),
    [
        ("2.7.1", "525.60.12", "cu118", "pytorch"),  # Just under CUDA 12's floor.
        ("2.8.0", "525.60.13", "cu126", "pytorch"),  # None covered in full: the oldest.
        ("2.8.0", "560.35.03", "cu126", "pytorch"),
        ("2.8.0", "575.57.08", "cu128", "pypi"),  # PyPI's, though cu129 is covered too.
        ("2.11.0", "575.57.08", "cu129", "pytorch"),  # The newest that is covered.
        ("2.15.0", "580.95.05", "cu132", "pypi"),
    ],
)
def test_variant_follows_the_driver(release, driver, variant, origin):
    (build,) = resolve(f"torch=={release}", machine("A100", driver=driver)).environments[0].packages
    assert (build.variant, build.origin) == (variant, origin)


@pytest.mark.parametrize(
    ("platform", "request_", "expected"),
    [
        ("macos-arm64", "torch", "torch 2.16.0 cpu"),
        ("macos-x86_64", "torch", "torch 2.2.2 cpu"),
        ("linux-aarch64", "paddle", "paddlepaddle 3.2.2 cpu"),
        ("windows-x86_64", "paddle", "paddlepaddle 3.2.2 cpu"),
    ],
)
def test_cpu_platforms(platform, request_, expected):
    plan = resolve(request_, machine(platform=platform))
    assert chosen(plan) == [[expected]]
    assert "cpu-build" in warnings(plan)


def test_arm_server():
    plan = resolve("torch", machine("GH200", driver="580.95.05", platform="linux-aarch64"))
    assert chosen(plan) == [["torch 2.16.0 cu132"]]


def test_paddle_obeys_its_own_stated_driver_minimum():
    assert chosen(resolve("paddle", machine("A100", driver="535.104.05"))) == [
        ["paddlepaddle-gpu 3.3.1 cu118"]
    ]


def test_companion_pin_decides_torch():
    assert chosen(resolve("torchvision==0.20.1", ADA))[0][0] == "torch 2.5.1 cu124"


def test_sparse_brings_scatter():
    names = [line.split()[0] for line in chosen(resolve("torch-sparse", ADA))[0]]
    assert names == ["torch", "torch-scatter", "torch-sparse"]


def test_scatter_bug_counts_only_with_several_gpus():
    request = "torch==2.2.0+cu121 torch-scatter"
    one, two = (resolve(request, machine(gpus, driver="530.30.02")) for gpus in ("A100", "2xA100"))
    assert "scatter-device-guard" not in warnings(one)
    assert "scatter-device-guard" in warnings(two)


def test_build_without_a_warning_wins_whatever_its_release():
    assert chosen(resolve("torch", machine("K80", driver="470.82.01"))) == [["torch 2.3.1 cu118"]]
    assert "known-issue" in warnings(resolve("torch==2.7.1", machine("K80", driver="470.82.01")))


def test_guessed_build_needs_a_pin_and_warns():
    windows = machine("4090", driver="610.88", platform="windows-x86_64")
    assert "torch==2.16.0" in words_of(refusal("torch>=2.16", windows))
    plan = resolve("torch==2.16.0", windows)
    assert "may not exist" in warnings(plan)["not-covered"].summary


def test_missing_driver_is_assumed_and_the_minimum_named():
    plan = resolve("torch", machine("4090"))
    assert chosen(plan) == [["torch 2.14.1 cu126"]]
    assert "needs driver 525.60.13" in words_of(warnings(plan)["assumed"])


def test_driver_without_a_gpu_is_no_pass():
    target = replace(machine(), driver_cuda="12.4", source="options")
    assert "unchecked" in warnings(resolve("torch", target))["not-covered"].summary


def test_the_paddle_whose_predictor_fails_on_the_cpu_is_given_only_if_it_is_asked_for():
    plan = resolve("paddle==3.3.1", machine(cpu=True))
    assert "oneDNN" in warnings(plan)["known-issue"].summary
    assert chosen(resolve("paddle", machine(platform="macos-arm64"))) == [
        ["paddlepaddle 3.3.1 cpu"]
    ]


def test_either_framework_on_the_cpu_gives_one_environment():
    assert chosen(resolve("torch paddle", ADA, variants="paddle=cpu")) == [
        ["torch 2.16.0 cu132", "paddlepaddle 3.2.2 cpu"]
    ]


def test_one_env_finds_paddle_2():
    plan = resolve("torch paddle", ADA, one_env=True)
    assert chosen(plan) == [["torch 2.16.0 cu132", "paddlepaddle-gpu 2.6.2 cu118"]]
    assert "library-missing" in warnings(plan)


def test_every_other_build_is_a_loser_with_a_reason():
    plan = resolve("torch==2.8.0", machine("1080", driver="575.57.08"))
    assert {(loser.build.label, loser.reason) for loser in plan.losers} == {
        (label, "has no kernels for GeForce GTX 1080 (sm_61)")
        for label in ("torch 2.8.0 (cu128)", "torch 2.8.0+cu128", "torch 2.8.0+cu129")
    }


@pytest.mark.parametrize(
    ("request_", "target", "options", "cause", "words"),
    [
        ("torch==2.4.1", machine("5090"), {}, "arch-unsupported", "torch 2.7.0+cu128 fits"),
        ("torch==2.8.0", machine("A100", driver="470"), {}, "driver-too-old", "driver 525.60.13"),
        ("torch==2.4.1", machine("T4", python="3.14"), {}, "no-matching-wheel", "use Python 3.12"),
        ("pyg-lib", machine("5090", glibc="2.17"), {}, "glibc-too-old", "glibc 2."),
        (
            "torch>=2.13 torch-scatter",
            machine(cpu=True),
            {},
            "no-matching-wheel",
            "torch 2.12.1+cpu +",
        ),
        ("torch==2.8.0+cu118", ADA, {}, "no-matching-wheel", "do not ask for cu118"),
        ("torch==2.2.0 numpy>=2", ADA, {}, "numpy-abi", "allow numpy<2"),
        ("torch==2.15.0", ADA, {"strict_driver": True}, "driver-too-old", "drop --strict-driver"),
        ("torch>2.5 torch<2.4", ADA, {}, "no-matching-wheel", "no version can satisfy"),
        ("torch==2.17.0", ADA, {}, "not-covered", "refresh"),
        ("torch==1.4.0", ADA, {}, "not-covered", "start at 1.7.0"),
        ("torch==2.8.5", ADA, {}, "not-covered", "2.8.0 and 2.9.0"),
        ("torch==2.8.0+rocm6.4", ADA, {}, "wrong-vendor", "rocm6.4"),
        ("torhc", ADA, {}, "not-covered", "did you mean torch?"),
        ("tensorflow-gpu", ADA, {}, "not-covered", "did you mean tensorflow?"),
        ("torch", machine("5090", driver="535.104.05"), {}, "driver-too-old", "cannot drive"),
        ("torch", machine("K80", driver="535.104.05"), {}, "driver-too-new", "branch 470"),
        ("torch", machine("1080", driver="590.44.01"), {}, "driver-too-new", "branch 580"),
        ("torch", machine("K80", "5090", driver="580.95.05"), {}, "driver-too-new", "no one"),
        ("torch", machine("K80", "5090", driver="470.57.02"), {}, "driver-too-old", "no one"),
        ("paddle", machine("K80", python="3.9"), {}, "known-issue", "older glibc"),
        ("paddlepaddle-gpu", machine(), {}, "no-devices", "ask for paddlepaddle"),
        ("paddlepaddle-gpu", machine(cpu=True), {}, "no-matching-wheel", "no CPU build"),
        ("torch paddle", machine("5090"), {"one_env": True}, "package-clash", "drop --one-env"),
        (
            "torch",
            machine("Orin", cuda="12.6", platform="linux-aarch64"),
            {},
            "no-matching-wheel",
            "use Python 3.10",
        ),
    ],
)
def test_refusal_names_its_cause_and_a_way_out(request_, target, options, cause, words):
    finding = refusal(request_, target, **options)
    assert finding.id == cause
    assert words in words_of(finding)


def test_refusal_leads_with_what_cannot_be_changed_and_says_it_once():
    assert "JetPack" in refusal("torch", machine(jetpack="4.6", platform="linux")).summary
    assert words_of(refusal("torch==2.1.0", machine("5090"))).count("no kernels") == 1


def test_arm_server_is_not_refused_in_terms_of_a_jetson():
    server = machine("H100", driver="550.54.14", platform="linux-aarch64", glibc="2.17")
    finding = refusal("torch", server)
    assert finding.id == "glibc-too-old"
    assert "Jetson" not in words_of(finding)


@pytest.mark.parametrize(("release", "is_held"), [("0.4.35", True), ("0.4.36", False)])
def test_the_jax_that_cannot_import_a_later_nvcc_is_kept_from_it(release, is_held):
    commands = resolve(f"jax=={release}", ADA).commands
    assert any("nvidia-cuda-nvcc-cu12<12.9" in each.text for each in commands) == is_held


@pytest.mark.parametrize(("release", "is_warned"), [("2.16.1", True), ("2.16.2", False)])
def test_the_tensorflow_that_misses_its_own_libraries_has_a_warning(release, is_warned):
    assert ("library-missing" in warnings(resolve(f"tensorflow=={release}", ADA))) == is_warned
