"""matrices/system_libraries.toml: what wheels take from the system, and who has it in Debian."""

from collections.abc import Collection
from functools import cache

from gpufix.catalog import bundled, schema


class _File(schema.Row):
    links: dict[str, str]
    apt: dict[str, str]


@cache
def _table() -> _File:
    catalog = bundled()
    return schema.load(catalog.folder / "system_libraries.toml", _File, catalog.names)


def apt_packages(users: Collection[str]) -> set[str]:
    """Debian's packages of the libraries that these packages and accelerators need."""
    table, found = _table(), set[str]()
    for names, libraries in table.links.items():
        if any(name in users for name in names.split()):
            found.update(table.apt[library] for library in libraries.split())
    return found
