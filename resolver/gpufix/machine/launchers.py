"""What ssh, srun, pdsh, clush, pssh and ansible say about a node, beside the node's own output."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass

from gpufix import hostlist

_HOSTS = r"(?P<hosts>[\w.,\[\]-]+)"
_HOST = r"(?:[\w.-]{1,64}@)?(?P<hosts>[\w.-]{1,253})"
#: Each of these says that the nodes which it names may have given no report.
_COMPLAINTS = [
    rf"(?:srun: error|clush): {_HOSTS}(?: \(\d+\))?: "
    r"(?P<why>(?:tasks? |\w+ exited|exited|command timeout|connect|\w+ failed).*)",
    rf"pdsh@[\w.-]+: {_HOSTS}: (?P<why>.*)",
    rf"(?:srun|slurmstepd): .*?(?P<why>Node failure|failed) on (?:node )?{_HOSTS}",
    rf"(?P<why>ssh: (?:connect to host|Could not resolve hostname) {_HOST}.*)",
    rf"(?P<why>{_HOST}: Permission denied \(.*)",
    rf"(?P<why>Connection (?:closed|reset) by (?:authenticating user \S+ )?{_HOST} port.*)",
    rf"(?P<why>Connection to {_HOST} (?:closed by remote host|port \d+ timed out).*)",
    rf"(?P<why>Timeout, server {_HOST} not responding.*)",
    rf"fatal: \[{_HOST}\]: (?P<why>(?:UNREACHABLE|FAILED)!.*)",
]
#: Each of these stands above one node's output. `code` is its exit status, where that is not 0.
_HEADINGS = [
    rf"{_HOST} \| (?P<why>(?:CHANGED|SUCCESS|FAILED) \| rc=(?P<code>-?\d+))"
    r"(?: >>| \| \(stdout\) (?P<output>.*))?",
    rf"{_HOST} \| (?P<why>(?P<code>UNREACHABLE|FAILED)!.*)",
    rf"\[\d+\] [\d:]+ (?P<why>\[SUCCESS\]) {_HOST}",
    rf"\[\d+\] [\d:]+ \[FAILURE\] {_HOST}(?::\d+)? ?"
    r"(?P<why>(?:Exited with error code )?(?P<code>.*))",
]
_COMPLAINT_PATTERNS = [re.compile(pattern) for pattern in _COMPLAINTS]
_HEADING_PATTERNS = [re.compile(pattern) for pattern in _HEADINGS]
#: What a login or a launcher prints when all is well. Any other line may be a node's failure.
_NOISE = re.compile(
    r"""Warning:[ ]Permanently[ ]added[ ] | Last[ ]login:[ ] | Pseudo-terminal[ ]will[ ]not[ ]
    | (?:Shared[ ]c|C)onnection[ ]to[ ]\S+[ ]closed\.$
    | Warning:[ ](?:No[ ]xauth|untrusted[ ]X11) | X11[ ]forwarding[ ]request[ ]failed
    | Welcome\b | Authorized[ ]use | [-=*\#_~+ ]+$                 # a greeting
    | \S*sh:[ ](?:line[ ]\d+:[ ])?(?:warning:[ ]setlocale|module:[ ]command[ ]not[ ]found$)
    | Lmod:[ ]load | Loading[ ]\S+$ | Loading[ ]requirement:       # a shell's start-up files
    | (?:srun|salloc):[ ](?:job[ ]\d+[ ](?:queued|has[ ]been[ ]allocated)|Terminating[ ]StepId)
    | salloc:[ ](?:Pending|Granted|Relinquishing|Waiting[ ]for|Nodes[ ]\S+[ ]are[ ]ready)
    | non-zero[ ]return[ ]code$""",
    re.VERBOSE,
)
#: ansible's advice on a host's Python, which it folds over several lines.
ANSIBLE_ADVICE = re.compile(
    r"\[WARNING\]: (?:Platform|Host) [^{]{1,500}?\sfor\s+more\s+information\."
)
#: Programs and exceptions put their own name where a node's would be.
_NO_NODE = re.compile(
    r"srun|slurmstepd|clush|salloc|[Ww]arning|[Ee]rror|Stderr|sudo|env|gpufix|python[\d.]*"
    r"|-?(?:s|ba|da|z|k|t?c|fi)?sh|\w+_(?:identification|loop)"
    r"|.*(?:Error|Exception|Warning|Interrupt|Exit)|.*\.(?:so[.\d]*|py)|.+\.[A-Z][a-z]+[A-Z]\w*"
)


@dataclass(frozen=True)
class Remark:
    """A launcher's line about some nodes."""

    hosts: list[str]
    why: str
    #: Whether the lines below it are that node's; and whether they may hold a report.
    is_heading: bool = False
    may_report: bool = False
    #: The node's output, where it is on the same line.
    output: str = ""


def remark_in(line: str) -> Remark | None:
    """The remark that `line` is, if it is one."""
    for pattern in _HEADING_PATTERNS:
        if found := pattern.match(line):
            parts = found.groupdict()
            may_report = parts.get("code", "0") in ("0", "1", "3")
            output = parts.get("output") or ""
            return Remark([found["hosts"]], found["why"], True, may_report, output)
    for pattern in _COMPLAINT_PATTERNS:
        if found := pattern.match(line):
            return Remark(expanded(found["hosts"]), found["why"])
    return None


def is_noise(line: str) -> bool:
    """Whether `line` is known to say nothing of a node's check."""
    return bool(_NOISE.match(line))


def may_be_node(label: str) -> bool:
    """Whether the word before a line's colon can be a node's name."""
    return not _NO_NODE.fullmatch(label)


def expanded(hosts: str) -> list[str]:
    """The names in a list such as n[1-4]; none if it is no such list."""
    with contextlib.suppress(ValueError):
        return hostlist.expand(hosts)
    return []
