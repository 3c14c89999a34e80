"""The choice of builds where only the user's own index and conda's channels can be reached."""

import pytest

import gpufix
from support.machines import chosen, machine, refusal, resolve, warnings, words_of

A100 = machine("A100", driver="550.54.15")


@pytest.fixture(autouse=True)
def without_vendor_sites(monkeypatch):
    monkeypatch.setenv("GPUFIX_NO_VENDOR_SITES", "1")


def test_newest_release_whose_own_wheel_fits_is_taken_and_the_answer_says_why():
    plan = resolve("torch torchvision", A100)
    assert chosen(plan) == [["torch 2.10.0 cu128", "torchvision 0.25.0 cu128"]]
    assert "http" not in plan.script
    assert any("GPUFIX_NO_VENDOR_SITES" in reason for reason in plan.reasons)


def test_extension_from_a_vendors_page_is_compiled():
    plan = resolve("torch==2.6.0 torch-scatter", A100)
    assert [build.origin for build in plan.environments[0].packages] == ["pypi", "source"]
    assert not warnings(plan)["source-build"].fix


def test_condas_channels_stay():
    (environment,) = resolve("torch", A100, format="conda").environments
    assert environment.packages[0].origin == "conda-forge"


@pytest.mark.parametrize(
    ("request_", "target", "words"),
    [
        ("torch==2.14.1", A100, "then torch 2.14.1+cu126 fits"),
        ("torch", machine(cpu=True), "is to be had where gpufix may look"),
        ("paddle", machine("5090", driver="580.95.05"), "then paddlepaddle-gpu 3."),
    ],
)
def test_refusal_names_the_variable_and_what_it_has_left_out(request_, target, words):
    finding = refusal(request_, target)
    assert "GPUFIX_NO_VENDOR_SITES" in finding.evidence[-1]
    assert words in words_of(finding)


def test_prebuilt_wheels_contradict_it():
    with pytest.raises(gpufix.InputError, match="GPUFIX_NO_VENDOR_SITES"):
        resolve("torch flash-attn", A100, prebuilt="astral")


def test_value_that_is_neither_1_nor_0_is_an_error(monkeypatch):
    monkeypatch.setenv("GPUFIX_NO_VENDOR_SITES", "pytorch")
    with pytest.raises(gpufix.InputError, match="must be 1 or 0"):
        resolve("torch", A100)
