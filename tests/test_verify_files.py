"""`verify --quick`, on small compiled look-alikes of the real builds."""

import os
import shutil
import subprocess

import pytest

from support.binaries import add_nccl, add_scatter, add_torch, container, library, record
from support.host import HANG, gpu
from support.verifying import check, ids, only_failure

A100, GTX1080 = ("NVIDIA A100", "8.0"), ("GeForce GTX 1080", "6.1")


@pytest.fixture(autouse=True)
def _no_library_path(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


def here(host, env, *arguments, gpus=(A100,)):
    host.nvml(
        *(gpu(*each, bus=i + 1) for i, each in enumerate(gpus)), driver="560.35.03", cuda=12060
    )
    return host.run("verify", "--quick", "--json", "--python", env.python, *arguments)


def test_healthy_build_passes_and_nothing_is_imported(env):
    add_scatter(add_torch(env), "2.1.2+pt28cu126")
    (env.site / "torch/__init__.py").write_text(f"open({str(env.folder / 'ran')!r}, 'w')")
    result = check(env, "2x A100")
    assert result.ok
    assert ids(result) == []
    assert ids(result, "skip") == ["compute"]
    assert [b.label for b in result.packages] == [
        "torch 2.8.0+cu126",
        "torch-scatter 2.1.2+pt28cu126",
    ]
    assert not (env.folder / "ran").exists()


def test_cpu_build_is_a_fault_only_on_a_gpu_machine(env):
    add_scatter(add_torch(env, "2.8.0+cpu", "cpu"), "2.1.2+pt28cpu", archs=None)
    told = only_failure(check(env, "A100"), "cpu-build")
    assert "torch==2.8.0+cu126" in told
    assert "torch-scatter==2.1.2+pt28cu126" in told
    assert ids(check(env)) == ids(check(env, "A100", variants="torch=cpu")) == []


def test_gpu_build_with_no_gpu_fails_unless_that_is_expected(host, env):
    add_torch(env)
    arguments = ("verify", "--quick", "--json", "--python", env.python)
    assert set(host.run(*arguments).findings("fail")) == {"no-devices"}
    assert host.run(*arguments, "--cpu").code == 0


def test_binaries_overrule_the_matrices(env):
    add_torch(env, archs="75 80")
    told = only_failure(check(env, "A100", "H100"), "arch-unsupported")
    assert "H100" in told
    assert "sm_75 sm_80, read from its binaries" in told
    assert "torch==2.8.0+cu126" not in told
    assert "pip install" in told


def test_nightly_is_judged_by_its_binaries(env):
    add_torch(env, "2.99.0.dev20270101+cu126", archs="80 90a")
    assert ids(check(env, "A100", "H100", "4090")) == []
    only_failure(check(env, "T4"), "arch-unsupported")
    only_failure(check(env, "A100", driver="470.82.01"), "driver-too-old")


def test_unreadable_architectures_are_a_skip_and_never_a_pass(env):
    env.add("torch", "2.99.0+cu126", "cu126")
    result = check(env, "A100")
    assert "kernels" in ids(result, "skip")
    assert "kernels" not in ids(result, "pass")


def test_source_tree_with_no_metadata_is_found(env):
    add_torch(env, archs="90")
    shutil.rmtree(next(env.site.glob("torch-*.dist-info")))
    only_failure(check(env, "A100"), "arch-unsupported")


def test_build_for_another_vendor(env):
    env.add("torch", "2.8.0+rocm6.4", "rocm")
    assert "AMD" in only_failure(check(env, "A100"), "wrong-vendor")
    assert "no AMD GPU" in only_failure(check(env), "no-devices")


@pytest.mark.parametrize(
    ("options", "id", "words"),
    [
        ({"calls": ["_ZN3c103oldEv"]}, "extension-mismatch", "_ZN3c103oldEv"),
        ({"version": "2.1.2+pt24cu126"}, "extension-mismatch", "is built for torch 2.4"),
        ({"version": "2.1.2+pt28cu118"}, "extension-mismatch", "for CUDA 11.8"),
        ({"archs": None}, "cpu-build", "has no GPU code"),
        ({"archs": "90"}, "arch-unsupported", "torch-scatter has sm_90"),
    ],
)
def test_extension_that_does_not_fit_is_replaced_and_torch_stays(env, options, id, words):
    told = only_failure(check(add_scatter(add_torch(env), **options), "A100"), id)
    assert words in told
    assert "torch-scatter==2.1.2+pt28cu126" in told
    assert "torch==2.8" not in told


def test_companions_left_behind_by_a_torch_upgrade_are_one_failure(env):
    add_scatter(add_torch(env), "2.1.2+pt24cu126")
    env.add("torchvision", "0.19.0+cu126", "cu126", ["torch==2.4.0"])
    told = only_failure(check(env, "A100"), "extension-mismatch")
    assert "torchvision==0.23.0+cu126" in told
    assert "torch-scatter==2.1.2+pt28cu126" in told


def test_torchaudio_needs_the_same_cuda_minor_and_torchvision_does_not(env):
    add_torch(env).add("torchvision", "0.23.0+cu128", "cu128", ["torch==2.8.0"])
    assert ids(check(env, "A100")) == []
    env.add("torchaudio", "2.8.0+cu128", "cu128", ["torch==2.8.0"])
    only_failure(check(env, "A100"), "extension-mismatch")


def test_source_build_has_the_scatter_bug_if_it_makes_the_old_call(env):
    add_scatter(add_torch(env), calls=["cudaSetDevice"])
    assert ids(check(env, "2x A100")) == ["scatter-device-guard"]
    assert ids(check(env, "A100")) == []
    assert ids(check(add_scatter(env, calls=["cudaLaunchKernel"]), "2x A100")) == []


def test_companion_with_no_torch(env):
    assert "torch-scatter==" in only_failure(
        check(env.add("torch-scatter", "2.1.2"), "A100"), "library-missing"
    )


@pytest.mark.parametrize("gone", ["nvidia*", "nvidia/nccl/lib/*"])
def test_missing_nvidia_wheel_is_put_back_alone(env, gone):
    add_torch(env)
    subprocess.run(f"rm -r {gone}", shell=True, cwd=env.site, check=True)
    told = only_failure(check(env, "A100"), "library-missing")
    assert told.removesuffix(" && rm -rf gpufix-downloads").endswith("nvidia-nccl-cu12==2.27.3")
    assert "torch==" not in told


@pytest.mark.parametrize(("defines", "status"), [(["ncclOld"], "fail"), (["ncclNew"], "warn")])
def test_wheel_off_its_pin_fails_where_it_lacks_a_symbol(env, defines, status):
    shutil.rmtree(next(add_torch(env).site.glob("nvidia_nccl*")))
    add_nccl(env, version="2.25.1", defines=defines)
    result = check(env, "A100")
    assert ids(result) == ids(result, status) == ["library-conflict"]


@pytest.mark.parametrize(
    ("version", "defines", "status"),
    [("12.0.140", "link0", "fail"), ("12.0.140", "link6", "warn"), ("12.9.86", "link6", None)],
)
def test_unpinned_linker_must_be_as_new_as_the_builds_cuda(env, version, defines, status):
    add_torch(env).add("nvidia-nvjitlink-cu12", version)
    linker = library(env.site / "nvidia/nccl/lib/libnvJitLink.so.12", [defines])
    record(env, "nvidia-nvjitlink-cu12", linker)
    user = library(env.site / "torch/lib/libcusparse.so.12", (), ["link6"])
    path, rpath = user.with_name("libtorch_cuda.so"), f"$ORIGIN:{linker.parent}"
    record(env, "torch", library(path, (), (), [user, linker], container("80"), rpath))
    metadata = next(env.site.glob("nvidia_nccl*.dist-info")) / "METADATA"
    metadata.write_text(f"{metadata.read_text().rstrip()}\nRequires-Dist: nvidia-nvjitlink-cu12\n")
    found = [each for each in check(env, "A100").findings if each.id == "library-conflict"]
    assert [each.status for each in found] == ([status] if status else [])
    for each in found:
        assert "nvidia-nvjitlink-cu12<13,>=12.6" in " ".join(each.fix)


def test_warnings_about_several_wheels_are_one_finding(env):
    add_torch(env)
    metadata = next(env.site.glob("torch-*.dist-info")) / "METADATA"
    unlinked = "".join(f"Requires-Dist: nvidia-{name}-cu12==1\n" for name in ("nvtx", "cufile"))
    metadata.write_text(f"{metadata.read_text().rstrip()}\n{unlinked}")
    (warning,) = [each for each in check(env, "A100").findings if each.status == "warn"]
    assert warning.evidence == (
        "nvidia-nvtx-cu12==1 is not installed",
        "nvidia-cufile-cu12==1 is not installed",
    )


def test_wheel_overwritten_by_that_of_another_cuda(env):
    add_nccl(add_torch(env), "nvidia-nccl-cu13", defines=["ncclNew", "more", "andMore"])
    told = only_failure(check(env, "A100"), "library-conflict")
    assert "nvidia-nccl-cu13 2.27.3 has overwritten" in told
    assert "uninstall -y nvidia-nccl-cu12 nvidia-nccl-cu13" in told


def test_an_overwriting_wheel_that_a_package_requires_is_put_back_first(env):
    add_nccl(add_torch(env), "nvidia-nccl-cu13", defines=["ncclNew", "more", "andMore"])
    env.add("booster", "1.0", requires=["nvidia-nccl-cu13"])
    told = only_failure(check(env, "A100"), "library-conflict")
    installs = told.partition("uninstall")[2]
    assert installs.index("nvidia-nccl-cu13==2.27.3") < installs.index("nvidia-nccl-cu12==2.27.3")


@pytest.mark.parametrize("size", [None, 0, 5000])
def test_lost_or_cut_off_library(env, size):
    path = add_torch(env).site / "torch/lib/libtorch_cuda.so"
    path.unlink() if size is None else os.truncate(path, size)
    told = only_failure(check(env, "A100"), "package-broken")
    assert "uninstall -y torch" in told
    assert "torch==2.8.0+cu126" in told


def test_shadow_is_only_a_warning_until_it_is_seen(env, tmp_path, monkeypatch):
    add_torch(env)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library(tmp_path / "cuda/libnccl.so.2").parent))
    result = check(env, "A100")
    assert ids(result) == ids(result, "warn") == ["library-conflict"]


