"""`verify --quick` beyond torch and Paddle, on small compiled look-alikes of the real wheels."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from gpufix.checks import Verdict, examine, inspect_environment
from gpufix.checks.attribution import without_disproved
from gpufix.checks.library_copies import check_loaded
from gpufix.cli.output import verification_lines
from gpufix.install.faults import cure_lines, marked
from gpufix.model import Finding
from support.binaries import add_native, add_runtime, add_torch, container, library, record
from support.machines import machine, words_of
from support.verifying import check, ids, only_failure, summaries

KERNELS = container("70 75 80 86 90")
IN_TORCH, NOT_IN_TORCH = "_ZN3c103newEv", "_ZN3c103oldEv"
CUBLAS = {"needs": ["libcublas.so.12"], "fatbin": KERNELS}
PROVIDER = "onnxruntime/capi/libonnxruntime_providers_cuda.so"
BINDINGS = "onnxruntime/capi/onnxruntime_pybind11_state.so"


@pytest.fixture(autouse=True)
def _no_library_path(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


def add_cublas(env):
    return add_runtime(env, "nvidia-cublas-cu12", "12.6.4", "cublas/lib/libcublas.so.12")


def add_acme(env, **arguments):
    return add_native(env, "acme", "1.0", {"acme/_core.abi3.so": arguments})


def extension(symbol=IN_TORCH, needs=(), fatbin=KERNELS):
    return {"needs": ["libtorch_cpu.so", *needs], "calls": [symbol], "fatbin": fatbin}


def test_unknown_package_is_judged_by_its_files_and_torch_is_never_offered(env):
    told = only_failure(check(add_acme(env, **CUBLAS), "A100"), "library-missing")
    assert "acme 1.0 (cu12) cannot use the GPU without libcublas.so.12" in told
    assert "nvidia-cublas-cu12>=12,<13" in told
    assert "torch" not in told.replace(str(env.folder), "")
    result = check(add_cublas(env), "A100")
    assert ids(result) == []
    assert [build.label for build in result.packages] == ["acme 1.0 (cu12)"]
    assert "sm_70 sm_75" in only_failure(check(env, "GTX 1080"), "arch-unsupported")
    only_failure(check(env, "A100", driver="470.82.01"), "driver-too-old")
    assert "was not checked" in summaries(check(env), "skip")


def test_any_container_counts_and_so_do_ptx_and_family_targets(env):
    add_acme(env, fatbin=container("90a") * 20 + container("75 80 100f"))
    assert ids(check(env, "T4", "4090", "H100", "10.3", driver="580.95.05")) == []
    only_failure(check(env, "5090", driver="580.95.05"), "arch-unsupported")
    add_acme(env, fatbin=container("75 80 80+PTX", ptx_version=8))
    assert ids(check(env, "5090", driver="580.95.05")) == []


def test_statically_linked_cuda_is_told_by_its_ptx(env):
    add_acme(env, fatbin=container("75 80 80+PTX", ptx_version=9))
    assert "needs driver 580" in only_failure(check(env, "A100"), "driver-too-old")


def test_plugins_and_alternatives_are_no_faults(env):
    files = {
        "acme/libacme_cuda118.so": {"needs": ["libcublas.so.11"], "fatbin": container("35")},
        "acme/libacme_cuda126.so": CUBLAS,
        "acme/libacme_tensorrt.so": {"needs": ["libnvinfer.so.10", "libcufft.so.11"]},
        "acme/_old.cpython-36m-x86_64-linux-gnu.so": {"needs": ["libcudart.so.9.2"]},
        "acme/tests/libfixture.so": {"needs": ["libcudart.so.9.2"]},
    }
    add_cublas(add_native(env, "acme", "1.0", files))
    assert ids(check(env, "A100")) == []
    (env.site / "acme/libacme_cuda118.so").unlink()
    (env.site / "acme/libacme_tensorrt.so").unlink()
    assert ids(check(env, "A100")) == []
    os.truncate(env.site / "acme/libacme_cuda126.so", 3000)
    assert "cuda126.so is cut off" in only_failure(check(env, "A100"), "package-broken")


def test_library_that_is_opened_by_name(env, monkeypatch):
    opening = {"fatbin": container("70 80 80+PTX", 8), "opens": ["libcublas.so.12"]}
    add_native(env, "ctranslate2", "4.9.4", {"ctranslate2.libs/libctranslate2.so": opening})
    assert "nvidia-cublas-cu12" in only_failure(check(env, "A100"), "library-missing")
    folder = add_cublas(env).site / "nvidia/cublas/lib"
    told = only_failure(check(env, "A100"), "library-missing")
    assert "off the loader's path" in told
    assert f"export LD_LIBRARY_PATH='{folder}'" in told
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    assert ids(check(env, "A100")) == []


@pytest.mark.parametrize(
    ("torch", "variant", "is_found"),
    [("2.6.0", "cu126", True), ("2.5.1", "cu124", False), ("2.6.0", "cu118", False)],
)
def test_library_that_torchs_own_code_loads(env, torch, variant, is_found):
    opening = {"fatbin": container("70 80 80+PTX", 8), "needs": ["libnvrtc.so.12"]}
    add_torch(env, f"{torch}+{variant}", variant)
    add_native(env, "cupy-cuda12x", "13.4.1", {"cupy/_core.so": opening})
    add_runtime(env, "nvidia-cuda-nvrtc-cu12", "12.6", "cuda_nvrtc/lib/libnvrtc.so.12")
    told = [each for each in check(env, "A100").findings if "libnvrtc" in each.summary]
    assert len(told) == (0 if is_found else 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"symbol": NOT_IN_TORCH}, NOT_IN_TORCH),
        ({"needs": ["libcudart.so.11.0"]}, "is for CUDA 11, and torch for CUDA 12.6"),
        ({"needs": ["libtorch_hip.so"]}, "needs libtorch_hip.so"),
    ],
)
def test_unknown_extension_for_another_torch(env, arguments, words):
    assert ids(check(add_acme(add_torch(env), **extension()), "A100")) == []
    told = only_failure(
        check(add_acme(env, **extension(**arguments)), "A100"), "extension-mismatch"
    )
    assert words in told
    assert "gpufix fix --python" in told
    assert told.endswith("--gpu 8.0 --driver 560.35.03")


def test_editable_install_is_read_where_it_was_built(env, tmp_path):
    add_acme(add_torch(env), **extension(NOT_IN_TORCH))
    project, metadata = tmp_path / "my project", env.site / "acme-1.0.dist-info"
    shutil.move(env.site / "acme", project / "acme")
    origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
    (metadata / "direct_url.json").write_text(json.dumps(origin))
    (metadata / "top_level.txt").write_text("acme\n")
    (metadata / "RECORD").write_text("__editable__.acme-1.0.pth,sha256=x,10\n")
    assert "acme/_core.abi3.so needs" in only_failure(check(env, "A100"), "extension-mismatch")


def test_extension_needs_torch_and_a_plugin_for_torch_does_not(env):
    files = {"acme/_core.abi3.so": {"fatbin": KERNELS}, "acme/libtorch_ops.so": extension()}
    assert ids(check(add_native(env, "acme", "1.0", files), "A100")) == []
    add_native(env, "anvil", "1.0", {"anvil/_C.so": extension()})
    assert "anvil 1.0 cannot work without torch" in only_failure(
        check(env, "A100"), "library-missing"
    )


def test_dependency_for_other_gpus_and_other_torches_fails_nobody(env):
    add_native(
        add_torch(env), "hopper", "1.0", {"hopper/_C.so": extension(fatbin=container("90 100 103"))}
    )
    addons = {f"addons/addon_torch{n}.so": extension(NOT_IN_TORCH) for n in (24, 25)}
    add_native(env, "addons", "1.0", addons)
    assert ids(check(env, "A100")) == ["extension-mismatch", "arch-unsupported"]
    result = check(env.add("server", "1.0", requires=["hopper", "addons"]), "A100")
    assert ids(result) == []
    assert "hopper 1.0 has no kernels for A100" in summaries(result, "skip")
    assert "addons 1.0 has builds for several torches" in summaries(result, "skip")


@pytest.mark.parametrize(
    ("version", "override", "fails"),
    [("0.45.5", "", True), ("0.45.5", "124", False), ("0.50.2", "", False)],
)
def test_bitsandbytes_takes_the_library_for_torchs_level(
    env, monkeypatch, version, override, fails
):
    files = {f"bitsandbytes/libbitsandbytes_cuda{level}.so": CUBLAS for level in (121, 124)}
    add_cublas(add_native(add_torch(env), "bitsandbytes", version, files))
    monkeypatch.setenv("BNB_CUDA_VERSION", override)
    result = check(env, "A100")
    assert ids(result) == (["library-missing"] if fails else [])
    assert not fails or "no library for CUDA 12.6" in only_failure(result, "library-missing")


def add_onnxruntime(env, name):
    files = {BINDINGS: {"defines": ["gpu" if "gpu" in name else "cpu"]}}
    if "gpu" in name:
        files[PROVIDER] = CUBLAS
        add_runtime(add_cublas(env), "nvidia-cudnn-cu12", "9.10.2", "cudnn/lib/libcudnn.so.9")
    return add_native(env, name, "1.26.0", files)


def test_damaged_wheel_fails_the_package_that_it_supplies(env):
    add_cublas(add_acme(env, **CUBLAS))
    os.truncate(env.site / "nvidia/cublas/lib/libcublas.so.12", 3000)
    told = only_failure(check(env, "A100"), "library-missing")
    assert "nvidia-cublas-cu12 is listed, but" in told


def test_cpu_twin_over_a_gpu_package_and_under_it(env):
    assert ids(check(add_onnxruntime(env, "onnxruntime-gpu"), "A100")) == []
    result = check(add_onnxruntime(env, "onnxruntime"), "A100")
    told = only_failure(result, "package-clash")
    assert "onnxruntime 1.26.0 has overwritten onnxruntime-gpu 1.26.0" in told
    assert "uninstall -y onnxruntime-gpu onnxruntime &&" in told
    assert ids(result) == ["package-clash"]
    result = check(add_onnxruntime(env, "onnxruntime-gpu"), "A100")
    assert ids(result) == ids(result, "warn") == ["package-clash"]


def test_cpu_framework_fails_alone_and_is_a_warning_beside_a_gpu_one(env):
    add_onnxruntime(env, "onnxruntime")
    assert ids(check(env)) == []
    assert "onnxruntime-gpu" in only_failure(check(env, "A100"), "cpu-build")
    result = check(add_torch(env), "A100")
    assert ids(result) == ids(result, "warn") == ["cpu-build"]


def test_jax_needs_its_plugin_and_the_plugin_its_libraries(env):
    wanted = ["jaxlib", 'jax-cuda12-plugin[with-cuda]==0.10.2; extra == "cuda12"']
    env.add("jax", "0.10.2", requires=wanted)
    add_native(env, "jaxlib", "0.10.2", {"jaxlib/_jax.so": {}})
    assert "jax[cuda12]" in only_failure(check(env, "A100"), "cpu-build")
    files = {"jax_cuda12_plugin/_solver.so": {"fatbin": container("70 80 80+PTX", 8)}}
    requires = ['nvidia-cublas-cu12>=12.1.3; extra == "with-cuda"']
    add_native(env, "jax-cuda12-plugin", "0.10.2", files, requires)
    assert "libcublas.so.12" in only_failure(check(env, "A100"), "library-missing")
    assert ids(check(add_cublas(env), "A100")) == []
    add_runtime(env, "nvidia-cublas-cu11", "11.11.3", "cublas/lib/libcublas.so.12")
    told = only_failure(check(env, "A100"), "library-conflict")
    assert (
        "nvidia-cublas-cu11 11.11.3 has overwritten the libcublas.so.12 of nvidia-cublas-cu12"
        in told
    )


def add_jax_with_cudnn(env, asked, installed):
    env.add("jax", "0.10.2", requires=["jaxlib"])
    add_native(env, "jaxlib", "0.10.2", {"jaxlib/_jax.so": {}})
    files = {"jax_cuda12_plugin/_solver.so": {"fatbin": container("70 80 80+PTX", 8)}}
    requires = [f'nvidia-cudnn-cu12{asked}; extra == "with-cuda"']
    add_native(env, "jax-cuda12-plugin", "0.10.2", files, requires)
    add_runtime(env, "nvidia-cudnn-cu12", installed, "cudnn/lib/libcudnn.so.9")


@pytest.mark.parametrize(("cudnn", "fails"), [("9.1.0", True), ("9.8.0", False), ("9.20.0", False)])
def test_jax_needs_the_minor_version_of_cudnn_that_it_was_built_with(env, cudnn, fails):
    add_jax_with_cudnn(env, ">=9.8.1,<9.19", cudnn)
    assert ids(check(env, "A100"), "fail") == ["library-conflict"] * fails
    assert ids(check(env), "fail") == []


@pytest.mark.parametrize(("release", "failures"), [("0.4.25", ["numpy-abi"]), ("0.4.26", [])])
def test_an_old_jax_needs_numpy_1(env, release, failures):
    env.add("jax", release, requires=["jaxlib"]).add("numpy", "2.1.3")
    add_native(env, "jaxlib", release, {"jaxlib/_jax.so": {}})
    assert ids(check(env), "fail") == failures


def test_only_the_index_knows_which_jax_suits_the_cudnn_that_torch_pins(env):
    env.add("torch", "2.8.0+cu126", "cu126", requires=["nvidia-cudnn-cu12==9.1.0"])
    add_jax_with_cudnn(env, ">=9.8", "9.1.0")
    told = only_failure(check(env, "A100"), "library-conflict")
    assert ("gpufix fix" in told, "pip install" in told) == (True, False)


@pytest.mark.parametrize("majors", [[13], [12, 13]])
def test_a_jax_plugin_that_the_driver_cannot_run_is_removed(env, majors):
    env.add("jax", "0.10.2", requires=["jaxlib"])
    add_native(env, "jaxlib", "0.10.2", {"jaxlib/_jax.so": {}})
    for major in majors:
        native = {"fatbin": container("80", 8), "needs": [f"libcudart.so.{major}"]}
        files = {f"jax_cuda{major}_plugin/_solver.so": native}
        add_native(env, f"jax-cuda{major}-plugin", "0.10.2", files)
    failures = [words_of(each) for each in check(env, "A100").findings if each.failed]
    assert re.search("uninstall.* jax-cuda13-plugin", " ".join(failures)), failures
    assert "package-clash" not in ids(check(env, "A100", driver="580.95.05"))


def test_tensorflow_without_its_extra_is_only_a_warning_beside_torch(env):
    files = {"tensorflow/libtensorflow_framework.so.2": {"fatbin": container("70 80 80+PTX", 8)}}
    requires = ['nvidia-cublas-cu12>=12.5; extra == "and-cuda"']
    add_native(env, "tensorflow", "2.20.0", files, requires)
    assert "tensorflow[and-cuda]" in only_failure(check(env, "A100"), "library-missing")
    result = check(add_torch(env), "A100")
    assert ids(result) == ids(result, "warn") == ["library-missing"]


@pytest.mark.parametrize(
    ("release", "cure"), [("2.16.1", "tensorflow==2.16.2"), ("2.21.0", "export LD_LIBRARY_PATH")]
)
def test_tensorflow_that_misses_its_own_libraries_takes_a_patch_if_there_is_one(env, release, cure):
    files = {"tensorflow/libtensorflow_framework.so.2": {"fatbin": container("70 80 80+PTX", 8)}}
    requires = ['nvidia-cublas-cu12>=12.3; extra == "and-cuda"']
    add_cublas(add_native(env, "tensorflow", release, files, requires))
    assert cure in only_failure(check(env, "A100"), "library-missing")


def test_xformers_with_the_empty_mslk(env):
    add_torch(env, "2.10.0+cu126").add("xformers", "0.0.36").add("mslk", "0.0.0")
    told = only_failure(check(env, "A100"), "library-missing")
    assert "mslk 0.0.0 is empty" in told
    assert "uninstall -y torch" not in told


def test_cuda_package_on_another_makers_gpu(env):
    add_native(env, "cupy-cuda12x", "14.0.0", {"cupy/_core.abi3.so": CUBLAS})
    assert "built for NVIDIA GPUs" in only_failure(
        check(env, "RX 7900 XTX", driver=None), "wrong-vendor"
    )


def test_being_required_does_not_excuse_a_build_for_a_newer_cuda(env):
    cuda_13 = {"fatbin": container("75 80 80+PTX", ptx_version=9)}
    add_native(env, "libframes-cu13", "1.0", {"libframes/_core.abi3.so": cuda_13})
    add_native(env, "libtrees-cu13", "1.0", {"libtrees/_core.abi3.so": cuda_13})
    env.add("frames-cu13", "1.0", requires=["libframes-cu13", "libtrees-cu13"])
    assert ids(check(env, "A100", driver="580.95.05")) == []
    result = check(env, "A100")
    assert "too old for libtrees-cu13 as well" in only_failure(result, "driver-too-old")
    inventory = inspect_environment(result.machine, env.python, ())
    faults = [each for each in examine(inventory, None) if each.failed]
    assert [line.text for line in cure_lines(inventory, faults)] == ["frames-cu12==1.0"]
    assert marked(inventory, faults).damaged == {"frames-cu13", "libframes-cu13", "libtrees-cu13"}


@pytest.mark.parametrize(
    ("gpu", "driver", "failures"),
    [
        ("A100", "580.95.05", []),
        ("A100", "560.35.03", ["driver-too-old"]),
        ("V100", "580.95.05", ["arch-unsupported"]),
    ],
)
def test_a_package_that_compiles_as_it_runs_has_the_cuda_of_its_bindings(
    env, gpu, driver, failures
):
    needs = ["cuda-bindings", 'cuda-toolkit[nvvm]==13.*; extra == "cu13"']
    env.add("numba-cuda", "0.30.4", requires=needs).add("cuda-bindings", "13.5.1")
    env.add("cuda-toolkit", "13.5.1", requires=['nvidia-nvvm; extra == "nvvm"'])
    env.add("nvidia-nvvm", "13.5.79").add("nvidia-ml-py", "13.580.82")
    result = check(env, gpu, driver=driver)
    assert (ids(result), result.packages[0].variant) == (failures, "cu13")
    inventory = inspect_environment(result.machine, env.python, ())
    if faults := [each for each in examine(inventory, None) if each.failed]:
        assert [line.text for line in cure_lines(inventory, faults)] == ["numba-cuda==0.30.4"]
        assert marked(inventory, faults).damaged == {"nvidia-nvvm"}


@pytest.mark.parametrize(("installer", "line"), [("conda", "acme"), ("pip", "acme!=1.0")])
def test_a_release_that_fails_as_condas_build_may_work_as_the_indexs(env, installer, line):
    add_native(env, "acme", "1.0", {"acme/_core.abi3.so": {"fatbin": container("90")}})
    (env.site / "acme-1.0.dist-info/INSTALLER").write_text(installer)
    inventory = inspect_environment(check(env, "A100").machine, env.python, ())
    faults = [each for each in examine(inventory, None) if each.failed]
    assert [each.text for each in cure_lines(inventory, faults)] == [line]


def test_library_of_another_wheel_counts_only_if_that_is_required(env):
    add_native(env, "video", "1.0", {"video.libs/libcublas.so.12": {}})
    only_failure(check(add_acme(env, **CUBLAS), "A100"), "library-missing")
    add_native(env, "acme", "1.0", {"acme/_core.abi3.so": CUBLAS}, requires=["video"])
    assert ids(check(env, "A100")) == []


def test_own_copy_of_cudnn_needs_the_rest_of_cudnn(env, monkeypatch):
    front = "libcudnn-74a4c495.so.9.1.0"
    files = {
        f"ctranslate2.libs/{front}": {},
        "ctranslate2.libs/libctranslate2.so": {**CUBLAS, "needs": ["libcublas.so.12", front]},
    }
    add_cublas(add_native(env, "ctranslate2", "4.5.0", files))
    parts = [f"cudnn/lib/libcudnn{part}.so.9" for part in ("", "_ops", "_cnn")]
    add_runtime(env, "nvidia-cudnn-cu12", "9.10.2", *parts)
    folders = [str(env.site / f"nvidia/{name}/lib") for name in ("cublas", "cudnn")]
    monkeypatch.setenv("LD_LIBRARY_PATH", folders[0])
    assert "libcudnn_ops.so.9" in only_failure(check(env, "A100"), "library-missing")
    monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(folders))
    assert ids(check(env, "A100")) == []


def test_library_is_found_by_the_rpath_of_the_module_that_loads_its_user(env):
    folder = env.site / "acme.libs"
    bundled = library(folder / "libcublas-74a4c495.so.12")
    as_rpath = "-Wl,--disable-new-dtags"
    user = library(folder / "libacme.so", (), (), [as_rpath, bundled], KERNELS, "/nowhere")
    module = library(env.site / "acme/_ext.so", links=[as_rpath, user], rpath=folder)
    record(env.add("acme", "1.0"), "acme", bundled, user, module)
    inventory = inspect_environment(machine("A100", driver="560.35.03"), env.python, ())
    assert [each.supplied for each in inventory.find("acme").linkages] == [(bundled,)]


def add_modules(env, name, modules):
    """A distribution whose Python files are these: path -> text."""
    for path, text in modules.items():
        (env.site / path).parent.mkdir(exist_ok=True)
        (env.site / path).write_text(text)
    if not list(env.site.glob(f"{name.replace('-', '_')}-*.dist-info")):
        env.add(name, "1.0")
    record(env, name, *(env.site / path for path in modules))
    return env


def test_cpu_twin_that_overwrites_only_python_files(env):
    add_modules(add_acme(env, fatbin=KERNELS), "acme", {"acme/loader.py": "from . import _core"})
    add_modules(env, "acme-cpu", {"acme/loader.py": "from . import _plain  # No GPU."})
    assert "acme-cpu 1.0 has overwritten acme 1.0" in only_failure(
        check(env, "A100"), "package-clash"
    )


def test_plain_packages_clash_only_where_one_is_left_broken(env):
    add_torch(env)
    for name in ("vision", "vision-headless"):
        add_modules(env, name, {"cv/__init__.py": "#", "cv/config.py": f"# {name}"})
    for name in ("space-a", "space-b"):
        add_modules(env, name, {"space/__init__.py": f"# {name}", f"space/{name[-1]}.py": "#"})
    assert ids(check(env, "A100")) == []
    for name in ("tokens", "other-tokens"):
        own = {f"jwt/{name}{number}.py": "#" for number in range(3)}
        add_modules(env, name, {"jwt/errors.py": f"# {name}", **own})
    told = only_failure(check(env, "A100"), "package-clash")
    assert "other-tokens 1.0 has overwritten part of tokens 1.0" in told


def test_package_whose_files_are_gone_is_put_back_at_its_release(env):
    add_modules(add_torch(env), "vision", {"cv/__init__.py": "#", "cv/config.py": "#"})
    for name in ("__init__", "config"):
        (env.site / f"cv/{name}.py").rename(env.site / f"cv/{name}.pyc")
    assert ids(check(env, "A100")) == []
    shutil.rmtree(env.site / "cv")
    told = only_failure(check(env, "A100"), "package-broken")
    assert "uninstall -y vision" in told and "vision==1.0" in told


def test_healthy_report_fits_on_a_screen_and_names_what_was_not_checked(env):
    add_acme(env, **CUBLAS)
    for number in range(30):
        copy = shutil.copy(env.site / "acme/_core.abi3.so", env.site / f"_core{number}.abi3.so")
        record(env.add(f"acme{number}", "1.0"), f"acme{number}", Path(copy))
    result = check(add_cublas(env), "A100")
    assert ids(result) == []
    assert len(list(verification_lines(result))) < 24
    assert len(list(verification_lines(result, is_whole=True))) > 90
    assert list(verification_lines(check(env)))[-1].endswith("and 20 more")


@pytest.mark.parametrize(
    ("fields", "proved", "is_excused"),
    [
        ({"disproved_by": "kernels"}, {"cpu", "gpu"}, False),
        ({"disproved_by": "kernels"}, {"gpu", "kernels"}, True),
        ({"disproved_by": "gpu", "libraries": ("libcudnn.so.9",)}, {"gpu"}, False),
        ({"disproved_by": "gpu", "libraries": ("libcublas.so.12",)}, {"gpu"}, True),
    ],
)
def test_a_run_excuses_only_what_it_has_exercised(fields, proved, is_excused):
    verdict = Verdict(Finding("library-missing", "fail", ""), ("acme",), **fields)
    (after,) = without_disproved([verdict], "acme", proved, ["/lib/libcublas.so.12.6.4"])
    assert after.failed != is_excused


def test_llama_cpp_is_a_cpu_build_only_if_it_has_no_way_to_a_gpu(env):
    llama = "llama_cpp/lib/libllama.so"
    add_native(env, "llama-cpp-python", "0.3.16", {llama: {}})
    assert "cu124/llama_cpp_python" in only_failure(check(env, "A100"), "cpu-build")
    assert ids(check(env)) == []
    add_native(env, "llama-cpp-python", "0.3.16", {llama: {"needs": ["libvulkan.so.1"]}})
    assert ids(check(env, "A100")) == []


@pytest.mark.parametrize(("build", "alarms"), [("cpu_mkl_1", ["cpu-build"]), ("cuda129_1", [])])
def test_condas_llama_cpp_is_the_build_of_the_package_beneath_it(env, build, alarms):
    env.add("llama-cpp-python", "0.3.16")
    (env.folder / "conda-meta").mkdir()
    (env.folder / f"conda-meta/llama.cpp-6191-{build}.json").write_text("{}")
    assert ids(check(env, "A100")) == alarms


def test_cure_that_takes_the_index_says_what_is_looked_for(env):
    add_acme(env, fatbin=container("50 60 61"))
    told = only_failure(check(env, "A100"), "arch-unsupported")
    assert "none is known offline; this looks for another release of acme that fits" in told


def test_a_library_that_torch_has_loaded_under_another_name_is_not_missing(env):
    lib = add_torch(env).site / "torch/lib"
    renamed = library(lib / "libcudart-e409450e.so.12")
    library(lib.parent / "_C.abi3.so", links=[renamed, *lib.glob("libtorch*")], rpath="$ORIGIN/lib")
    library(renamed, options=["-Wl,-soname,libcudart.so.12"])
    record(env, "torch", renamed, lib.parent / "_C.abi3.so")
    uses_it = extension(needs=["libcudart.so.12"])
    add_native(env, "torchvision", "0.23.0+cu126", {"torchvision/_C.so": uses_it})
    assert ids(check(add_acme(env, **uses_it), "A100"), "fail") == []
    assert "libcudart" not in summaries(check(env, "A100"), "warn")


def test_dgl_is_a_cpu_build_that_no_index_is_asked_to_replace(env):
    add_native(add_torch(env), "dgl", "1.1.3", {"dgl/_adapter.so": extension(fatbin=b"")})
    told = only_failure(check(env, "A100"), "cpu-build")
    assert "is a CPU build" in told
    assert "none is known offline" not in told


@pytest.mark.parametrize(("name", "status"), [("acme", "warn"), ("acme-cu12", "fail")])
def test_on_a_radeon_only_a_package_that_is_named_for_cuda_fails(env, name, status):
    add_native(env, name, "1.0", {"acme/_core.abi3.so": {"fatbin": KERNELS}})
    result = check(env, "RX 7900 XTX", driver=None)
    assert ids(result, status) == ids(result) == ["wrong-vendor"]
    assert not any("gpufix fix" in line for each in result.findings for line in each.fix)


@pytest.mark.parametrize("user", [None, "acme"])
def test_a_leftover_wheel_that_is_loaded_goes_unless_it_is_used(env, user):
    add_torch(env, "2.14.1", "cu130", requires=["nvidia-curand==10.4.0"])
    add_runtime(env, "nvidia-curand", "10.4.0", "cu13/lib/libcurand.so.10")
    add_runtime(env, "nvidia-curand-cu12", "10.3.5", "curand/lib/libcurand.so.10")
    old = env.site / "nvidia/curand/lib/libcurand.so.10"
    old.write_bytes(old.read_bytes() + b"older")
    if user:
        env.add(user, "1.0", requires=["nvidia-curand-cu12"])
    inventory = inspect_environment(machine("A100", driver="580.95.05"), env.python, ())
    (verdict,) = check_loaded(inventory.find("torch"), {str(old.resolve())}, inventory)
    assert verdict.remove == (() if user else ("nvidia-curand-cu12",))


def test_a_package_for_another_cudnn_than_the_installed_torchs_moves_on(env):
    add_torch(env, "2.6.0", "cu124", requires=["nvidia-cudnn-cu12==9.1.0.70"])
    add_runtime(env, "nvidia-cudnn-cu12", "9.1.0.70", "cudnn/lib/libcudnn.so.9")
    add_native(
        add_cublas(env), "ctranslate2", "4.4.0", {"ctranslate2.libs/libctranslate2.so": CUBLAS}
    )
    assert "'ctranslate2>=4.5.0," in only_failure(check(env, "A100"), "library-missing")


def test_a_known_limit_on_torch_speaks_for_an_extension_that_lacks_symbols(env):
    files = {"torchtext/_torchtext.abi3.so": extension(NOT_IN_TORCH)}
    add_native(add_torch(env), "torchtext", "0.18.0", files, ["torch>=2.3.0"])
    told = only_failure(check(env, "A100"), "dependency-conflict")
    assert "needs torch<2.4" in told and NOT_IN_TORCH in told
