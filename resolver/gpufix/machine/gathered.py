"""What each node said, in the output that srun, pdsh, clush, pssh or ansible has gathered."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from gpufix.errors import InputError
from gpufix.files import MAX_BYTES
from gpufix.hostlist import MAX_HOSTS
from gpufix.machine.launchers import (
    ANSIBLE_ADVICE,
    Remark,
    expanded,
    is_noise,
    may_be_node,
    remark_in,
)
from gpufix.redaction import redacted

#: `n1: text`; `n1<tab>text` from GNU parallel; and `[1,0]<stdout>:text` from mpirun.
_LABELLED = re.compile(r" *(?:([\w.-]{1,253})(?::|\t)|\[\d+,(\d+)\]<std\w+>:) ?(.*)")
_BLOCK = re.compile(
    r"^-{15}\n(\S+)(?: \(\d+\))?\n-{15}\n((?:(?!-{15}|clush: ).*\n?)*)", re.MULTILINE
)
#: What a node says, whatever its name.
_UNDER_A_LABEL = re.compile(r"(ssh|\S*sh): ")
_VERDICT = re.compile(r"node-ok|(gpu|driver)-[\w-]+: ")
#: What ansible puts straight after the report of a node that has a fault.
_ANSIBLE_SUFFIX = re.compile(r"(?<=\})(\\n)?( ?\(stderr\) .*|non-zero return code)?$")
_GARBLED = "its report is garbled or cut off"
_MAX_REPORT = 1 << 20
#: How often a report's pieces are parsed in vain before it counts as garbled.
_MAX_TRIES = 64


@dataclass(frozen=True)
class NodeReport:
    """One node's report, or the lack of one."""

    #: None if nothing names the node.
    host: str | None
    #: None if it gave no report; `why` then says what came instead.
    report: dict[str, Any] | None
    why: str = ""


@dataclass
class _Pieces:
    """The start of a report. srun breaks a long line into several."""

    texts: list[str] = field(default_factory=list)
    size: int = 0
    tries: int = 0

    @property
    def text(self) -> str:
        return "".join(self.texts)

    def add(self, piece: str) -> dict[str, Any] | None:
        """Add a piece, and return the report if that completes it."""
        self.texts.append(piece)
        self.size += len(piece)
        if not piece.rstrip().endswith("}"):
            return None
        self.tries += 1
        return _parsed(self.text)


def _parsed(text: str) -> dict[str, Any] | None:
    if len(text) <= MAX_BYTES and text.rstrip().endswith("}"):
        with contextlib.suppress(ValueError, RecursionError):
            document: dict[str, Any] = json.loads(text)
            return document
    return None


def _host(label: str | None, own: object) -> str | None:
    """pdsh's label is the name that the operator uses. srun's is a task's number."""
    if label and not label.replace(".", "").isdigit():
        return label
    return own if isinstance(own, str) and own else None


def _said(label: str | None, report: dict[str, Any]) -> NodeReport:
    machine = report.get("machine")
    host = _host(label, machine.get("host") if isinstance(machine, dict) else None)
    return NodeReport(host or (label and f"task {label}"), report)


def _garbled(label: str | None, text: str) -> NodeReport:
    named = re.search(r'"host": ?"([\w.-]+)"', text)
    return NodeReport(
        _host(label, named and named[1]) or (label and f"task {label}"), None, _GARBLED
    )


def read_gathered(text: str) -> Iterator[NodeReport]:
    """Each node's report. A node that left any other trace gets one with no `report`."""
    whole = None
    # One report, over however many lines; or a list of them, as from `jq -s`.
    if len(text) < MAX_BYTES and re.match(r"\s*(\[\s*)?\{", text):
        whole = _parsed(f'{{"all": [{text}]}}')
    if whole is None:
        text = ANSIBLE_ADVICE.sub("", re.sub(r"\n\s*\n", "\n", text))
        yield from _LineReader().read(_BLOCK.sub(_labelled, text) if "-" * 15 in text else text)
        return
    reports = whole["all"][0] if isinstance(whole["all"][0], list) else whole["all"]
    _check_count(len(reports))
    for report in reports:
        yield _said(None, report) if isinstance(report, dict) else _garbled(None, "")


def _check_count(count: int) -> None:
    if count > MAX_HOSTS:
        raise InputError(f"there are more reports than the limit of {MAX_HOSTS}")


def _labelled(block: re.Match[str]) -> str:
    """clush's -b puts the hosts above their output."""
    hosts, lines = expanded(block[1]), block[2].strip().splitlines()
    if len(hosts) > 1:  # A report names its host, so what several share is no report.
        lines = [redacted(line)[:200] for line in lines[-1:]]
    return "".join(f"{host}: {line}\n" for host in hosts for line in lines)


