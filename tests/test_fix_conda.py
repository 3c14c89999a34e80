"""`fix` and `fix --undo` with real micromamba, on a channel of tiny packages in a folder."""

import hashlib
import io
import json
import re
import shutil
import signal
import tarfile
import zipfile
from pathlib import Path

import pytest

from support.fixing import files_in, fix, start_fix, stop_at
from support.systems import signals
from support.user import User
from support.wheels import PYTHON, installed, wheel

# Nothing here reaches a network, but that tier is the one which is sure to have micromamba.
pytestmark = pytest.mark.network
A100 = "--gpu A100 --driver 575.57.08"
CPU, CUDA = "cpu_mkl_py_0", "cuda129_mkl_py_0"
LINKS = {f"lib/python{PYTHON}/site-packages/torch/include/ATen": "../../../../../include/ATen"}


def add_package(channel, name, version, build, files=None, links=()):
    index = {"name": name, "version": version, "build": build, "build_number": 0, "depends": []}
    files = files or {}
    paths = [
        {"_path": p, "path_type": "hardlink", "size_in_bytes": len(d)} for p, d in files.items()
    ]
    paths += [{"_path": p, "path_type": "softlink", "size_in_bytes": 0} for p in links]
    info = {
        "info/index.json": json.dumps(index).encode(),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}).encode(),
    }
    file = channel / f"{name}-{version}-{build}.tar.bz2"
    with tarfile.open(file, "w:bz2") as archive:
        for path, data in {**info, **files}.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for path in links:
            member = tarfile.TarInfo(path)
            member.type, member.linkname = tarfile.SYMTYPE, links[path]
            archive.addfile(member)
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    return file.name, {**index, "subdir": "linux-64", "size": file.stat().st_size, "sha256": digest}


def torch_files(variant, release="2.10.0"):
    site = f"lib/python{PYTHON}/site-packages"
    with zipfile.ZipFile(io.BytesIO(wheel("torch", release, variant)[1])) as archive:
        files = {f"{site}/{name}": archive.read(name) for name in archive.namelist()}
    many = {f"{site}/torch/{variant}/{number}.txt": b"x" for number in range(300)}
    installer = {f"{site}/torch-{release}.dist-info/INSTALLER": b"conda"}
    files[f"{site}/torch-{release}.dist-info/RECORD"] += b"\ntorch/include/ATen/ATen.h,,"
    files["include/ATen/ATen.h"] = variant.encode()
    return {**files, **many, **installer, f"lib/libtorch_{variant}.txt": b"outside site-packages"}


@pytest.fixture
def conda_user(host, env, indexes, tmp_path):
    channel = tmp_path / "channels/conda-forge"
    for folder in ("linux-64", "noarch"):
        (channel / folder).mkdir(parents=True)
    packages = [
        add_package(channel / "linux-64", "python", f"{PYTHON}.0", "0"),
        add_package(channel / "linux-64", "pip", "26.0", "0"),
        add_package(channel / "linux-64", "cuda-version", "12.9", "0"),
        add_package(channel / "linux-64", "pytorch", "2.10.0", CPU, torch_files("cpu"), LINKS),
        add_package(channel / "linux-64", "pytorch", "2.10.0", CUDA, torch_files("cu129"), LINKS),
        add_package(channel / "linux-64", "pytorch", "2.9.1", CUDA, torch_files("cu129", "2.9.1")),
    ]
    for folder, listed in (("linux-64", dict(packages)), ("noarch", {})):
        repodata = {"info": {"subdir": folder}, "packages": listed}
        (channel / folder / "repodata.json").write_text(json.dumps(repodata))
    user = User(host, env.add("numpy", "2.3.5"), indexes, "conda")
    (host.bin / "micromamba").symlink_to(shutil.which("micromamba"))
    (tmp_path / "mambarc").write_text(
        f"channels: [{channel.as_uri()}]\nadd_pip_as_python_dependency: false"
    )
    host.env.update(
        GPUFIX_MIRROR_CONDA=channel.parent.as_uri(),
        MAMBA_ROOT_PREFIX=str(tmp_path / "mamba"),
        MAMBARC=str(tmp_path / "mambarc"),
        CONDA_SUBDIR="linux-64",
    )
    (env.folder / "conda-meta").mkdir()
    (env.folder / "conda-meta/history").touch()
    done = user.shell(f"micromamba install -y -p '{env.folder}' python 'pytorch=*=cpu*'")
    assert done.code == 0, done.out + done.err
    return user


