"""ROCm, XPU and Jetson builds, through real pip and uv, on look-alike indexes."""

import sys
from pathlib import Path

import pytest
import tomli

from support.maker_indexes import serve
from support.user import User
from support.wheels import installed

pytestmark = pytest.mark.slow

#: A GPU's arguments for the host, a request, and some of what must then be installed.
CASES = {
    "rocm": (
        ("radeon", 3, "744c", 110000),
        "torch==2.14.1 torchvision",
        {"torch": "2.14.1+rocm7.14", "rocm": "7.14.0", "rocm-sdk-device-gfx1100": "7.14.0"},
    ),
    "amd": (
        ("radeon", 3, "73ff", 100302),
        "torch==2.13.0 torchvision",
        {
            "amd-torch-device-gfx1032": "2.13.0+rocm10.0.0",
            "amd-torchvision-device-gfx1032": "0.28.0+rocm10.0.0",
            "rocm-sdk-device-gfx1032": "10.0.0",
        },
    ),
    "xpu": (
        ("arc", 3),
        "torch==2.14.1 torchvision",
        {"torch": "2.14.1+xpu", "torchvision": "0.29.1+xpu", "triton-xpu": "3.9.0"},
    ),
}


def prepared(user, case):
    (kind, *card), request, expected = CASES[case]
    getattr(serve(user).host, kind)(*card)
    return request, expected


def succeed(user, command, **options):
    result = user.host.run(*command.split(), **options)
    assert result.code == 0, result.out + result.err
    return result


@pytest.fixture
def uv_user(host, env, indexes):
    host.env.update(UV_PYTHON=sys.executable)
    user = User(host, env, indexes, "uv")
    del host.env["UV_NO_CONFIG"]  # It would hide the project's own indexes.
    return user


@pytest.mark.parametrize("case", CASES)
def test_commands_install_the_build_and_an_application_leaves_it(user, case):
    request, expected = prepared(user, case)
    versions, _ = user.install(f"{request} ultralytics")
    assert versions.items() >= {**expected, "ultralytics": "8.0"}.items()
    assert not [name for name in versions if name.startswith("nvidia-")]


@pytest.mark.parametrize("case", CASES)
def test_pyproject_goes_through_uv_sync(uv_user, case):
    request, expected = prepared(uv_user, case)
    text = succeed(uv_user, f"resolve --format pyproject {request}").out
    Path("pyproject.toml").write_text(
        text.replace("[project]", '[project]\nname = "app"\nversion = "1"')
    )
    succeed(uv_user, "sync", program=["uv"])
    assert installed(Path(".venv/bin/python").absolute())[0].items() >= expected.items()


@pytest.mark.parametrize(
    ("case", "file"), [("rocm", "pylock.toml"), ("amd", "requirements.txt"), ("xpu", "pylock.toml")]
)
def test_lock_installs(user, case, file):
    request, expected = prepared(user, case)
    succeed(user, f"lock {request} -o {file}")
    if user.installer == "uv":
        done = user.host.run(
            "pip", "install", "--python", user.env.python, "-r", file, program=["uv"]
        )
    else:
        done = user.host.run("-m", "pip", "install", "-r", file, program=[user.env.python])
    assert done.code == 0, done.err
    assert installed(user.env.python)[0].items() >= expected.items()
    succeed(user, "lock --check -o " + file)


def test_fix_takes_cuda_torch_on_a_radeon_to_the_rocm_build(user):
    serve(user).host.radeon(2, "164e", 100306)
    user.host.radeon(3)
    user.env.add("torch", "2.8.0", "cu128", ["nvidia-cudnn-cu12", "triton"])
    user.env.add("nvidia-cudnn-cu12", "9.0").add("triton", "3.4.0")
    python = ("--python", user.env.python)
    before = user.host.run("verify", "--quick", "--json", *python)
    assert (before.code, list(before.findings("fail"))) == (1, ["wrong-vendor"])
    fixed = user.host.run("fix", "--yes", "--json", "--format", user.installer, *python)
    assert installed(user.env.python)[0] == {
        "torch": "2.8.0+rocm6.4",
        "pytorch-triton-rocm": "3.4.0",
    }
    assert fixed.json["environments"][0]["variables"] == {"ROCR_VISIBLE_DEVICES": "1"}
    assert fixed.findings("warn")["set-variable"]["fix"] == ["export ROCR_VISIBLE_DEVICES=1"]


def test_jetsons_wheel_wins_over_pypis_of_the_same_version(user):
    serve(user).host.jetson()
    plan = user.resolve("torch==2.8.0 torchvision --jetpack 6.2 --offline", python="3.10")
    # The look-alike's wheels are for any Python, so the commands run on this one.
    user.host.env.update(VIRTUAL_ENV=str(user.env.folder))
    user.host.env["PATH"] = f"{user.env.folder}/bin:{user.host.env['PATH']}"
    # This pip needs no update, unlike the one that comes with Python 3.10.
    done = user.shell("\n".join(line for line in plan.splitlines() if "'pip>=" not in line))
    assert done.code == 0, plan + done.err
    assert installed(user.env.python)[1] >= {"torch 2.8.0 cu126", "torchvision 0.23.0 cu126"}


def test_lock_for_a_jetson_names_its_own_index(pip_user):
    succeed(serve(pip_user), "lock torch==2.8.0 torchvision --jetpack 6.2 --python 3.10")
    packages = tomli.loads(Path("pylock.toml").read_text())["packages"]
    assert [p["name"] for p in packages if "/jetson/" in str(p)] == ["torch", "torchvision"]
    succeed(pip_user, "lock --check")
