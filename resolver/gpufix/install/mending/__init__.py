"""Checking a solution against the code, and finding the releases that would go together."""

from gpufix.install.mending.mender import Mender, Step, open_mender

__all__ = ["Mender", "Step", "open_mender"]