def test_glibc_is_read_from_the_binaries(env, tmp_path):
    add_torch(env, "2.6.0+cu124", "cu124")
    (tmp_path / "versions").write_text("GLIBC_2.29 { global: newer; };")
    options = [f"-Wl,--version-script,{tmp_path / 'versions'}"]
    libm = library(tmp_path / "libm.so.6", ["newer"], options=options)
    library(env.site / "torch/lib/libtorch_cpu.so", calls=["newer"], links=[libm])
    assert "needs glibc 2.29" in only_failure(check(env, "A100", glibc="2.28"), "glibc-too-old")
    assert ids(check(env, "A100", glibc="2.29")) == []


def test_numpy_limits(env):
    add_torch(env, "2.2.0+cpu", "cpu").add("numpy", "2.4.6")
    assert only_failure(check(env), "numpy-abi").endswith("'numpy<2'")


def add_paddle(env, name="paddlepaddle-gpu", variant="cu118"):
    fatbin = container("61 70 75 80 86") if variant != "cpu" else b""
    env.add(name, "2.6.2", variant).add("setuptools", "80.0")
    record(env, name, library(env.site / "paddle/base/libpaddle.so", fatbin=fatbin))
    return env


def test_paddle_on_new_numpy_is_a_warning(env):
    result = check(add_paddle(env, "paddlepaddle", "cpu").add("numpy", "2.4.6"))
    assert ids(result) == ids(result, "warn") == ["numpy-abi"]


