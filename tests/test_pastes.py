"""Pasted nvidia-smi and collect_env output, for `--machine` and for `explain`."""

import json
import random
import textwrap
from pathlib import Path

import pytest

import gpufix
from gpufix.catalog import bundled
from gpufix.machine.pastes import read_paste
from support.machines import chosen, refusal, words_of


def table(*names, head="550.54.14      Driver Version: 550.54.14      CUDA Version: 12.4"):
    rule = f"+{'-' * 41}+{'-' * 24}+{'-' * 22}+"
    lines = [rule, f"| NVIDIA-SMI {head:<76} |", rule]
    for index, name in enumerate(names):
        lines.append(
            f"|   {index}  {name:<30} Off |   00000000:{index + 1:02X}:00.0 Off |{'0 ':>22}|"
        )
        lines += [
            f"| N/A   31C    P0   ERR! /  400W {'':8} |  4MiB /  81920MiB      |{'0% ':>22}|",
            rule,
        ]
    return "\n".join(lines) + "\n"


def collect_env(torch="2.5.1+cu121", gpus=("NVIDIA A100-SXM4-40GB",) * 2, more="", available=True):
    cuda = {"cpu": "None", "cu121": "12.1", "cu130": "13.0"}[torch.partition("+")[2]]
    listed = "".join(f"\nGPU {index}: {name}" for index, name in enumerate(gpus)) or "No CUDA"
    return (
        f"PyTorch version: {torch}\nCUDA used to build PyTorch: {cuda}\n\n"
        "OS: Rocky Linux 9.3 (x86_64)\nLibc version: glibc-2.34\n\n"
        "Python version: 3.11.9 (main) [GCC 11.2.0] (64-bit runtime)\n"
        f"Is CUDA available: {available}\nCUDA runtime version: 11.5.119\n"
        f"GPU models and configuration: {listed}\n\n"
        f"Nvidia driver version: {'535.104.05' if gpus else 'No CUDA'}\ncuDNN version: None\n\n"
        + "".join(f"[pip3] {line}\n" for line in more.split())
    )


def folded(text, width):
    lines = text.splitlines()
    return "".join(f"{s[i : i + width]}\n" for s in lines for i in range(0, len(s) or 1, width))


DRESSES = {
    "plain": str,
    "indented": lambda text: textwrap.indent(text, "    "),
    "quoted": lambda text: textwrap.indent(text, "> ", lambda line: True),
    "fenced": lambda text: f"Here it is:\n```\n{text}```\nThanks!\n",
    "folded": lambda text: folded(text, 60),
    "folded, quoted": lambda text: textwrap.indent(folded(text, 47), "> ", lambda line: True),
    "filled": lambda text: "".join(textwrap.fill(s, 50) + "\n" for s in text.splitlines()),
    "no-break": lambda text: text.replace("  ", "\u00a0 "),
}


def read(text, **options):
    Path("paste.txt").write_text(text, "utf-8")
    return gpufix.detect(machine_files="paste.txt", **options)


def facts(machine):
    driver = None if machine.driver_assumed else machine.driver
    gpus = [gpu.compute_capability for gpu in machine.gpus]
    faults = [finding.id for finding in machine.findings if finding.failed]
    return driver, gpus, machine.platform, machine.python, machine.glibc, faults


@pytest.mark.parametrize("dress", DRESSES)
def test_shared_pastes(shared, dress):
    folder = shared / "cases/machines"
    for row in map(json.loads, (folder / "expected.jsonl").read_text().splitlines()):
        text = (folder / row["file"]).read_text()
        clean, machine = read(text), read(DRESSES[dress](text))
        assert facts(machine) == facts(clean), row["file"]
        assert [gpu.name for gpu in clean.gpus] == row["names"]
        unnamed = "not-covered" if row["gpu_count"] is None and not row["driver"] else None
        assert facts(clean)[0] == row["driver"]
        assert [*facts(clean)[-1], None][0] == (row["problem"] or unnamed)
        assert row["cuda"] in (None, clean.driver_cuda)
        for key in {"python", "os", "glibc"} & set(row):
            assert getattr(clean, key) == row[key]


