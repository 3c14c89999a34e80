"""Real requests and real projects, solved against the real index.

Each package with a stated answer is capped at a release that the frozen matrices know, so a new
upstream release changes nothing here.
"""

import json
from pathlib import Path

import pytest

import gpufix
from gpufix.catalog import bundled
from gpufix.versions import matches, ver
from support.machines import machine

CASES = Path(__file__).parents[2] / "shared/cases/wider"
CAPS = {"whisperx": "3.8.6", "faster-whisper": "1.2.1", "jax-cuda12-plugin": "0.12.2"}

pytestmark = pytest.mark.network


def cases(name):
    file = CASES / name
    lines = file.read_text().splitlines() if file.exists() else []
    return [pytest.param(case, id=case["id"]) for case in map(json.loads, lines)]


@pytest.fixture
def capped(tmp_path):
    catalog = bundled()
    known = catalog.packages.known
    releases = {name: catalog.releases(name) for name, p in known.items() if not p.closed}
    caps = {**{name: max(each, key=ver) for name, each in releases.items() if each}, **CAPS}
    (tmp_path / "caps.txt").write_text("".join(f"{n}<={cap}\n" for n, cap in caps.items()))
    (tmp_path / "capped.txt").write_text("-c caps.txt\n")
    return tmp_path / "capped.txt"


def solved(case, requirements, files, **options):
    """The one environment, or None for a refusal whose exit code is 1."""
    python = case["python"]
    target = machine(case["gpu"], driver=case["driver"], platform=case["platform"], python=python)
    try:
        plan = gpufix.resolve(
            requirements, requirement_files=files, machine=target, python=python, **options
        )
    except gpufix.ResolveError as error:
        assert gpufix.model.exit_code(error.findings) == 1, error
        assert case["must"] == "refuse", error
        return None
    assert case["must"] != "refuse"
    (environment,) = plan.environments
    assert environment.pins is not None, plan.findings
    return environment


def unmet(must, environment):
    """The keys of `must` that the environment does not meet."""
    pins, builds = environment.pins, {build.name: build for build in environment.packages}
    commands = " ".join(command.text for command in environment.commands)
    checks = {
        "any": lambda ways: any(not unmet(way, environment) for way in ways),
        "absent": lambda names: not pins.keys() & names,
        "built": lambda names: all(builds[name].origin != "pypi" for name in names),
        "cuda": lambda major: {ver(b.cuda).major for b in builds.values() if b.cuda} == {major},
        "vllm_variant": lambda variant: builds["vllm"].variant == variant,
        "pip": lambda limit: "'pip>" not in commands or limit in commands,
    }
    return [
        key
        for key, value in must.items()
        if not (checks[key](value) if key in checks else key in pins and matches(value, pins[key]))
    ]


@pytest.mark.parametrize("case", cases("requests.jsonl"))
def test_request(case, capped):
    if environment := solved(case, case["request"], [capped]):
        assert not unmet(case["must"], environment), environment.pins
        assert not {"nvidia-cudnn-cu12", "nvidia-cudnn-cu13"} <= environment.pins.keys()


@pytest.mark.parametrize("case", cases("projects/expected.jsonl"))
def test_project(case, capped):
    files = [CASES / "projects" / case["file"], capped]
    if environment := solved(case, [], files, extras=case["options"][1::2]):
        assert not unmet(case["must"], environment), environment.pins
