"""From a failed import, or a wheel that lacks a name, to the requirement that cures it."""

import contextlib
import io
import json
import os
import re
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from gpufix.catalog import current
from gpufix.checks import inspect_environment
from gpufix.indexes.wheel_names import WheelNames
from gpufix.inputs.lines import Line
from gpufix.inputs.requirements import build_request
from gpufix.install.mending import open_mender
from gpufix.install.mending.inner_imports import inner_imports
from gpufix.install.nearest import first_passing
from gpufix.model.imports import Target
from gpufix.project import Project, Use
from support.binaries import add_native
from support.fixing import fix
from support.libraries import hub, install, painter, publish, wheel_with
from support.machines import machine, words_of
from support.wheels import Venv, installed


@pytest.fixture
def bare_env(tmp_path):
    return Venv(tmp_path / "bare", pip=False)


@pytest.fixture
def mender_for(indexes, monkeypatch):
    publish(indexes)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    with contextlib.ExitStack() as stack:

        def make(lines, *uses, as_of=None, python="3.11"):
            request = build_request(map(Line, lines.split()), (), machine(), current().packages)
            project, mirrors = (
                Project(Path.cwd(), uses=uses, as_of=as_of),
                {"pypi": f"{indexes.url}/pypi"},
            )
            target = replace(machine(), python=python)
            opened = open_mender(project, request, target, mirrors, lambda text: None, 60)
            return stack.enter_context(opened)

        yield make


def use(module, name=None, attributes=(), keywords=(), **more):
    return Use(Target(module, name, attributes, keywords), Path("main.py"), 3, **more)


def imported(mender, venv):
    return mender.after_install(inspect_environment(machine(), venv.python, ()), os.environ)


def asked(mender):
    return [line.text for line in mender.lines]


