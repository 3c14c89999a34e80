"""Which of conda's packages have a damaged library. One import may use the files of many."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpufix.environment.conda_records import CondaRecord, conda_records

_LIBRARY = re.compile(r"\.(so[.\d]*|dll|pyd|dylib)$")


class DamagedPackage(NamedTuple):
    """One of conda's packages, with libraries that are cut off or gone."""

    name: str
    #: Each of them -> what has happened to it.
    files: dict[Path, str]
    #: Its folder in conda's cache, if that is damaged too. conda would link it in again.
    cached: Path | None


def damaged_packages(prefix: str) -> Iterator[DamagedPackage]:
    """Those of an environment, but for Python, which must stay for the repair to run."""
    for record in conda_records(prefix):
        try:
            sizes = dict(_libraries(record))
        except (ValueError, KeyError, TypeError, AttributeError):
            continue
        if record.name != "python" and (files := _damage(Path(prefix), sizes)):
            yield DamagedPackage(record.name, files, _damaged_copy(record, sizes))


def _libraries(record: CondaRecord) -> Iterator[tuple[str, int]]:
    for entry in record.fields["paths_data"]["paths"]:
        if entry.get("path_type") == "hardlink" and _LIBRARY.search(entry["_path"]):
            yield entry["_path"], int(entry.get("size_in_bytes") or 0)


def _damage(folder: Path, sizes: dict[str, int]) -> dict[Path, str]:
    from gpufix.binaries import damage_of

    faults = {folder / name: damage_of(folder / name, size) for name, size in sizes.items()}
    return {path: fault for path, fault in faults.items() if fault}


def _damaged_copy(record: CondaRecord, sizes: dict[str, int]) -> Path | None:
    folder = Path(str(record.fields.get("extracted_package_dir", "")))
    is_unpacked = folder.name == record.file.stem and (folder / "info").is_dir()
    return folder if folder.is_absolute() and is_unpacked and _damage(folder, sizes) else None