def test_paddle_needs_avx(host, env):
    host.file("proc/cpuinfo", "flags : fpu sse2\n")
    result = host.run(
        "verify", "--quick", "--json", "--python", add_paddle(env, "paddlepaddle", "cpu").python
    )
    assert set(result.findings("fail")) == {"cpu-no-avx"}


def test_paddle_2_needs_the_systems_libraries_under_their_bare_names(env, tmp_path, monkeypatch):
    add_paddle(env)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    for name in ("libcudnn.so.8", "libcublas.so.11"):
        library(tmp_path / name)
    told = only_failure(check(env, "A100"), "library-missing")
    assert "libcudnn.so.8 is there" in told
    assert "cudatoolkit=11.8" in told
    for name in ("libcudnn.so.8", "libcublas.so.11"):
        (tmp_path / name.rpartition(".")[0]).symlink_to(name)
    assert ids(check(env, "A100")) == []


def test_both_paddles_and_then_one_removed(env):
    add_paddle(add_paddle(env), "paddlepaddle", "cpu")
    told = only_failure(check(env, "A100"), "package-clash")
    assert "paddlepaddle 2.6.2 has overwritten paddlepaddle-gpu 2.6.2" in told
    assert "uninstall -y paddlepaddle paddlepaddle-gpu" in told
    shutil.rmtree(env.site / "paddle")
    shutil.rmtree(env.site / "paddlepaddle-2.6.2.dist-info")
    assert "paddlepaddle-gpu==2.6.2" in only_failure(check(env, "A100"), "package-clash")


