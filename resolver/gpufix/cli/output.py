"""Rendering machines, plans and findings, as text and as JSON."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TextIO

from gpufix import shell
from gpufix.catalog import bundled
from gpufix.catalog import mirrors as mirror_settings
from gpufix.errors import InputError
from gpufix.model import Build, Finding, Gpu, Loser, Machine, Plan, Verification
from gpufix.redaction import holds_secret, redacted

FORMAT = 1
_LOG_SECONDS = 3
#: The JSON keys whose values are to be run or saved, and so cannot be masked.
_RUNNABLE = ("commands", "document")
_COLOURS = {"PASS": "green", "WARN": "yellow", "FAIL": "red", "SKIP": "dim"}


def plain(line: str) -> str:
    """`line` fit to be shown: with no secret, and with its control characters escaped."""
    line = redacted(line)
    return (
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    )


def _refuse_secret(text: str) -> None:
    """Raise InputError if commands or a document hold a secret. A mask would break them."""
    table = ""
    for line in text.splitlines():
        table = line.strip() if line.lstrip().startswith("[") else table
        # A project's own links are published with it.
        if holds_secret(line.partition("?")[0] if table == "[project.urls]" else line):
            raise InputError(
                f"the output would hold a credential, in {redacted(line).strip()[:200]!r}; "
                "give the plain URL and put the login in .netrc, or let `gpufix fix` edit the file"
            )


def write(line: str, stream: TextIO | None, *, exactly: bool = False) -> None:
    """Print a line that has been made `plain`; or, `exactly`, a document.

    A reader that has left, as `head` does, changes no work and no exit code.
    """
    if exactly:
        _refuse_secret(line)
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    shown = line.encode(encoding, "backslashreplace").decode(encoding)
    if _is_redirected_on_windows(stream):  # Python would take a code page, which lacks letters.
        _send(f"{line}\n".replace("\n", os.linesep).encode("utf-8", "backslashreplace"), stream)
    elif exactly and shown != line:  # An escape would name another path.
        _send(os.fsencode(f"{line}\n"), stream)
    else:
        _send(f"{shown}\n", stream)


def write_script(text: str) -> None:
    """Print commands, so that the calling shell can run them from a pipe or from a file."""
    if sys.platform == "win32" and sys.stdout and _is_redirected_on_windows(sys.stdout):
        import ctypes

        _refuse_secret(text)
        kernel = ctypes.windll.kernel32
        code_page = f"cp{kernel.GetConsoleOutputCP() or kernel.GetOEMCP()}"
        _send(shell.encoded(shell.current_shell("windows"), text, code_page), sys.stdout)
    else:
        write(text, sys.stdout, exactly=True)


def _is_redirected_on_windows(stream: TextIO) -> bool:
    return os.name == "nt" and not stream.isatty() and not os.environ.get("PYTHONIOENCODING")


def _send(data: str | bytes, stream: TextIO) -> None:
    try:
        if isinstance(data, bytes):
            stream.buffer.write(data)
        else:
            stream.write(data)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # The second is Windows' broken pipe.
            raise InputError(f"cannot write the output: {error.strerror}") from None


def show(lines: Iterable[str], *, stderr: bool = False) -> None:
    """Print lines of text, with each finding's status in colour on a terminal."""
    stream = sys.stderr if stderr else sys.stdout
    for line in map(plain, lines):
        if os.environ.get("GITHUB_ACTIONS"):  # Its runner obeys these.
            line = re.sub(r"^(\s*):(?=:)", r"\1: ", line).replace("##[", "## [")
        if line[:4] in _COLOURS and stream and stream.isatty() and not os.environ.get("NO_COLOR"):
            from rich.console import Console

            Console(file=stream).out(line[:4], style=_COLOURS[line[:4]], end="")
            line = line[4:]
        write(line, stream)


@contextlib.contextmanager
def status_line(in_logs: bool = False) -> Iterator[Callable[[str], None]]:
    """On a terminal, one line that says what is going on, and is gone at the end.

    With `in_logs`, anything else gets a line every few seconds.
    """
    last, status = time.monotonic(), None

    def say(text: str) -> None:
        nonlocal last, status
        if sys.stderr and sys.stderr.isatty():
            from rich.console import Console
            from rich.text import Text

            with lock:
                status = status or stack.enter_context(
                    Console(stderr=True).status("", spinner="line")
                )
            status.update(Text(plain(text), no_wrap=True, overflow="crop"))
        elif in_logs and text and time.monotonic() > last + _LOG_SECONDS:
            last = time.monotonic()
            show([text], stderr=True)

    lock = threading.Lock()  # Several threads may be the first to report.
    with contextlib.ExitStack() as stack:
        yield say


def show_json(findings: Iterable[Finding], **values: Any) -> None:
    """Print the one JSON object of a command."""
    document = {"format": FORMAT, **values, "findings": [f.to_json() for f in findings]}
    write(json.dumps(_without_secrets(document)), sys.stdout)