def test_the_search_finds_the_near_end_of_any_wide_enough_range():
    for length in range(1, 60):
        for start in range(length):
            passing = range(start, start + start // 2 + 2)
            sides = [[-1] * 3, range(length)]
            assert first_passing(sides, passing.__contains__) == (1, start)
    assert first_passing([[], range(50)], lambda each: False) is None


@pytest.mark.parametrize(
    ("version", "used", "lines"),
    [
        ("0.20", use("hub", "cached"), ["hub<0.12"]),
        ("0.1", use("hub", attributes=("fetch",)), ["hub>=0.8"]),
        ("0.20", use("hub", "fetch", keywords=("force",)), ["hub<0.15"]),
        ("0.20", use("hub", "fetch"), []),
        ("0.20", use("hub", "never_there"), []),
        ("0.20", use("hub", "cached", is_reached=False), []),
    ],
)
def test_wheels_are_read_before_the_download(mender_for, indexes, version, used, lines):
    mender = mender_for("hub", used)
    assert mender.before_install({"hub": version}) == (bool(lines), ())
    assert asked(mender) == lines
    assert not indexes.whole


def test_a_later_run_opens_no_wheel_again(mender_for, indexes):
    first = mender_for("hub", use("hub", "cached"))
    first.before_install({"hub": "0.20"})
    first.releases.answers.keep()
    indexes.requests.clear()
    second = mender_for("hub", use("hub", "cached"))
    second.before_install({"hub": "0.20"})
    assert asked(second) == ["hub<0.12"]
    assert not [path for path in indexes.requests if ".whl" in path]


def test_a_function_only_holds_back_an_undated_project_and_takes_away_no_name(mender_for, indexes):
    for version, source in [("1.0", "old = 1"), ("2.0", "new = 1")]:
        indexes._put("/pypi/kit/", *wheel_with("kit", version, {"kit.py": source}))
    idle = use("kit", attributes=("old",), at_import=False)
    assert mender_for("kit", idle).before_install({"kit": "2.0"}).again
    assert not mender_for("kit", idle, use("kit", "new")).before_install({"kit": "2.0"}).again
    assert not mender_for("kit", idle, as_of="2024-01-01").before_install({"kit": "2.0"}).again
    early = use("kit", attributes=("new",), at_import=False)
    assert not mender_for("kit", early).before_install({"kit": "1.0"}).again


def test_a_floor_in_the_frameworks_extra_counts(mender_for, indexes):
    for version, floor in [("4.0", "2.0"), ("5.0", "2.4"), ("5.1", "2.6"), ("5.2", "2.6")]:
        requires = [f'torch>={floor}; extra == "torch"', 'torch>=2.9; extra == "dev"']
        files = {"models/__init__.py": ""}
        indexes._put("/pypi/models/", *wheel_with("models", version, files, requires))
    mender = mender_for("torch==2.4.1 models", use("models"))
    assert mender.before_install({"torch": "2.4.1+cu121", "models": "5.2"}).again
    assert asked(mender) == ["models<5.1"]
    assert mender.before_install({"torch": "2.4.1+cu121", "models": "5.0"}) == (False, ())


def test_the_imports_of_a_wheel_are_followed_through_its_own_modules():
    files = {
        "kit/__init__.py": "from .nets import *",
        "kit/nets/__init__.py": "from . import layers\ntry:\n import apex\nexcept: pass",
        "kit/nets/layers.py": "from torch._six import container_abcs\nfrom ..tools import a",
        "kit/tools.py": "import numpy",
        "kit/idle.py": "import scipy",
    }
    wheel = WheelNames(zipfile.ZipFile(io.BytesIO(wheel_with("kit", "1", files)[1])))
    expected = {"torch._six.container_abcs": "kit.nets.layers", "numpy": "kit.tools"}
    assert inner_imports(wheel, ["kit.Net"]) == expected


def test_an_index_that_cannot_be_read_is_said_and_fails_nothing(mender_for, indexes):
    indexes.faults["hub"] = 403
    again, (finding,) = mender_for("hub", use("hub", "cached")).before_install({"hub": "0.20"})
    assert (again, finding.status) == (False, "skip")


def test_the_provider_moves_then_the_caller_and_then_the_cause_is_named(mender_for, bare_env):
    install(bare_env, *hub(20))
    install(bare_env, *painter(1))
    mender = mender_for("painter", use("painter"))
    for line in ("hub<0.12", "painter>=3.0"):
        assert imported(mender, bare_env).again
        assert asked(mender) == [line]
        assert mender.findings[0].summary.endswith(f"hub 0.20 lacks, so {line} is asked for")
        assert mender.retract()
    again, (failure,) = imported(mender, bare_env)
    assert (again, failure.id, failure.status, asked(mender)) == (False, "api-mismatch", "fail", [])
    assert not mender.retract()


def test_a_package_that_only_verify_imports_is_cured_too(mender_for, bare_env):
    install(bare_env, *hub(20))
    install(bare_env, *painter(1))
    mender = mender_for("painter==1.0", use("hub"))
    assert imported(mender, bare_env).again
    assert asked(mender) == ["hub<0.12"]


@pytest.mark.linux("the wheel has that library only for Linux")
def test_a_system_library_is_added_only_where_a_wheel_is_known_to_have_it(mender_for, bare_env):
    for name, library in (("mpi", "libmpi.so.99"), ("viewer", "libnosuchview.so.1")):
        source = f"import ctypes; ctypes.CDLL('{library}')"
        install(bare_env, name, "1.0", {f"{name}/__init__.py": source})
    mender = mender_for("mpi viewer", use("mpi"), use("viewer"))
    assert imported(mender, bare_env).again
    assert asked(mender) == ["mpich"]


def test_faults_in_code_that_may_never_run_share_one_warning(mender_for, bare_env):
    absent = [use(module, is_reached=False) for module in ("first", "second")]
    step = imported(mender_for("", *absent, use("third")), bare_env)
    assert [each.status for each in step.findings] == ["fail", "warn"]
    assert step.findings[1].evidence == tuple(
        f"main.py:3: the project imports {module}, which is not installed"
        for module in ("first", "second")
    )


def test_the_projects_pins_are_never_crossed(mender_for, bare_env):
    install(bare_env, *hub(20))
    install(bare_env, *painter(1))
    mender = mender_for("painter hub==0.20", use("painter"))
    assert imported(mender, bare_env).again
    assert asked(mender) == ["painter>=3.0"]
    mender = mender_for("painter==1.0 hub==0.20", use("painter"))
    (failure,) = imported(mender, bare_env).findings
    assert "hub<0.12 may cure it, but the project asks for hub==0.20" in words_of(failure)


def test_a_pin_gives_way_where_the_release_that_it_rests_on_has_been_set_aside(
    mender_for, bare_env
):
    install(bare_env, *hub(30))
    install(bare_env, *painter(1))
    mender = mender_for("painter==1.0 hub==0.5", use("painter"))
    assert imported(mender, bare_env).again
    assert mender.retract()  # As when the solve keeps hub where it is.
    assert imported(mender, bare_env).again
    assert [(line.name, line.kind) for line in mender.lines] == [("painter", "override")]
    assert [each.id for each in mender.findings] == ["pin-overridden"]


def test_only_a_known_package_is_added_and_in_a_release_that_has_the_module(
    mender_for, indexes, bare_env
):
    for version, module in [("81.0", "pkg_resources"), ("82.0", "other"), ("83.0", "other")]:
        files = {"setuptools/__init__.py": "", f"{module}/__init__.py": ""}
        indexes._put("/pypi/setuptools/", *wheel_with("setuptools", version, files))
    install(bare_env, "audio", "1.0", {"audio/__init__.py": "import pkg_resources"})
    mender = mender_for("audio", use("audio"), use("painter"))
    assert imported(mender, bare_env).again
    assert (asked(mender), mender.added) == (["setuptools<82.0"], ("setuptools",))
    assert not any("painter" in path for path in indexes.requests)


@pytest.mark.parametrize(
    ("message", "lines"),
    [
        ("jinja2 must be installed to use templates", ["jinja2"]),
        ("Please install jinja2>=3.0 to use templates", ["jinja2>=3.0"]),
        ("painter must be installed to use templates", []),
    ],
)
def test_a_known_package_that_an_error_asks_for_is_added(
    mender_for, indexes, bare_env, message, lines
):
    indexes._put("/pypi/jinja2/", *wheel_with("jinja2", "3.1", {"jinja2/__init__.py": ""}))
    install(bare_env, "web", "1.0", {"web/__init__.py": f"raise AssertionError({message!r})"})
    mender = mender_for("web", use("web"))
    imported(mender, bare_env)
    assert asked(mender) == lines


def test_a_package_cannot_install_another_as_it_is_imported(mender_for, indexes, env):
    pip = ["-m", "pip", "install", "--index-url", f"{indexes.url}/pypi", "hub"]
    source = f"import subprocess, sys; subprocess.run([sys.executable, *{pip}], check=True)"
    install(env, "eager", "1.0", {"eager/__init__.py": source})
    findings = imported(mender_for("eager", use("eager")), env).findings
    assert "hub" not in installed(env.python)[0]
    assert any("CalledProcessError" in words_of(each) for each in findings)


def test_a_cure_that_would_take_a_compiler_names_the_python_to_use(mender_for, indexes):
    used = use("numpy", attributes=("float",))
    for python, why in [("3.12", "that takes Python 3.11 or older"), ("3.10", "the index has no")]:
        mender = mender_for("numpy", used, python=python)
        again, (finding,) = mender.before_install({"numpy": "2.4.6"})
        assert (again, finding.status) == (False, "warn")
        assert f"numpy<1.24 may cure it, but {why}" in words_of(finding)


def test_a_name_that_no_file_shows_is_known_from_the_matrices(mender_for, indexes):
    used = use("numpy", attributes=("float",))
    indexes.add("/pypi", "numpy", "1.23.5")
    assert mender_for("numpy", used).before_install({"numpy": "2.4.6"}).again


@pytest.mark.parametrize(
    ("script", "lines", "outcome"),
    [
        ("import hub; hub.fetch()", [], ("run", "pass")),
        ("import hub\nhub.fetch(force=True)", ["hub<0.15"], None),
        ("raise RuntimeError('Found no NVIDIA driver on your system')", [], ("run", "skip")),
        ("raise OSError(28, 'No space left on device')", [], ("disk-full", "fail")),
        ("raise SystemExit('no such checkpoint')", [], ("operation-error", "fail")),
    ],
)
def test_the_users_command_goes_through_the_same_loop(mender_for, bare_env, script, lines, outcome):
    install(bare_env, *hub(20))
    Path("demo.py").write_text(script)
    mender = mender_for("hub", use("hub"))
    step = mender.after_run(str(bare_env.python), "python demo.py", os.environ)
    assert asked(mender) == lines
    assert [(each.id, each.status) for each in step.findings] == [outcome] * (not lines)


@pytest.mark.slow
def test_fix_moves_the_provider_unless_another_package_holds_it(pip_user):
    env = pip_user.env.add("torch", "2.8.0+cpu", "cpu")
    publish(pip_user.indexes)
    install(env, *hub(20))
    install(env, *painter(1))
    fix(pip_user, "--cpu --yes")
    assert installed(env.python)[0] == {"hub": "0.11", "painter": "1.0", "torch": "2.8.0+cpu"}

    shutil.rmtree(env.site / "hub-0.11.dist-info")
    install(env, *hub(20))
    install(env, "modern", "1.0", {"modern/__init__.py": ""}, ["hub>=0.18"])
    result = fix(pip_user, "--cpu --yes")
    versions = installed(env.python)[0]
    assert (versions["hub"], versions["painter"]) == ("0.20", "3.0")
    assert "api-mismatch" not in result.findings("fail")


def put(user, name, version, source="", requires=(), is_installed=False):
    release = (name, version, {f"{name}/__init__.py": source}, requires)
    user.indexes._put(f"/pypi/{name}/", *wheel_with(*release))
    if is_installed:
        install(user.env, *release)


@pytest.mark.slow
def test_fix_cures_an_import_with_no_framework_and_moves_what_it_would_strand(user):
    put(user, "app", "1.0", "from chain import old", ["chain"], is_installed=True)
    put(user, "chain", "0.3", "old = 1", ["core<1"])
    put(user, "chain", "1.0", "", ["core>=1", "graph"], is_installed=True)
    put(user, "core", "0.3", "", ["base<2"])
    put(user, "core", "0.4.dev0", "", ["base"])
    put(user, "core", "1.0", "", ["base"], is_installed=True)
    put(user, "base", "1.0")
    put(user, "base", "2.0", is_installed=True)
    put(user, "graph", "0.6", "", ["core"])
    put(user, "graph", "1.0", "", ["core>=1"], is_installed=True)
    assert fix(user, "--gpu A100 --driver 580.95.05 --yes").code == 0
    expected = {"app": "1.0", "base": "1.0", "chain": "0.3", "core": "0.3", "graph": "0.6"}
    assert installed(user.env.python)[0] == expected


@pytest.mark.slow
def test_what_a_frameworks_need_would_strand_moves_with_it(user):
    user.env.add("paddlepaddle", "3.2.2", "cpu").add("numpy", "2.4.6")
    put(user, "pictures", "1.0", "", ["numpy"])
    put(user, "pictures", "2.0", "", ["numpy>=2.4"], is_installed=True)
    fix(user, "paddlepaddle --cpu --yes")
    assert installed(user.env.python)[0].items() >= {("pictures", "1.0"), ("numpy", "2.3.5")}


@pytest.mark.slow
def test_what_a_package_with_no_rows_needs_is_installed(user):
    put(user, "onnxruntime", "1.17.3", "", ["numpy"], is_installed=True)
    user.env.add("numpy", "2.4.6")
    fix(user, "--cpu --yes")
    assert installed(user.env.python)[0] == {"onnxruntime": "1.17.3", "numpy": "1.26.4"}


@pytest.mark.slow
def test_where_nothing_else_cures_an_import_the_package_in_the_way_moves(pip_user):
    publish(pip_user.indexes)
    install(pip_user.env, *hub(20))
    put(pip_user, "app", "1.0", "from hub import cached", ["hub"], is_installed=True)
    put(pip_user, "modern", "1.0", "", ["hub"])
    put(pip_user, "modern", "2.0", "", ["hub>=0.18"], is_installed=True)
    assert fix(pip_user, "--cpu --yes").code == 0
    assert installed(pip_user.env.python)[0] == {"app": "1.0", "hub": "0.11", "modern": "1.0"}


@pytest.mark.slow
def test_a_known_limit_that_a_repair_runs_into_is_met_in_the_same_run(pip_user):
    env = pip_user.env.add("torch", "2.2.2+cpu", "cpu")
    put(pip_user, "transformers", "5.0.0")
    put(pip_user, "transformers", "5.27.1", "", ["kernels"], is_installed=True)
    put(pip_user, "kernels", "0.14")
    put(pip_user, "kernels", "0.19", is_installed=True)
    assert "dependency-conflict" not in fix(pip_user, "--cpu --yes").findings("fail")
    versions = installed(env.python)[0]
    assert (versions["transformers"], versions["kernels"]) == ("5.0.0", "0.14")


def history(user, name, sources, requires=()):
    """One release a year, with the year as its version. The one marked `*` is installed."""
    for year, source in sources.items():
        put(user, name, year.rstrip("*"), source, requires, is_installed=year.endswith("*"))
        links = user.indexes.pages[f"/pypi/{name}/"]
        links[-1] = links[-1].replace("<a ", f'<a data-upload-time="{year[:4]}-01-01T10:00:00Z" ')


ODD = "raise TypeError('odd')"
OTHER_BUILD = "raise OSError('ops.so: undefined symbol: _ZN10tensorflow8OpKernel11TraceStringEv')"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("app", "base", "expected"),
    [
        pytest.param(
            {"2022*": "import base", "2025": ""},
            {"2020": "", "2021": "", "2023": "", "2024*": ODD},
            ("2022", "2021", "2024"),
            id="what is in the traceback goes back to the day of its user",
        ),
        pytest.param(
            {"2022*": f"import base\nif base.level > 1: {ODD}"},
            {"2021": "level = 1", "2024*": "level = 2"},
            ("2022", "2021", "2020"),
            id="with nothing else in the traceback, all that it requires does",
        ),
        pytest.param(
            {"2022*": "from base import old"},
            {"2021": "old = 1", "2023": "if 0: old = 1", "2024*": ""},
            ("2022", "2021", "2024"),
            id="a cure that the files suggest gives way if it does not help",
        ),
        pytest.param(
            {"2020*": "from base import old", "2021": "", "2023": "", "2025": ""},
            {"2024*": ""},
            ("2023", "2024", "2024"),
            id="a caller that has to move on goes to the day of its provider",
        ),
        pytest.param(
            {
                "2021": "",
                "2022*": "from base import old",
                "2023": "from base import old",
                "2025": "",
            },
            {"2024*": ""},
            ("2025", "2024", "2024"),
            id="a caller that is older than its provider does not go further back",
        ),
        pytest.param(
            {"2022*": f"import base; {OTHER_BUILD}", "2024": ""},
            {"2024*": ""},
            ("2024", "2024", "2024"),
            id="an extension that was built for another release moves",
        ),
        pytest.param(
            {"2022*": f"import base; {ODD}", "2025": ""},
            {"2021": "", "2024*": ""},
            ("2025", "2024", "2024"),
            id="the package itself moves last, and what was tried before is put back",
        ),
    ],
)
def test_fix_tries_one_cure_after_another(user, app, base, expected):
    history(user, "app", app, ["base", "other"])
    history(user, "base", base)
    history(user, "other", {"2020": "", "2024*": ""})
    assert fix(user, "--cpu --yes").code == 0
    versions = installed(user.env.python)[0]
    assert (versions["app"], versions["base"], versions["other"]) == expected


