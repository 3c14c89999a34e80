"""Noticing that the shell has pointed stdout at a file which is to be read."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from gpufix.errors import InputError

_STDOUT = 1


class OutputIsInput(InputError):
    """The output was sent to one of the user's own files, which `>` has emptied already."""


def is_stdout(path: Path) -> bool:
    """Whether a path names the ordinary file that stdout writes to."""
    try:
        output = os.fstat(_STDOUT)
        return stat.S_ISREG(output.st_mode) and os.path.samestat(output, path.stat())
    except (OSError, ValueError):
        return False


def refuse_if_stdout(path: Path) -> None:
    """Raise OutputIsInput, which says how to get the file back, if stdout writes to it."""
    if not is_stdout(path):
        return
    if path.stat().st_size:
        raise OutputIsInput(f"the output goes to {path}, which is an input; send it to a new file")
    raise OutputIsInput(
        f"the output goes to {path}, which the shell emptied before gpufix could read it. "
        f"Get it back with `git restore {path}` or from your editor's history, "
        "and send the output to a new file"
    )
