"""Which distribution has which module. A name that is not in the table is never guessed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache

from packaging.utils import canonicalize_name

from gpufix.catalog import bundled, schema


class _Lazy(schema.Row):
    modules: schema.Words
    beside: schema.Words = schema.Words()
    without: schema.Words = schema.Words()


class _ImportNames(schema.Row):
    """The contents of import_names.toml."""

    same: schema.Words
    standard: schema.Words
    costly: schema.Words
    inner: schema.Words
    outer: schema.Words
    modules: dict[str, str]
    brought_by: dict[str, str]
    also_needs: dict[str, str]
    libraries: dict[str, str]
    removed_in: dict[str, str]
    misnamed: dict[str, str]
    lazy: tuple[_Lazy, ...] = ()


def providers_of(module: str) -> tuple[str, ...]:
    """The distributions that have a module such as 'cv2' or 'PIL.Image', the usual one first."""
    return _look_up(module, _providers())


def distribution_of(module: str) -> str | None:
    """The distribution to install for a module. None if the table does not know it."""
    return next(iter(providers_of(module)), None)


def modules_of(distribution: str) -> tuple[str, ...]:
    """The modules that the table knows a distribution to have."""
    name = canonicalize_name(distribution)
    return tuple(module for module, names in _providers().items() if name in names.split())


def bringers_of(module: str) -> tuple[str, ...]:
    """The distributions beside which a module must not be asked for, since they bring it."""
    return _look_up(module, _table().brought_by)


def also_needed_by(module: str) -> tuple[str, ...]:
    """What a module imports without its distribution saying so."""
    return _look_up(module, _table().also_needs)


def lazy_parts(module: str, installed: Collection[str]) -> list[str]:
    """The modules beneath one that its own import leaves out, and that most programs need."""
    parts = []
    for row in _table().lazy:
        if all(n in installed for n in row.beside) and not any(n in installed for n in row.without):
            parts += [each for each in row.modules if each.startswith(f"{module}.")]
    return parts


def supplier_of(library: str) -> str | None:
    """The distribution that can stand in for a system library, such as 'libmpi.so.12'."""
    return next(iter(_look_up(library, _table().libraries)), None)


def meant_by(name: str) -> str | None:
    """The distribution that a list means by a module's name, such as 'sklearn'. As a rule None."""
    return _table().misnamed.get(name)


def is_costly(distribution: str) -> bool:
    """Whether it is large, is compiled at install, or brings a framework."""
    return distribution in _table().costly


def is_outer(distribution: str) -> bool:
    """Whether programs import a distribution themselves, even where another requires it."""
    return distribution in _table().outer


def is_inner(distribution: str) -> bool:
    """Whether only a framework imports it, so that it does no harm once that has dropped it."""
    return distribution in _table().inner


def is_standard(module: str) -> bool:
    """Whether a module comes with some Python. A private one is taken to, such as `_thread`."""
    return module.startswith("_") or module.partition(".")[0] in _standard()


def removed_in(module: str) -> str | None:
    """The first Python whose standard library no longer has a module."""
    top_level = module.partition(".")[0]
    rows = _table().removed_in.items()
    return next((python for python, names in rows if top_level in names.split()), None)


def _look_up(module: str, table: Mapping[str, str]) -> tuple[str, ...]:
    """The words in the row of a module, or of the nearest package above it."""
    while module and module not in table:
        module = module.rpartition(".")[0]
    return tuple(table.get(module, "").split())


@cache
def _providers() -> dict[str, str]:
    return {name.replace("-", "_"): name for name in _table().same} | _table().modules


@cache
def _standard() -> frozenset[str]:
    return frozenset(_table().standard)


@cache
def _table() -> _ImportNames:
    return schema.load(bundled().folder / "import_names.toml", _ImportNames)
