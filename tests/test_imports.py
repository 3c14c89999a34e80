"""The import check: what fails in a child process, who is blamed, and what `verify` makes of it."""

import os
from types import SimpleNamespace

import pytest

import gpufix
from gpufix.catalog import current
from gpufix.checks import Runner, examine, inspect_environment
from gpufix.checks.imports.faults import Blamer
from gpufix.checks.imports.installed import check_imports
from gpufix.checks.imports.running import run_imports
from gpufix.checks.imports.wording import finding_of
from gpufix.environment import distributions
from gpufix.model import exit_code
from gpufix.model.imports import Target
from support.binaries import add_native, container, library, record
from support.libraries import hub, install, painter
from support.machines import machine, words_of
from support.systems import PLATFORM
from support.wheels import Venv


@pytest.fixture
def env(tmp_path):
    return Venv(tmp_path / "project/.venv", pip=False)


def add(env, name, source, requires=(), version="1.0"):
    install(env, name, version, {f"{name}/__init__.py": source}, requires)


def imports_in(env, *targets, timeout=60, project=None):
    runner = Runner(str(env.python), timeout, lambda text: None, os.environ)
    return run_imports(targets, runner, project)


def verdicts_in(env):
    runner = Runner(str(env.python), 60, lambda text: None, os.environ)
    return check_imports(inspect_environment(machine(), env.python, ()), [], runner)


def failures_in(env, *targets, **options):
    blamer = Blamer(distributions([str(env.site)]), current())
    failed = imports_in(env, *targets, **options).failed
    findings = (finding_of(blamer.of_import(*each)) for each in failed.items())
    return [f"{each.id}: {each.summary}" for each in findings]


def test_each_failure_names_its_caller_and_its_provider(env):
    install(env, *hub(20))
    install(env, *painter(1))
    add(env, "numpy", "", version="2.1.0")
    add(env, "protobuf", "", version="5.0")
    add(env, "audio", "import pkg_resources")
    add(env, "viewer", "import ctypes; ctypes.CDLL('libnosuchview.so.1')")
    add(env, "old_abi", "raise ValueError('numpy.dtype size changed, may indicate binary')")
    add(env, "protos", "raise TypeError('Descriptors cannot be created directly.')")
    add(env, "ancient", "from collections import NoMapping")
    add(env, "torn", "from .gone import thing")
    assert failures_in(
        env,
        Target("painter"),
        Target("hub", "fetch", keywords=("url",)),
        Target("hub", None, ("fetch",), ("force",)),
        Target("hub", None, ("cached", "name")),
        Target("hub.files"),
        Target("unheard_of"),
        *map(Target, ["audio", "viewer", "old_abi", "protos", "ancient", "torn"]),
    ) == [
        "api-mismatch: painter 1.0 uses hub.cached, which hub 0.20 lacks",
        "api-mismatch: the project uses the argument force of hub.fetch, which hub 0.20 lacks",
        "api-mismatch: the project uses hub.cached, which hub 0.20 lacks",
        "api-mismatch: the project uses hub.files, which hub 0.20 lacks",
        "package-missing: the project imports unheard_of, which is not installed",
        "package-missing: audio 1.0 imports pkg_resources, which is not installed",
        "library-missing: viewer 1.0 needs the library libnosuchview.so.1, which cannot be found",
        "numpy-abi: old-abi 1.0 was built for another numpy than numpy 2.1.0",
        "api-mismatch: protos 1.0 was built for another protobuf than protobuf 5.0",
        "api-mismatch: ancient 1.0 uses collections.NoMapping, which this Python lacks",
        "import-error: torn 1.0 does not import",
    ]


@pytest.mark.slow
def test_a_crash_a_hang_and_noise_leave_the_rest_checked(env):
    add(env, "noisy", "import os; print('x' * 3_000_000); os.close(1)")
    add(env, "crasher", "import ctypes; ctypes.string_at(0)")
    add(env, "quitter", "raise SystemExit(0)")
    add(env, "sleeper", "import time; time.sleep(600)")
    names = ["sleeper", "noisy", "crasher", "quitter", "json", "absent"]
    assert failures_in(env, *map(Target, names), timeout=4) == [
        "hang: sleeper 1.0 hangs as it is imported",
        "crash: crasher 1.0 crashes as it is imported",
        "import-error: quitter 1.0 does not import",
        "package-missing: the project imports absent, which is not installed",
    ]


@pytest.mark.parametrize("name", ["torch", "tensorflow", "jax"])
def test_a_framework_is_blamed_only_for_its_own_import(env, name):
    files = {
        f"{name}/__init__.py": "",
        f"{name}/ops.py": "def load(): raise RuntimeError('no nms')",
    }
    install(env, name, "2.8.0", files)
    add(env, "vision", f"import {name}.ops; {name}.ops.load()")
    assert failures_in(env, Target("vision")) == ["import-error: vision 1.0 does not import"]
    (env.site / name / "__init__.py").write_text("raise RuntimeError('broken')")
    assert failures_in(env, Target("vision")) == [f"import-error: {name} 2.8.0 does not import"]