PASTES = [
    (table("NVIDIA A100-SXM4-80GB", "Tesla T4") * 2, "550.54.14", ["8.0", "7.5"]),
    (table("Tesla T4") + "|  0  N/A  N/A   33   G  /Xwayland   N/A  |\n", "550.54.14", ["7.5"]),
    (
        table("H100") + table("Tesla V100", head="470.82 Driver Version: 470.82"),
        "470.82",
        ["9.0", "7.0"],
    ),
    ("Tesla V100, 440.64.00\n", "440.64.00", ["7.0"]),
    (collect_env(), "535.104.05", ["8.0", "8.0"]),
    (
        "GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-1)\n  MIG 1g.10gb Device 0: (UUID: MIG-2)\n",
        None,
        ["9.0"],
    ),
    (
        "Driver Version                            : 570.86.16\nGPU 00000000:17:00.0\n"
        "    Product Name                          : NVIDIA RTX A6000\n"
        "    Product Brand : NVIDIA\n",
        "570.86.16",
        ["8.6"],
    ),
    (
        "<nvidia_smi_log>\n<driver_version>570.86.16</driver_version>\n"
        '<gpu id="00000000:17:00.0">\n'
        "        <product_name>NVIDIA GeForce RTX 3090</product_name>\n",
        "570.86.16",
        ["8.6"],
    ),
    ("name, driver_version, compute_cap\nNVIDIA Z9, 590.44.01, 12.0\n", "590.44.01", ["12.0"]),
    ('"Name";"Driver Version"\n"NVIDIA L4";"550.54.14"\n', "550.54.14", ["8.9"]),
    ("NVIDIA L4, 250.00\nNVIDIA L4, 250.00\n", None, ["8.9", "8.9"]),
]


@pytest.mark.parametrize("dress", DRESSES)
def test_each_shape_in_each_dress(dress):
    for text, driver, gpus in PASTES:
        assert facts(read(DRESSES[dress](text)))[:2] == (driver, gpus), text


def test_paste_cut_anywhere_never_gives_another_gpu_or_none():
    hardware = bundled().hardware
    for text, _, gpus in PASTES:
        for end in random.Random(1).sample(range(len(text)), min(len(text), 250)):
            if paste := read_paste(text[:end], hardware):
                machine = paste.machine
                assert {gpu.compute_capability for gpu in machine.gpus} <= {*gpus, None}, text[:end]
                assert machine.has_nvidia or machine.findings[0].failed


def test_platform_and_python_come_from_the_paste():
    machine = read(collect_env())
    assert facts(machine)[2:] == ("linux-x86_64", "3.11", "2.34", [])
    assert machine.findings == ()
    assert read(f"$ python -V\nPython 3.10.12\n{table('Tesla T4')}").python == "3.10"
    assert read(table("NVIDIA GH200 480GB")).platform == "linux-aarch64"
    assert read(table("Tesla T4").replace(" Off |  ", " TCC |  ")).platform == "windows-x86_64"
    assert read(table("Tesla T4", head="555.52.01   Driver Version: 555.99")).wsl


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA GeForce ...", None),
        ("NVIDIA GeForce RTX ...", None),
        ("NVIDIA A10...", None),
        ("NVIDIA RTX 6000...", None),
        ("NVIDIA GeForce RTX 4070 ...", "8.9"),
        ("NVIDIA A100-SXM...", "8.0"),
        ("NVIDIA A100 80G...", "8.0"),
    ],
)
def test_name_that_is_cut_off_counts_only_if_it_can_be_nothing_else(name, capability):
    machine = read(table(name))
    assert machine.gpus[0].compute_capability == capability
    if not capability:
        assert "--gpu" in words_of(refusal("torch", machine))
        named = read(table(name), gpus="1080ti")
        assert (named.driver, bool(chosen(gpufix.resolve("torch", machine=named)))) == (
            "550.54.14",
            True,
        )


def test_broken_is_not_absent():
    assert "0000:02:00.0" in refusal("torch", read(table("Tesla T4", "ERR!"))).summary
    assert refusal("torch", read("No devices were found\n")).id == "no-devices"
    unknown = collect_env(gpus=()).replace("No CUDA", "Could not collect")
    assert refusal("torch", read(unknown)).id == "not-covered"
    assert "driver is broken" in read(collect_env(gpus=())).findings[0].summary
    slices = table("NVIDIA A30").replace("4MiB /  81920MiB", "Insufficient Permissions")
    assert facts(read(slices))[-1] == []


def test_detect_shows_no_driver_that_the_paste_does_not_give(host):
    read("GPU 0: Tesla T4 (UUID: GPU-1)\n")
    assert host.run("detect", "--machine", "paste.txt", "--json").json["machine"]["driver"] is None


