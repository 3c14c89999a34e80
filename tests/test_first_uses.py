"""What `verify` makes of a package that imports and then fails, and how `fix` cures it."""

import os

import pytest

from gpufix.checks import Runner, inspect_environment
from gpufix.checks.imports.installed import check_imports
from gpufix.checks.verdict import note
from support.fixing import fix
from support.libraries import hub, install, publish, wheel_with
from support.machines import machine, words_of
from support.wheels import Venv, installed


@pytest.fixture
def bare(tmp_path):
    venv = Venv(tmp_path / "bare", pip=False)
    install(venv, *hub(20))
    return venv


def client(body, version="2.0", top="import hub", requires=("hub",)):
    """A release of a package whose first use is to make a client."""
    source = f"{top}\ndef OpenAI(api_key):\n    {body}\n"
    return "openai", version, {"openai/__init__.py": source}, requires


def findings(venv, variables=(), earlier=(), **options):
    variables = {**os.environ, **dict(variables)}
    runner = Runner(str(venv.python), 60, lambda text: None, variables, **options)
    verdicts = check_imports(inspect_environment(machine(), venv.python, ()), [*earlier], runner)
    return [each.finding for each in verdicts if each.finding.id != "import"]


LACK = "openai 2.0 uses the argument force of hub.fetch, which hub 0.20 lacks"
NO_GPU = "with openai, making a client was not checked: it needs a GPU"
REJECTED = "the first use of openai was not checked: this release rejects gpufix's call"


@pytest.mark.parametrize(
    ("release", "status", "summary"),
    [
        (client("hub.fetch()"), "pass", "a first use of openai works on the CPU"),
        (client("hub.fetch(force=1)"), "fail", LACK),
        (client("hub.fetch(force=1)", requires=['hub; extra == "all"']), "fail", LACK),
        (client("len(1)"), "fail", "openai 2.0 fails in use"),
        (client("import yaml"), "fail", "openai 2.0 imports yaml, which is not installed"),
        (client("raise ImportError('no backend loads')"), "fail", "openai 2.0 fails in use"),
        (client("import os; os.abort()"), "fail", "openai 2.0 crashes in use"),
        (client("raise OSError('read-only')"), "warn", "openai 2.0 fails in use"),
        (client("raise RuntimeError('Found no NVIDIA driver on your system')"), "skip", NO_GPU),
        (client("len(1)", "99.0"), "skip", REJECTED),
        (client("len(1)", "0.28"), "skip", REJECTED),
        (client("hub.cached", "99.0"), "fail", "openai 99.0 uses hub.cached, which hub 0.20 lacks"),
        (("openai", "2.0", {"openai/__init__.py": ""}), "skip", REJECTED),
    ],
)
def test_a_first_use_fails_only_where_the_install_is_to_blame(bare, release, status, summary):
    install(bare, *release)
    assert [(each.status, each.summary) for each in findings(bare)] == [(status, summary)]


def test_the_finding_says_what_was_tried(bare):
    install(bare, *client("len(1)"))
    assert "with openai, making a client raised TypeError" in words_of(findings(bare)[0])


@pytest.mark.parametrize(("name", "failures"), [("datasets", 1), ("openai", 0)])
def test_a_package_that_programs_use_themselves_is_tried_beneath_another(bare, name, failures):
    source = "def load_dataset(*a, **k):\n    len(1)\nOpenAI = load_dataset\n"
    install(bare, name, "2.0", {f"{name}/__init__.py": source})
    install(bare, "app", "1.0", {"app/__init__.py": ""}, [name])
    assert [each.summary for each in findings(bare)] == [f"{name} 2.0 fails in use"] * failures


@pytest.mark.parametrize(("others", "statuses"), [([], ["warn"]), (["torchvision"], [])])
def test_a_use_that_many_programs_do_without_only_warns(bare, others, statuses):
    source = "def load(path):\n    import torchcodec\n"
    install(bare, "torchaudio", "2.9.0", {"torchaudio/__init__.py": source})
    for name in others:
        install(bare, name, "0.24.0", {f"{name}/__init__.py": ""})
    computed = [note("compute", "pass", "torchaudio computes", "torchaudio")]
    assert [each.status for each in findings(bare, earlier=computed)] == statuses


def test_a_project_is_judged_by_its_own_code(bare):
    install(bare, *client("len(1)"))
    assert findings(bare, tries_first_uses=False) == []


def test_a_package_that_does_not_import_is_failed_once(bare):
    install(bare, *client("pass", top="from hub import cached"))
    assert [each.summary for each in findings(bare)] == [
        "openai 2.0 uses hub.cached, which hub 0.20 lacks"
    ]


@pytest.mark.parametrize(("allowed", "failures"), [("==3.2", 1), (">=3.2", 0)])
def test_torchs_compiler_is_loaded_only_beside_a_triton_that_it_disallows(bare, allowed, failures):
    heuristics = {"torch/_inductor/runtime/triton_heuristics.py": "from triton import gone"}
    install(
        bare, "torch", "2.6.0+cpu", {"torch/__init__.py": "", **heuristics}, [f"triton{allowed}"]
    )
    install(bare, "triton", "3.4", {"triton/__init__.py": ""})
    computed = [note("compute", "pass", "torch computes", "torch")]
    lack = "torch 2.6.0+cpu uses triton.gone, which triton 3.4 lacks"
    assert [each.summary for each in findings(bare, earlier=computed)] == [lack] * failures


def test_a_first_use_has_no_network_no_other_ranks_and_leaves_no_file(bare):
    body = "open('litter', 'w'); assert 'WORLD_SIZE' not in os.environ; getaddress('localhost', 80)"
    top = "import os, socket\ngetaddress = lambda *where: socket.getaddrinfo(*where)"
    install(bare, *client(body, top=top))
    (finding,) = findings(bare, {"WORLD_SIZE": "2"})
    assert finding.status == "warn" and "off the network" in words_of(finding)
    assert "litter" not in os.listdir()


def put(user, release):
    publish(user.indexes)
    install(user.env, *hub(20))
    install(user.env, *release)
    user.indexes._put("/pypi/openai/", *wheel_with(*release))


@pytest.mark.slow
def test_fix_cures_a_first_use(user):
    put(user, client("hub.fetch(force=1)"))
    assert fix(user, "--cpu --yes").code == 0
    assert installed(user.env.python)[0] == {"hub": "0.14", "openai": "2.0"}


@pytest.mark.slow
def test_what_cured_the_import_stays_where_the_first_use_has_no_cure(user):
    put(user, client("len(1)", top="from hub import cached"))
    result = fix(user, "--cpu --yes")
    assert (result.code, installed(user.env.python)[0]["hub"]) == (1, "0.11")
    assert result.findings("fail")["operation-error"]["summary"] == "openai 2.0 fails in use"


@pytest.mark.slow
def test_a_release_that_rejects_the_call_is_no_cure(user):
    put(user, client("hub.gone"))
    user.indexes._put("/pypi/openai/", *wheel_with("openai", "0.28", {"openai/__init__.py": ""}))
    assert (fix(user, "--cpu --yes").code, installed(user.env.python)[0]["openai"]) == (1, "2.0")