def test_a_missing_namespace_is_known_by_the_line_that_imports_it(env):
    add(env, "protos", "from google.protobuf import descriptor")
    assert failures_in(env, Target("protos")) == [
        "package-missing: protos 1.0 imports google.protobuf, which is not installed"
    ]


def test_a_package_that_fails_only_after_another_has_not_failed(env):
    add(env, "first", "")
    add(env, "second", "import sys; assert 'first' not in sys.modules")
    imports = imports_in(env, Target("first"), Target("second"))
    assert (imports.failed, list(imports.only_alone)) == ({}, [Target("second")])


def test_none_of_the_projects_code_runs(env):
    project = env.folder.parent
    (project / "app.py").write_text(f"open({str(project / 'ran')!r}, 'w')")
    (env.site / "app.pth").write_text(str(project))
    add(env, "curious", "try:\n    import app\nexcept ImportError:\n    open('litter', 'w')")
    imports = imports_in(env, Target("app"), Target("curious"), project=project)
    assert (imports.own, imports.passed) == ([Target("app")], [Target("curious")])
    assert not (project / "ran").exists() and not os.listdir()


def findings_of_verify(env, **options):
    add_native(env, "acme", "1.0", {"acme/_core.abi3.so": {"fatbin": container("80")}})
    result = gpufix.verify(machine=machine(platform=PLATFORM), python=env.python, **options)
    return [each for each in result.findings if each.id != "disk" and each.packages != ("acme",)]


def test_verify_fails_what_cannot_be_imported_and_only_in_a_full_run(env):
    install(env, *hub(20))
    install(env, *painter(1))
    (failure,) = (each for each in findings_of_verify(env) if each.failed)
    assert failure.id == "api-mismatch"
    assert "`import painter` raised ImportError: cannot import name 'cached'" in words_of(failure)
    assert not any(each.failed for each in findings_of_verify(env, quick=True))


def test_with_no_gpu_package_the_imports_pass_only_where_no_gpu_is_expected(env):
    def code(**described):
        found = gpufix.detect(**described) if described else machine(platform=PLATFORM)
        return exit_code(gpufix.verify(machine=found, python=env.python).findings)

    assert code(cpu=True) == 3
    install(env, *hub(10))
    install(env, *painter(1))
    assert (code(cpu=True), code()) == (0, 3)
    add(env, "paddleocr", "", version="3.0")
    assert code(cpu=True) == 3
    add(env, "strict", "raise ImportError('hub<0.9 is required')", ["hub<0.9"])
    assert (code(cpu=True), code()) == (1, 1)


def test_on_the_cpu_a_failed_import_is_the_only_failure(env):
    add(env, "tagger", "import click", ["click"])
    found = gpufix.verify(machine=gpufix.detect(cpu=True), python=env.python).findings
    assert [each.id for each in found if each.failed] == ["package-missing"]


@pytest.mark.parametrize("extra, status", [("cupy-cuda12x", "fail"), ("pandas", "warn")])
def test_an_extra_for_gpus_makes_a_package_an_application(env, extra, status):
    add(env, "tagger", "import click", [f'{extra}; extra == "more"'])
    (missing,) = (each for each in findings_of_verify(env) if each.id == "package-missing")
    assert missing.status == status


def test_a_namespace_is_imported_by_the_part_that_the_table_names(env):
    parts = {"optimum/utils/__init__.py": "None.gone", "optimum/exporters/__init__.py": ""}
    install(env, "optimum", "1.16", parts)
    told = " ".join(map(words_of, findings_of_verify(env)))
    assert "`import optimum.utils` raised AttributeError" in told


@pytest.mark.parametrize("others, fails", [([], True), (["flax"], False)])
def test_the_parts_that_a_lazy_package_is_for_are_imported(env, others, fails):
    files = {"transformers/__init__.py": "", "transformers/modeling_tf_utils.py": "import tf_keras"}
    install(env, "transformers", "4.49", files)
    for name in others:
        add(env, name, "")
    (env.site / "tensorflow-2.19.0.dist-info").mkdir()
    inventory = inspect_environment(machine(platform=PLATFORM), env.python, ())
    verdicts = check_imports(inventory, [], Runner(str(env.python), 60, lambda text: None))
    summary = "transformers 4.49 imports tf_keras, which is not installed"
    assert [each.finding.summary for each in verdicts if each.failed] == [summary] * fails


