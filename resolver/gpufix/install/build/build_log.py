"""Running the long steps of a build into one log file, and stopping them cleanly."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gpufix.errors import GpufixError
from gpufix.model import Finding
from gpufix.redaction import redacted

_GRACE_SECONDS = 3
_ERROR_LINE = re.compile(
    r"(?:\berror|\bfatal|^\w*Error|^ERROR|^critical)\b *[:#]|^error |\bld: |^ *[×╰]"  # noqa: RUF001
)


class BuildError(GpufixError):
    """A wheel cannot be built, or failed its checks."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings

    def __str__(self) -> str:
        return "; ".join(finding.summary for finding in self.findings)


def refusal(id: str, summary: str, *fix: str, evidence: Sequence[str] = ()) -> BuildError:
    """An error of one failed finding."""
    return BuildError(Finding(id, "fail", summary, tuple(evidence), fix))


class BuildLog:
    """The file that takes all the output of one package's build. It is made on first use."""

    def __init__(self, path: Path, progress: Callable[[str], None]) -> None:
        self.path, self.progress = path, progress
        self._step_start = 0

    def run(
        self,
        argv: Sequence[str | Path],
        status: str | Callable[[], str],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> bool:
        """Run a step with no deadline, showing `status` meanwhile. Return whether it succeeded."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab", buffering=0) as file:
            file.write(os.fsencode(f"$ {redacted(shlex.join(map(str, argv)))}\n"))
            self._step_start = file.tell()
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        started, shown = time.monotonic(), ""
        try:
            while child.returncode is None:
                text = status if isinstance(status, str) else status()
                if minutes := int(time.monotonic() - started) // 60:
                    text += f" ({minutes} min)"
                if text != shown:
                    self.progress(shown := text)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(1)
        finally:
            if child.returncode != 0:
                _stop(child)
            self._redact_step()
        return child.returncode == 0

    def _redact_step(self) -> None:
        """The tools write straight into the file, which people attach to their bug reports."""
        with self.path.open("r+b") as file:
            file.seek(self._step_start)
            text = redacted(file.read().decode("utf-8", "surrogateescape"))
            file.seek(self._step_start)
            file.write(text.encode("utf-8", "surrogateescape"))
            file.truncate()

    def step_output(self) -> str:
        """What the last step has printed."""
        with self.path.open("rb") as file:
            file.seek(self._step_start)
            return file.read().decode("utf-8", "replace")

    def failure(self, id: str, summary: str, *fix: str) -> Finding:
        """A finding for the last step, with its first error lines and the log's path."""
        lines = [line.strip() for line in self.step_output().splitlines() if line.strip()]
        errors = list(dict.fromkeys(line for line in lines if _ERROR_LINE.search(line[:2000])))
        evidence = [line[:300] for line in errors[:3] or lines[-2:]]
        return Finding(id, "fail", summary, (*evidence, f"log: {self.path}"), fix)


def _stop(child: subprocess.Popen[bytes]) -> None:
    """End a step and every compiler under it.

    ninja gives each compiler a process group of its own, and passes SIGTERM on to them. SIGKILL
    would leave them running, so it comes only after a grace period.
    """
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(child.pid)], capture_output=True)
        return
    deadline = time.monotonic() + _GRACE_SECONDS
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.05)
            child.poll()
            os.killpg(child.pid, 0)
        os.killpg(child.pid, signal.SIGKILL)
