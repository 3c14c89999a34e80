"""A finding, with what is to blame for it and what would cure it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from gpufix.model import Build, Finding
from gpufix.model.finding import Status

Proof = Literal["cpu", "gpu", "kernels"]
V = TypeVar("V", bound="Verdict")


@dataclass(frozen=True)
class Verdict:
    """One check's finding, and what the cures and the run need to know of it."""

    finding: Finding
    #: The installed packages that it is about.
    packages: tuple[str, ...] = ()
    #: Whether installing packages can cure it. The solver finds out for itself what `compat`
    #: objects to; the next three fields tell it the rest.
    curable: bool = False
    #: Why `packages` cannot stay, as the rest of a sentence about each.
    replace: str | None = None
    remove: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    #: The run which, if it succeeds, shows that the files were misread or that it does no harm.
    #: 'kernels' is one on every GPU in which the package's own kernels took part.
    disproved_by: Proof | None = None
    #: The libraries that such a run must also have loaded, by the names that they are asked for.
    libraries: tuple[str, ...] = ()
    #: It stands only until a run shows which libraries are really loaded.
    predicts_shadow: bool = False
    #: A build whose CUDA and cuDNN must be supplied from outside the environment.
    supply: Build | None = None
    #: The folders that would cure it, if they were on the loader's path.
    library_folders: tuple[str, ...] = ()
    #: Verdicts with one id and one topic have one summary, and are reported as one finding.
    topic: str | None = None
    #: It leaves nothing else about the package worth judging; and nothing worth running.
    is_final: bool = False
    bars_running: bool = False
    #: Where only the index can tell whether it is curable: what to look for there, as a noun.
    sought: str | None = None
    #: Whether the cure turns on requirements that the matrices do not hold.
    needs_metadata: bool = False
    #: The requirements that cure it by themselves, so that none of `packages` is marked.
    asks: tuple[str, ...] = ()
    #: Limits that keep that cure small. Each holds if it can be met.
    prefers: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        """Whether its finding is a failure."""
        return self.finding.failed

    def changed(self: V, **changes: Any) -> V:
        """The verdict, with some fields of its finding replaced."""
        return replace(self, finding=replace(self.finding, **changes))

    def as_warning(self) -> Verdict:
        """The verdict, with a failure turned into a warning."""
        return self.changed(status="warn") if self.failed else self

    def with_evidence(self: V, lines: Iterable[str]) -> V:
        """The verdict, with those lines of evidence that it does not have yet."""
        return self.changed(evidence=tuple(dict.fromkeys((*self.finding.evidence, *lines))))


def note(id: str, status: Status, summary: str, *packages: str) -> Verdict:
    """A verdict that has only a summary."""
    return Verdict(Finding(id, status, summary), packages)


def listed(names: Iterable[str], limit: int = 4) -> str:
    """Names as a sentence lists them: 'a, b and c'. Those past the limit are only counted."""
    names = list(names)
    if len(names) > limit:
        names[limit - 1 :] = [f"{len(names) - limit + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