@pytest.mark.parametrize(
    "provider, error, requires, cure",
    [
        ("hub", "KeyError(3)", ["hub<2"], "hub<2"),
        ("urllib3", "ImportError('urllib3 v2 only supports OpenSSL 1.1.1+')", [], "urllib3<2"),
    ],
)
def test_an_error_in_a_dependency_is_cured_by_a_known_limit(env, provider, error, requires, cure):
    add(env, provider, f"raise {error}", version="2.1")
    add(env, "app", f"import {provider}", [*requires, provider])
    (failure,) = (each for each in findings_of_verify(env) if each.failed)
    assert failure.summary.endswith(f"does not import without {cure}")


def test_a_known_limit_cures_what_looks_like_a_lack_of_pythons(env):
    add(env, "setuptools", "", version="69.5.1")
    error = "AttributeError(\"module 'distutils' has no attribute 'version'\")"
    add(env, "app", f"raise {error}")
    (failure,) = (each for each in findings_of_verify(env) if each.failed)
    assert failure.summary == "app 1.0 does not import without setuptools<59.6"


def test_a_known_limit_binds_the_build_that_is_installed_under_another_name(env):
    install(env, "mmcv-lite", "2.2.0", {"mmcv/__init__.py": ""})
    said = "MMCV==2.2.0 is used but incompatible. Please install mmcv>=2.0.0rc4, <2.2.0."
    add(env, "mmpose", f"said = {said!r}\nassert False, said")
    assert failures_in(env, Target("mmpose")) == [
        "dependency-conflict: mmpose 1.0 does not import without mmcv-lite>=2.0.0rc4,<2.2.0"
    ]


def test_a_package_that_rejects_a_version_outside_its_range_is_cured_by_the_range(env):
    install(env, *hub(20))
    add(env, "strict", "raise ImportError('hub<0.9 is required')", ["hub<0.9"])
    (failure,) = (each for each in findings_of_verify(env) if each.failed)
    assert failure.summary == "strict 1.0 does not import without hub<0.9"
    assert "a release of hub<0.9" in failure.fix[0] and str(env.python) in failure.fix[1]


def test_an_error_inside_a_framework_outside_its_range_is_cured_by_the_range(env):
    install(env, "jax", "0.7.0", {"jax/__init__.py": "def jit(): raise ValueError('unhashable')"})
    add(env, "layers", "import jax; jax.jit()", ["jax<0.5"])
    told = [each.finding.summary for each in verdicts_in(env) if each.failed]
    assert told == ["layers 1.0 does not import without jax<0.5"]


def with_kernels(env, name, files):
    install(env, name, "1.0", files, ["hub"])
    record(env, name, library(env.site / name / "ops/_core.abi3.so", fatbin=container("80")))
    return gpufix.verify(machine=machine(platform=PLATFORM), python=env.python).findings


def test_a_gpu_package_that_another_keeps_from_importing_is_not_blamed_for_it(env):
    install(env, *hub(20))
    findings = with_kernels(env, "fast", {"fast/__init__.py": "from hub import cached"})
    (failure,) = (each for each in findings if each.failed)
    assert failure.summary == "fast 1.0 uses hub.cached, which hub 0.20 lacks"
    assert "releases of fast and hub that go together" in failure.fix[0]


def test_what_breaks_a_frameworks_computation_is_blamed_and_has_cures_to_seek(env):
    install(env, *hub(20))
    add(env, "plugin", "from hub import cached", ["hub"])
    add(env, "jax", "def __getattr__(name):\n    import plugin", version="0.6.0")
    (env.site / "jax/numpy.py").write_text("import plugin")
    verdicts = examine(
        inspect_environment(machine(cpu=True), env.python, ()),
        Runner(str(env.python), 60, lambda text: None, os.environ),
    )
    (failure,) = (each for each in verdicts if each.failed and "jax" in each.packages)
    assert failure.finding.summary == "plugin 1.0 uses hub.cached, which hub 0.20 lacks"
    assert "go together" in failure.sought


@pytest.mark.parametrize(("name", "status"), [("colbert-ai", "fail"), ("retriever", "skip")])
def test_of_several_modules_the_one_in_the_name_is_imported(env, name, status):
    env.add("torch", "2.8.0+cpu", "cpu")
    files = {"colbert/__init__.py": "len(1)", "baleen/__init__.py": "x = 1"}
    install(env, name, "1.0", files, ["torch"])
    assert [each.finding.status for each in verdicts_in(env) if name in each.packages] == [status]


def test_the_extensions_beneath_a_gpu_package_are_imported(env):
    stale = "raise ValueError('numpy.dtype size changed, may indicate binary')"
    add(env, "numpy", "", version="2.1.0")
    findings = with_kernels(env, "fast", {"fast/__init__.py": "", "fast/ops/__init__.py": stale})
    assert [each.id for each in findings if each.failed] == ["numpy-abi"]