class _LineReader:
    """Follows the lines of many nodes, which may be labelled, broken up and mixed.

    A line that is neither a report nor known noise stands for a node that gave no report, unless
    its label or its heading shows that it came from one that did.
    """

    def __init__(self) -> None:
        self.pieces: dict[str | None, _Pieces] = {}
        self.garbled: list[tuple[str | None, str]] = []
        #: The labels and the hosts of the reports; and the labels alone.
        self.answered: set[str | None] = set()
        self.labels: set[str | None] = set()
        #: Label -> its last words; and host -> what was said under its heading, or of it.
        self.words: dict[str, str] = {}
        self.complaints: dict[str, str] = {}
        #: The last line of each run of lines that name no node, and the first of the open run.
        self.nameless: list[str] = []
        self.run_start: str | None = None
        self.nodes_of_tasks: dict[str | None, str] = {}
        #: The heading that the coming lines stand under.
        self.heading: Remark | None = None

    def read(self, text: str) -> Iterator[NodeReport]:
        count = 0
        for line in re.finditer(r".+", text):
            if said := self._line(line[0]):
                count += 1
                yield said
            _check_count(count + len(self.garbled) + len(self.nameless) + len(self.words))
        self.garbled += [(label, pieces.text) for label, pieces in self.pieces.items()]
        for label, rest in self.garbled:
            yield (said := _garbled(self.nodes_of_tasks.get(label, label), rest))
            self.answered.update((label, said.host))
        yield from self._silent()

    def _line(self, line: str) -> NodeReport | None:
        found = _LABELLED.fullmatch(line)
        label, rest = (found[1] or found[2], found[3]) if found else (None, line.strip())
        if rest.startswith('{"format"'):
            return self._report(label, rest)
        if label is not None and label in self.pieces:
            return self._piece(label, rest)
        if label and not may_be_node(label):
            label, rest = None, line.strip().removeprefix("Stderr: ")
        if remark := remark_in((line if label else rest)[:_MAX_REPORT]):
            self._remark(remark, line)
            return self._line(remark.output) if remark.output else None
        is_tool = found is not None and label is None
        if self.heading:
            self._under_heading(self.heading, line.strip().removeprefix("Stderr: "))
        elif rest.startswith("{") or (label in self.pieces and not is_tool):
            return self._piece(label, rest)
        elif rest.strip():
            self._other(label, rest.strip(), line.strip())
        return None

    def _report(self, label: str | None, text: str) -> NodeReport | None:
        """A line that starts a report."""
        self.run_start = None
        if label is None and self.heading:
            text = _ANSIBLE_SUFFIX.sub("", text, count=1)
        if label is None and self.heading and self.heading.may_report:
            label = self.heading.hosts[0]
            # What follows is still this node's, but a second report would be another's.
            self.heading = replace(self.heading, may_report=False)
        else:
            self.heading = None
        if label in self.pieces:
            self.garbled.append((label, self.pieces.pop(label).text))
        return self._piece(label, text)

    def _remark(self, remark: Remark, line: str) -> None:
        self.run_start = None
        if remark.is_heading:
            self.heading = remark
        elif self.heading and line.startswith("Stderr: "):  # It may call the node by its address.
            self._under_heading(self.heading, remark.why)
            return
        task = re.search(r"task (\d+):", line)
        for host in remark.hosts:
            self.complaints.setdefault(host, remark.why)
            if task:
                self.nodes_of_tasks[task[1]] = host

    def _under_heading(self, heading: Remark, text: str) -> None:
        """Keep a node's last words. Where ansible gives them as JSON, they are its `msg`."""
        is_message = text.startswith('"msg"') or not heading.why.endswith("{")
        if text and is_message and not is_noise(text):
            self.complaints[heading.hosts[0]] = text.removeprefix('"msg": ').strip('",')

    def _piece(self, label: str | None, piece: str) -> NodeReport | None:
        pieces = self.pieces.pop(label, None) or _Pieces()
        if (report := pieces.add(piece)) is not None:
            said = _said(label, report)
            self.answered.update((label, said.host))
            self.labels.add(label)
            return said
        if pieces.size < _MAX_REPORT and pieces.tries < _MAX_TRIES:
            self.pieces[label] = pieces
        else:
            self.garbled.append((label, pieces.text[:_MAX_REPORT]))
        return None

    def _other(self, label: str | None, rest: str, line: str) -> None:
        """A line that is no part of a report."""
        if is_noise(line):
            return
        if label:
            self.words[label] = rest
        elif '"findings"' in rest:
            self.garbled.append((None, rest))
        elif self.run_start in (None, line):  # The same words again are another node's.
            self.run_start = line
            self.nameless.append(line)
        else:
            self.nameless[-1] = line

    def _silent(self) -> Iterator[NodeReport]:
        """The nodes that gave no report. A task's own words say more than its launcher's."""
        stems = {_stem(host) for host in (*self.answered, *self.complaints) if host}
        has_names = any(_host(label, None) for label in self.labels)
        own = []
        for label, words in self.words.items():
            if label in self.answered:
                continue
            if _names_node(label, words, stems, has_names):
                host = self.nodes_of_tasks.get(label) or _host(label, None) or f"task {label}"
                own.append((host, words))
            else:
                self.nameless.append(f"{label}: {words}")
        for host, words in (*own, *self.complaints.items()):
            if host not in self.answered:
                self.answered.add(host)
                yield _no_report(host, words)
        yield from (_no_report(None, words) for words in self.nameless)


def _stem(host: str) -> str:
    """What a cluster's names have in common: gpu-12.example -> gpu-."""
    return re.sub(r"\d", "", host.partition(".")[0])


def _names_node(label: str, words: str, stems: set[str], has_names: bool) -> bool:
    """Whether a label is a node's, and not the first word of a message, as in 'Note: ...'.

    `stems` are those of the known nodes, and `has_names` says that the launcher labels by name.
    """
    if _UNDER_A_LABEL.match(words) or _stem(label) in stems or not _stem(label):
        return True
    if re.search(r"\d", label):
        return has_names or not stems
    return has_names and label.islower()


def _no_report(host: str | None, words: str) -> NodeReport:
    hint = "; gather with --json" if _VERDICT.match(words) else ""
    return NodeReport(host, None, f"no report: {redacted(words)[:200]}{hint}")
