"""`fix` with conda itself, on a channel of tiny packages in a folder."""

import json
import os
import signal
import time

import pytest

from support.binaries import container, library
from support.fixing import files_in, fix, start_fix
from support.user import User
from support.wheels import PYTHON, installed
from test_fix_conda import A100, CPU, CUDA, add_package, torch_files

SITE = f"lib/python{PYTHON}/site-packages"


def pytorch(channel, build, variant, folder, more=()):
    """As on conda-forge, it has only a link to the library, which is libtorch's."""
    fatbin = container("80") if variant != "cpu" else b""
    core = library(folder / variant / "libtorch_cpu.so", ["core"], fatbin=fatbin)
    module = library(folder / variant / "_C.so", calls=["core"], links=[core], rpath="$ORIGIN/lib")
    files = {**torch_files(variant), f"{SITE}/torch/_C.so": module.read_bytes(), **dict(more)}
    links = {f"{SITE}/torch/lib/libtorch_cpu.so": "../../../../libtorch_cpu.so"}
    name, row = add_package(channel, "pytorch", "2.10.0", build, files, links)
    yield name, {**row, "depends": [f"libtorch 2.10.0 {build}"]}
    yield add_package(
        channel, "libtorch", "2.10.0", build, {"lib/libtorch_cpu.so": core.read_bytes()}
    )


@pytest.fixture
def conda_user(host, env, indexes, tmp_path, tier_folder):
    channel = tmp_path / "channels/conda-forge"
    for folder in ("linux-64", "noarch"):
        (channel / folder).mkdir(parents=True)
    # When this script runs, the old files have been renamed and the new ones are in.
    pause = f'[ ! -e "{tmp_path}/pause" ] || {{ touch "{tmp_path}/paused"; sleep 60; }}'
    packages = [
        add_package(channel / "linux-64", "python", f"{PYTHON}.0", "0"),
        add_package(channel / "linux-64", "pip", "26.0", "0"),
        add_package(channel / "linux-64", "cuda-version", "12.9", "0"),
        *pytorch(channel / "linux-64", CPU, "cpu", tmp_path),
        *pytorch(
            channel / "linux-64",
            CUDA,
            "cu129",
            tmp_path,
            {"bin/.pytorch-post-link.sh": pause.encode()},
        ),
    ]
    for folder, listed in (("linux-64", dict(packages)), ("noarch", {})):
        repodata = {"info": {"subdir": folder}, "packages": listed}
        (channel / folder / "repodata.json").write_text(json.dumps(repodata))
    user = User(host, env.add("numpy", "2.3.5"), indexes, "conda")
    (host.bin / "conda").symlink_to(tier_folder / "bin/conda")
    settings = {"channels": [channel.as_uri()], "add_pip_as_python_dependency": False}
    settings |= {"number_channel_notices": 0, "notify_outdated_conda": False}
    (tmp_path / "condarc").write_text(json.dumps(settings))
    host.env.update(
        GPUFIX_MIRROR_CONDA=channel.parent.as_uri(),
        CONDARC=str(tmp_path / "condarc"),
        CONDA_PKGS_DIRS=str(tmp_path / "packages"),
    )
    (env.folder / "conda-meta").mkdir()
    (env.folder / "conda-meta/history").touch()
    only = f"--override-channels -c {channel.as_uri()}"
    done = user.shell(f"conda install -y {only} -p '{env.folder}' python 'pytorch=*=cpu*'")
    assert done.code == 0, done.out + done.err
    return user


def test_the_package_that_owns_a_damaged_file_is_repaired(conda_user):
    core = conda_user.env.folder / "lib/libtorch_cpu.so"
    whole = core.read_bytes()
    os.truncate(core, 1000)  # It is a hard link, so conda's cache is damaged too.
    result = fix(conda_user, "--cpu --yes")
    assert core.read_bytes() == whole, result.err + result.out


def test_ctrl_c_leaves_nothing_behind(conda_user, tmp_path):
    before = files_in(conda_user.env)
    (tmp_path / "pause").touch()
    child = start_fix(conda_user, f"{A100} --yes")
    while not (tmp_path / "paused").exists():
        assert child.poll() is None, child.stdout.read()
        time.sleep(0.1)
    assert list(conda_user.env.folder.rglob("*.c~"))
    os.killpg(child.pid, signal.SIGINT)
    assert "the environment is as it was" in child.communicate(timeout=120)[0]
    assert files_in(conda_user.env) == before
    assert "torch 2.10.0 cpu" in installed(conda_user.env.python)[1]
