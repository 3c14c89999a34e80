"""Commands, projects and locks for a whole stack, run by real pip and real uv."""

import io
import shlex
import tarfile
from pathlib import Path

import pytest
import tomli

from support.user import User
from support.wheels import PYTHON, installed, wheel

pytestmark = pytest.mark.slow

T4 = "--gpu T4 --driver 560.35.03 --glibc 2.35"
A100 = "--gpu A100 --driver 570.133.07 --glibc 2.35"
FLASH = "/Dao-AILab/flash-attention/releases/download/v2.8.3"
TAG = "cp" + PYTHON.replace(".", "")
ROUTES = ["pip", "uv", "pyproject", "pip pylock.toml", "uv pylock.toml", "uv requirements.txt"]


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param


@pytest.fixture
def someone(host, env, indexes, route):
    return User(host, env, indexes, "pip" if route.startswith("pip") else "uv")


def by_route(user, route, arguments):
    """What is installed once a request has gone by commands, by a uv project or by a lock."""
    python = user.env.python
    if route == "pyproject":
        made = user.host.run("resolve", "--format", "pyproject", *arguments.split())
        assert made.code == 0, made.err
        head = f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={PYTHON}.*"'
        Path("pyproject.toml").write_text(made.out.replace("[project]", head))
        script, python = f"uv sync --python {shlex.quote(str(python))}", ".venv/bin/python"
    elif " " in route:
        file = route.split()[1]
        for more in (arguments.split(), ["--check"]):
            made = user.host.run("lock", "-o", file, *more)
            assert made.code == 0, made.out + made.err
        own = shlex.quote(str(python))
        program = f"{own} -m pip install" if "pip" in route else f"uv pip install --python {own}"
        script = f"{program} -r {file}"
    else:
        script = user.resolve(arguments)
    done = user.shell(script)
    assert done.code == 0, script + done.out + done.err
    return installed(Path(python).absolute())


def test_twin_never_overwrites_the_gpu_package(someone, route):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        someone.indexes.add("/pypi", name, "1.23.0", None, ["numpy"])
    someone.indexes.add("/pypi", "listener", "1.0", None, ["onnxruntime>=1.14,<2"])
    for name, major in {
        "cublas": 12,
        "cuda-runtime": 12,
        "curand": 10,
        "cufft": 11,
        "cuda-nvrtc": 12,
    }.items():
        someone.indexes.add("/pypi", f"nvidia-{name}-cu12", f"{major}.8")
    versions, files = by_route(someone, route, f"{A100} torch==2.8.0 onnxruntime-gpu listener")
    assert {each for each in files if "onnx" in each} == {"onnxruntime-gpu 1.23.0 None"}
    assert versions.get("onnxruntime") == ("1.23.0+gpufix" if " " in route else None)
    assert "listener" in versions


def test_wheel_at_its_own_address_comes_with_its_dependencies(someone, route):
    """As in the real one, the file's name has a tag that its metadata lacks."""
    tags = f"{TAG}-{TAG}-linux_x86_64"
    name = f"flash_attn-2.8.3+cu12torch2.8cxx11abiTRUE-{tags}.whl"
    data = wheel("flash-attn", "2.8.3", None, ["torch", "einops"], tags)[1]
    someone.indexes.files[f"/github{FLASH}/{name}"] = data
    someone.indexes._put("/pypi/flash-attn/", "flash_attn-2.8.3.tar.gz", b"never opened")
    someone.indexes.add("/pypi", "einops", "0.8")
    someone.host.env["GPUFIX_MIRROR_GITHUB"] = f"{someone.indexes.url}/github"
    versions, _ = by_route(someone, route, f"{A100} torch==2.8.0 flash-attn==2.8.3")
    assert versions.items() >= {"torch": "2.8.0", "flash-attn": "2.8.3", "einops": "0.8"}.items()


@pytest.mark.parametrize("route", ["pip", "uv", "uv pylock.toml"])
def test_override_beats_a_packages_own_limit(someone, route):
    someone.indexes.add("/pypi", "strict", "1.0", None, ["numpy<2"])
    Path("pyproject.toml").write_text(
        '[project]\ndependencies = ["torch==2.8.0", "strict"]\n'
        '[tool.uv]\noverride-dependencies = ["numpy==2.3.5"]'
    )
    versions, _ = by_route(someone, route, T4)
    assert versions.items() >= {"torch": "2.8.0+cu126", "strict": "1.0", "numpy": "2.3.5"}.items()


