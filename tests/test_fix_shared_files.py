"""Removing a package must not cost another, and a repair that does harm is taken back."""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import wheels
from support.binaries import container, library
from support.fixing import RTX4090, T4, arguments_of, files_in, fix, with_cpu_torch
from support.systems import terminal
from support.wheels import PYTHON, installed
from test_fix_conda import A100, add_package, conda_user  # noqa: F401

slow = pytest.mark.slow


@pytest.fixture
def contents(monkeypatch):
    """(Name, version) -> more files for the look-alike wheels that are made from now on."""
    more, usual = {}, wheels.files_of
    monkeypatch.setattr(
        wheels,
        "files_of",
        lambda name, version, variant=None: {
            **usual(name, version, variant),
            **more.get((name, version), {}),
        },
    )
    return more


def with_add_on(user, contents):
    """A package that owns one of CPU Paddle's files too."""
    contents["paddlepaddle", "3.3.1"] = contents["add-on", "1.0"] = {"shared/code.py": "x = 1"}
    user.env.add("paddlepaddle", "3.3.1", "cpu").add("numpy", "2.4.6").add("add-on", "1.0")
    for version in ("1.0", "2.0"):
        user.indexes.add("/pypi", "add-on", version)


@slow
def test_package_under_its_cpu_twin_is_installed_again(user, tmp_path):
    for name, code in (("xgboost", "cudaMalloc"), ("xgboost-cpu", "malloc_on_the_host_alone")):
        path = library(tmp_path / name / "libxgboost.so", [code], fatbin=kernels(name))
        file, data = twin_wheel(name, path.read_bytes())
        user.indexes._put(f"/pypi/{name}/", file, data)
        zipfile.ZipFile(io.BytesIO(data)).extractall(user.env.site)
    user.env.add("nvidia-nccl-cu12", "2.27.3")
    user.indexes.add("/pypi", "nvidia-nccl-cu12", "2.27.3")
    result = fix(user, f"{T4} --yes")
    versions = installed(user.env.python)[0]
    assert (versions.get("xgboost"), "xgboost-cpu" in versions) == ("3.2.0", False), result.err
    in_place = (user.env.site / "xgboost/lib/libxgboost.so").read_bytes()
    assert in_place == (tmp_path / "xgboost/libxgboost.so").read_bytes()


def kernels(name):
    return b"" if name.endswith("cpu") else container("75")


def twin_wheel(name, code):
    stem = f"{name.replace('-', '_')}-3.2.0"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 3.2.0\n"
    if name == "xgboost":
        metadata += "Requires-Dist: nvidia-nccl-cu12\n"
    files = {
        "xgboost/__init__.py": b"pass",
        "xgboost/lib/libxgboost.so": code,
        f"{stem}.dist-info/METADATA": metadata.encode(),
        f"{stem}.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
    }
    rows, buffer = [f"{stem}.dist-info/RECORD,,"], io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in files.items():
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            rows.append(f"{path},sha256={digest},{len(data)}")
            archive.writestr(path, data)
        archive.writestr(f"{stem}.dist-info/RECORD", "\n".join(rows))
    return f"{stem}-py3-none-any.whl", buffer.getvalue()


@slow
def test_printed_commands_put_back_what_shares_a_file(user, contents):
    with_add_on(user, contents)
    versions, _ = user.install(f"{T4} paddle")
    assert (versions["add-on"], "paddlepaddle" in versions) == ("1.0", False)
    assert (user.env.site / "shared/code.py").exists()