@pytest.mark.slow
def test_two_builds_of_one_project_are_given_one_release(user):
    old = {"cv2/__init__.py": "", "cv2/stale.py": ""}
    new = {"cv2/__init__.py": f"import os\nif 'stale.py' in os.listdir(__path__[0]): {ODD}"}
    install(user.env, "opencv-python", "4.5", old)
    install(user.env, "opencv-python-headless", "4.6", new)
    for name in ("opencv-python", "opencv-python-headless"):
        user.indexes._put(f"/pypi/{name}/", *wheel_with(name, "4.6", new))
    assert fix(user, "--cpu --yes").code == 0
    assert set(installed(user.env.python)[0].values()) == {"4.6"}


@pytest.mark.slow
def test_two_builds_of_one_project_stay_where_the_error_names_another_cause(user):
    publish(user.indexes)
    install(user.env, *hub(20))
    for name, version in {"opencv-python": "4.5", "opencv-python-headless": "4.6"}.items():
        files = {"cv2/__init__.py": f"from hub import cached  # {name}"}
        install(user.env, name, version, files, ["hub"])
        for each in ("4.5", "4.6"):
            user.indexes._put(f"/pypi/{name}/", *wheel_with(name, each, files, ["hub"]))
    result = fix(user, "--cpu --yes")
    assert (result.code, "take its place" in result.err) == (0, False)


