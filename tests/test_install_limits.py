"""The printed commands and `fix` keep a requirements file's hashes, and its --no-index."""

import hashlib
from pathlib import Path

import pytest

from gpufix import InputError
from support.fixing import RTX4090, T4, files_in, fix
from support.machines import machine, resolve
from support.wheels import installed, wheel

FILE = "-r own.txt"


@pytest.fixture(params=["printed", "fix"])
def carry_out(request, user):
    def run(arguments):
        if request.param == "fix":
            return fix(user, f"{arguments} --yes")
        return user.shell(user.resolve(arguments))

    return run


def hash_option(name, version):
    return f"--hash=sha256:{hashlib.sha256(wheel(name, version)[1]).hexdigest()}"


@pytest.mark.slow
def test_a_tampered_file_is_never_installed(user, carry_out):
    """Paddle needs numpy too, and its own command would bring that unchecked."""
    user.env.add("paddlepaddle", "3.3.1", "cpu")
    user.indexes.add("/elsewhere", "tool", "1.0")
    tool = f"tool @ {user.indexes.url}/files/elsewhere/tool/tool-1.0-py3-none-any.whl"
    Path("own.txt").write_text(
        "paddlepaddle==3.3.1\n"
        f"numpy==2.3.5 {hash_option('numpy', '2.3.5')}\n{tool} {hash_option('tool', '1.0')}"
    )
    before = files_in(user.env)
    del user.indexes.pages["/pypi/numpy/"]
    user.indexes.add("/pypi", "numpy", "2.3.5", "tampered")
    done = carry_out(f"{RTX4090} {FILE}")
    assert done.code != 0 and "hash" in (done.out + done.err).lower()
    assert files_in(user.env) == before

    del user.indexes.pages["/pypi/numpy/"]
    user.indexes.add("/pypi", "numpy", "2.3.5")
    user.host.env["UV_CACHE_DIR"] = str(Path("cache").absolute())
    done = carry_out(f"{RTX4090} {FILE}")
    expected = {"numpy 2.3.5 None", "tool 1.0 None", "paddlepaddle-gpu 3.3.1 cu129"}
    assert expected <= installed(user.env.python)[1], done.out + done.err


@pytest.mark.slow
def test_no_index_reaches_no_index(user, carry_out):
    Path("wheels").mkdir()
    for name, data in (wheel("torch", "2.8.0+cu126", "cu126", ["helper"]), wheel("helper", "1.0")):
        Path("wheels", name).write_bytes(data)
    Path("own.txt").write_text("--no-index\n--find-links wheels\ntorch==2.8.0+cu126\nhelper")
    done = carry_out(f"{T4} {FILE} --offline")
    versions = installed(user.env.python)[0]
    assert versions == {"torch": "2.8.0+cu126", "helper": "1.0"}, done.out + done.err
    assert user.indexes.requests == []


@pytest.mark.parametrize(
    ("lines", "format", "words"),
    [
        (f"torch\nrich==13.0 --hash=sha256:{'0' * 64}", "pyproject", "cannot be enforced"),
        (f"torch\nrich==13.0 --hash=sha256:{'0' * 64}", "conda", "cannot be enforced"),
        (f"torch==2.8.0\nflash-attn==2.8.3 --hash=sha256:{'0' * 64}", "pip", "of flash-attn"),
        ("torch\n-c limits.txt\nrich", "pip", "hashes of pygments"),
        ("--no-index\ntorch", "conda", "--no-index"),
        ("--no-index\n--find-links .\ntorch", "pyproject", "--no-index"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_refused(lines, format, words):
    Path("own.txt").write_text(lines)
    Path("torch-2.8.0+cu126-py3-none-any.whl").touch()
    Path("limits.txt").write_text(f"pygments==2.0 --hash=sha256:{'0' * 64}")
    with pytest.raises(InputError, match=words):
        resolve("", machine("A100", driver="575.57.08"), requirement_files="own.txt", format=format)


@pytest.mark.slow
def test_a_package_that_is_bound_to_an_index_comes_from_no_other(user, carry_out):
    user.indexes.is_s3 = False
    user.indexes.add("/own", "mylib", "1.0", "own")
    user.indexes.add("/pypi", "mylib", "9.0", "namesake")
    Path("own").mkdir()
    Path("own/pyproject.toml").write_text(
        '[project]\ndependencies = ["torch==2.8.0", "mylib"]\n'
        '[tool.uv.sources]\nmylib = { index = "own" }\n'
        f'[[tool.uv.index]]\nname = "own"\nurl = "{user.indexes.url}/own"\nexplicit = true'
    )
    done = carry_out(f"{T4} -r own/pyproject.toml")
    assert "mylib 1.0 own" in installed(user.env.python)[1], done.out + done.err
