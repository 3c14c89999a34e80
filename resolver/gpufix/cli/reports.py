"""A verification for other readers: JUnit XML, GitHub Actions and bug reports."""

from __future__ import annotations

import contextlib
import getpass
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import gpufix
from gpufix.cli import output
from gpufix.errors import InputError
from gpufix.files import real_destination
from gpufix.model import ExitCode, Verification, exit_code

_SHOWN_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "ZE_AFFINITY_MASK",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "PYTHONPATH",
)
#: Accounts that name nobody, or whose names are words that the report needs.
_NOT_PERSONAL = re.compile(r"root|user|.?.?|.*(torch|paddle|cuda|nvidia|gpu|python|conda|linux).*")


def write_junit(path: Path, result: Verification) -> None:
    """Write a JUnit file, with a suite for the host and a case for each finding."""
    from xml.etree import ElementTree

    suite = ElementTree.Element("testsuite", name=output.plain(result.machine.host or "gpufix"))
    counts = Counter[str]()
    for finding in result.findings:
        summary = output.plain(finding.summary)
        case = ElementTree.SubElement(
            suite, "testcase", classname=f"gpufix.{output.plain(finding.id)}", name=summary
        )
        tag = {"fail": "failure", "skip": "skipped", "warn": "system-out"}.get(finding.status)
        tag = "error" if exit_code([finding]) == ExitCode.UNKNOWN else tag
        if tag:
            counts[tag] += 1
            detail = ElementTree.SubElement(
                case, tag, {} if tag == "system-out" else {"message": summary}
            )
            detail.text = "\n".join(map(output.plain, output.finding_lines([finding])))
    totals = {
        "failures": counts["failure"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    suite.attrib.update({key: str(n) for key, n in {"tests": len(suite), **totals}.items()})
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    real_destination(path)  # It refuses a link that leads out of the working folder.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _fenced(lines: Iterable[str]) -> list[str]:
    lines = [output.plain(line) for line in lines]
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", "".join(lines)))])
    return [f"{fence}text", *lines, fence]


def annotate(result: Verification, *, stderr: bool) -> None:
    """Write annotations and a step summary, under GitHub Actions. It reads either stream."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    for finding in result.findings:
        if level := {"fail": "error", "warn": "warning"}.get(finding.status):
            lines = (finding.summary, *finding.evidence, *(f"fix: {line}" for line in finding.fix))
            message = "%0A".join(output.plain(line).replace("%", "%25") for line in lines)
            title = re.sub("[%:,]", lambda c: f"%{ord(c[0]):02X}", output.plain(finding.id))
            output.write(
                f"::{level} title={title}::{message}", sys.stderr if stderr else sys.stdout
            )
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with contextlib.suppress(OSError), open(summary, "a", encoding="utf-8") as file:
            file.write(
                "\n".join(["### gpufix verify", *_fenced(output.verification_lines(result)), ""])
            )


def bug_report(result: Verification) -> list[str]:
    """One Markdown block to paste into a bug report, with nothing personal in it."""
    lines = [f"gpufix {gpufix.__version__}"]
    lines += [f"{name}={os.environ[name]}" for name in _SHOWN_VARIABLES if name in os.environ]
    lines += output.verification_lines(result, is_whole=True)
    users = [os.environ.get(name, "") for name in ("USER", "USERNAME", "LOGNAME", "SUDO_USER")]
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        users.append(getpass.getuser())
    home = os.path.expanduser("~")
    homes = [home, os.path.realpath(home)]
    return _fenced(anonymous(line, homes, [*users, os.path.basename(home)]) for line in lines)


def anonymous(line: str, homes: Iterable[str], users: Iterable[str]) -> str:
    """The line, without home folders or user names."""
    for home in sorted({home.rstrip("/\\") for home in homes} - {""}, key=len, reverse=True):
        pattern = r"[/\\]+".join(map(re.escape, re.split(r"[/\\]", home)))
        line = re.sub(rf"(?<![\w.-]){pattern}(?![\w.-])", "~", line, flags=re.IGNORECASE)
    line = re.sub(
        r"(?i)(/home/|[/\\]Users[/\\]+)(?:[^/\\:'\"]+(?=[/\\])|[^/\\\s:'\"]+)", r"\1<user>", line
    )
    for user in sorted(set(users) - {""}, key=len, reverse=True):
        name = re.escape(user)
        if not _NOT_PERSONAL.fullmatch(user.lower()):
            line = re.sub(rf"(?i)(?<![^\W_]){name}(?![^\W_])", "<user>", line)
        elif len(user) < 3:
            line = re.sub(rf"(?<=[/\\]){name}(?=[/\\])", "<user>", line)
    return line
