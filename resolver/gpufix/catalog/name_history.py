"""matrices/names/: which releases of a library have each name that came or went."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from packaging.specifiers import SpecifierSet

from gpufix.catalog import bundled, schema
from gpufix.catalog.import_names import distribution_of
from gpufix.versions import ver


class _NamesFile(schema.Row):
    #: The modules whose own names were read.
    read: schema.Words
    #: A release -> the newest Python that it has wheels for, where its wheels are for one each.
    newest_python: dict[schema.Number, schema.Number]
    #: A module -> some releases -> the names that only those have.
    names: dict[str, dict[schema.Specifier, str]]


@dataclass(frozen=True)
class History:
    """The releases that have a name."""

    distribution: str
    #: Such as '<0.26', '>=0.32' or '<0.12,>=0.9'.
    specifier: str
    #: The newest Python for which one of them has a wheel. None where Python sets no limit.
    newest_python: str | None = None

    @property
    def requirement(self) -> str:
        """The limit as an installer takes it."""
        return f"{self.distribution}{self.specifier}"

    @property
    def is_gone(self) -> bool:
        """Whether the newest release lacks the name."""
        return "<" in self.specifier


def history_of(dotted: str) -> History | None:
    """The releases that have a name or a module, such as 'huggingface_hub.cached_download'.

    None if every release has it, or none does, or it is in a part that was not read.
    """
    module, _, name = dotted.rpartition(".")
    distribution = distribution_of(dotted) or ""
    table = _table(distribution)
    if table is None:
        return None
    for specifier, names in table.names.get(module, {}).items():
        if name in names.split():
            return History(distribution, str(specifier), _newest_python(table, specifier))
    return None


def was_read(module: str) -> bool:
    """Whether the table holds every name that came to a module, or left it."""
    table = _table(distribution_of(module) or "")
    return table is not None and module in table.read


def _newest_python(table: _NamesFile, specifier: str) -> str | None:
    releases = SpecifierSet(specifier).filter(table.newest_python) if "<" in specifier else ()
    return max((table.newest_python[release] for release in releases), key=ver, default=None)


@cache
def _table(distribution: str) -> _NamesFile | None:
    file = bundled().folder / "names" / f"{distribution}.toml"
    return schema.load(file, _NamesFile) if file.exists() else None