def test_both_paddles_clash_though_they_have_no_library_in_common(env):
    add_paddle(env).add("paddlepaddle", "2.6.2", "cpu")
    assert "uninstall -y paddlepaddle paddlepaddle-gpu" in only_failure(
        check(env, "A100"), "package-clash"
    )


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("", "hides every GPU"),
        ("-1", "hides every GPU"),
        ("2", "names 2"),
        ("0,0", "twice"),
        ("0;1", "malformed"),
        ('"0"', "malformed"),
        ("all", "malformed"),
        ("GPU-9999", "names GPU-9999"),
        ("GPU-000", "names GPU-000"),
        ("0", None),
        ("1, 0,", None),
        ("GPU-0001", None),
    ],
)
def test_visible_devices(host, env, value, words):
    host.env["CUDA_VISIBLE_DEVICES"] = value
    failed = here(host, add_torch(env), gpus=[A100] * 2).findings("fail")
    assert list(failed) == (["visible-devices"] if words else [])
    assert not words or words in failed["visible-devices"]["summary"]


def test_list_that_runs_past_the_last_gpu_is_a_warning(host, env):
    host.env["CUDA_VISIBLE_DEVICES"] = "0,1,2,3"
    result = here(host, add_torch(env), "--expect-gpus", 1)
    assert result.code == 0
    assert "names 1" in result.findings("warn")["visible-devices"]["summary"]


