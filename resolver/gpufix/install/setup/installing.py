"""`fix`'s transaction, with its failures in the words of `setup`."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from gpufix.catalog import Catalog
from gpufix.install.fix.log import InstallLog
from gpufix.install.fix.repair import Repair
from gpufix.install.fix.session import Reporter, Result, Session
from gpufix.logs.ranking import cause_in
from gpufix.model import Finding

_FAILED_BUILD = re.compile(r"Failed to (?:download and )?build `([^`\s]+)")
_ERROR = re.compile(r"\berror\b|Error\b|Exception\b")
_KEPT_LINES = 400


class _Listener:
    """Stands for a reporter. It keeps the installer's words, and leaves the findings unshown."""

    def __init__(self, reporter: Reporter, on_line: Callable[[str], None]) -> None:
        self._reporter, self._on_line = reporter, on_line
        self.lines = deque[str](maxlen=_KEPT_LINES)

    def progress(self, text: str) -> None:
        self.lines.append(text.strip())
        self._on_line(text.strip())

    def findings(self, findings: Sequence[Finding]) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reporter, name)


def install(session: Session, repair: Repair, log: InstallLog) -> Result:
    """Carry out a plan. The caller shows the result's findings."""
    with session.reporter.status_line() as status:

        def on_line(line: str) -> None:
            log.write(line)
            status(line)

        listener = _Listener(session.reporter, on_line)
        heard = replace(session, reporter=cast("Reporter", listener), is_verbose=True)
        result = heard.install(repair)
    catalog = session.inventory.catalog
    result.findings = [_reworded(each, listener.lines, catalog) for each in result.findings]
    return result


def _reworded(finding: Finding, log: Sequence[str], catalog: Catalog) -> Finding:
    """A source release is built as it is downloaded, but its failure is not the network's."""
    text = "\n".join(log)
    built = _FAILED_BUILD.search(text)
    if not built or finding.id not in ("download-failed", "install-failed"):
        again = (line.replace("`gpufix fix` again", "`gpufix setup` again") for line in finding.fix)
        return replace(finding, fix=tuple(again))
    errors = [f"| {line[:300]}" for line in log if _ERROR.search(line)]
    evidence = tuple(errors[-3:]) or finding.evidence
    if cause := cause_in(text, catalog):
        evidence = (*evidence, cause.summary)
    summary = f"{built[1]} could not be built from its source, so this install was taken back"
    fix = "install what its build lacks, or choose a release that has a wheel, with --override"
    return Finding("install-failed", "fail", summary, evidence, (fix,))
