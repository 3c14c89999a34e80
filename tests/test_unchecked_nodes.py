"""A line that is no report and no known noise stands for a node that was not checked."""

from pathlib import Path

import pytest

import gpufix
from gpufix import hostlist
from gpufix.cluster.survey import fleet_of_reports
from support.reports import report

TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "/opt/bin/gpufix", line 5, in <module>',
    "    from gpufix.cli import main",
    "ModuleNotFoundError: No module named 'gpufix'",
]
FAILURES = [
    "gpufix: 未找到命令",
    "bash: gpufix : commande introuvable",
    "bash: uvx: command not found",
    "Illegal instruction",
    "Speicherzugriffsfehler",
    "Fehler: kein Platz",
    "E1102: the disk is full",
    "libc.so.6: version `GLIBC_2.38' not found",
    "urllib3.exceptions.HTTPError: no",
    "\n".join(TRACEBACK),
]


def states_in(*lines):
    groups = fleet_of_reports([("all.txt", "\n".join(lines))], None)
    return {hostlist.compress(group.hosts): group.state for group in groups}


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("failure", FAILURES)
def test_unknown_words_are_one_nameless_node(failure, place):
    lines = [report("n1"), report("n3")]
    lines.insert(place, failure)
    assert states_in(*lines) == {"(all.txt #3)": "unchecked", "n[1,3]": "healthy"}


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize(("good", "bad"), [("n1", "n2"), ("alpha", "beta")])
def test_unknown_words_under_a_label_are_that_nodes(failure, good, bad):
    lines = [f"{bad}: {line}" for line in failure.splitlines()]
    assert states_in(*lines, f"{good}: {report(good)}") == {bad: "unchecked", good: "healthy"}


def test_words_of_a_node_that_answered_are_no_other_node():
    assert states_in("n1: quota: 93%", f"n1: {report('n1')}", "n1: bye") == {"n1": "healthy"}
    advice = (
        "[WARNING]: Platform linux on host n1 is using\nthat Python. See x for more\ninformation."
    )
    lines = [advice, "n1 | CHANGED | rc=0 >>", "Hello", report("ip-1"), "Note: bye"]
    assert states_in(*lines) == {"n1": "healthy"}


def test_same_failure_twice_is_two_nodes():
    (unchecked, _) = fleet_of_reports([("f", "\n".join([*TRACEBACK * 2, report("n1")]))], None)
    assert len(unchecked.hosts) == 2


def test_exception_is_in_no_exclude_list(host):
    Path("all.txt").write_text("\n".join([report("n1"), *TRACEBACK]))
    result = host.run("fleet", "all.txt")
    assert result.code == 3
    assert TRACEBACK[-1] in result.out and "--exclude" not in result.out


def test_machine_of_reports_tells_of_the_unchecked_node():
    Path("all.txt").write_text(f"{report('n1')}\n{FAILURES[0]}\n", "utf-8")
    (finding,) = gpufix.detect(machine_files="all.txt").findings
    assert (finding.id, finding.evidence) == (
        "unchecked",
        (f"(all.txt #2): no report: {FAILURES[0]}",),
    )
