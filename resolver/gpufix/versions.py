"""Cached version comparisons. The same few hundred strings are compared thousands of times."""

from __future__ import annotations

import re
from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version


@cache
def ver(text: str) -> Version:
    """Parse a release, driver, CUDA level, glibc or compute capability."""
    return Version(text)


_parsed_specifier = cache(SpecifierSet)


@cache
def matches(specifier: str, version: str) -> bool:
    """Whether a version meets a specifier. A pre-release may."""
    return _parsed_specifier(specifier).contains(version, prereleases=True)


@cache
def satisfiable(specifier: str) -> bool:
    """Whether any version could meet a specifier."""
    return not SpecifierSet(specifier).is_unsatisfiable()


def minor_of(version: str) -> str:
    """'2.8.0' -> '2.8'."""
    return f"{ver(version).major}.{ver(version).minor}"


def is_patch_of(release: str, earlier: str) -> bool:
    """Whether it is a later release of the same minor version."""
    return minor_of(release) == minor_of(earlier) and ver(release) > ver(earlier)


@cache
def cuda_of(variant: str) -> str | None:
    """'cu126' -> '12.6', 'cu92' -> '9.2', 'cu12' -> '12'. Other variants have no CUDA."""
    found = re.fullmatch(r"cu([12]\d|[7-9])(\d?)", variant)
    return ".".join(filter(None, found.groups())) if found else None


def variant_of(cuda: str) -> str:
    """'12.6' -> 'cu126'."""
    return "cu" + minor_of(cuda).replace(".", "")


def driver_reaches(driver: str, minimum: str) -> bool:
    """A driver given as a bare branch, such as 550, stands for a current driver of that branch."""
    if "." not in driver:
        return ver(driver).major >= ver(minimum).major
    return ver(driver) >= ver(minimum)


@cache
def accelerator_of(variant: str) -> str | None:
    """The kind of GPU that a variant is for: 'cu126' -> 'cuda', 'rocm7.2' -> 'rocm'."""
    if variant == "unknown":
        return None
    if variant == "any":
        return "cpu"
    return "cuda" if cuda_of(variant) else variant.rstrip("0123456789.")


@cache
def parsed_requirement(text: str) -> Requirement:
    """Parse a requirement, such as 'numpy<2'. Do not change what it returns."""
    return Requirement(text)


@cache
def has_ceiling(specifier: str) -> bool:
    """Whether a specifier refuses a later release of the same major: `<2.9` does, `<3` not."""
    majors = (ver(re.sub(r"\.\*$", "", each.version)).major for each in SpecifierSet(specifier))
    return any(
        not satisfiable(f"{specifier},>{major}.999") and satisfiable(f"{specifier},>={major}")
        for major in majors
    )