@pytest.mark.slow
def test_what_is_released_in_step_goes_back_together(user):
    put(user, "app", "1.0", "from front import old", ["front"], is_installed=True)
    put(user, "front", "0.4", "old = 1", ["stranger==0.6"])
    put(user, "front", "0.6", "", ["frontlib==0.6", "stranger==0.6"], is_installed=True)
    put(user, "frontlib", "0.4")
    put(user, "frontlib", "0.6", is_installed=True)
    put(user, "stranger", "0.6", is_installed=True)
    assert fix(user, "--cpu --yes").code == 0
    versions = installed(user.env.python)[0]
    assert versions == {"app": "1.0", "front": "0.4", "frontlib": "0.4", "stranger": "0.6"}


@pytest.mark.slow
def test_on_the_cpu_a_gpu_torch_stays_where_no_cpu_build_is_to_be_had(user):
    user.host.env["GPUFIX_NO_VENDOR_SITES"] = "1"
    user.env.add("torch", "2.8.0", "cu128")
    put(user, "app", "1.0", "from base import old", ["base"], is_installed=True)
    put(user, "base", "1.0", "old = 1")
    put(user, "base", "2.0", is_installed=True)
    assert "no-devices" not in fix(user, "--cpu --yes").err
    assert installed(user.env.python)[0].items() >= {"torch": "2.8.0", "base": "1.0"}.items()


