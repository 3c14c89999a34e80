import pytest

from support.verifying import A100, alarms, passes, the_failure, verify, with_gpus


def test_cpu_paddle(host, real):
    result = verify(host, real("cpu-paddle"))
    assert (result.code, alarms(result)) == (0, [])
    assert "matmul, convolution and eigenvalues correctly on cpu, and trains" in passes(result)
    assert "run_check() ran on 1 CPU" in passes(result)
    assert "paddlepaddle-gpu==3.3.1" in the_failure(
        verify(with_gpus(host, A100), real("cpu-paddle")), "cpu-build"
    )


def test_zeros_are_caught_though_run_check_passes(host, copy_of):
    paddle = copy_of("cpu-paddle")
    (paddle.site / "sitecustomize.py").write_text(
        "import paddle; conv = paddle.nn.functional.conv2d\n"
        "paddle.nn.functional.conv2d = lambda *a: conv(*a) * 0"
    )
    said = host.run("-c", "import paddle; paddle.utils.run_check()", program=[paddle.python])
    assert "installed successfully" in said.out
    assert "gave only zeros" in the_failure(verify(host, paddle), "wrong-result")


def test_paddle_without_its_lapack(host, copy_of):
    paddle = copy_of("cpu-paddle")
    (paddle.site / "paddle/libs/liblapack.so.3").unlink()
    assert "liblapack.so.3 is gone" in the_failure(verify(host, paddle), "package-broken")


def test_gpu_paddle_with_no_gpu(host, real):
    the_failure(verify(host, real("gpu-paddle")), "no-devices")
    assert alarms(verify(host, real("gpu-paddle"), "--cpu")) == []


@pytest.fixture
def with_libraries(host, real):
    host.env["LD_LIBRARY_PATH"] += f":{real('cuda-libraries').folder / 'lib'}"
    return host


def test_gpu_paddle_with_the_libraries_that_gpufix_prescribes(with_libraries, real):
    host, paddle = with_gpus(with_libraries, A100), real("gpu-paddle")
    assert alarms(verify(host, paddle, "--quick")) == []
    # Paddle never sees the simulated GPU, and run_check() reports success on the CPU.
    result = verify(host, paddle)
    assert "sees no GPU" in the_failure(result, "no-devices")
    assert "run_check" not in passes(result)
    told = the_failure(
        verify(with_gpus(host, ("H100", "9.0")), paddle, "--quick"), "arch-unsupported"
    )
    assert "sm_61 sm_70 sm_75 sm_80 sm_86, read from its binaries" in told


def test_fix_takes_cpu_paddle_to_the_gpu_build_and_undoes_a_clash(online, with_libraries, copy_of):
    host, paddle = with_gpus(online, A100), copy_of("cpu-paddle-2")

    def fix():
        result = host.run("fix", "--yes", "--json", "--python", paddle.python)
        assert result.json["packages"] == [
            {"name": "paddlepaddle-gpu", "release": "2.6.2", "variant": "cu118", "version": "2.6.2"}
        ], result.err
        assert "correctly on cpu" in passes(result)
        assert verify(host, paddle, "--quick").code == 0
        return result

    the_failure(verify(host, paddle), "cpu-build")
    assert "pip paddlepaddle==2.6.2 && rm" in fix().json["undo"][-1]
    paddle.pip("install", "paddlepaddle==2.6.2")
    paddle.pip("check")
    assert "paddlepaddle 2.6.2 has overwritten" in the_failure(
        verify(host, paddle), "package-clash"
    )
    paddle.pip("uninstall", "-y", "paddlepaddle")
    assert "files are not in place" in the_failure(verify(host, paddle), "package-clash")
    fix()


def test_torch_and_paddle_are_imported_together_in_each_order(host, real, copy_of):
    both = copy_of("cpu-paddle")
    (both.site / "torch.pth").write_text(str(real("cpu-torch").site))
    result = verify(host, both)
    # No installer has matched one framework's requirements to the other's.
    assert (result.code, set(alarms(result)) - {"dependency-conflict"}) == (0, set()), result.out
    assert "together" in result.findings("pass")
    start = both.site / "paddle/__init__.py"
    text = start.read_text()
    start.unlink()
    start.write_text(
        f"{text}\nimport sys\nif 'torch' in sys.modules: raise ImportError('already registered')"
    )
    told = the_failure(verify(host, both), "package-clash")
    assert "after `import torch`" in told
    assert "import paddle first, which works" in told