@pytest.mark.parametrize(
    ("paste", "expected", "words"),
    [
        (collect_env("2.5.1+cpu"), ["cpu-build"], "resolve torch==2.5.1 --gpu 2x8.0 --driver 535"),
        (collect_env("2.14.1+cu130"), ["driver-too-old"], "torch 2.14.1+cu126 fits"),
        (collect_env(gpus=["Tesla K80"]), ["driver-too-new", "arch-unsupported"], "branch 470"),
        (collect_env(more="torch-scatter==2.1.2+pt24cu121"), ["extension-mismatch"], "+pt25cu121"),
        (collect_env(more="torchvision==0.19.0"), ["extension-mismatch"], "0.20.1"),
        (collect_env("2.2.0+cu121", more="numpy==2.1.0"), ["numpy-abi"], "numpy<2"),
        (
            collect_env("2.2.0+cu121", more="torch_scatter==2.1.2+pt22cu121"),
            ["scatter-device-guard"],
            "2.3",
        ),
        (
            table("Tesla T4") + "paddlepaddle 2.6.2\npaddlepaddle-gpu 2.6.2\n",
            ["package-clash"],
            "fix",
        ),
        (collect_env(available=False), ["visible-devices", "driver-stuck"], "gpufix verify"),
        (collect_env(gpus=(), available=False), ["no-driver", "container-no-gpu"], "gpufix verify"),
        (
            collect_env("2.5.1+cpu") + "Torch is not able to use GPU",
            ["cpu-build"],
            "| Torch is not",
        ),
        (collect_env(more="torchvision==0.20.1 numpy==2.1.0 paddlepaddle==3.0.0"), [], ""),
        (collect_env("2.5.1+cpu", gpus=(), available=False), [], ""),
    ],
)
def test_explain_judges_the_listed_packages(paste, expected, words):
    for dress in ("plain", "quoted", "folded"):
        findings = gpufix.explain(DRESSES[dress](paste)).findings
        assert [finding.id for finding in findings] == expected
        assert words in "".join(map(words_of, findings[:1]))


@pytest.mark.parametrize("listed", ["torch==2.9.0+cu130", "onnxruntime-gpu==1.32.0"])
def test_any_pasted_package_that_outruns_the_driver_fails_with_a_build_that_fits(listed):
    paste = table("Tesla T4", head="535.104.05   Driver Version: 535.104.05   CUDA Version: 12.2")
    (finding,) = gpufix.explain(f"{paste}\n{listed}\n").findings
    assert (finding.id, finding.status) == ("driver-too-old", "fail")
    assert finding.summary.startswith(listed.replace("==", " "))
    assert f"gpufix resolve {listed.partition('==')[0]}" in finding.fix[1]


def test_pasted_package_that_fits_the_driver_is_not_failed_beside_torch():
    older = gpufix.explain(collect_env(more="onnxruntime-gpu==1.22.0"))
    assert not older.findings
    newer = gpufix.explain(collect_env(more="onnxruntime-gpu==1.32.0"))
    assert [finding.id for finding in newer.findings] == ["driver-too-old"]
    assert "pass" not in [note.status for note in newer.notes]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "** Platform: Linux\n** Python version: 3.12.3 (main)\nAMD arch: gfx1100\n"
            "Device: cuda:0 Radeon RX 7900 XTX : native\n",
            ("linux-x86_64", "3.12", None, ["gfx1100"]),
        ),
        (
            "- **OS:** nt\n- **Python Version:** 3.11.9 (tags/v3.11.9)\n## Devices\n"
            "- **Name:** cuda:0 NVIDIA GeForce RTX 4060 Ti : cudaMallocAsync\n",
            ("windows-x86_64", "3.11", None, ["sm_89"]),
        ),
        (
            "sys.platform: win32\nPython: 3.8.1 | x\nGPU 0,1: NVIDIA A100-SXM4-80GB\n"
            "GPU 2: Tesla T4\nCUDA_HOME: None",
            ("windows-x86_64", "3.8", None, ["sm_80", "sm_80", "sm_75"]),
        ),
        (
            "NOTE: device: 0, GPU Compute Capability: 8.6, Driver API Version: 12.2, Runtime API",
            ("", "", "12.2", ["sm_86"]),
        ),
        (
            "==== ROCm System Management Interface ====\nGPU  DID   GFX RAS  VBIOS  BUS\n"
            "0    744c  DISABLED  115-D702BS0-101  0000:03:00.0\n",
            ("linux-x86_64", "", None, ["gfx1100"]),
        ),
    ],
)
def test_programs_own_reports_serve_in_place_of_nvidia_smi(text, expected):
    machine = read_paste(text, bundled().hardware).machine
    archs = [gpu.arch for gpu in machine.gpus]
    assert (machine.platform, machine.python, machine.driver_cuda, archs) == expected