@pytest.mark.slow
def test_a_cure_that_breaks_a_framework_gives_way_to_the_next(user):
    user.env.add("torch", "2.8.0+cpu", "cpu")
    with (user.env.site / "torch/__init__.py").open("a") as file:
        file.write("\nfrom base import new")
    history(user, "app", {"2022*": "from base import old", "2025": ""}, ["base"])
    history(user, "base", {"2021": "old = 1", "2024*": "new = 1"})
    assert "the install broke what had worked" in fix(user, "--cpu --yes").err
    versions = installed(user.env.python)[0]
    assert (versions["app"], versions["base"]) == ("2025", "2024")


@pytest.mark.slow
@pytest.mark.parametrize("has_another_fault", [False, True])
def test_cures_that_do_not_help_are_taken_back(user, has_another_fault):
    history(user, "app", {"2022*": "import base"}, ["base"])
    history(user, "base", {"2021": "raise OSError('another error')", "2024*": ODD})
    history(user, "tool", {"2022*": "from part import old" * has_another_fault}, ["part"])
    history(user, "part", {"2021": "old = 1", "2024*": ""})
    result = fix(user, "--cpu --yes")
    versions = installed(user.env.python)[0]
    assert (result.code, versions["base"]) == (1, "2024")
    assert versions["part"] == ("2021" if has_another_fault else "2024")
    assert "gpufix fix --python" not in result.err
    assert ("no-cure" in result.findings("warn")) is not has_another_fault


