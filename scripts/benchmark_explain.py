"""Time `gpufix explain` on logs of 100 MB: python scripts/benchmark_explain.py [KIND...]

The target for each is under 30 s and under 100 MB of memory. It needs Linux, for the peak memory.
"""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from gpufix.catalog import bundled

SIZE = 100_000_000
STEP = "[rank0]: 2026-03-01 10:20:30,123 INFO step {n} loss 0.{n} lr 1e-4 on cuda:0, 1234MiB"
ASSERTION = (
    "../aten/src/ATen/native/cuda/Indexing.cu:1308: indexSelectLargeIndex: block: [{n},0,0], "
    "thread: [7,0,0] Assertion `srcIndex < srcSelectDimSize` failed.\n"
)
TRACEBACK = (
    'Traceback (most recent call last):\n  File "/env/site-packages/torch/x.py", line {n}, in f\n'
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {n} MiB. GPU 0 has a total "
    "capacity of 24 GiB\nImportError: libcudnn.so.9: cannot open shared object file\n"
)
LETTERS = str.maketrans("0123456789", "ghijklmnop")
ENDING = "\nOSError: [Errno 28] No space left on device\n"


def kinds() -> dict[str, list[str]]:
    """The pieces that each log repeats. `{n}` counts up in digits, and `{word}` in letters."""
    examples = [row.example for row in bundled().signatures.rows]
    return {
        "training": [STEP + "\n"],
        "one-line": [STEP + " "],
        "assertions": [ASSERTION],
        "tracebacks": [TRACEBACK],
        "every-error": [f"{{n}} {example}\n" for example in examples],
        "never-alike": [f"{{word}} {example}\n" for example in examples],
    }


def text_of(pieces: list[str]) -> Iterator[bytes]:
    """SIZE bytes of the pieces in turn, and then a full disk."""
    size = 0
    for number, piece in enumerate(itertools.cycle(pieces)):
        word = str(number).translate(LETTERS)
        data = piece.replace("{n}", str(number)).replace("{word}", word).encode()
        yield data
        size += len(data)
        if size >= SIZE:
            break
    yield ENDING.encode()


def measure(log: Path) -> str:
    """Run `explain` on a log, check that it read to the end, and give its costs."""
    start = time.perf_counter()
    argv = [sys.executable, "-m", "gpufix", "explain", "--json", str(log)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, _, usage = os.wait4(child.pid, 0)
    if "No space left on device" not in output:
        raise SystemExit(f"explain missed the last error:\n{output[:2000]}")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{wall:.1f} s | {cpu:.1f} s | {usage.ru_maxrss / 1024:.0f} MiB"


def main() -> None:
    """Print a row for each kind of log."""
    logs = kinds()
    sys.stdout.write("| 100 MB of | Wall | CPU | Peak memory |\n| --- | --- | --- | --- |\n")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        for kind in sys.argv[1:] or logs:
            with log.open("wb") as file:
                file.writelines(text_of(logs[kind]))
            sys.stdout.write(f"| {kind} | {measure(log)} |\n")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