@pytest.mark.parametrize("user", ["app", "fast"])
def test_an_import_that_fails_for_a_lost_file_is_cured_by_the_same_release(env, user):
    install(env, "hub", "0.5", {"hub/__init__.py": "import hub.files", "hub/files.py": "pass"})
    (env.site / "hub/files.py").unlink()
    add(env, "app", "import hub" * (user == "app"), ["hub"])
    findings = with_kernels(env, "fast", {"fast/__init__.py": "import hub" * (user == "fast")})
    (failure,) = (each for each in findings if each.failed)
    assert failure.summary == "hub 0.5 has lost or damaged files"
    assert "hub==0.5" in failure.fix[0]


def test_what_loads_before_a_frameworks_application_does_not_hide_its_fault(env):
    env.add("torch", "2.8.0+cpu", "cpu")
    add(env, "aardvark", "")
    add(env, "zebra", "import sys; sys.modules['aardvark']", ["torch"])
    verdicts = verdicts_in(env)
    assert [each.packages for each in verdicts if each.failed] == [("zebra",)]


@pytest.mark.parametrize(("source", "fails"), [("import torch", True), ("", False)])
@pytest.mark.parametrize("fault", ["import yaml", "raise ImportError('no Keras')"])
def test_what_imports_a_framework_is_its_application_unasked(env, fault, source, fails):
    env.add("torch", "2.8.0+cpu", "cpu")
    install(env, "app", "1.0", {"app/__init__.py": fault, "app/model.py": source})
    assert [each.failed for each in verdicts_in(env) if each.packages == ("app",)] == [fails]


@pytest.mark.parametrize(("backend", "fails"), [("import torch", False), ("", True)])
def test_a_missing_framework_is_a_fault_unless_another_can_serve(env, backend, fails):
    env.add("torch", "2.8.0+cpu", "cpu")
    install(env, "app", "1.0", {"app/__init__.py": "import tensorflow", "app/other.py": backend})
    verdicts = verdicts_in(env)
    assert [each.failed for each in verdicts if each.finding.id == "package-missing"] == [fails]


def test_a_package_that_computes_is_told_not_to_report_to_its_maker(env, tmp_path):
    told = tmp_path / "told"
    source = f"import os; open({str(told)!r}, 'w').write(os.environ['ORT_DISABLE_TELEMETRY'])"
    add(env, "onnxruntime", source, version="1.23.2")
    findings_of_verify(env)
    assert told.read_text() == "1"


def test_verify_fails_no_healthy_package(env):
    add(env, "kernels", "raise OSError('libcuda.so.1: cannot open shared object file')")
    add(env, "flash", "raise ImportError('flash requires the CUDA extensions')")
    install(env, "tensorflow-estimator", "2.13", {"tensorflow_estimator/__init__.py": "len(1)"})
    add(env, "clicker", "raise KeyError('DISPLAY')")
    add(env, "plugin", "import sphinx", ['sphinx; extra == "docs"'])
    add(env, "app", "", ["helper"])
    add(env, "helper", "raise SystemExit('only for Windows')")
    install(env, "loose", "1.0", {"train.py": "raise SystemExit('a script ran')"})
    by_status = {}
    for each in findings_of_verify(env):
        by_status.setdefault(each.status, []).append(each.summary)
    assert by_status["skip"][0] == "not imported: flash and kernels; the import needs a GPU"
    assert "app can be imported" in by_status["pass"]
    assert [summary.split()[0] for summary in by_status["warn"]] == ["clicker", "plugin"]
    assert "fail" not in by_status


def test_a_gpu_package_whose_import_wants_a_gpu_is_not_failed_where_there_is_none(env):
    install(env, *hub(20))
    source = "raise RuntimeError('0 active drivers ([]). There should only be one.')"
    findings = with_kernels(env, "fast", {"fast/__init__.py": source})
    assert not any(each.failed for each in findings)
    assert any("does not import without a driver" in each.summary for each in findings)


def test_a_compiled_module_for_another_numpy_is_blamed_and_not_its_importer():
    trace = (
        "Traceback (most recent call last):\n"
        '  File "/env/site-packages/ocr/__init__.py", line 25, in <module>\n'
        "    import cv2\n"
        "ImportError: numpy.core.multiarray failed to import\n"
    )
    owned = {"ocr": "ocr/__init__.py", "opencv-python": "cv2/__init__.py", "numpy": "numpy.py"}
    installed = {
        name: SimpleNamespace(name=name, version="2.0", files=[file], top_level=[])
        for name, file in owned.items()
    }
    assert Blamer(installed, current()).of_output(trace).caller.name == "opencv-python"


def test_a_library_that_lacks_a_symbol_fails_any_package(env):
    add(env, "export", "raise ImportError('/env/export/_core.so: undefined symbol: _ZN3pir2idE')")
    (failure,) = (each for each in findings_of_verify(env) if each.failed)
    assert failure.packages == ("export",)
