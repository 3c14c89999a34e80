"""The file that `uv pip compile` writes, as a value; and its words, made fit for quoting."""

from __future__ import annotations

import re

from packaging.utils import canonicalize_name

from gpufix.model.dependencies import Graph

# torch==2.14.0   # via tilelang, vllm
_PIN = re.compile(r"^(\w[\w.-]*)(?:==(\S+)| @ \S+)[^#\n]*(?:# via (.*))?", re.MULTILINE)
_DECORATION = re.compile(r"^[\s\u00d7\u2500-\u25ff]*(error: |cause: |Caused by: )?")


def read_graph(output: str) -> Graph:
    """The graph in an output file that has `--annotation-style=line`."""
    versions, users = {}, {}
    for written, version, via in _PIN.findall(output):
        name = str(canonicalize_name(written))
        if version:
            versions[name] = version
        users[name] = tuple(user for user in via.split(", ") if re.fullmatch(r"\w[\w.-]*", user))
    return Graph(versions, users)


def quotable(log: str) -> list[str]:
    """uv's lines without their decoration. They are shown to the user, and decide nothing."""
    plain = (_DECORATION.sub("", line) for line in log.splitlines())
    return [line for line in plain if line and not line.startswith("warning: ")]
