"""The faults that AMD's and Intel's GPUs share: no driver, and device files that cannot be used."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from gpufix.accelerators.pci import Card
from gpufix.model import Finding, Machine

OR_DESCRIBE = "to go on without it, describe the machine with --gpu NAME, or ask for --cpu"


def can_open(file: Path) -> bool:
    """Whether this process may use a device file. An ACL can allow what the groups do not."""
    return os.access(file, os.R_OK | os.W_OK)


def no_driver(maker: str, evidence: Sequence[str], cure: str) -> Finding:
    """Make the finding for a card that its maker's driver does not hold."""
    summary = f"the {maker} GPU's driver is not installed or not loaded"
    return Finding("no-driver", "fail", summary, tuple(evidence), (cure, OR_DESCRIBE))


def not_in_container(maker: str, evidence: Sequence[str], docker_flags: str) -> Finding:
    """Make the finding for a container that sees the host's /sys, and not its device files."""
    summary = f"the host has an {maker} GPU, and this container was not given it"
    cure = f"start the container with `docker run {docker_flags}`"
    return Finding("container-no-gpu", "fail", summary, tuple(evidence), (cure, OR_DESCRIBE))


def no_permission(maker: str, evidence: Sequence[str], in_container: bool) -> Finding:
    """Make the finding for device files that exist, and that this user may not open."""
    cure = "run `sudo usermod -a -G render,video $LOGNAME`, then log in again"
    if in_container:
        cure = "start the container with --group-add and the number of that file's group"
    summary = f"this user may not open the {maker} GPU's device files"
    return Finding("device-permission", "fail", summary, tuple(evidence), (cure, OR_DESCRIBE))


def denied(files: Sequence[Path], root: Path) -> list[str]:
    """Describe files that cannot be opened, with the group that may."""
    return [
        f"/{file.relative_to(root).as_posix()} is not readable and writable; "
        f"its group is {file.stat().st_gid}"
        for file in files
    ]


def windows_faults(
    maker: str, cards: Sequence[Card], machine: Machine, root: Path
) -> list[Finding]:
    """Find what keeps the cards from use on Windows, or in WSL2, which uses Windows's driver."""
    evidence = [card.evidence for card in cards]
    if cards and all(card.kernel_driver for card in cards):
        return [no_driver(maker, evidence, f"install {maker}'s graphics driver for Windows")]
    if cards and machine.wsl and machine.container and not (root / "dev/dxg").exists():
        return [not_in_container(maker, evidence, "--device=/dev/dxg -v /usr/lib/wsl:/usr/lib/wsl")]
    return []