@pytest.mark.slow
def test_an_import_that_now_fails_together_with_another_is_not_cured(user):
    """Alone, an error of no known kind would only be a warning, and be told of `aside`."""
    history(user, "tool", {"2022*": "from base import old"}, ["base"])
    history(user, "aside", {"2022*": "import base"}, ["base"])
    history(user, "base", {"2021": "old = 1\nraise OSError('another error')", "2024*": ""})
    result = fix(user, "--cpu --yes")
    assert (result.code, installed(user.env.python)[0]["base"]) == (1, "2024")


@pytest.mark.slow
def test_a_framework_that_cannot_stay_for_a_cure_moves_by_a_patch(user):
    put(user, "base", "1.0", "old = 1")
    put(user, "base", "2.0", is_installed=True)
    with_cuda = ["base", 'gone; extra == "and-cuda"']
    put(user, "tensorflow", "2.18.0", "from base import old", with_cuda, is_installed=True)
    for release in ("2.18.1", "2.22.1"):
        put(user, "tensorflow", release, "", ["base", 'base; extra == "and-cuda"'])
    commands = fix(user, "--gpu A100 --driver 580.95.05 --dry-run").err.partition("commands:")[2]
    assert ("2.18.1" in commands, "2.22" in commands) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tensorflow", "tensorflow-cpu"])