@pytest.mark.parametrize("route", ["pip", "uv"])
def test_override_costs_no_unread_requirement_its_dependencies(someone, route):
    indexes = someone.indexes
    indexes.add("/pypi", "helper", "1.0")
    indexes.add("/elsewhere", "tool", "1.0", None, ["helper"])
    tool = f"tool @ {indexes.url}/files/elsewhere/tool/tool-1.0-py3-none-any.whl"
    Path("pyproject.toml").write_text(
        f'[project]\ndependencies = ["torch==2.8.0", "numpy", "{tool}"]\n'
        '[tool.uv]\noverride-dependencies = ["numpy==2.3.5"]'
    )
    versions, _ = by_route(someone, route, T4)
    assert versions.items() >= {"tool": "1.0", "helper": "1.0", "numpy": "2.3.5"}.items()


@pytest.mark.parametrize("route", ["pip", "uv"])
def test_torch_2_0_gets_lit_though_its_index_has_only_the_source(someone, route):
    index = "/pytorch/cu118"
    someone.indexes.add(index, "torch", "2.0.1+cu118", "cu118", ["triton==2.0.0"])
    someone.indexes.add(index, "triton", "2.0.0", None, ["lit"])
    someone.indexes._put(f"{index}/lit/", "lit-15.0.7.tar.gz", b"never opened")
    someone.indexes.add("/pypi", "lit", "18.1.8")
    versions, _ = by_route(someone, route, f"{T4} torch==2.0.1+cu118")
    assert (versions["torch"], versions["lit"]) == ("2.0.1+cu118", "18.1.8")


@pytest.mark.parametrize("route", ["uv", "uv pylock.toml"])
def test_astrals_wheel_is_taken_when_asked_for(someone, route):
    version = "2.1.2+cu.13.2.torch.2.16"
    someone.indexes.add("/astral/simple/cu132", "torch-scatter", version, "cu132")
    someone.host.env["GPUFIX_MIRROR_ASTRAL"] = f"{someone.indexes.url}/astral"
    request = "--gpu H100 --driver 595.45.04 --glibc 2.35 torch==2.16.0 torch-scatter"
    assert by_route(someone, route, f"{request} --prebuilt astral")[0]["torch-scatter"] == version


def test_lock_says_what_it_can_pin_only_as_source(pip_user):
    buffer, info = io.BytesIO(), b"Metadata-Version: 2.2\nName: plain\nVersion: 1.0\n"
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        member = tarfile.TarInfo("plain-1.0/PKG-INFO")
        member.size = len(info)
        archive.addfile(member, io.BytesIO(info))
    pip_user.indexes._put("/pypi/plain/", "plain-1.0.tar.gz", buffer.getvalue())
    request = "--gpu H100 --driver 580.95.05 --glibc 2.35 torch==2.16.0 torch-scatter plain"
    made = pip_user.host.run("lock", *request.split())
    assert made.code == 0, made.err
    assert "torch-scatter==2.1.2 can be pinned only as source" in made.out
    assert "gpufix build torch-scatter==2.1.2 --python python --gpu 9.0" in made.out
    assert "which the installer builds: plain 1.0" in made.out
    packages = tomli.loads(Path("pylock.toml").read_text())["packages"]
    assert "torch-scatter" not in [package["name"] for package in packages]
    assert pip_user.host.run("lock", "--check").code == 0


def test_login_page_is_no_conflict(pip_user):
    page = ['<form action="/login"><input name="room"></form>']
    for path in (*pip_user.indexes.pages, "/pypi/pip/"):
        pip_user.indexes.pages[path] = page
    for request in ("torch==2.8.0", "torch==2.8.0 ultralytics", "paddleocr"):
        made = pip_user.host.run("lock", "--json", *T4.split(), *request.split())
        assert (made.code, list(made.findings("fail"))) == (3, ["unreachable"])


def test_lock_reads_the_project_with_its_extra_and_its_python(pip_user):
    project = Path("pyproject.toml")
    project.write_text(
        '[project]\nrequires-python = "==3.9.*"\n[project.optional-dependencies]\n'
        'gpu = ["torch==2.8.0"]'
    )
    made = pip_user.host.run("lock", *T4.split(), "--extra", "gpu")
    assert "read the requirements from pyproject.toml" in made.out, made.err
    assert tomli.loads(Path("pylock.toml").read_text())["requires-python"] == "==3.9.*"
    assert pip_user.host.run("lock", "--check").code == 0
    project.write_text(project.read_text().replace("2.8.0", "2.2.0"))
    assert "now asked for: torch==2.2.0" in pip_user.host.run("lock", "--check").out
