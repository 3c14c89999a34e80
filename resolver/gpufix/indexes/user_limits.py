"""The limits that the user's pip and uv settings put on what may be installed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpufix import config
from gpufix.indexes.pip_settings import pip_settings

Table = Mapping[str, Any]


@dataclass(frozen=True)
class Limits:
    """Both installers' limits count, as both installers' indexes do."""

    #: The setting that forbids every index, such as 'PIP_NO_INDEX'. None if there is none.
    no_index: str | None = None
    #: Paths or URLs, as they were given.
    constraint_files: tuple[str, ...] = ()
    #: uv's constraint-dependencies.
    constraints: tuple[str, ...] = ()
    #: As uv takes it: a date, a time or a duration.
    exclude_newer: str | None = None
    #: Package -> the same, or False for a package that is exempt.
    exclude_newer_package: Mapping[str, str | bool] = field(default_factory=dict)


def user_limits(prefix: str | None = None) -> Limits:
    """The limits, with the pip.conf of the environment at `prefix`. No index is asked."""
    tables = [config.uv_table(file) for file in config.uv_settings_files()]
    return limits_in(pip_settings(prefix), tables)


def limits_in(pip: Mapping[str, str], tables: Sequence[Table]) -> Limits:
    """The limits in pip's settings, uv's variables and uv's tables, of which the first wins."""
    files = [*pip.get("constraint", "").split(), *os.environ.get("UV_CONSTRAINT", "").split()]
    constraints: list[str] = []
    by_package: dict[str, str | bool] = {}
    for table in reversed(tables):
        constraints += map(str, table.get("constraint-dependencies", ()))
        for name, cutoff in table.get("exclude-newer-package", {}).items():
            by_package[name] = cutoff and str(cutoff)
    cutoff = os.environ.get("UV_EXCLUDE_NEWER") or _first(tables, "exclude-newer")
    return Limits(
        _no_index(pip, tables),
        tuple(dict.fromkeys(map(os.path.expanduser, files))),
        tuple(constraints),
        str(cutoff) if cutoff and cutoff != "false" else None,
        by_package,
    )


def _no_index(pip: Mapping[str, str], tables: Sequence[Table]) -> str | None:
    settings = {
        "PIP_NO_INDEX": os.environ.get("PIP_NO_INDEX"),
        "UV_NO_INDEX": os.environ.get("UV_NO_INDEX"),
        "pip's no-index": pip.get("no-index"),
        "uv's no-index": _first(tables, "no-index"),
    }
    return next((name for name, value in settings.items() if config.is_on(value)), None)


def _first(tables: Sequence[Table], key: str) -> Any:
    return next((table[key] for table in tables if key in table), None)
