"""`lock` keeps the hashes of a project's files, and runs none of the project's code."""

import hashlib
import io
import tarfile
from pathlib import Path
from urllib.parse import quote

import pytest
import tomli

from gpufix import InputError
from support.machines import machine, resolve
from support.wheels import PYTHON, wheel

T4 = ["--gpu", "T4", "--driver", "560.35.03", "--glibc", "2.35"]


def lock(user, *lines, options=()):
    Path("requirements.txt").write_text("\n".join(["torch==2.8.0", *lines]))
    return user.host.run("lock", *T4, *options)


def digest(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def mark(tmp_path):
    """The file that a project's code leaves, in its folder `own` and its source release."""
    mark = tmp_path / "ran"
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    files = {"pyproject.toml": build, "backend.py": f"open({str(mark)!r}, 'w')"}
    Path("own").mkdir()
    Path("dist").mkdir()
    with tarfile.open("dist/own-1.0.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            Path("own", name).write_text(text)
            member = tarfile.TarInfo(f"own-1.0/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return mark


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["-e own", "dist/own-1.0.tar.gz", "-f dist\nown", "own @ git+file://{here}/own@v1"]
)
def test_local_source_is_not_run(pip_user, mark, line):
    done = lock(pip_user, line.format(here=quote(str(Path.cwd()))))
    assert (done.code, mark.exists()) == (2, False)
    assert "which `lock` does not do" in done.err


def test_repository_that_is_to_be_compiled_gets_no_login(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hunter2@corp.example/simple")
    Path("own.txt").write_text("flash-attn @ git+http://corp.example/flash-attention@v2")
    with pytest.raises(InputError, match="over plain http"):
        resolve("", machine("A100", driver="575.57.08"), requirement_files="own.txt")


@pytest.mark.slow
def test_check_runs_nothing_that_a_lock_or_its_folder_names(pip_user, mark):
    assert lock(pip_user).code == 0
    text = Path("pylock.toml").read_text()
    Path("pylock.toml").write_text(text.replace("arguments = []", 'arguments = ["./own"]'))
    Path("uv.lock").touch()
    Path("pyproject.toml").write_text('[project]\nname = "app"')
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/python").write_text(f"#!/bin/sh\n: > '{mark}'")
    Path(".venv/bin/python").chmod(0o755)
    assert pip_user.host.run("lock", "--check").code == 1
    assert pip_user.host.run("lock").code == 2
    assert not mark.exists()


@pytest.mark.slow
def test_lock_holds_only_the_files_that_the_user_hashed(pip_user):
    for tag in ("py3-none-any", f"cp{PYTHON.replace('.', '')}-none-any"):
        pip_user.indexes.add("/pypi", "lib", "1.0", tag=tag)
    pip_user.indexes.add("/pypi", "lib", "2.0")
    files = pip_user.indexes.files
    (good,) = (digest(files[path]) for path in files if "lib-1.0-py3" in path)
    assert lock(pip_user, f"lib==1.0 --hash=sha256:{good}").code == 0
    text = Path("pylock.toml").read_text()
    (lib,) = (each for each in tomli.loads(text)["packages"] if each["name"] == "lib")
    assert [file["hashes"]["sha256"] for file in lib["wheels"]] == [good]

    other = f"lib==1.0 --hash=sha256:{'0' * 64}"
    assert "do not list" in lock(pip_user, other, options=["--check"]).out
    done = lock(pip_user, other)
    assert (done.code, Path("pylock.toml").read_text()) == (2, text)
    assert "no file of lib==1.0" in done.err


@pytest.mark.slow
def test_wheel_with_another_hash_is_not_locked(pip_user):
    name, data = wheel("lib", "1.0")
    Path(name).write_bytes(data)
    assert lock(pip_user, f"./{name} --hash=sha256:{digest(b'')}").code == 2
    assert lock(pip_user, f"./{name} --hash=sha256:{digest(data)}").code == 0


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("lib>=1 --hash=sha256:ab", "must be pinned with =="),
        ("lib==1 --hash=md5:ab", "--hash takes sha256"),
        ("lib==1\n  --hash=sha256:ab", "lack its backslash"),
        ("lib==1 --hash=sha256:ab\nLib==1 --hash=sha256:cd", "no hash in common"),
        ("lib @ git+https://git.example/lib --hash=sha256:ab", "no single file"),
        (". --hash=sha256:ab", "no single file"),
        ("--require-hashes\nlib==1 --hash=sha256:ab\nrich==13", "rich==13 has no hash"),
    ],
)
def test_hash_that_cannot_be_kept_is_refused(text, said):
    Path("requirements.txt").write_text(f"torch\n{text}")
    with pytest.raises(InputError, match=said):
        resolve([], machine("T4", driver="580.95.05"))
