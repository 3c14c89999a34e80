"""The missing module, name or argument that a log ends on, if it ends on one."""

from __future__ import annotations

import re
from dataclasses import replace

from gpufix.logs.lack_blame import Blame, blame
from gpufix.logs.scanning import Scan
from gpufix.logs.tracebacks import Lack, lacks_in
from gpufix.model.signature import Signatures

#: What stands between an error and a later one that only passes it on.
_PASSED_ON = re.compile(
    r"was the direct cause of the following"
    r"|During handling of the above exception(?s:.*)(?:Import|ModuleNotFound)Error"
)
#: How a program says that it caught the error, and goes on.
_CAUGHT = re.compile(r"warn|\binfo\b|caught|skip|ignor|optional|fall(?:ing|s)? back|disabl", re.I)


def last_blame(scanned: Scan, signatures: Signatures) -> Blame | None:
    """Whose fault it is, if the log's last error says that something is lacking."""
    lacks = lacks_in(scanned.tail)
    if not lacks:
        return None
    lack = _with_frames(lacks)
    return blame(lack, signatures) if _ends_the_log(lack, scanned) else None


def _with_frames(lacks: list[Lack]) -> Lack:
    """The last lack, with the frames of where it was raised: a wrapper repeats only its words."""
    last = lacks[-1]
    alike = (lack for lack in reversed(lacks) if lack.dotted == last.dotted and lack.frames)
    raised = next((lack for lack in alike if re.match(r"[\w.]+Error", lack.line)), last)
    return replace(raised, position=last.position)


def _ends_the_log(lack: Lack, scanned: Scan) -> bool:
    before, after = scanned.tail[: lack.position], scanned.tail[lack.position :]
    error = scanned.last_error
    if error and error.is_fatal and error.position > lack.position:
        return bool(_PASSED_ON.search(after))
    line = before.rpartition("\n")[2] + after.partition("\n")[0]
    opening = re.split("No module|cannot import|module '", line)[0]
    is_quoted = re.fullmatch(
        r"\s*\w+Error\(.", opening
    )  # A logger printed the caught error's repr.
    return not (is_quoted or _CAUGHT.search(opening)) and "finished" not in scanned.clues
