"""The limits in pip's and uv's settings bind the builds that gpufix picks, and all else too."""

import os
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import gpufix
from gpufix.indexes.dates import cutoff_of
from support.fixing import T4, fix
from support.machines import chosen, machine, refusal, resolve
from support.wheels import installed, wheel

A100 = machine("A100", driver="535.104.05")
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


@pytest.fixture
def dated(indexes, monkeypatch):
    """The user's index. Up to torch 2.8.0 and numpy 2.3.5, it dates from 2025; then from 2026."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{indexes.url}/pypi")
    late = ("-2.12.1-", "-2.16.0-", "-0.27.1-", "-0.29.2-", "-2.4.6-")
    for links in indexes.pages.values():
        for place, link in enumerate(links):
            year = 2026 if any(version in link for version in late) else 2025
            links[place] = link.replace("<a ", f'<a data-upload-time="{year}-06-01T10:00:00.5Z" ')
    return indexes


@pytest.fixture
def wheelhouse(tmp_path):
    folder = tmp_path / "wheels"
    folder.mkdir()
    for name, data in (wheel("torch", "2.8.0+cu126", "cu126"), wheel("numpy", "1.0")):
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.parametrize("variable", ["PIP_CONSTRAINT", "UV_CONSTRAINT"])
def test_constraint_binds_torch_offline(monkeypatch, variable):
    Path("limits.txt").write_text("torch<2.6\n")
    monkeypatch.setenv(variable, "limits.txt")
    assert chosen(resolve("torch", A100))[0][0].startswith("torch 2.5.1 ")


@slow
def test_constraint_in_pips_file(monkeypatch, tmp_path):
    (tmp_path / "limits.txt").write_text("torch<2.6\n")
    (tmp_path / ".pip").mkdir()
    (tmp_path / ".pip/pip.conf").write_text(f"[install]\nconstraint = {tmp_path}/limits.txt\n")
    monkeypatch.delenv("PIP_CONFIG_FILE")
    assert chosen(resolve("torch", A100))[0][0].startswith("torch 2.5.1 ")


def test_constraint_file_that_is_gone(monkeypatch):
    monkeypatch.setenv("PIP_CONSTRAINT", "gone.txt")
    with pytest.raises(gpufix.InputError, match=r"gone\.txt"):
        resolve("torch", A100)


def test_no_limit_runs_no_program(monkeypatch):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.delattr("subprocess.Popen")
    assert chosen(resolve("torch", A100, offline=False))


def test_exclude_newer_binds_a_vendors_build(dated, monkeypatch):
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2025-12-31")
    assert chosen(resolve("torch", A100, offline=False)) == [["torch 2.8.0 cu126"]]
    assert "exclude-newer" in refusal("torch", A100).summary  # Offline, there are no dates.
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2020-01-01")
    assert "no release of torch" in refusal("torch", A100, offline=False).summary


@slow
def test_exclude_newer_binds_dependencies_and_may_exempt_a_package(dated):
    Path("uv.toml").write_text("exclude-newer = '2025-12-31'\n")
    pins = resolve("ultralytics", A100, offline=False).environments[0].pins
    assert (pins["torch"], pins["numpy"]) == ("2.8.0+cu126", "2.3.5")
    with Path("uv.toml").open("a") as file:
        file.write("exclude-newer-package = { torch = '2026-12-01' }\n")
    assert chosen(resolve("torch==2.12.1", A100, offline=False)) == [["torch 2.12.1 cu126"]]


@pytest.mark.parametrize(
    ("text", "hours"), [("1 week", 168), ("2d 12h", 60), ("P7D", 168), ("PT24H", 24)]
)
def test_durations(text, hours):
    assert round((datetime.now(timezone.utc) - cutoff_of(text)) / timedelta(hours=1)) == hours


@pytest.mark.parametrize("text", ["P1M", "1 month", "soon", "2025-13-01"])
def test_cutoff_that_is_none(text):
    with pytest.raises(gpufix.InputError, match="exclude-newer"):
        cutoff_of(text)


@slow
@pytest.mark.parametrize("where", ["file", "variables"])
def test_no_index_leaves_the_wheelhouse(dated, wheelhouse, monkeypatch, where):
    options = f"--no-index\n--find-links {wheelhouse}\n" if where == "file" else ""
    Path("r.txt").write_text(f"{options}torch\nnumpy\n")
    if where == "variables":
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(wheelhouse))
    plan = resolve("", A100, requirement_files="r.txt", offline=False)
    assert plan.environments[0].pins == {"torch": "2.8.0+cu126", "numpy": "1.0"}
    assert "://" not in plan.script
    assert refusal("torchvision", A100, requirement_files="r.txt", offline=False)
    assert dated.requests == []


@slow
def test_fix_installs_from_the_wheelhouse_alone(pip_user, wheelhouse):
    pip_user.host.env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(wheelhouse))
    fix(pip_user, f"{T4} --yes torch")
    assert installed(pip_user.env.python)[0] == {"torch": "2.8.0+cu126"}
    assert pip_user.indexes.requests == []


@slow
def test_lock_obeys_each_limit(dated, pip_user):
    host, arguments = pip_user.host, ["lock", *T4.split(), "--glibc", "2.35", "torch", "numpy"]
    Path("limits.txt").write_text("numpy<2\n")
    host.env.update(PIP_CONSTRAINT="limits.txt", UV_EXCLUDE_NEWER="2025-12-31")
    result = host.run(*arguments)
    assert result.code == 0, result.err
    lock = Path("pylock.toml").read_text()
    assert ("torch-2.8.0" in lock, "numpy-1.26.4" in lock) == (True, True)
    host.env["PIP_NO_INDEX"] = "1"
    result = host.run(*arguments)
    assert (result.code, "--no-index" in result.err) == (2, True)
