"""Reading packages.toml and origins.toml as gpufix 0.2.0 had them, in a user's own matrices."""

from typing import Any


def from_first_format(document: dict[str, Any]) -> None:
    """Rewrite either file's values as format 2. A mistake is left for the schema to report."""
    # The name of a package's table said whether it was closed.
    for row in _rows(document.get("package")):
        row["closed"] = True
    packages = document.get("package", {})
    if isinstance(packages, dict) and isinstance(document.get("wider"), dict):
        document["package"] = {**packages, **document.pop("wider")}
    for row in _rows(document.get("origin")):
        row.pop("opt_in", None)  # Nothing ever read it.


def _rows(table: object) -> list[dict[str, Any]]:
    rows = table.values() if isinstance(table, dict) else ()
    return [row for row in rows if isinstance(row, dict)]
