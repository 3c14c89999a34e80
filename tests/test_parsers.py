"""Damaged input gets an answer or a clear error from every parser; outsize input is refused."""

import contextlib
import random
from pathlib import Path

import pytest

import gpufix
from gpufix import InputError, MatrixError
from gpufix.catalog import bundled
from gpufix.catalog.learned import load_learned
from gpufix.indexes.pages import parse_page
from gpufix.inputs.project_files import file_lines
from gpufix.inputs.requirements import build_request
from gpufix.install.lock.lockfile import read_lock
from gpufix.install.lock.targets import project_targets
from support.machines import machine
from support.reports import report
from test_explain import NEW_GPU, OLD_DRIVER
from test_pastes import collect_env, table

STORED = Path(__file__).parent / "stored"
CATALOG = bundled()
SCRAPS = [*"\n\"'[]{}(),=#\\;@*.-09", "\0", "\u0663", "\xff", "null", "true", "1e999", "9" * 30, ""]


def requirements(path):
    return build_request(file_lines(path, CATALOG.packages), (), machine(), CATALOG.packages)


def project(path):
    return requirements(path), project_targets()


def lock(path):
    return read_lock(path, CATALOG.hardware, CATALOG.packages)


def machine_file(path):
    with contextlib.suppress(gpufix.ResolveError):
        gpufix.resolve("torch==2.8.0", machine=gpufix.detect(machine_files=path))


PARSERS = {
    "requirements.txt": (
        requirements,
        "torch==2.8.0+cu126; python_version > '3.8'\n-e ./app\n-i https://own.example/simple\n"
        "rich[a]==1,<2 \\\n --hash=sha256:ab # why\nx @ https://own.example/x.zip\n",
    ),
    "pyproject.toml": (
        project,
        '[project]\ndependencies = ["torch<2.9"]\n[tool.gpufix.targets.a]\ngpu = ["T4"]',
    ),
    "pylock.toml": (lock, (STORED / "pylock.format-1.toml").read_text()),
    "lock.txt": (lock, (STORED / "lock-format-1.txt").read_text()),
    "matrices-1.toml": (
        lambda path: load_learned(path, CATALOG.packages, CATALOG.names),
        (STORED / "matrices-1.toml").read_text(),
    ),
    "machine.json": (machine_file, report("n1", 1)),
    "reports.txt": (machine_file, f"0: {report('n1', 1)}\n1: {report('n2', 1)}\n"),
    "table.txt": (machine_file, table("Tesla T4")),
    "collect_env.txt": (machine_file, collect_env()),
    "log.txt": (
        gpufix.explain,
        NEW_GPU + OLD_DRIVER + collect_env(more="torch-scatter==2.1.2+pt24cu121"),
    ),
    "page.html": (
        lambda path: parse_page(path.read_text("utf-8"), "https://index.example/"),
        '<a href="../a-1.0%2Bcu126-cp311-cp311-manylinux_2_28_x86_64.whl#sha256=ab">a</a></body>',
    ),
}


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_file(name, request):
    parse, clean = PARSERS[name]
    path, rng = Path(name), random.Random(name)
    path.write_text(clean)
    parse(path)
    for _ in range(request.config.getoption("--damage")):
        start = rng.randrange(len(clean))
        end = rng.choice([start, start + 1, start + rng.randrange(20), len(clean)])
        path.write_text(clean[:start] + rng.choice(SCRAPS) + clean[end:], "utf-8")
        try:
            parse(path)
        except (InputError, MatrixError, gpufix.ResolveError) as error:
            assert str(error).strip()


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("requirements.txt", "a\n" * 50_001, "limit of 50000 requirements"),
        ("requirements.txt", "#" * (17 << 20), "limit of 16 MiB"),
        ("requirements.txt", "a;" + "(" * 999, "200 brackets"),
        ("requirements.txt", "-r empty.txt\n" * 201, "limit of 200 files"),
        ("pyproject.toml", "a = " + "[" * 9999, "nested too deeply"),
        ("pylock.toml", "a = " + "[" * 9999, "not a valid lock"),
        ("machine.json", '{"a":' * 200_000, "not a machine file"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(name, text, words):
    Path("empty.txt").touch()
    Path(name).write_text(text)
    with pytest.raises(InputError, match=words):
        PARSERS[name][0](Path(name))
