"""The files that Windows will not let go of, because a running program has loaded them."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from pathlib import Path

from gpufix.model import Finding

_LOADABLE = (".dll", ".pyd", ".exe")
#: One of gpufix's own probes may still be on its way out.
_GRACE_SECONDS = 1
_SHOWN = 3
_WRITE, _SHARE_ALL, _OPEN_EXISTING, _SHARING_VIOLATION = 0x40000000, 7, 3, 32


def in_use(files: Iterable[Path], id: str) -> Finding | None:
    """The refusal, with that id, if another program holds any of these files."""
    held = [file for file in files if file.suffix.lower() in _LOADABLE and _is_held(file)]
    if held:
        time.sleep(_GRACE_SECONDS)
        held = sorted(set(filter(_is_held, held)))
    if not held:
        return None
    summary = f"a running program has {held[0].name} in use, so nothing was changed"
    fix = "close the program, such as a notebook's kernel or ComfyUI, and run this command again"
    return Finding(id, "fail", summary, tuple(map(str, held[:_SHOWN])), (fix,))


def _is_held(file: Path) -> bool:
    """A loaded file cannot be opened for writing. Nothing is written.

    `open` would not tell that from a file that is read-only, or an administrator's.
    """
    if sys.platform != "win32":
        return False
    import ctypes
    from ctypes.wintypes import HANDLE

    kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel.CreateFileW.restype = kernel.GetModuleHandleW.restype = HANDLE
    # What gpufix itself has loaded cannot be closed, and the installers move it aside.
    if kernel.GetModuleHandleW(str(file)):
        return False
    handle = kernel.CreateFileW(str(file), _WRITE, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if handle == HANDLE(-1).value:
        return ctypes.get_last_error() == _SHARING_VIOLATION
    kernel.CloseHandle(HANDLE(handle))
    return False
