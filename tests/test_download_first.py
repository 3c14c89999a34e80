"""The printed commands take nothing away until its replacement is on the disk."""

import sys
from pathlib import Path

import pytest

from gpufix import shell
from support.fixing import RTX4090, files_in
from support.machines import machine, resolve
from support.wheels import installed
from test_fix_conda import A100, CUDA, conda_user  # noqa: F401

pytestmark = pytest.mark.slow


def with_cpu_paddle(user):
    user.env.add("paddlepaddle", "3.3.1", "cpu").add("numpy", "2.3.5")
    return f"{RTX4090} paddle==3.3.1", "paddlepaddle-gpu 3.3.1 cu129"


def with_another_cuda(user):
    user.env.add("torch", "2.12.1", "cu130").add("nvidia-cudnn-cu13", "9.0")
    return "--gpu 1080ti --driver 580.95.05 torch", "nvidia-cudnn-cu12 9.0 None"


def with_cpu_twin(user):
    user.env.add("torch", "2.8.0", "cu128").add("nvidia-cudnn-cu12", "9.0")
    user.env.add("onnxruntime", "1.23.0")
    user.indexes.add("/pypi", "onnxruntime-gpu", "1.23.0")
    majors = {"cublas": 12, "cuda-runtime": 12, "curand": 10, "cufft": 11, "cuda-nvrtc": 12}
    for name, major in majors.items():
        user.indexes.add("/pypi", f"nvidia-{name}-cu12", f"{major}.8")
    return f"{RTX4090} torch==2.8.0 onnxruntime-gpu", "onnxruntime-gpu 1.23.0 None"


@pytest.mark.parametrize("case", [with_cpu_paddle, with_another_cuda, with_cpu_twin])
def test_a_failing_index_costs_nothing_before_the_uninstall_or_after_it(user, case):
    arguments, expected = case(user)
    before, script = files_in(user.env), user.resolve(arguments)
    user.indexes.faults[expected.split()[0].replace("-", "_")] = 404
    assert user.shell(script).code != 0
    assert files_in(user.env) == before

    def fail_once_something_is_gone(path):
        if not all((user.env.folder / name).exists() for name in before):
            user.indexes.faults["/"] = 404

    user.indexes.faults.clear()
    user.indexes.on_request = fail_once_something_is_gone
    done = user.shell(script)
    assert done.code == 0, script + done.out + done.err
    assert expected in installed(user.env.python)[1]
    assert not Path("gpufix-downloads").exists()


def test_download_comes_from_the_index_that_only_pip_install_is_given(pip_user, tmp_path):
    arguments, expected = with_cpu_twin(pip_user)
    index = pip_user.host.env.pop("PIP_INDEX_URL")
    settings = f"[global]\nindex-url = {pip_user.indexes.url}/other\n[install]\nindex-url = {index}"
    (tmp_path / "pip.conf").write_text(settings.replace("://", "://me:hunter@"))
    pip_user.host.env["PIP_CONFIG_FILE"] = str(tmp_path / "pip.conf")
    script = pip_user.resolve(arguments)
    done = pip_user.shell(script)
    assert expected in installed(pip_user.env.python)[1], script + done.err
    assert "hunter" not in script


@pytest.mark.parametrize("user", ["uv"], indirect=True)
def test_uv_is_lent_a_cache_and_the_users_folder_is_left_alone(user):
    arguments, expected = with_cpu_paddle(user)
    user.host.env["UV_NO_CACHE"] = "1"
    Path("gpufix-downloads").mkdir()
    assert expected in user.install(arguments)[1]
    assert sum("paddlepaddle_gpu" in path for path in user.indexes.whole) <= 2  # Metadata, file.
    assert [path.name for path in Path().iterdir()] == ["gpufix-downloads"]


def test_a_cure_that_is_pasted_line_by_line_loses_nothing(pip_user):
    with_cpu_paddle(pip_user)
    before, python = files_in(pip_user.env), pip_user.env.python
    result = pip_user.host.run("verify", "--quick", "--json", "--python", python, *RTX4090.split())
    failure = next(each for each in result.json["findings"] if each["status"] == "fail")
    assert "uninstall -y paddlepaddle" in failure["fix"][0]
    pip_user.indexes.faults["/"] = 404
    pip_user.shell("\n".join(failure["fix"]))
    assert files_in(pip_user.env) == before


@pytest.mark.network
def test_conda_removes_nothing_until_it_has_the_new_package(conda_user, tmp_path):  # noqa: F811
    user = conda_user
    assert user.shell(f"micromamba remove -y --force -p '{user.env.folder}' pytorch").code == 0
    user.env.add("torch", "2.10.0+cpu", "cpu")
    script = user.resolve(f"{A100} torch")
    package = tmp_path / f"channels/conda-forge/linux-64/pytorch-2.10.0-{CUDA}.tar.bz2"
    hidden = package.rename(tmp_path / "hidden")
    assert user.shell(script).code != 0
    assert installed(user.env.python)[0]["torch"] == "2.10.0+cpu"
    hidden.rename(package)
    done = user.shell(script)
    assert "torch 2.10.0 cu129" in installed(user.env.python)[1], done.out + done.err


def test_second_command_runs_only_if_the_first_fails(host):
    def prints(word, code):
        return shell.command("sh", [sys.executable, "-c", f"print('{word}'); exit({code})"])

    pairs = [(prints("a", 1), prints("b", 0)), (prints("c", 0), prints("d", 0))]
    commands = [*(shell.either("sh", *pair) for pair in pairs), prints("e", 1)]
    script = shell.script("sh", [*commands, shell.either("sh", prints("f", 0), prints("g", 0))])
    assert host.run("-c", script, program=["/bin/sh"]).out.split() == ["a", "b", "c", "e"]


def test_a_new_environment_downloads_nothing_twice():
    plan = resolve("torch==2.8.0 paddle==3.3.1", machine("4090", driver="575.57.08"))
    assert all(each.is_new for each in plan.environments)
    assert "gpufix-downloads" not in plan.script
