"""What `uv pip compile` writes, as values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpufix.model.dependencies import Conflict, Edge, Graph
from gpufix.versions import satisfiable

# torch==2.14.0   # via tilelang, vllm
_PIN = re.compile(r"^(\w[\w.-]*)(?:==(\S+)| @ \S+)[^#\n]*(?:# via (.*))?", re.MULTILINE)
# DEBUG Adding transitive dependency for vllm==0.30.0: torch>=2.14.0, <2.14.0+
_LIMIT = re.compile(r"transitive dependency for ([\w.-]+)==(\S+): ([\w.-]+)([<>=][^|\n]*)\n")
_MISSING_EXTRA = re.compile(r"package `([\w.-]+)[^`]*` does not have an extra named `([^`]+)`")
_CLAUSE = r"[<>=!~]=?[\w.+!*-]*[\w*]"
#: A name with any extra, then any range: `jax[cuda13]>=0.7,<0.8`.
_PACKAGE = rf"([\w.-]*\w)(?:\[[^\]]*\])?({_CLAUSE}(?:,{_CLAUSE})*)?"
# app>=2 depends on numpy>=2 and torch<2.15, we can conclude ...
# app==2 depends on one of: torch<2.1 torch>2.1
_EDGE = re.compile(rf"{_PACKAGE} depends? on (?:one of:((?: \S*[<>=]\S*)+)|(\S+(?: and \S+$)?))")
_ABSENT = re.compile(
    rf"{_PACKAGE} (?:was not found in|has no wheels with)"
    rf"|there (?:is|are) no versions? of {_PACKAGE}"
)
_ONLY = re.compile(
    r"only (?:the following versions of \S+ are available:((?: \S*[<>=]\S*)+)|(\S+) is)"
)
_LOG_LINE = re.compile(r"(DEBUG|TRACE|INFO|WARN|warning:) ")


def read_graph(output: str, log: str) -> Graph:
    """The graph of a compile that succeeded, from its output and its verbose log."""
    versions, users = {}, {}
    for written, version, via in _PIN.findall(output):
        name = str(canonicalize_name(written))
        if version:
            versions[name] = version
        users[name] = tuple(user for user in via.split(", ") if re.fullmatch(r"\w[\w.-]*", user))
    missing_extras = frozenset(_MISSING_EXTRA.findall(log))
    limits = tuple(dict.fromkeys(_limits(log, versions)))
    return Graph(versions, users, missing_extras=missing_extras, limits=limits)


def _limits(log: str, versions: Mapping[str, str]) -> Iterator[Edge]:
    """The chosen releases' plain ranges. uv writes `==2.8.0` as `>=2.8.0, <2.8.0+`."""
    for user, release, name, written in _LIMIT.findall(log):
        specifier = _tidied(re.sub(r"^>=(\S+), <\1\+$", r"==\1", written).replace(" ", ""))
        if versions.get(user) == release and re.fullmatch(r"([<>=]=?\d[\d.]*,?)+", specifier):
            yield Edge(user, release, name, specifier)


def error_lines(log: str) -> list[str]:
    """uv's last message, without its log and its decoration."""
    start = re.search(r"^(error:|\s*\u00d7) ", log, re.MULTILINE)
    lines = log[start.start() if start else 0 :].splitlines()
    decoration = r"^[\s\u00d7\u2500-\u25ff]*(error: |cause: |Caused by: )?"
    plain = (re.sub(decoration, "", line) for line in lines if not _LOG_LINE.match(line))
    return [line for line in plain if line]


def failed_build(message: str) -> str | None:
    """The requirement that uv could not read without building it: `docopt==0.6.2`."""
    found = re.search(r"Failed to (?:download and )?build `([^`]+)`", message)
    return found[1] if found else None


def read_conflict(lines: list[str]) -> Conflict:
    """The conflict that the lines of a "No solution found" message describe."""
    explanation = " ".join(line for line in lines[1:] if not line.startswith("hint:"))
    edges, absent = [], []
    for premise in _premises(explanation):
        absent += [found[0] or found[2] for found in _ABSENT.findall(premise)]
        for user, releases, alternatives, required in _EDGE.findall(premise):
            single = re.fullmatch(r"[=>]=([^,*]+)", releases)
            for word in (alternatives or required.replace(" and ", " ")).split():
                found = re.match(_PACKAGE, word)
                if found and _is_specifier(specifier := _tidied(found[2] or "")):
                    edges.append(Edge(user, single[1] if single else None, found[1], specifier))
        if edges and _is_out_of_range(edges[-1], premise):
            absent.append(edges[-1].name)
    return Conflict(explanation, list(dict.fromkeys(edges)), list(dict.fromkeys(absent)))


def _is_out_of_range(edge: Edge, premise: str) -> bool:
    """Whether the premise lists the versions of the edge's package, and the edge allows none."""
    listed = _ONLY.search(premise)
    ranges = re.findall(_PACKAGE, listed[1] or listed[2]) if listed else []
    own = [each for name, each in ranges if name == edge.name and each and _is_specifier(each)]
    if not own or edge.specifier in ("", "<0"):
        return False
    return not any(satisfiable(f"{each},{edge.specifier}") for each in own)


def _premises(explanation: str) -> Iterator[str]:
    """What each step starts from. Its conclusion would pass over the packages in between."""
    unmarked = re.sub(r"\{[^}]*\}", "", explanation)
    for step in re.split(r"(?:Because|And because) ", unmarked):
        premise = step.partition("we can conclude")[0].rstrip(", ")
        yield re.sub(r"we know from \(\d+\) that .*?( and |$)", "", premise)


def _is_specifier(text: str) -> bool:
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return False
    return True


def _tidied(specifier: str) -> str:
    """uv writes `~=2.8.0` as `>=2.8.0,<2.9.dev0`, and `<2.9` means the same."""
    return re.sub(r"(<[\d.]*\d)\.dev0", r"\1", specifier)
