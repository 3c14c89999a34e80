"""`fleet`, the login node and the documented scripts, on a real Slurm.

n1 and n2 are healthy, n3 has 7 of its 8 GPUs, and n4's driver hangs.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from gpufix import hostlist
from support.slurm import Cluster

DOCS = Path(__file__).parents[1] / "docs/slurm"
pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module")
def running(nvml_folder):
    folder = Path(tempfile.mkdtemp(prefix="slurm"))  # A socket's path must be short.
    started = Cluster(folder, nvml_folder)
    started.login.script("gpufix", f'exec {sys.executable} -m gpufix "$@"')
    yield started
    started.stop()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def cluster(running):
    running.wait_for()
    yield running
    running.script("prolog", "exit 0")
    running.shell(
        "scancel --user=root; for n in 1 2 3 4; do scontrol update Node=n$n State=RESUME; done"
    )


def states(result):
    return {
        hostlist.compress(group["hosts"]): [group["state"], *(f["id"] for f in group["findings"])]
        for group in result.json["groups"]
    }


def documented(cluster, name):
    """The script as it stands in docs/, calling a gpufix that has each node's own driver."""
    body = f'. {cluster.folder}/$SLURMD_NODENAME.sh; exec {sys.executable} -m gpufix "$@"'
    text = (DOCS / name).read_text().replace("gpu*)", "n*)")
    return text.replace("/opt/gpufix/bin/gpufix", os.fspath(cluster.script("gpufix", body)))


def test_fleet_names_the_two_bad_nodes_and_drains_none(cluster):
    result = cluster.shell("gpufix fleet --slurm --partition gpu --json")
    assert (result.code, result.json["exclude"]) == (1, "n[3-4]")
    assert list(states(result).items()) == [
        ("n3", ["fault", "gpu-count"]),
        ("n4", ["fault", "driver-stuck"]),
        ("n[1-2]", ["healthy"]),
    ]
    exclude = re.search(r"--exclude=\S+", cluster.shell("gpufix fleet --slurm").out)[0]
    ran = cluster.shell(f"srun '{exclude}' --nodes=2 printenv SLURMD_NODENAME")
    assert sorted(ran.out.split()) == ["n1", "n2"]
    cluster.wait_for()


def test_down_busy_and_unknown_nodes_are_unchecked(cluster):
    cluster.shell("scontrol update NodeName=n3 State=DOWN Reason=test")
    cluster.shell("sbatch -w n2 --gres=gpu:1 -o /dev/null --wrap 'sleep 300'")
    cluster.shell("sbatch -w n4 --exclusive -o /dev/null --wrap 'sleep 300'")
    cluster.wait_for(n2="mixed", n3="down", n4="allocated")
    result = cluster.shell("gpufix fleet --slurm -w 'n[1-5]' --json")
    unchecked = ["unchecked", "unchecked"]
    expected = {"n1": ["healthy"], "n[2,4]": unchecked, "n3": unchecked, "n5": unchecked}
    assert (result.code, states(result)) == (3, expected)


def test_node_that_never_reports_holds_up_nothing_and_leaves_no_job(cluster):
    stall = cluster.script("stall", '[ "$SLURMD_NODENAME" = n1 ] || sleep 300')
    result = cluster.shell(
        f"gpufix fleet --slurm -w n1,n2 --timeout 2 --srun=--task-prolog={stall}"
    )
    assert (result.code, "n2: no report in 12 s" in result.out) == (3, True)
    assert "healthy:   n1" in result.out
    cluster.wait_for()


def test_full_verify_runs_on_the_users_environment(cluster, env):
    env.add("torch", "2.8.0+cpu", "cpu")
    result = cluster.shell(f"gpufix fleet --slurm -w n1 --full --python '{env.python}' --json")
    assert (result.code, states(result)["n1"][:2]) == (1, ["fault", "cpu-build"])


def test_documented_preflight_reads_sruns_broken_lines(cluster):
    script = cluster.script(
        "job", (DOCS / "preflight.sh").read_text().replace("python train.py", "echo trained")
    )
    bad = cluster.shell(f"salloc -N2 -w n2,n3 --gres=gpu:8 {script}")
    assert (bad.code, "--exclude=n3\n" in bad.out, "trained" in bad.out) == (1, True, False)
    good = cluster.shell(f"salloc -N2 -w n1,n2 --gres=gpu:8 {script}")
    assert (good.code, "healthy:   n[1-2]" in good.out, "trained" in good.out) == (0, True, True)


def test_documented_prolog_drains_the_two_and_no_other(cluster):
    cluster.script("prolog", documented(cluster, "prolog.sh"))
    for node in ("n1", "n2", "n3", "n4"):
        cluster.shell(f"timeout 30 srun -w {node} --gres=gpu:1 true")
    cluster.wait_for(n3="drained", n4="drained")


def test_documented_health_check_drains_with_a_reason(cluster):
    script = cluster.script("health", documented(cluster, "healthcheck.sh"))
    for node in ("n1", "n2", "n3", "n4"):
        cluster.shell(f"env -i SLURM_CONF=$SLURM_CONF SLURMD_NODENAME={node} {script}")
    cluster.wait_for(n3="drained", n4="drained")
    assert "gpu-count: 7 of 8 GP" in cluster.shell("sinfo -R").out


def test_login_node_prints_the_line_that_describes_the_real_nodes(cluster):
    for command in ("resolve torch", "lock torch", "fix torch --dry-run"):
        result = cluster.shell(f"gpufix {command}")
        assert (result.code, "+cpu" in result.out + result.err) == (3, False)
    bare = cluster.shell("gpufix resolve")
    assert bare.out == "(exit 3)\n"
    assert cluster.shell(re.search(r"srun .*", bare.err)[0]).code == 0
    assert "+cu126" in cluster.shell("gpufix resolve torch --machine nodes.json").out
    cluster.shell("gpufix fleet --slurm -w n1,n2 --json > nodes.json")
    assert "+cu126" in cluster.shell("gpufix resolve torch --machine nodes.json").out
    assert "+cpu" in cluster.shell("gpufix resolve torch --cpu").out


def test_ranges_mean_to_slurm_what_they_mean_to_us(cluster):
    hosts = ["n9", "n10", "n08", "n09", "n099", "n100", "r1n2", "r1n3", "gpu-a", "x.7"]
    ours = hostlist.compress(hosts)
    assert sorted(cluster.shell(f"scontrol show hostnames '{ours}'").out.split()) == sorted(hosts)
    theirs = cluster.shell(f"scontrol show hostlist {','.join(hosts)}").out.strip()
    assert sorted(hostlist.expand(theirs)) == sorted(hosts)