def test_package_from_a_path_is_not_fetched_by_its_name(pip_user, contents):
    with_add_on(pip_user, contents)
    origin = {"url": "file:///wheels/add_on-1.0-py3-none-any.whl", "archive_info": {}}
    (pip_user.env.site / "add_on-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    before = files_in(pip_user.env)
    result = fix(pip_user, f"{T4} paddle --yes --offline")
    assert "add-on 1.0 shares its files" in result.findings("fail")["package-clash"]["summary"]
    assert (result.code, files_in(pip_user.env)) == (1, before)


def test_stray_and_empty_files_are_no_reason_to_reinstall(pip_user, contents):
    stray = {"space/__init__.py": "", "tests/__init__.py": "# tests", "LICENSE": "MIT"}
    contents["paddlepaddle", "3.3.1"] = contents["add-on", "1.0"] = stray
    pip_user.env.add("paddlepaddle", "3.3.1", "cpu").add("add-on", "1.0")
    script = pip_user.resolve(f"{T4} paddle --offline")
    assert "uninstall" in script and "add-on" not in script


@slow
@pytest.mark.parametrize("harm", ["files", "import"])
def test_install_that_breaks_a_whole_package_is_taken_back(pip_user, contents, harm):
    if harm == "files":  # The old torch takes it along as it is replaced.
        contents["torch", "2.8.0+cpu"] = contents["add-on", "1.0"] = {"shared/code.py": "x = 1"}
        pip_user.env.add("add-on", "1.0")
    else:
        contents["torch", "2.8.0+cu126"] = {"torch/__init__.py": "raise OSError('no good')"}
        pip_user.indexes.pages["/pytorch/cu126/torch/"].clear()
        pip_user.indexes.add("/pytorch/cu126", "torch", "2.8.0+cu126", "cu126")
    before = with_cpu_torch(pip_user)
    result = fix(pip_user, f"{T4} --yes")
    evidence = str(result.findings("fail")["install-failed"]["evidence"])
    assert ("add-on had lost code.py" if harm == "files" else "no good") in evidence
    assert (result.code, result.json["changed"], files_in(pip_user.env)) == (1, False, before)


@slow
def test_new_environment_is_not_made_over_a_folder_that_has_appeared(pip_user):
    mine = Path(".venv-torch")
    ours, theirs = terminal()
    request = arguments_of(pip_user, f"{RTX4090} torch==2.8.0 paddle==3.3.1 --offline")
    pipes = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    argv = [sys.executable, "-m", "gpufix", *request]
    child = subprocess.Popen(argv, env=pip_user.host.env, **pipes)
    assert any(b"commands:" in line for line in child.stdout)
    mine.mkdir()
    os.write(ours, b"y\n")
    child.communicate(timeout=120)
    assert (child.returncode, list(Path().iterdir()), list(mine.iterdir())) == (1, [mine], [])


@pytest.mark.network
@pytest.mark.parametrize("version", ["2.8.0", "2.10.0"])
def test_torch_of_pip_over_that_of_conda(conda_user, version):  # noqa: F811
    """Its name goes into the channel's path, and mamba unlinks nothing if that says "pypi"."""
    user = conda_user
    fix(user, f"{A100} --yes")
    user.indexes.add("/pypi", "torch", "2.10.0", "cu130")
    over = f"'{user.env.python}' -m pip install --no-deps --force-reinstall torch=={version}"
    assert user.shell(over).code == 0
    result = fix(user, f"{A100} torch==2.10.0 --yes")
    assert installed(user.env.python)[1] >= {"torch 2.10.0 cu129"}, result.err
    assert (user.env.site / "torch/include/ATen/ATen.h").read_text() == "cu129"


@slow
def test_conda_may_not_change_the_python(pip_user):
    plan = {"actions": {"LINK": [{"name": "python", "version": "3.7.1", "build_string": "0"}]}}
    pip_user.host.program("conda", {"*--dry-run*": (0, json.dumps(plan)), "*": (0, "{}")})
    pip_user.env.add("torch", "2.10.0", "cpu").add_conda("pytorch", "2.10.0", "cpu_mkl_py_0")
    pip_user.installer, before = "conda", files_in(pip_user.env)
    result = fix(pip_user, f"{A100} --yes --offline")
    assert "with 3.7.1" in result.findings("fail")["cannot-install"]["summary"]
    assert files_in(pip_user.env) == before


@pytest.mark.network
def test_package_of_conda_is_linked_again_by_conda(conda_user, contents, tmp_path):  # noqa: F811
    user, channel = conda_user, tmp_path / "channels/conda-forge/linux-64"
    files = {f"lib/python{PYTHON}/site-packages/shared/code.py": b"x = 1"}
    repodata = json.loads((channel / "repodata.json").read_text())
    repodata["packages"].update([add_package(channel, "add-on", "1.0", "0", files)])
    (channel / "repodata.json").write_text(json.dumps(repodata))
    shutil.rmtree(tmp_path / "mamba/pkgs/cache", ignore_errors=True)
    assert user.shell(f"micromamba install -y -p '{user.env.folder}' add-on").code == 0
    contents["paddlepaddle", "3.3.1"] = {"shared/code.py": "x = 1"}
    user.env.add("paddlepaddle", "3.3.1", "cpu")
    user.installer = "pip"
    result = fix(user, f"{T4} paddle --one-env --yes")
    assert "paddlepaddle-gpu" in installed(user.env.python)[0], result.err
    assert (user.env.site / "shared/code.py").exists()


@pytest.mark.network
def test_condas_own_copy_of_what_pip_removes_goes_whole(conda_user, tmp_path):  # noqa: F811
    """pip would leave the file that no RECORD lists, and then trip over its folder."""
    user, channel = conda_user, tmp_path / "channels/conda-forge/linux-64"
    site = f"lib/python{PYTHON}/site-packages"
    with zipfile.ZipFile(io.BytesIO(wheels.wheel("onnxruntime", "1.23.2")[1])) as archive:
        files = {f"{site}/{name}": archive.read(name) for name in archive.namelist()}
    files[f"{site}/onnxruntime-1.23.2.dist-info/WHEEL.bak"] = b"x"
    repodata = json.loads((channel / "repodata.json").read_text())
    repodata["packages"].update([add_package(channel, "onnxruntime-base", "1.23.2", "0", files)])
    program = {"bin/onnxruntime": b"a program that only shares the name"}
    repodata["packages"].update([add_package(channel, "onnxruntime", "1.0", "0", program)])
    (channel / "repodata.json").write_text(json.dumps(repodata))
    shutil.rmtree(tmp_path / "mamba/pkgs/cache", ignore_errors=True)
    install = f"micromamba install -y -p '{user.env.folder}' onnxruntime-base onnxruntime"
    assert user.shell(install).code == 0
    user.indexes.add("/pypi", "onnxruntime-gpu", "1.23.2")
    parts = {"cublas": 12, "cuda-nvrtc": 12, "cuda-runtime": 12, "cufft": 11, "curand": 10}
    for part, version in parts.items():
        user.indexes.add("/pypi", f"nvidia-{part}-cu12", f"{version}.0")
    user.installer = "pip"
    result = fix(user, f"{A100} onnxruntime-gpu --yes")
    assert "onnxruntime-gpu" in installed(user.env.python)[0], result.err
    assert not list(user.env.folder.glob("conda-meta/onnxruntime-base*"))
    assert (user.env.folder / "bin/onnxruntime").exists()
    assert not (user.env.site / "onnxruntime-1.23.2.dist-info").exists()
