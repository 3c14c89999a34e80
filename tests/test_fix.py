"""`fix`, with real pip and real uv against the look-alike indexes.

Their tiny torch cannot compute, so the closing verification fails; tests/real has the whole way.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import zipfile

import pytest
from packaging.tags import sys_tags

import gpufix
from gpufix.checks import inspect_environment
from gpufix.inputs.request_options import RequestOptions
from gpufix.install.fix.apply import Application
from gpufix.install.fix.destination import find_destination
from gpufix.install.fix.installer import Installer
from gpufix.install.fix.repair import FixOptions, plan_repair
from support.binaries import add_native, add_scatter, add_torch
from support.building import Workshop, make_project
from support.fixing import RTX4090, T4, arguments_of, files_in, fix, start_fix, with_cpu_torch
from support.host import gpu
from support.systems import terminal
from support.user import User
from support.verifying import check
from support.wheels import Venv, installed


@pytest.mark.slow
def test_cpu_build_becomes_the_gpu_build_of_its_release_and_can_be_put_back(user):
    with_cpu_torch(user)
    before = installed(user.env.python)[0]
    result = fix(user, f"{T4} --yes")
    assert installed(user.env.python)[0] == {
        "torch": "2.8.0+cu126",
        "torch-scatter": "2.1.2+pt28cu126",
        "nvidia-cudnn-cu12": "9.0",
    }
    assert [package["variant"] for package in result.json["packages"]] == ["cu126"] * 2
    assert list(result.findings("fail")) == ["operation-error"]
    assert user.shell(" && ".join(result.json["undo"])).code == 0
    assert installed(user.env.python)[0].items() >= before.items()


@pytest.mark.slow
def test_every_download_comes_before_the_first_change(user):
    user.env.add("paddlepaddle", "3.3.1", "cpu").add("numpy", "2.4.6")
    is_intact = []
    user.indexes.on_request = lambda path: is_intact.append(
        (user.env.site / "paddlepaddle-3.3.1.dist-info").exists()
        and (user.env.site / "numpy-2.4.6.dist-info").exists()
    )
    user.extra_index("/paddle/packages/stable/cu118")
    result = fix(user, f"{RTX4090} paddleocr --yes")
    versions, files = installed(user.env.python)
    assert set(is_intact) == {True}
    assert "paddlepaddle-gpu 3.3.1 cu129" in files
    assert set(versions) == {"paddlepaddle-gpu", "paddleocr", "numpy", "nvidia-cudnn-cu12"}
    assert "numpy==2.4.6" in " ".join(result.json["undo"])
    assert list(user.host.cwd.iterdir()) == []


@pytest.mark.slow
def test_what_stays_is_not_downloaded_again(user):
    user.install(f"{T4} torch==2.8.0")
    user.indexes.requests.clear()
    fix(user, f"{T4} ultralytics --yes --offline")  # The solver would read the wheels' metadata.
    assert installed(user.env.python)[0]["torchvision"] == "0.23.0+cu126"
    assert not [p for p in user.indexes.requests if "/torch-2" in p or "/nvidia_cudnn" in p]


@pytest.mark.parametrize("unreachable", ["PYTORCH", "PYG"])
@pytest.mark.slow
def test_failed_download_leaves_the_environment_as_it_was(user, unreachable):
    before = with_cpu_torch(user)
    user.host.env[f"GPUFIX_MIRROR_{unreachable}"] = f"{user.indexes.url}/gone"
    result = fix(user, f"{T4} --yes torch")
    assert (result.code, list(result.findings("fail"))) == (3, ["download-failed"])
    assert not result.json["changed"]
    assert files_in(user.env) == before


@pytest.mark.slow
def test_without_the_vendors_sites_the_cure_comes_from_the_users_index(user):
    user.env.add("torch", "2.8.0+cpu", "cpu")
    user.host.env["GPUFIX_MIRROR_PYTORCH"] = f"{user.indexes.url}/gone"
    failure = fix(user, f"{T4} --yes").findings("fail")["download-failed"]
    assert "GPUFIX_NO_VENDOR_SITES=1" in failure["fix"][0]
    user.host.env["GPUFIX_NO_VENDOR_SITES"] = "1"
    user.indexes.requests.clear()
    fix(user, f"{T4} --yes")
    assert installed(user.env.python)[0]["torch"] == "2.8.0"
    assert not [path for path in user.indexes.requests if path.startswith("/gone")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_interrupted_download_leaves_the_environment_as_it_was(user, number):
    before, stalled, over = with_cpu_torch(user), threading.Event(), threading.Event()
    user.host.env["GPUFIX_CACHE_DIR"] = str(user.host.cwd)
    user.indexes.on_request = lambda path: "scatter" in path and (stalled.set(), over.wait(60))
    child = start_fix(user, f"{T4} --yes")
    assert stalled.wait(60)
    child.send_signal(number)
    out = child.communicate(timeout=60)[0]
    over.set()
    assert child.returncode == 130
    assert "the environment is as it was" in out
    assert files_in(user.env) == before
    assert list(user.host.cwd.iterdir()) == []


@pytest.mark.slow
def test_no_room_to_unpack_is_found_before_anything_is_removed(host, env, indexes, monkeypatch):
    before = with_cpu_torch(User(host, env, indexes, "pip"))
    monkeypatch.setattr(os, "environ", host.env)
    inventory = inspect_environment(
        gpufix.detect(gpus="T4", driver="560.35.03", glibc="2.35"), env.python, ()
    )
    planned = plan_repair(inventory, FixOptions([], RequestOptions(), None, {}), None, print)
    usage = shutil.disk_usage(env.folder)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    destination = find_destination(inventory.interpreter)
    outcome = Application(inventory, planned, destination, Installer(print), None, print).run()
    assert (outcome.changed, outcome.failures[0].id) == (False, "disk-full")
    assert files_in(env) == before


@pytest.mark.slow
def test_environment_with_no_pip_gets_none_until_the_download_is_done(user, tmp_path):
    user.env = Venv(tmp_path / "bare", pip=False)
    before = files_in(user.env)
    user.indexes.faults["/torch-2.8.0"] = 404
    assert fix(user, f"{T4} torch==2.8.0 --yes").code == 3
    assert files_in(user.env) == before
    user.indexes.faults.clear()
    fix(user, f"{T4} torch==2.8.0 --yes")
    assert installed(user.env.python)[0]["torch"] == "2.8.0+cu126"


@pytest.mark.slow
def test_uv_with_its_cache_turned_off(host, env, indexes):
    user = User(host, env, indexes, "uv")
    with_cpu_torch(user)
    host.env["UV_NO_CACHE"] = "1"
    is_intact = []
    indexes.on_request = lambda path: is_intact.append(
        (env.site / "torch-2.8.0+cpu.dist-info").exists()
    )
    fix(user, f"{T4} --yes")
    assert (installed(env.python)[0]["torch"], set(is_intact)) == ("2.8.0+cu126", {True})


@pytest.mark.slow
def test_two_environments_are_each_verified(user):
    result = fix(user, f"{RTX4090} torch==2.8.0 paddle==3.3.1 --yes")
    assert [package["name"] for package in result.json["packages"]] == ["torch", "paddlepaddle-gpu"]
    assert installed(user.env.python)[0] == {}


@pytest.mark.parametrize(("option", "code"), [("--dry-run --yes", 0), ("", 1)])
def test_without_leave_nothing_changes(pip_user, option, code):
    before = with_cpu_torch(pip_user)
    result = pip_user.host.run(*arguments_of(pip_user, f"{T4} {option}"))
    assert result.code == code
    assert "torch==2.8.0+cu126" in result.out
    assert (files_in(pip_user.env), pip_user.indexes.requests) == (before, [])


@pytest.mark.parametrize(("answer", "version"), [("y", "2.8.0+cu126"), ("", "2.8.0+cpu")])
@pytest.mark.slow
def test_it_asks_on_a_terminal(pip_user, answer, version):
    with_cpu_torch(pip_user)
    ours, theirs = terminal()
    os.write(ours, f"{answer}\n".encode())
    argv = [sys.executable, "-m", "gpufix", *arguments_of(pip_user, T4)]
    done = subprocess.run(argv, env=pip_user.host.env, stdin=theirs, capture_output=True, text=True)
    assert "Run them? [y/N]" in done.stderr
    assert installed(pip_user.env.python)[0]["torch"] == version


@pytest.mark.slow
def test_notebook_is_told_to_restart(pip_user):
    pip_user.host.env["JPY_PARENT_PID"] = "1"
    assert "restart-kernel" in fix(pip_user, f"{T4} torch==2.8.0 --yes").findings("warn")


def test_externally_managed_python_is_refused(pip_user):
    site = pip_user.env.site
    (site / "EXTERNALLY-MANAGED").touch()
    (site / "sitecustomize.py").write_text(
        "import sys, sysconfig; sys.base_prefix = sys.prefix\n"
        f"sysconfig.get_path = lambda name: {str(site)!r}"
    )
    result = fix(pip_user, f"{T4} torch --yes")
    assert (result.code, list(result.findings("fail"))) == (1, ["externally-managed"])
    assert list(pip_user.host.cwd.iterdir()) == pip_user.indexes.requests == []


def test_fault_of_the_machine_is_said_to_have_no_cure(pip_user):
    before = with_cpu_torch(pip_user)
    pip_user.host.nvml(gpu("Tesla T4", "7.5"), init=18)
    result = fix(pip_user, "--yes")
    assert (result.code, list(result.findings("fail"))) == (1, ["driver-library-mismatch"])
    assert "no-cure" in result.findings("warn")
    assert files_in(pip_user.env) == before


@pytest.mark.slow
def test_download_obeys_the_install_section_and_no_torch_backend(user, tmp_path):
    (tmp_path / "pip.conf").write_text(
        f"[install]\nindex-url = {user.indexes.url}/pypi\n"
        f"[global]\nindex-url = {user.indexes.url}/gone"
    )
    del user.host.env["PIP_INDEX_URL"]
    user.host.env.update(PIP_CONFIG_FILE=str(tmp_path / "pip.conf"), UV_TORCH_BACKEND="no-such")
    fix(user, f"{T4} torch==2.8.0 paddle==3.3.1 --variant paddle=cpu --yes")
    assert installed(user.env.python)[0].keys() >= {"torch", "paddlepaddle"}


@pytest.mark.slow
def test_pip_takes_a_stub_before_a_wheel_for_this_very_platform(pip_user):
    pip_user.env.add("torch", "2.8.0+cu126", "cu126").add("numpy", "2.5.0")
    pip_user.indexes.add("/pypi", "numpy", "2.5.0", tag=str(next(iter(sys_tags()))))
    pip_user.indexes.add("/pypi", "wants-numpy", "1.0", None, ["numpy"])
    result = fix(pip_user, f"{T4} torch wants-numpy --yes --offline")
    assert result.json["changed"], result.err
    assert not [path for path in pip_user.indexes.requests if "/numpy-" in path]


@pytest.mark.slow
def test_cuda_torch_on_a_radeon_goes_to_the_rocm_build_of_its_release(host, env, indexes):
    user = User(host, env, indexes, "uv")
    env.add("torch", "2.8.0", "cu128", ["nvidia-cudnn-cu12", "triton"])
    env.add("nvidia-cudnn-cu12", "9.0").add("triton", "3.4.0")
    before = files_in(env)
    indexes.add("/pytorch/rocm6.4", "torch", "2.8.0+rocm6.4", "rocm")
    fix(user, "--gpu gfx1100 --yes")
    assert installed(env.python)[0] == {"torch": "2.8.0+rocm6.4"}
    assert (fix(user, "--cpu --undo --yes").code, files_in(env)) == (0, before)


def test_environment_that_does_without_torch_is_not_given_it(pip_user):
    before = files_in(pip_user.env.add("onnxruntime", "1.20.0"))
    result = fix(pip_user, "--cpu --yes")
    assert (result.json["environments"], files_in(pip_user.env)) == ([], before)


@pytest.mark.slow
def test_own_extension_is_compiled_again_before_anything_changes(user, tmp_path):
    workshop, source = Workshop(user.host, user.env), make_project(tmp_path / "source")
    with zipfile.ZipFile(workshop.wheel(source, gpu="A100")["path"]) as built:
        built.extractall(user.env.site)
    record = user.env.site / "tiny-1.0.dist-info/RECORD"
    size = (user.env.site / "tiny/kernel.so").stat().st_size
    record.write_text(f"tiny/kernel.so,,{size}\ntiny/__init__.py,,\ntiny-1.0.dist-info/,,\n")
    before = files_in(user.env)
    (source / "csrc/cuda/kernel.cu").write_text("not C")
    result = fix(user, f"{T4} --yes")
    assert (result.code, result.json["changed"], files_in(user.env)) == (1, False, before)
    assert "gpufix build" in result.err
    (source / "csrc/cuda/kernel.cu").write_text("")
    result = fix(user, f"{T4} --yes")
    assert "sm_75" in str(workshop.calls()[-1]) and result.json["changed"]
    assert "arch-unsupported" not in result.findings("fail")
    assert (user.indexes.whole, list(user.host.cwd.iterdir())) == ([], [])


def with_twins(env):
    for name in ("onnxruntime-gpu", "onnxruntime"):
        needs = ["libcudart.so.12"] if "gpu" in name else []
        add_native(env, name, "1.26.0", {"onnxruntime/capi/_core.abi3.so": {"needs": needs}})


@pytest.mark.parametrize(
    "spoil", [lambda env: add_scatter(add_torch(env), "2.1.2+pt24cu121"), with_twins]
)
def test_the_cure_that_verify_prints_is_the_one_that_fix_runs(env, spoil):
    spoil(env)
    result = check(env, "A100")
    (fault,) = (finding for finding in result.findings if finding.failed)
    inventory = inspect_environment(result.machine, env.python, ())
    options = FixOptions([], RequestOptions(offline=True), None, {})
    repair = plan_repair(inventory, options, None, print)
    assert repair.commands
    assert " && ".join(fault.fix).startswith(" && ".join(repair.commands))