def test_a_cpu_tensorflow_becomes_the_gpu_build_of_its_series(user, name):
    install(user.env, name, "2.18.1", {"tensorflow/__init__.py": ""})
    add_native(user.env, name, "2.18.1", {"tensorflow/libtensorflow_cc.so.2": {}})
    for release in ("2.18.1", "2.22.1"):
        put(user, "tensorflow", release, "", ['base; extra == "and-cuda"'])
    put(user, "base", "1.0")
    commands = fix(user, "--gpu A100 --driver 580.95.05 --dry-run").err.partition("commands:")[2]
    assert "tensorflow==2.18.1" in commands


@pytest.mark.slow
@pytest.mark.parametrize(
    ("app", "is_replaced"), [("import base", False), ("from base import new", True)]
)
def test_a_cure_that_costs_torch_its_release_is_the_last_resort(user, app, is_replaced):
    put(user, "base", "1.0", is_installed=True)
    put(user, "base", "2.0", "new = 1")
    put(user, "app", "1.0", app, ["base"])
    put(user, "app", "2.0", "from base import new", ["base"], is_installed=True)
    user.env.add("torch", "2.8.0+cpu", "cpu", ["base<2"])
    user.indexes.add("/pytorch/cpu", "torch", "2.9.1+cpu", "cpu", ["base"])
    told = fix(user, "--cpu --dry-run").err
    assert ("commands:" in told, "is replaced" in told) == (True, is_replaced), told


@pytest.mark.slow
@pytest.mark.parametrize(("can_spare", "cure"), [(False, "app<"), (True, "base==2.0 ")])
def test_a_cure_goes_last_if_it_must_cost_tensorflow_its_release(user, can_spare, cure):
    put(user, "tensorflow", "2.19.0", is_installed=True)
    put(user, "tensorflow", "2.22.1")
    put(user, "base", "1.0", is_installed=True)
    put(user, "base", "2.0", "new = 1", [] if can_spare else ["tensorflow>=2.22"])
    put(user, "base", "2.0.1", "new = 1", ["tensorflow>=2.22"])
    put(user, "app", "1.0", "import base", ["base"])
    put(user, "app", "2.0", "from base import new", ["base"], is_installed=True)
    assert cure in fix(user, "--cpu --dry-run").err


@pytest.mark.slow
def test_no_cure_takes_a_framework_to_a_prerelease(user):
    history(user, "app", {"2022*": "from base import old"})
    history(user, "base", {"2021": "old = 1", "2024*": ""})
    put(user, "tensorflow", "2.19.0", "", ["base>=2024"], is_installed=True)
    put(user, "tensorflow", "2.22.0rc1")
    put(user, "tensorflow", "2.22.1", "", ["base>=2024"])
    result = fix(user, "--cpu --dry-run")
    assert (result.code, "2.22.0rc1" in result.out + result.err) == (1, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "expected"),
    [("--cpu", "onnxruntime"), ("--gpu A100 --driver 580.95.05", "onnxruntime-gpu")],
)
def test_the_only_framework_to_be_added_suits_the_machine(user, machine, expected):
    put(user, "app", "1.0", "import onnxruntime", is_installed=True)
    for name in ("onnxruntime", "onnxruntime-gpu"):
        put(user, name, "1.23.2")
    parts = {
        "cublas": 12,
        "cuda-nvrtc": 12,
        "cuda-runtime": 12,
        "cudnn": 9,
        "cufft": 11,
        "curand": 10,
    }
    for part, version in parts.items():
        put(user, f"nvidia-{part}-cu12", f"{version}.0")
    result = fix(user, f"{machine} --dry-run")
    assert set(re.findall(r"onnxruntime[\w-]*", result.err.partition("commands:")[2])) == {expected}


@pytest.mark.slow
def test_a_caller_stops_short_of_its_providers_day_to_spare_torch(user):
    user.env.add("torch", "2.2.2+cpu", "cpu")
    history(user, "app", {"2020*": "from base import old", "2021": ""}, ["base"])
    history(user, "app", {"2023": ""}, ["base", "torch>=2.8"])
    history(user, "base", {"2024*": ""})
    fix(user, "--cpu --yes")
    versions = installed(user.env.python)[0]
    assert (versions["app"], versions["torch"]) == ("2021", "2.2.2+cpu")


