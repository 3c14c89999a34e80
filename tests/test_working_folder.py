"""The printed commands and `fix` write through no link, and run no file of the working folder."""

import os
import sys
from pathlib import Path

import pytest

from support.fixing import T4, fix
from support.machines import machine, resolve
from support.wheels import Venv, installed

H100 = machine("H100", driver="580.95.05")
REQUEST = f"{T4} torch==2.8.0 wants-vision"


def carry_out(user, how):
    done = fix(user, f"{REQUEST} --yes") if how == "fix" else user.shell(user.resolve(REQUEST))
    assert "wants-vision" in installed(user.env.python)[0], done.out + done.err


@pytest.mark.slow
@pytest.mark.parametrize("how", ["printed", "fix"])
def test_neither_links_nor_modules_of_a_clone_have_any_effect(pip_user, tmp_path, how):
    pip_user.env = Venv(tmp_path / "bare", pip=False)
    precious = tmp_path / "precious"
    precious.write_text("mine")
    Path("gpufix-constraints.txt").symlink_to(precious)
    for module in ("pip", "venv", "ensurepip", "runpy", "typing", "__future__"):
        Path(f"{module}.py").write_text(f"open({str(precious)!r}, 'w').write('{module}')")
    gpufix = Path(sys.executable).with_name("gpufix")
    run = pip_user.host.run
    pip_user.host.run = lambda *words, program=(gpufix,): run(*words, program=program)
    carry_out(pip_user, how)
    assert precious.read_text() == "mine"
    assert Path("gpufix-constraints.txt").is_symlink()


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_gives_its_name_up(tmp_path, link):
    (tmp_path / "precious").touch()
    link(tmp_path / "precious", "gpufix-constraints.txt")
    Path("gpufix-wheels").symlink_to(tmp_path / "nowhere")
    script = resolve("torch==2.14.1 torch-scatter rich", H100).script
    assert "> gpufix-constraints-2.txt" in script and "-c gpufix-constraints-2.txt" in script
    assert "-o gpufix-wheels-2" in script and "-f gpufix-wheels-2" in script


@pytest.mark.parametrize(
    ("file", "is_plain"),
    [
        ("train.py", True),
        ("pip/notes.txt", True),
        ("test/__init__.py", True),
        ("pip/__init__.py", False),
        ("pip.pyc", False),
        ("typing.py", False),
    ],
)
def test_the_usual_form_stays_unless_something_would_shadow_it(file, is_plain):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).touch()
    assert resolve("torch", H100).script.startswith("python -m pip install") == is_plain
