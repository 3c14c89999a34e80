"""A file that multiplies itself, or is past a limit, is refused with the limit's name."""

from pathlib import Path

import pytest

from gpufix import InputError
from support.machines import machine, resolve

T4 = machine("T4", driver="580.95.05")
APP = '[project]\nname = "app"\n'
CLAUSES = [f"!=1.{number}" for number in range(101)]
ALIASES = f"a: &a [{'p,' * 5000}]\nb: &b {{pip: *a}}\ndependencies: [{'*b,' * 5000}]"
CASES = {
    "aliases are written out": {"environment.yml": ALIASES},
    "nested too deeply": {"environment.yml": "dependencies: " + "[" * 100_000},
    "100000 values": {"environment.yml": f"dependencies: [{'a,' * 100_001}]"},
    "500000 lines": {"requirements.txt": "-r a.txt\n-r a.txt", "a.txt": "\n" * 300_000},
    "16 MiB": {"requirements.txt": "-r a.txt\n" * 20, "a.txt": "#" * 1_000_000},
    "200 files": {"requirements.txt": "-r a.txt\n" * 15, "a.txt": "-r b.txt\n" * 15, "b.txt": ""},
    "200000 characters": {"requirements.txt": "torch" + " --hash=sha256:ab \\\n" * 20_000},
    "2 MiB of requirements": {"requirements.txt": ("p" * 10_000 + "\n") * 300},
    "torch has more than": {"requirements.txt": "\n".join(f"torch{each}" for each in CLAUSES)},
    "jax has more than": {"requirements.txt": "\n".join(f"jax[e{n}]" for n in range(101))},
    "lib has more than": {
        "pyproject.toml": f'[tool.poetry.dependencies]\nlib = "{",".join(CLAUSES)}"'
    },
    "limit of 1 MiB": {"pyproject.toml": APP + "\n" * (1 << 20)},
}


@pytest.mark.parametrize("said", CASES)
def test_limit_is_named(said):
    for name, text in CASES[said].items():
        Path(name).write_text(text)
    with pytest.raises(InputError, match=said):
        resolve([], T4)


def test_folder_that_is_listed_again_and_again_is_read_once():
    Path("pyproject.toml").write_text(APP + 'dependencies = ["torch", "./"]')
    Path("list.txt").write_text(".\n" * 300)
    assert "--no-deps" in resolve([], T4, requirement_files="list.txt").commands[-1].argv
