"""However long a paste or a log is, none of its GPUs is dropped unsaid."""

from pathlib import Path

import pytest

import gpufix
from gpufix.cluster.survey import fleet_of_reports
from support.reports import report

FIRST, LAST = "GPU 0: NVIDIA H100 (UUID: GPU-0)\n", "GPU 99: Tesla V100 (UUID: GPU-1)\n"
BOTH = {"9.0", "7.0"}
STEP = "step 12 of the training, and all goes as it should go\n"


def kinds(machine):
    return {gpu.compute_capability for gpu in machine.gpus}


def pasted(text):
    Path("paste").write_text(text)
    return gpufix.detect(machine_files="paste")


@pytest.mark.parametrize("blank", ["\n", " \r\n", " "])
def test_blank_stretch_hides_nothing(blank):
    gap = blank * (2 << 20) + "\n"
    assert kinds(pasted(FIRST + gap + LAST)) == BOTH
    (group,) = fleet_of_reports([("f", report("n1") + "\n" + gap + report("n2"))], None)
    assert group.hosts == ("n1", "n2")


def test_paste_past_the_limit_is_refused():
    with pytest.raises(gpufix.InputError, match="limit of 1 MiB for a paste"):
        pasted(FIRST + STEP * 30_000 + LAST)
    many = "".join(f"GPU {number}: NVIDIA X{number} (UUID: x)\n" for number in range(300))
    with pytest.raises(gpufix.InputError, match="limit of 256 kinds"):
        pasted(many)
    assert gpufix.explain(many).machine is None


def test_last_of_very_many_gpus_counts():
    listed = "".join(FIRST.replace("GPU 0", f"GPU {number}") for number in range(80))
    assert kinds(pasted(listed + LAST)) == BOTH
    assert kinds(pasted("name\n" + "NVIDIA H100\n" * 2500 + "Tesla V100\n")) == BOTH


@pytest.mark.slow
@pytest.mark.parametrize("gap", [(1 << 20) - 50, 3 << 20])
def test_explain_reads_a_listing_far_into_a_log(gap):
    steps = (STEP * 60_000)[:gap]
    assert kinds(gpufix.explain(f"{FIRST}{steps}\n{LAST}{STEP}").machine) == BOTH


@pytest.mark.slow
def test_explain_says_when_listings_are_too_many():
    (note,) = gpufix.explain((FIRST + STEP * 20) * 3000).notes
    assert note.id == "assumed"
