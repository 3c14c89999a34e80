"""Running a child process that may never answer, and that is no file of the working folder."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

PROBES = Path(__file__).with_name("probes")


class Outcome(NamedTuple):
    """How a child process ended, and what it printed."""

    #: None if the deadline passed; `output` then holds what came before it.
    code: int | None
    output: str

    def events(self) -> list[dict[str, Any]]:
        """The JSON objects that a probe printed, without whatever else reached its output."""
        found = []
        for line in self.output.splitlines():
            if line.startswith('{"'):
                with contextlib.suppress(ValueError):
                    found.append(json.loads(line))
        return found


def without_working_folder(variables: Mapping[str, str]) -> dict[str, str]:
    """`variables`, with no search path that leads into whichever folder one happens to be in.

    An empty entry means that folder, and `export LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH` leaves one.
    """
    kept = dict(variables)
    if "PATH" in kept:
        folders = filter(os.path.isabs, kept["PATH"].split(os.pathsep))
        kept["PATH"] = os.pathsep.join(folders) or os.devnull
    for name in kept.keys() & {"PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"}:
        entries = kept[name].split(os.pathsep)
        kept[name] = os.pathsep.join(x for x in entries if os.path.normpath(x) != os.curdir)
    if sys.platform == "win32":
        kept["NoDefaultCurrentDirectoryInExePath"] = "1"
    return kept


def programs(name: str) -> Iterator[str]:
    """Each program of that name on PATH. On Windows, shutil.which tries the working folder too."""
    if os.path.dirname(name):
        paths = [name]
    else:
        paths = [os.path.join(each, name) for each in os.get_exec_path() if os.path.isabs(each)]
    endings = [""]
    if sys.platform == "win32":
        usual = os.environ.get("PATHEXT", ".exe").lower().split(os.pathsep)
        endings = [""] if name.lower().endswith(tuple(usual)) else usual
    return filter(None, (shutil.which(path + ending) for path in paths for ending in endings))


def which(name: str) -> str | None:
    """The program that a name or a path stands for."""
    return next(programs(name), None)


def run(argv: Sequence[str], timeout: float, env: Mapping[str, str] | None = None) -> Outcome:
    """Run `argv` with stderr merged into stdout. Raises OSError if it cannot start."""
    if sys.platform == "win32":  # The child's variables have no say in where it is found.
        argv = [which(argv[0]) or argv[0], *argv[1:]]
    child = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        env=without_working_folder(os.environ if env is None else env),
    )
    # On Windows, `communicate` keeps back what was said before the deadline.
    deadline, chunks = time.monotonic() + timeout, list[bytes]()
    reader = threading.Thread(target=_read_all, args=(child, chunks), daemon=True)
    code = None
    try:
        reader.start()
        reader.join(timeout)
        if not reader.is_alive():
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = child.wait(max(deadline - time.monotonic(), 0))
    finally:
        if code is None:
            kill(child)
    return Outcome(code, b"".join(chunks).decode("utf-8", "replace"))


def _read_all(child: subprocess.Popen[bytes], chunks: list[bytes]) -> None:
    assert child.stdout
    with child.stdout as pipe:
        while chunk := os.read(pipe.fileno(), 1 << 16):
            chunks.append(chunk)


def kill(child: subprocess.Popen[bytes]) -> None:
    """End it and its children. No wait follows: one stuck in the driver dies of no signal."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, signal.SIGKILL)
