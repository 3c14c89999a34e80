"""Running a probe, which may crash, hang or print anything."""

from __future__ import annotations

import contextlib
import json
import queue
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

from gpufix import process
from gpufix.environment import portable

_MARK = b"@gpufix "
_MAX_LINE = 1 << 20
_KEPT_LINES = 200
#: Without these, some packages reach the network as they are imported, or install others.
_QUIET = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
    "PIP_NO_INDEX": "1",
    "UV_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}
_POLL = 0.05


@dataclass
class Stage:
    """One piece of the probe's work, and how it ended."""

    module: str
    #: 'import', 'devices', 'run_check', or a device.
    stage: str
    #: The operation.
    name: str
    #: What the probe said at its end; None if it never got there.
    facts: dict[str, Any] | None = None
    #: Where it never ended: the exit status, or None for a hang.
    code: int | None = None
    stderr: list[str] = field(default_factory=list)
    stdout: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        """Whether it raised, gave a wrong result, or never ended."""
        return self.facts is None or bool(self.facts.get("error") or self.facts.get("wrong"))

    @property
    def hung(self) -> bool:
        """Whether its deadline passed."""
        return self.facts is None and self.code is None

    @property
    def on_gpu(self) -> bool:
        """Whether it is an operation on a GPU."""
        return self.stage not in ("import", "devices", "run_check", "cpu")

    @property
    def computed(self) -> bool:
        """Whether it is an operation that the package has, on any device."""
        return self.name != self.stage and not self.fact("absent")

    def fact(self, key: str) -> Any:
        """Something that the probe said at its end, or None."""
        return (self.facts or {}).get(key)


@dataclass
class Transcript:
    """Everything that one or more runs of the probe reported."""

    stages: list[Stage] = field(default_factory=list)
    #: The shared libraries that were really loaded.
    libraries: set[str] = field(default_factory=set)
    #: What else reached stdout.
    noise: deque[str] = field(default_factory=lambda: deque(maxlen=3))

    @property
    def failure(self) -> Stage | None:
        """The stage that ended the last run, if one did."""
        return self.stages[-1] if self.stages and self.stages[-1].failed else None


def _text(line: bytes) -> str:
    return line[:2000].decode("utf-8", "replace").rstrip()


def _read(stream: IO[bytes] | None, take: Callable[[bytes], None]) -> threading.Thread:
    def pump() -> None:
        while stream and (line := stream.readline(_MAX_LINE)):
            take(line)

    thread = threading.Thread(target=pump, daemon=True)
    thread.start()
    return thread


def run_probe(
    python: str,
    job: Mapping[str, Any],
    variables: Mapping[str, str],
    timeout: float,
    on_start: Callable[[Stage], None],
    script: str = "compute.py",
) -> Transcript:
    """Do a job in a child process of `python`. Each stage has `timeout` seconds."""
    transcript, errors = Transcript(), deque[str](maxlen=_KEPT_LINES)
    events: queue.Queue[dict[str, Any]] = queue.Queue()
    in_run_check = False

    def take(line: bytes) -> None:
        nonlocal in_run_check
        if line.startswith(_MARK):
            with contextlib.suppress(ValueError):
                event = json.loads(line[len(_MARK) :])
                in_run_check = "run_check" in event.get("start", ())
                events.put(event)
        elif line.strip() and not in_run_check:  # The workers that it starts print as they go.
            transcript.noise.append(_text(line))

    child = subprocess.Popen(
        [*portable.started(python), str(process.PROBES / script), json.dumps(job)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**variables, **_QUIET},
        start_new_session=True,
    )
    readers = [
        _read(child.stdout, take),
        _read(child.stderr, lambda line: errors.append(_text(line))),
    ]
    done, deadline = False, time.monotonic() + timeout
    try:
        while True:
            if (code := child.poll()) is not None:
                process.kill(child)  # Its own children may hold the pipes open.
                for reader in readers:
                    reader.join(1)
                if events.empty():
                    break
            elif time.monotonic() > deadline:
                break
            with contextlib.suppress(queue.Empty):
                event = events.get(timeout=_POLL)
                done = done or "done" in event
                transcript.libraries.update(event.get("libraries", ()))
                if "start" in event:
                    transcript.stages.append(Stage(*event["start"]))
                    deadline = time.monotonic() + timeout
                    on_start(transcript.stages[-1])
                elif "end" in event:
                    transcript.stages[-1].facts = event["end"]
    finally:
        process.kill(child)
    if not done and not transcript.failure:  # It died between stages, or before the first.
        module = transcript.stages[-1].module if transcript.stages else job["modules"][0][0]
        transcript.stages.append(Stage(module, "import", "import"))
    for stage in transcript.stages:
        stage.code, stage.stderr = code, [line for line in errors.copy() if line]
        stage.stdout = list(transcript.noise)
    return transcript