def _without_secrets(value: object, key: str = "") -> object:
    """A JSON value, with each of its strings redacted. `key` is the one that it stands under."""
    if isinstance(value, dict):
        return {name: _without_secrets(item, name) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_without_secrets(item, key) for item in value]
    if not isinstance(value, str):
        return value
    if key in _RUNNABLE:
        _refuse_secret(value)
        return value
    return redacted(value)


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    """Each finding: its status, id and summary, then its evidence and its fix."""
    for finding in findings:
        yield f"{finding.status.upper()} {finding.id}: {finding.summary}"
        yield from (f"  {line}" for line in finding.evidence)
        for index, line in enumerate(finding.fix):
            yield f"  {'fix:' if index == 0 else '    '} {line}"


def machine_lines(machine: Machine) -> Iterator[str]:
    """What `gpufix detect` prints."""
    platform = [machine.platform]
    if machine.wsl:
        platform.append("WSL2")
    if machine.container:
        platform.append("in a container")
    rows = [("platform", ", ".join(platform))]
    if machine.glibc:
        rows.append(("glibc", machine.glibc))
    if machine.macos:
        rows.append(("macOS", machine.macos))
    rows.append(
        ("Python", f"{machine.python}, under Rosetta" if machine.rosetta else machine.python)
    )
    if machine.l4t:
        rows.append(("L4T", machine.l4t))
    if machine.has_nvidia:
        driver = machine.driver_label.removeprefix("driver ")
        rows.append(("driver", f"{driver}, assumed" if machine.driver_assumed else driver))
    rows += [("GPU", _gpu_words(gpu)) for gpu in machine.gpus]
    rows += [("GPU", f"{_gpu_words(gpu)}, not used") for gpu in machine.other_gpus]
    if not machine.gpus and (machine.has_gpu or any(f.failed for f in machine.findings)):
        rows.append(("GPU", "unknown"))
    elif not machine.gpus and not machine.other_gpus:
        rows.append(("GPU", "none, as asked" if machine.cpu_only else "none"))
    rows.append(("source", machine.source))
    return (f"{name + ':':<10}{value}" for name, value in rows)


def _gpu_words(gpu: Gpu) -> str:
    words = [gpu.label]
    if gpu.bus_id:
        words.append(gpu.bus_id)
    if gpu.mig:
        words.append("MIG")
    if gpu.partitions > 1:
        words.append(f"in {gpu.partitions} partitions")
    return ", ".join(words)


def origin_label(build: Build, mirrors: Mapping[str, str] | None = None) -> str:
    """Where a build comes from, as users know it."""
    return mirror_settings.origin_label(build.origin, mirrors or {})


def plan_lines(plan: Plan, mirrors: Mapping[str, str] | None = None) -> Iterator[str]:
    """A plan without its commands: the builds, the reasons and the findings.

    `mirrors` are those of the command line.
    """
    for environment in plan.environments:
        if not environment.packages:
            continue
        if environment.is_new:
            yield f"in a new environment, {environment.python}:"
        elif environment.python != "python":
            yield f"for {environment.python}:"
        else:
            yield "for a fresh environment:"
        for build in environment.packages:
            if build.name in environment.kept:
                yield f"  {build.label}, installed"
            elif build.origin == "source":
                yield f"  {build.label}, compiled by gpufix build"
            else:
                yield f"  {build.label}, from {origin_label(build, mirrors)}"
    yield from plan.reasons
    yield from finding_lines(plan.findings)
    if plan.environments and not plan.commands and not plan.document:
        yield "nothing to install"


def loser_lines(losers: Iterable[Loser]) -> Iterator[str]:
    """The builds that were not chosen, each with its reason."""
    for index, loser in enumerate(losers):
        if index == 0:
            yield "the builds that lost:"
        origin = bundled().packages.origins[loser.build.origin]
        yield f"  {loser.build.label}, {origin.label}: {loser.reason}"


def losers_json(losers: Iterable[Loser]) -> list[dict[str, Any]]:
    """The same, for `--json`."""
    return [{**loser.build.to_json(), "reason": loser.reason} for loser in losers]


def verification_lines(result: Verification, *, is_whole: bool = False) -> Iterator[str]:
    """What `gpufix verify` prints. With `is_whole`, each check has its line."""
    from gpufix.cli import verification_text as text

    yield f"machine:  {result.machine.summary}"
    yield f"python:   {result.python}"
    if result.packages:
        yield text.package_line(result, is_whole)
    yield from finding_lines(text.shown_findings(result, is_whole))
    yield from text.result_lines(result)


def verification_json(result: Verification) -> dict[str, Any]:
    """The keys that `verify --json` has beside its findings."""
    packages = [
        {
            "name": build.name,
            "release": build.release,
            "variant": None if build.variant == "unknown" else build.variant,
            "version": build.version,
        }
        for build in result.packages
    ]
    return {"machine": result.machine.to_json(), "python": result.python, "packages": packages}
