"""The variant that each framework must have, by --variant, --cpu or the tag of a pinned version."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from packaging.utils import canonicalize_name

from gpufix.errors import InputError
from gpufix.model import Packages

VARIANT = r"cpu|cu\d{2,3}|rocm(?:\d{1,3}(?:\.\d{1,3}){0,2})?|xpu"


class VariantDemands:
    """Every demand for a variant, with what made it."""

    def __init__(self) -> None:
        #: Framework -> variant -> what demands it.
        self._demands: dict[str, dict[str, str]] = {}

    def add(self, framework: str, variant: str, by: str) -> None:
        """`by` is the requirement or the option, for a message to quote."""
        self._demands.setdefault(framework, {}).setdefault(variant, by)

    def add_options(self, texts: Sequence[str], is_cpu_only: bool, known: Packages) -> None:
        """Add the values of --variant, and --cpu."""
        general, named = [], set()
        for text in texts:
            found = re.fullmatch(rf"(?:([\w.-]+)=)?({VARIANT})", text.lower(), re.ASCII)
            package = known.find(canonicalize_name(found[1])) if found and found[1] else None
            if not found or (found[1] and not package):
                examples = "cpu, cu126, rocm7.2, xpu, torch=cu126 or paddle=cpu"
                raise InputError(f"--variant takes {examples}, not {text[:80]!r}")
            if package:
                named.add(package.framework)
                self.add(package.framework, found[2], f"--variant {text}")
            else:
                general.append(found[2])
        for framework in sorted(known.frameworks):
            if framework not in named:
                for variant in general:
                    self.add(framework, variant, f"--variant {variant}")
            if is_cpu_only:
                self.add(framework, "cpu", "--cpu")

    def settled(self, frameworks: Collection[str]) -> dict[str, str]:
        """Each framework's variant. Raises InputError if one of `frameworks` has two."""
        for framework in sorted(frameworks):
            if len(demands := self._demands.get(framework, {})) > 1:
                raise InputError(f"{' and '.join(demands.values())} ask for different variants")
        return {framework: next(iter(demands)) for framework, demands in self._demands.items()}