@pytest.mark.parametrize(
    ("variables", "status"),
    [
        ({}, "fail"),
        ({"CUDA_VISIBLE_DEVICES": "0"}, "warn"),
        ({"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, "warn"),
        ({"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, "fail"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-0000"}, "fail"),
    ],
)
def test_unsupported_gpu_fails_only_where_it_is_known_to_be_visible(host, env, variables, status):
    host.env.update(variables)
    assert "arch-unsupported" in here(host, add_torch(env), gpus=[GTX1080, A100]).findings(status)


def test_expected_number_of_gpus(host, env):
    add_torch(env)
    assert here(host, env, "--expect-gpus", 7, gpus=[A100] * 7).code == 0
    assert list(here(host, env, "--expect-gpus", 8).findings("fail")) == ["gpu-count"]


def test_lost_gpu_is_the_one_failure_and_names_its_bus(host, env):
    host.nvml(gpu(*A100), gpu(*A100, bus=0x43, error=15), driver="560.35.03", cuda=12060)
    host.card(1)
    host.card(0x43)
    result = host.run(
        "verify", "--quick", "--json", "--python", add_torch(env).python, "--expect-gpus", 2
    )
    (lost,) = result.findings("fail").values()
    assert (lost["id"], result.code) == ("gpu-lost", 1)
    assert "0000:43:00.0" in lost["summary"]


def test_broken_driver_is_not_a_machine_with_no_gpu(host, env):
    host.nvml(init=HANG)
    python = add_torch(env, "2.8.0+cpu", "cpu").python
    result = host.run("verify", "--quick", "--json", "--python", python, "--timeout", 1)
    assert list(result.findings("fail")) == ["driver-stuck"]
    assert "no NVIDIA GPU" not in result.out


def test_no_framework_is_exit_3_and_names_the_interpreter(host, env):
    result = here(host, env)
    assert result.code == 3
    assert str(env.python) in result.findings("fail")["no-framework"]["summary"]


def test_machine_file_is_judged_against_the_active_environment(host, env):
    host.nvml(gpu(*GTX1080), driver="560.35.03", cuda=12060)
    (host.cwd / "node.json").write_text(host.run("detect", "--json").out)
    host.nvml(gpu(*A100))
    host.env["CUDA_VISIBLE_DEVICES"] = ""
    result = host.run(
        "verify", "--quick", "--json", "--machine", "node.json", "--python", add_torch(env).python
    )
    assert list(result.findings("fail")) == ["arch-unsupported"]


@pytest.mark.parametrize(
    ("free", "found"), [(1 << 20, ["fail"]), (500 << 20, ["warn"]), (1 << 40, [])]
)
def test_disk_space(env, monkeypatch, free, found):
    usage = shutil.disk_usage(env.folder)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    result = check(env.add("torch", "2.8.0+cpu", "cpu"))
    assert sorted({f.status for f in result.findings if f.id == "disk-full"}) == found


def test_torch_that_is_too_new_for_an_installed_package_fails(env):
    add_torch(env, "2.16.0+cpu", "cpu").add("torch-geometric", "2.8.1")
    told = only_failure(check(env), "dependency-conflict")
    assert "torch-geometric 2.8.1 needs torch<2.16" in told


@pytest.mark.parametrize(
    ("torch", "name", "version"),
    [
        ("2.15.0+cpu", "torch-geometric", "2.8.1"),
        ("2.16.0a0+git1234567", "torch-geometric", "2.8.1"),
        ("my-own-build", "torch-geometric", "2.8.1"),
        ("2.16.0+cpu", "torch-geometric", "2.9.0"),
        ("2.16.0+cpu", "torch-geometric", "my-own-build"),
        ("2.16.0+cpu", "fvcore", "0.1.5.post20221221"),
    ],
)
def test_only_what_was_seen_to_break_is_failed_for_a_newer_torch(env, torch, name, version):
    add_torch(env, torch, "cpu").add(name, version)
    assert "dependency-conflict" not in ids(check(env))


def test_an_application_beside_a_gpu_torch_fails_without_what_it_needs(env):
    add_torch(env).add("mmdet", "3.3.0")
    assert "mmdet 3.3.0 needs mmcv" in only_failure(check(env, "8.0"), "library-missing")


def test_limits_that_no_metadata_states_hold_for_paddle_and_for_plain_packages(env):
    add_paddle(env, "paddlepaddle", "cpu").add("paddleocr", "3.7.0")
    assert "needs paddlepaddle>=3" in only_failure(check(env), "dependency-conflict")


@pytest.mark.parametrize("paddle", [(), ("paddlepaddle", "cpu")])
def test_paddleocr_2_fails_beside_what_crashes_in_the_zlib_of_either_paddle(env, paddle):
    add_paddle(env, *paddle).add("paddleocr", "2.10.0").add("pyclipper", "1.4.0")
    told = only_failure(check(env, variants="paddle=cpu"), "dependency-conflict")
    assert "install" in told and "'pyclipper<1.4'" in told


def test_an_optional_package_that_breaks_its_user_is_limited_only_where_it_is_installed(env):
    add_torch(env, "2.8.0+cpu", "cpu").add("transformers", "5.0.0")
    assert "dependency-conflict" not in ids(check(env))
    told = only_failure(check(env.add("kernels", "0.19.3")), "dependency-conflict")
    assert "'kernels<0.15'" in told


def test_gpu_build_that_is_run_on_the_cpu_is_mended_and_not_replaced(host, env):
    shutil.rmtree(add_torch(env).site / "nvidia")
    result = host.run("verify", "--quick", "--json", "--cpu", "--python", env.python)
    (cure,) = result.findings("fail")["library-missing"]["fix"]
    assert "nvidia-nccl-cu12==2.27.3" in cure and "+cpu" not in cure
