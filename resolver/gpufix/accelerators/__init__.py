"""The kinds of GPU, one module each. Nothing above this layer needs to know their rules."""

from gpufix.accelerators.choice import (
    as_seen,
    fitted,
    index_packages,
    judge,
    notes,
    serves,
    source_packages,
    variables,
    variant_matches,
)
from gpufix.accelerators.makers import ACCELERATORS, for_variant_on, named, of_machine, of_variant

__all__ = [
    "ACCELERATORS",
    "as_seen",
    "fitted",
    "for_variant_on",
    "index_packages",
    "judge",
    "named",
    "notes",
    "of_machine",
    "of_variant",
    "serves",
    "source_packages",
    "variables",
    "variant_matches",
]