@pytest.mark.slow
def test_what_holds_a_provider_outside_its_callers_range_moves_as_little_as_it_can(user):
    put(user, "app", "1.0", "", ["base"])
    put(user, "app", "2.0", "from base import new", ["base>=2"], is_installed=True)
    put(user, "base", "1.0", is_installed=True)
    put(user, "base", "2.0", "new = 1")
    put(user, "holder", "1.0", "", ["base<2"], is_installed=True)
    for version in ("1.1", "1.2", "2.0"):
        put(user, "holder", version, "", ["base"])
    assert fix(user, "--cpu --yes").code == 0
    assert installed(user.env.python)[0] == {"app": "2.0", "base": "2.0", "holder": "1.1"}


BUILT_IN_A_FOLDER = {"dir_info": {}, "url": "file:///build/work"}
IN_HOUSE = "https://conda.example/in-house/noarch"
PRIVATE_ORIGINS = [
    (IN_HOUSE, "conda", BUILT_IN_A_FOLDER),
    (IN_HOUSE, "conda", None),
    ("https://conda.example/in-house/label/main/noarch", "pip", None),
    (None, "pip", {"archive_info": {}, "url": "file:///wheels/own.whl"}),
]


def record_origin(env, release, channel, installer, direct_url):
    folder, records = env.site / f"{release}.dist-info", env.folder / "conda-meta"
    (folder / "INSTALLER").write_text(installer)
    if direct_url:
        (folder / "direct_url.json").write_text(json.dumps(direct_url))
    if channel:
        records.mkdir()
        files = [(folder / "METADATA").relative_to(env.folder).as_posix()]
        (records / "renamed-7-0.json").write_text(json.dumps({"channel": channel, "files": files}))


@pytest.mark.slow
@pytest.mark.parametrize("origin", PRIVATE_ORIGINS)
def test_a_private_package_is_cured_with_no_use_of_its_namesake(pip_user, origin):
    put(pip_user, "app", "9.0", "import base", ["base"])
    install(pip_user.env, "app", "1.0", {"app/__init__.py": "from base import old"}, ["base"])
    put(pip_user, "base", "2.0", is_installed=True)
    record_origin(pip_user.env, "app-1.0", *origin)
    assert fix(pip_user, "--cpu --yes --format pip").code == 1
    assert installed(pip_user.env.python)[0] == {"app": "1.0", "base": "2.0"}
    put(pip_user, "base", "1.0", "old = 1")
    assert fix(pip_user, "--cpu --yes --format pip").code == 0
    assert installed(pip_user.env.python)[0] == {"app": "1.0", "base": "1.0"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("origin", "code", "base"),
    [
        (("conda-forge", "conda", BUILT_IN_A_FOLDER), 0, "1.0"),
        (("https://mirror.example/pkgs/main/noarch", "conda", None), 0, "1.0"),
        *((origin, 1, "2.0") for origin in PRIVATE_ORIGINS),
    ],
)
def test_a_package_gives_way_to_the_indexs_only_if_it_is_public(pip_user, origin, code, base):
    put(pip_user, "app", "1.0", "from base import old", ["base"], is_installed=True)
    put(pip_user, "base", "1.0", "old = 1")
    put(pip_user, "base", "2.0", is_installed=True)
    record_origin(pip_user.env, "base-2.0", *origin)
    assert fix(pip_user, "--cpu --yes --format pip").code == code
    assert installed(pip_user.env.python)[0]["base"] == base


@pytest.mark.slow
def test_a_provider_stops_at_the_first_release_that_its_users_allow(user):
    put(user, "app", "1.0", "from base import new", ["base>=1.2"], is_installed=True)
    put(user, "base", "1.0", is_installed=True)
    for version in ("1.1", "1.2", "2.0"):
        put(user, "base", version, "new = 1")
    assert fix(user, "--cpu --yes").code == 0
    assert installed(user.env.python)[0] == {"app": "1.0", "base": "1.2"}


@pytest.mark.slow
def test_a_cure_brings_no_framework_that_an_application_has_done_without(pip_user):
    publish(pip_user.indexes)
    install(pip_user.env, *hub(20))
    pip_user.env.add("paddlepaddle", "3.3.1", "cpu")
    put(pip_user, "diffusers", "0.9", "from hub import cached", ["hub"], is_installed=True)
    fix(pip_user, "--cpu --yes")
    versions = installed(pip_user.env.python)[0]
    assert (versions["hub"], "torch" in versions) == ("0.11", False)
