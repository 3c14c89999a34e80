"""The whole-stack solver, with real uv against a look-alike index."""

import io
import json
import re
import socket
import tarfile

import pytest

import gpufix
from gpufix.catalog.recipes import load_recipes
from support.machines import chosen, machine, refusal, resolve, warnings, words_of
from support.wheels import wheel

NEW, OLD = machine("A100", driver="580.95.05"), machine("A100", driver="535.104.05")
slow = pytest.mark.slow


@pytest.fixture
def pypi(indexes, monkeypatch):
    """Adds a release to the user's index: `pypi("app", "2.0", "torch<2.9")`."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{indexes.url}/pypi")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)

    def add(name, version, *requires, tag="py3-none-any"):
        indexes.add("/pypi", name, version, None, requires, tag)

    return add


def solved(request, target=NEW, **options):
    plan = resolve(request, target, offline=False, **options)
    return plan, plan.environments[0].pins


def refused(request, target=NEW, **options):
    return refusal(request, target, offline=False, **options)


def add_source(indexes, name, version, setup):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        member = tarfile.TarInfo(f"{name}-{version}/setup.py")
        member.size = len(setup)
        archive.addfile(member, io.BytesIO(setup.encode()))
    indexes._put(f"/pypi/{name}/", f"{name}-{version}.tar.gz", buffer.getvalue())


def test_frameworks_and_companions_alone_ask_no_index(pypi, indexes):
    _, pins = solved("torch torchvision torch-scatter")
    assert pins is None
    assert not indexes.requests


def test_newest_application_decides_torch_and_is_named_as_the_cause(pypi, indexes):
    pypi("app", "1.0", "torch")
    pypi("app", "2.0", "torch<2.9", "lib")
    pypi("lib", "1.0")
    pypi("bystander", "1.0", "torch")
    progress = []
    plan, pins = solved("bystander app", progress=progress.append)
    assert "solving the dependencies" in progress
    assert (pins["app"], pins["lib"], pins["torch"]) == ("2.0", "1.0", "2.8.0")
    (why,) = [line for line in plan.reasons if line.startswith("not torch")]
    assert "app 2.0 needs torch<2.9" in why
    assert "bystander" not in why
    assert all(path.startswith(("/pypi", "/files/pypi")) for path in indexes.requests)


def test_only_metadata_is_read(pypi, indexes):
    indexes.offers_ranges = True
    pypi("app", "2.0", "torch<2.9", "numpy")
    _, pins = solved("app")
    assert pins["numpy"] == "2.4.6"
    assert any("app-2.0" in path for path in indexes.requests)
    assert indexes.whole == []


def test_an_applications_pins_cost_no_solve_each(pypi):
    pypi("loose", "1.0", "torch", "torchvision", "torchaudio")
    pypi("strict", "1.0", "torch<=2.12.1", "torchvision<0.27", "torchaudio==2.8.0")
    loose, strict = [], []
    solved("loose", progress=loose.append)
    _, pins = solved("strict", progress=strict.append)
    assert (pins["torch"], pins["torchvision"]) == ("2.8.0", "0.23.0")
    # The newest releases, the survey, and the one runtime.
    assert [each.count("solving the dependencies") for each in (strict, loose)] == [3, 3]


def test_dropped_gpu_is_the_reason_before_an_old_driver():
    plan = resolve("vllm", machine("V100", driver="535.104.05"))
    (held,) = [line for line in plan.reasons if line.startswith("vllm is held")]
    assert "no kernels for V100" in held


@slow
def test_old_release_that_only_lacks_the_limit_is_no_way_out(pypi):
    pypi("app", "1.0", "torch")
    pypi("app", "2.0", "torch<=2.8.0")
    finding = refused("torch==2.16.0 app")
    assert finding.id == "dependency-conflict"
    assert "app 2.0 needs torch<=2.8.0" in finding.summary
    assert finding.fix == ("ask for torch==2.8.0 instead of torch==2.16.0",)


@slow
def test_newest_release_that_can_be_had_decides_torch(pypi):
    pypi("server", "1.0")
    pypi("server", "2.0", "torch==2.8.0")
    pypi("server", "3.0", "torch==2.16.0", "nvidia-cuda-runtime")
    pypi("nvidia-cuda-runtime", "13.0")
    _, pins = solved("torch server", OLD)
    assert (pins["server"], pins["torch"]) == ("2.0", "2.8.0+cu126")


@slow
def test_release_of_the_pinned_torchs_time_is_taken_and_explained(pypi):
    pypi("app", "1.0", "torch")
    pypi("app", "2.0", "torch>=2.12")
    plan, pins = solved("torch==2.8.0 app")
    assert pins["app"] == "1.0"
    assert "app is held at 1.0, not 2.0: app 2.0 needs torch>=2.12" in "\n".join(plan.reasons)


@slow
def test_conflict_that_has_nothing_to_do_with_torch(pypi):
    pypi("app", "1.0", "numpy>=2")
    finding = refused("torch app numpy==1.26.4")
    assert finding.id == "dependency-conflict"
    assert re.search(r"app (1.0 )?needs numpy>=2, and numpy==1.26.4 was asked", finding.summary)
    assert finding.fix == ("ask for numpy==2.4.6 instead of numpy==1.26.4",)


@slow
def test_deep_conflict_is_not_blamed_on_a_limit_that_an_older_torch_meets(pypi):
    pypi("app", "1.0", "torch<2.9", "middle")
    pypi("middle", "1.0", "lib>=2")
    pypi("lib", "1.0")
    summary = refused("torch app").summary
    assert ("lib" in summary, "torch<2.9" in summary) == (True, False)


@slow
def test_old_release_with_a_malformed_requirement_is_solved(pypi):
    pypi("app", "1.0", "lib (>=1.9.*)")
    pypi("lib", "2.0")
    assert solved("torch app")[1]["app"] == "1.0"


@slow
def test_limit_that_the_driver_cannot_meet_blames_the_driver(pypi):
    pypi("app", "1.0", "torch>=2.15")
    finding = refused("app", OLD)
    assert finding.id == "driver-too-old"
    assert re.search(r"app (1.0 )?needs torch>=2.15", words_of(finding))


@slow
def test_unknown_packages_cudnn_decides_the_cuda_major(pypi):
    pypi("booster", "1.0", "nvidia-cudnn-cu12")
    plan, pins = solved("torch booster")
    assert chosen(plan)[0][0] == "torch 2.14.1 cu126"
    assert "nvidia-cudnn-cu13" not in pins
    assert "booster 1.0 needs nvidia-cudnn-cu12" in "\n".join(plan.reasons)


@slow
def test_extra_is_not_dropped_by_going_back(pypi):
    pypi("app", "1.0")
    pypi("app", "2.0", 'numpy>=2; extra == "fast"')
    assert refused("torch app[fast] numpy==1.26.4").id == "dependency-conflict"


@slow
def test_package_that_the_index_lacks_is_named(pypi):
    finding = refused("torch nonesuch")
    assert finding.id == "no-matching-wheel"
    assert "the index has no nonesuch" in finding.summary


@slow
def test_release_that_no_torch_would_allow_is_not_blamed_on_torch(pypi):
    pypi("kernels", "1.0")
    pypi("server", "1.0", "torch==2.8.0")
    pypi("server", "2.0", "torch==2.16.0", "kernels==2.0")
    plan, _ = solved("server")
    (held,) = [line for line in plan.reasons if line.startswith("server is held at 1.0")]
    assert "needs kernels==2.0, and the index has no such kernels" in held


@slow
@pytest.mark.parametrize(
    ("asked", "id", "words"),
    [
        ("server==2.0", "no-matching-wheel", "kernels==2.0, and the index has no such kernels"),
        ("server==2.0", "no-matching-wheel", "ask for another release of server"),
        ("server==9.0", "no-matching-wheel", "the index has no server==9.0"),
        ("server==1.0 numpy==1.26.4", "dependency-conflict", "needs numpy>=2"),
        ("torhc", "not-covered", "did you mean torch?"),
    ],
)
def test_application_that_cannot_be_solved_is_not_said_to_need_no_gpu(pypi, asked, id, words):
    pypi("kernels", "1.0")
    pypi("server", "1.0", "torch==2.8.0", "numpy>=2")
    pypi("server", "2.0", "torch==2.16.0", "kernels==2.0")
    finding = refused(asked)
    assert finding.id == id
    assert words in words_of(finding)


@slow
def test_newest_release_that_can_be_solved_is_the_one_named(pypi):
    pypi("server", "1.0", "torch==2.8.0")
    pypi("server", "1.1", "torch==2.12.1")
    pypi("server", "1.2", "torch==2.16.0", "nonesuch")
    plan, _ = solved("torch==2.8.0 server")
    assert "server is held at 1.0, not 1.1: server 1.1 needs torch==2.12.1" in str(plan.reasons)


@slow
def test_old_source_release_does_not_hide_what_the_newest_needs(pypi, indexes):
    add_source(indexes, "trainer", "1.0", "raise SystemExit(1)")
    pypi("trainer", "2.0", "torch==2.8.0", "reader", "lib==1.0")
    pypi("reader", "1.0")
    pypi("reader", "2.0", "lib==2.0")
    pypi("lib", "1.0")
    pypi("lib", "2.0")
    _, pins = solved("reader trainer")
    assert (pins["trainer"], pins["torch"]) == ("2.0", "2.8.0")


@slow
def test_package_that_is_named_for_a_cuda_beyond_the_driver(pypi):
    pypi("engine-cu12", "1.0")
    pypi("engine-cu13", "1.0", "engine-cu13-libs")
    pypi("engine-cu13-libs", "1.0")
    pypi("engine", "1.0", "engine-cu13")
    pypi("exporter", "1.0", "torch", "engine")
    pypi("portable", "1.0", "torch", "engine-cu12", "engine-cu13")
    for asked in ("engine", "torch engine-cu13"):
        finding = refused(asked, OLD)
        assert (finding.id, "ask for engine-cu12" in finding.fix[0]) == ("driver-too-old", True)
    warning = warnings(solved("exporter", OLD)[0])["driver-too-old"]
    assert warning.summary.startswith("engine needs engine-cu13, which is for CUDA 13")
    for asked, target in (("portable", OLD), ("engine-cu12", OLD), ("engine", NEW)):
        assert "driver-too-old" not in warnings(solved(asked, target)[0])


def test_no_setup_py_is_run_and_what_it_hides_is_named(pypi, indexes, tmp_path):
    ran, folder = tmp_path / "ran", tmp_path / "cwd/local"
    setup = f"open({str(ran)!r}, 'w')"
    add_source(indexes, "legacy", "2.0", setup)
    folder.mkdir()
    (folder / "setup.py").write_text(setup)
    pypi("app", "1.0")
    pypi("app", "2.0", "legacy")
    plan, pins = solved("torch app ./local")
    assert (pins["app"], pins["legacy"]) == ("2.0", "2.0")
    assert "./local, legacy" in warnings(plan)["unchecked"].summary
    assert not ran.exists()


@slow
def test_compiled_release_with_no_wheel_here_yields_to_one_that_has(pypi, indexes):
    pypi("native", "1.0")
    pypi("native", "2.0", tag="cp311-cp311-win_amd64")
    add_source(indexes, "native", "2.0", "")
    plan, pins = solved("torch native")
    assert pins["native"] == "1.0"
    assert "no wheel for this machine" in "\n".join(plan.reasons)


@slow
def test_hidden_binding_of_a_dependency_is_kept(pypi):
    for version in ("0.7.0", "1.0.0"):
        pypi("torchcodec", version)
    pypi("app", "1.0", "torchcodec")
    plan, pins = solved("torch==2.8.0 app")
    assert pins["torchcodec"].startswith("0.7.0")
    assert "torchcodec==0.7.0" in plan.script


@slow
def test_stack_that_an_application_pins_is_trusted_and_the_users_own_mismatch_is_not(pypi):
    pypi("torchcodec", "0.7.0")
    pypi("loose", "1.0", "torch", "torchcodec==0.7.0")
    pypi("tight", "1.0", "torch==2.12.1", "torchcodec==0.7.0")
    assert refused("torch==2.12.1 loose").id == "dependency-conflict"
    plan, pins = solved("tight")
    assert (pins["torch"], pins["torchcodec"]) == ("2.12.1", "0.7.0")
    assert "tight requires torchcodec 0.7.0" in warnings(plan)["extension-mismatch"].summary


@slow
def test_cpu_twin_is_displaced_and_the_loaders_path_is_given(pypi):
    pypi("onnxruntime", "1.26.0")
    pypi("onnxruntime-gpu", "1.26.0")
    pypi("whisper", "1.0", "onnxruntime")
    for name, major in {"cublas": 12, "cuda-runtime": 12, "cuda-nvrtc": 12, "cufft": 11}.items():
        pypi(f"nvidia-{name}-cu12", f"{major}.0")
    pypi("nvidia-curand-cu12", "10.0")
    plan, pins = solved("whisper onnxruntime-gpu", OLD)
    assert "onnxruntime" not in pins
    assert "nvidia-curand-cu12" in pins
    assert "whisper asks for onnxruntime" in warnings(plan)["package-clash"].summary
    path = plan.environments[0].variables["LD_LIBRARY_PATH"]
    assert "site-packages/nvidia/cublas/lib" in path
    assert path in words_of(warnings(plan)["library-missing"]).replace('"', "")


@slow
def test_release_after_the_last_row_is_taken_to_be_like_it(pypi):
    pypi("vllm", "0.35.0", "torch==2.14.0")
    pypi("vllm", "9.0", "torch==2.16.0")
    plan, pins = solved("vllm")
    assert (pins["vllm"], pins["torch"]) == ("9.0", "2.16.0")
    assert "taken to be like 0.35.0" in warnings(plan)["assumed"].summary


@slow
def test_release_file_for_the_other_cuda_has_pypis_requirements(pypi):
    pypi("vllm", "0.32.0", "torch==2.13.0", "kernels[cu13]")
    pypi("kernels", "1.0", 'nvidia-cudnn-cu13; extra == "cu13"', 'numpy; extra == "cu12"')
    plan, pins = solved("vllm==0.32.0", OLD)
    assert (pins["vllm"], pins["torch"]) == ("0.32.0+cu129", "2.13.0+cu129")
    assert "numpy" in pins
    assert "vllm-0.32.0+cu129" in plan.script.replace("%2B", "+")


@slow
def test_installed_torch_stays_if_it_can_and_takes_bound_packages_along_if_not(pypi, env):
    pypi("plugin", "1.0", "torch==2.8.0")
    pypi("plugin", "2.0", "torch==2.12.1")
    pypi("app", "1.0", "torch")
    env.add("torch", "2.8.0", "cu128").add("plugin", "1.0", requires=["torch==2.8.0"])
    assert solved("app", python=env.python)[1]["torch"] == "2.8.0"
    plan, pins = solved("torch==2.12.1", python=env.python)
    assert pins["plugin"] == "2.0"
    assert "the installed plugin is bound to it" in "\n".join(plan.reasons)
    finding = refused("torch==2.16.0", python=env.python)
    assert finding.id == "dependency-conflict"
    assert "uninstall plugin" in words_of(finding)


@slow
def test_pips_folder_of_wheels_serves_what_the_index_lacks(pypi, tmp_path, monkeypatch):
    for name, data in (wheel("inhouse", "1.0", requires=["torch<2.9"]), wheel("numpy", "1.0")):
        (tmp_path / name).write_bytes(data)
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path} {tmp_path}/gone")
    _, pins = solved("inhouse numpy")
    assert (pins["torch"], pins["numpy"]) == ("2.8.0", "2.4.6")


@slow
def test_installed_private_package_needs_no_index(pypi, env):
    env.add("torch", "2.8.0", "cu128").add("private", "1.0")
    assert solved("torch private", python=env.python)[0].script == ""


@pytest.mark.parametrize("fault", [pytest.param("stall", marks=slow), 403])
def test_index_that_does_not_answer_gives_no_answer(pypi, indexes, monkeypatch, fault):
    monkeypatch.setenv("GPUFIX_HTTP_TIMEOUT", "1")
    pypi("app", "1.0", "torch<2.9")
    indexes.faults["/pypi"] = fault
    assert refused("torch app").id == "unreachable"


@slow
def test_pips_folder_does_not_hide_an_index_that_is_down(pypi, tmp_path, monkeypatch):
    for name, data in (wheel("torch", "2.16.0"), wheel("app", "0.1")):
        (tmp_path / name).write_bytes(data)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert refused("torch app").id == "unreachable"


@slow
def test_command_line_gives_pins_or_null(pypi, pip_user):
    pypi("app", "1.0", "torch<2.9")
    request = "--gpu A100 --driver 580.95.05 --json torch app"
    online, offline = (json.loads(pip_user.resolve(request + o)) for o in ("", " --offline"))
    assert online["environments"][0]["pins"]["torch"] == "2.8.0"
    assert offline["environments"][0]["pins"] is None


@pytest.mark.parametrize(
    ("request_", "target", "builds"),
    [
        ("vllm", NEW, ["torch 2.14.0 cu130", "vllm 0.35.0 cu13"]),
        ("torch onnxruntime-gpu", OLD, ["torch 2.14.1 cu126", "onnxruntime-gpu 1.26.0 cu12"]),
        ("torch jax[cuda12]", NEW, ["torch 2.14.1 cu126", "jax 0.10.2 cu12"]),
        ("jax", NEW, ["jax 0.10.2 cu13"]),
        ("jax tensorflow", NEW, ["jax 0.10.2 cu12", "tensorflow 2.22.0 cu12"]),
        ("jax", machine(cpu=True), ["jax 0.10.2 cpu"]),
        ("tensorflow==2.14.1", machine("T4", python="3.10"), ["tensorflow 2.14.1 cu11"]),
        ("tensorflow==2.14.1", machine("T4", python="3.11"), ["tensorflow 2.14.1 cu118"]),
        ("cupy", OLD, ["cupy-cuda12x 14.3.0 cu12"]),
        ("onnxruntime-gpu", machine("B200", driver="580.95.05"), ["onnxruntime-gpu 1.28.0 cu13"]),
        ("torch==2.7.1 xformers", NEW, ["torch 2.7.1 cu126", "xformers 0.0.31.post1 cu12"]),
        (
            "torch==2.11.0 xformers",
            NEW,
            ["torch 2.11.0 cu130", "xformers 0.0.36 cu130", "mslk 1.1.0 cu130"],
        ),
        ("flash-attn==2.8.3", OLD, ["torch 2.8.0 cu126", "flash-attn 2.8.3 cu12"]),
        (
            "torch https://files.example/flash_attn-2.7.4+cu12torch2.6-cp311-cp311-linux_x86_64.whl",
            NEW,
            ["torch 2.6.0 cu124"],
        ),
    ],
)
def test_matrices_alone_know_what_metadata_does_not_say(request_, target, builds):
    assert chosen(resolve(request_, target)) == [builds]


WINDOWS = machine("4090", driver="581.29", platform="windows-x86_64", python="3.10")
RADEON = machine("RX 7900 XTX")


@pytest.mark.parametrize(
    ("request_", "target", "cause", "words"),
    [
        ("torch==2.16.0 vllm", NEW, "dependency-conflict", "ask for torch==2.14.0"),
        ("jax[cuda13] tensorflow[and-cuda]", NEW, "dependency-conflict", "overwrite"),
        ("torch numpy<2 numpy>=2", NEW, "dependency-conflict", "drop one of the limits"),
        ("torch==2.8.0 torchvision==0.21.0", NEW, "dependency-conflict", "needs torch==2.6.0"),
        ("vllm==0.35.0", OLD, "driver-too-old", "vllm 0.32.0+cu129 fits"),
        ("tensorflow[and-cuda]", WINDOWS, "no-matching-wheel", "WSL2"),
        ("cupy-cuda12x cupy-cuda13x", NEW, "package-clash", "the same files"),
        ("vllm", machine(), "no-devices", "needs an NVIDIA GPU"),
        ("torch xformers", RADEON, "wrong-vendor", "RX 7900 XTX"),
        ("paddlepaddle-gpu", RADEON, "wrong-vendor", "ask for paddlepaddle"),
        ("torch-scatter", RADEON, "wrong-vendor", "--variant cpu"),
        ("flash-attn", WINDOWS, "no-matching-wheel", "MSVC"),
    ],
)
def test_refusal_from_the_matrices(request_, target, cause, words):
    finding = refusal(request_, target)
    assert finding.id == cause
    assert words in words_of(finding)


@pytest.mark.parametrize(
    ("request_", "target"), [("tensorflow", WINDOWS), ("jax", RADEON), ("paddlepaddle", RADEON)]
)
def test_package_with_no_build_for_the_gpu_goes_on_the_cpu_with_the_reason(request_, target):
    plan = resolve(request_, target)
    assert plan.environments[0].packages[0].variant == "cpu"
    assert request_ in warnings(plan)["cpu-build"].summary


def test_wheels_are_preferred_and_a_build_is_planned_where_there_are_none():
    plan = resolve("torch-scatter", NEW)
    assert "gpufix build" not in plan.script
    assert "gpufix build" in "\n".join(plan.reasons)
    plan = resolve("torch==2.14.1 torch-scatter", NEW)
    assert "gpufix build torch-scatter==2.1.2" in plan.script
    assert "--prebuilt astral" in words_of(warnings(plan)["source-build"])


@slow
def test_prebuilt_wheel_is_used_only_when_asked_for_and_really_listed(pypi, indexes):
    indexes.add("/astral/simple/cu130", "torch-scatter", "2.1.2+cu.13.0.torch.2.14")
    options = {"mirrors": {"astral": f"{indexes.url}/astral"}}
    indexes.is_s3 = False
    assert "gpufix build" in solved("torch==2.14.1 torch-scatter", **options)[0].script
    assert not indexes.requests
    plan, _ = solved("torch==2.14.1 torch-scatter", prebuilt="astral", **options)
    assert [build.origin for build in plan.environments[0].packages] == ["pypi", "astral"]
    plan, _ = solved("torch==2.13.0 torch-scatter", prebuilt="astral", **options)
    assert "gpufix build" in plan.script


def test_self_built_extension_keeps_its_torch(env):
    env.add("torch", "2.14.1", "cu130").add("torch-scatter", "2.1.2")
    (env.site / "torch_scatter-2.1.2.dist-info/gpufix-build.json").write_text('{"format": 1}')
    assert resolve("torch torch-scatter", NEW, python=env.python).script == ""


def test_other_packages_libraries_are_lived_with_or_named(env):
    env.add("nvidia-nccl-cu12", "2.27.3").add("xgboost", "3.0", requires=["nvidia-nccl-cu12"])
    plan = resolve("torch", NEW, python=env.python)
    assert chosen(plan) == [["torch 2.14.1 cu126"]]
    assert "uninstall" not in plan.script
    plan = resolve("torch==2.16.0", NEW, python=env.python)
    assert "xgboost 3.0 loses nvidia-nccl-cu12" in warnings(plan)["package-clash"].summary


def test_missing_compiler_is_a_warning_that_demotes_nothing(env, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    here = gpufix.Machine(**{**vars(OLD), "source": "nvml"})
    plan = resolve("torch", here, python=env.python)
    assert chosen(plan) == [["torch 2.14.1 cu126"]]
    assert "no C compiler" in words_of(warnings(plan)["compiler-missing"])
    assert "compiler-missing" not in warnings(resolve("torch==2.12.1", here, python=env.python))


def test_project_with_both_frameworks_gets_one_environment(tmp_path):
    (tmp_path / "cwd/requirements.txt").write_text("torch\npaddlepaddle\n")
    plan = resolve([], NEW)
    assert chosen(plan) == [["torch 2.16.0 cu132", "paddlepaddle 3.2.2 cpu"]]
    assert "one environment" in warnings(plan)["cpu-build"].summary


def test_cupy_follows_the_installed_torchs_cuda(env):
    env.add("torch", "2.14.1", "cu130").add("cupy-cuda12x", "14.3.0")
    plan = resolve("cupy", NEW, python=env.python)
    assert chosen(plan) == [["torch 2.14.1 cu130", "cupy-cuda13x 14.2.0 cu13"]]
    assert "uninstall -y cupy-cuda12x" in plan.script


def test_folder_or_repository_of_an_extension_is_never_left_to_pip(tmp_path):
    (tmp_path / "cwd/raster").mkdir()
    (tmp_path / "cwd/raster/setup.py").write_text("setup(name='raster', ext=[CUDAExtension()])")
    repository = "git+https://git.example/rusty1s/pytorch_scatter"
    plan = resolve(f"./raster {repository} detectron2", NEW)
    (build,) = [command.argv for command in plan.commands if "build" in command.argv]
    assert {"./raster", repository, "detectron2"} <= set(build)
    assert plan.script.count("./raster") == plan.script.count(repository) == 1


def test_another_makers_torch_takes_its_triton_with_it(env):
    env.add("torch", "2.8.0", "cu128").add("triton", "3.4.0").add("nvidia-cudnn-cu12", "9.10")
    script = resolve("torch triton", RADEON, python=env.python).script
    assert "uninstall -y nvidia-cudnn-cu12 triton" in script
    assert script.count("triton") == 1


@pytest.mark.parametrize(
    ("request_", "barred"),
    [
        ("torch app", "torch-scatter torch-sparse torch-cluster torch-spline-conv pyg-lib"),
        ("onnxruntime-gpu app", "onnxruntime"),
        ("onnxruntime-gpu", ""),
        ("torch bitsandbytes", ""),
    ],
)
def test_offline_constraints_bar_only_what_could_do_harm(request_, barred):
    assert re.findall(r"'([\w-]+)<0'", resolve(request_, NEW).script) == barred.split()


def test_spconv_means_the_build_for_the_machine():
    assert chosen(resolve("spconv", OLD)) == [["spconv-cu126 2.3.8 cu126"]]
    assert chosen(resolve("spconv spconv-cu118", OLD)) == [["spconv-cu118 2.3.8 cu118"]]
    assert resolve("spconv", machine()).script.endswith(" spconv")
    assert "no GPU wheel" in warnings(resolve("spconv==2.1.25", OLD))["not-covered"].summary


@pytest.mark.parametrize(
    ("gpu", "torch", "build"),
    [
        ("MI300X", "2.7.1", "0.49.2 rocm6.3"),
        ("RX 7900 XTX", "2.15.0", "0.50.2 rocm10.0"),
        ("Arc B580", "2.15.0", "0.50.2 xpu"),
        ("Radeon 780M", "2.5.1", "0.50.2 cpu"),
    ],
)
def test_bitsandbytes_has_a_library_for_another_makers_torch(gpu, torch, build):
    plan = resolve(f"torch=={torch} bitsandbytes", machine(gpu))
    assert chosen(plan)[0][1] == f"bitsandbytes {build}"
    assert "not-covered" not in warnings(plan)


def test_what_one_package_needs_is_said_in_one_sentence(pypi):
    pypi("app", "1.0", "torch==2.8.0", "torchvision", "torchaudio")
    plan, _ = solved("app")
    assert "torch, torchvision and torchaudio are needed by app" in plan.reasons


@slow
@pytest.mark.parametrize("order", ["app lib", "lib app"])
def test_package_does_not_go_far_back_to_spare_another_a_short_step(pypi, order):
    pypi("app", "5.1", "lib")
    pypi("app", "5.50", "lib<2.13")
    pypi("lib", "2.12")
    pypi("lib", "2.14")
    _, pins = solved(f"torch==2.8.0 {order}")
    assert (pins["app"], pins["lib"]) == ("5.50", "2.12")


@slow
def test_package_that_needs_torchscript_holds_torch_until_it_is_mended(pypi):
    pypi("torch-geometric", "2.8.1")
    pypi("app", "1.0", "torch-geometric")
    plan, pins = solved("torch app")
    assert pins["torch"] == "2.15.0"
    assert "torch-geometric 2.8.1 needs torch<2.16" in "\n".join(plan.reasons)
    finding = refused("torch==2.16.0 app")
    assert finding.id == "dependency-conflict"
    assert finding.fix == ("ask for torch==2.15.0 instead of torch==2.16.0",)
    pypi("torch-geometric", "2.9.0")
    assert solved("torch==2.16.0 app")[1]["torch-geometric"] == "2.9.0"


@slow
def test_torch_does_not_outgrow_an_installed_package(pypi, env):
    pypi("monai", "1.6.2", "torch")
    env.add("torch", "2.8.0", "cu128").add("monai", "1.6.2", requires=["torch"])
    assert "uninstall monai" in words_of(refused("torch==2.16.0", python=env.python))
    pypi("monai", "1.7.0", "torch")
    assert solved("torch==2.16.0", python=env.python)[1]["monai"] == "1.7.0"


@pytest.mark.parametrize(("torch", "is_told"), [("2.16.0", True), ("2.15.0", False)])
def test_offline_answer_names_a_limit_on_torch_that_it_could_not_check(torch, is_told):
    warning = warnings(resolve(f"torch=={torch} Torch_Geometric", NEW))["unchecked"]
    assert ("torch-geometric needs torch<2.16" in words_of(warning)) == is_told


@pytest.mark.parametrize(
    ("request_", "torch"),
    [("detectron2", "2.15.0"), ("torch monai", "2.15.0"), ("torch monai>=1.7", "2.16.0")],
)
def test_offline_a_named_package_is_taken_to_be_as_last_seen(request_, torch):
    assert chosen(resolve(request_, NEW))[0][0].split()[1] == torch


def test_offline_a_mended_package_that_is_installed_keeps_its_torch(env):
    env.add("torch", "2.16.0", "cu132").add("monai", "1.7.0")
    assert not resolve("torch monai", NEW, python=env.python).script


@pytest.mark.parametrize("name", ["detectron2", "pytorch3d"])
def test_compiled_package_brings_the_torchvision_that_it_does_not_declare(name):
    assert "torchvision 0.23.0 cu128" in chosen(resolve(f"torch==2.8.0 {name}", NEW))[0]
    assert "torchvision" in load_recipes().complete(name).requires