def test_pip_downloads_for_the_environment_that_conda_will_leave(conda_user):
    conda_user.indexes.add("/pypi", "app", "1.0", None, ["torch<2.10"])
    fix(conda_user, f"{A100} --yes torch==2.9.1 app")
    versions, builds = installed(conda_user.env.python)
    assert "torch 2.9.1 cu129" in builds
    assert versions["app"] == "1.0"


def test_a_build_that_the_channel_lacks_is_not_blamed_on_a_vendor(conda_user):
    result = fix(conda_user, f"{A100} --yes torch==2.8.0")
    assert "give --format pip" in result.findings("fail")["download-failed"]["fix"][0]
    assert not result.json["changed"]


def test_undo_and_the_printed_command_go_back_by_revision(conda_user):
    before = files_in(conda_user.env)
    fix(conda_user, f"{A100} --yes")
    assert "torch 2.10.0 cu129" in installed(conda_user.env.python)[1]
    result = fix(conda_user, f"{A100} --undo --yes")
    assert result.code == 0, result.err
    log = Path(re.search("output goes to (.*)", result.err)[1])
    assert "Unlinking cuda-version" in log.read_text()
    assert files_in(conda_user.env) == before
    commands = fix(conda_user, f"{A100} --yes").json["undo"]
    assert commands[0].endswith("--revision 0")
    assert conda_user.shell(" && ".join(commands)).code == 0
    assert "torch 2.10.0 cpu" in installed(conda_user.env.python)[1]


def test_undo_needs_neither_the_cache_nor_a_conda_that_has_revisions(conda_user, tmp_path):
    before = files_in(conda_user.env)
    fix(conda_user, f"{A100} --yes")
    for folder in ("mamba", "channels"):
        shutil.rmtree(tmp_path / folder)
    assert (fix(conda_user, f"{A100} --undo --yes").code, files_in(conda_user.env)) == (0, before)


@pytest.mark.parametrize("number", signals("SIGTERM", "SIGKILL"))
def test_conda_stopped_while_it_links(conda_user, number):
    before = files_in(conda_user.env)
    stop_at(start_fix(conda_user, f"{A100} --yes"), "Linking pytorch", number)
    fix(conda_user, f"{A100} --undo --yes")
    assert files_in(conda_user.env) == before


def test_undo_of_a_wheel_over_condas_torch_brings_its_links_back(conda_user):
    before, conda_user.installer = files_in(conda_user.env), "pip"
    fix(conda_user, f"{A100} torch==2.8.0 --yes")
    assert installed(conda_user.env.python)[0]["torch"].startswith("2.8.0")
    assert (fix(conda_user, f"{A100} --undo --yes").code, files_in(conda_user.env)) == (0, before)
    assert {link: str((conda_user.env.folder / link).readlink()) for link in LINKS} == LINKS


def test_undo_spares_what_conda_installed_for_somebody_else_meanwhile(conda_user):
    child = start_fix(conda_user, f"{A100} --yes")
    assert "installing\n" in iter(child.stdout.readline, "")
    child.send_signal(signal.SIGSTOP)
    record = conda_user.env.folder / "conda-meta/tqdm-4.0-0.json"
    record.write_text(json.dumps({"name": "tqdm", "version": "4.0", "build": "0", "files": []}))
    child.send_signal(signal.SIGCONT)
    child.communicate(timeout=120)
    assert (fix(conda_user, f"{A100} --undo --yes").code, record.exists()) == (0, True)
    assert "torch 2.10.0 cpu" in installed(conda_user.env.python)[1]
