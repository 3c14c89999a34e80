"""Judging, once they are downloaded, the wheels that were too large to read by ranges."""

from __future__ import annotations

import contextlib
import csv
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from packaging.utils import canonicalize_name

from gpufix.binaries import BinaryError
from gpufix.files import read_file
from gpufix.indexes import native_code
from gpufix.indexes.native_code import READ_ERRORS, NativeCode
from gpufix.install.screening.reader import installed_torch_symbols, torch_key
from gpufix.install.screening.verdicts import Surroundings, objections
from gpufix.model import Finding


def rejections(folder: Path, here: Surroundings) -> list[Finding]:
    """A finding for each downloaded package that would fail. The next solve knows of them too.

    `folder` has the wheels that pip fetched, or the packages that uv unpacked.
    """
    placement, findings = here.placement, []
    codes = {name: code for name in placement.unjudged if (code := _code(folder, name))}
    if any(file.torch_symbols for code in codes.values() for file in code.files):
        here = here._replace(torch_symbols=_torch_symbols(folder, here))
    for name, code in codes.items():
        if key := placement.unjudged[name]:
            native_code.remember(key, code)
        release = (placement.pins or {})[name]
        for objection in objections(name, release, code, here)[:1]:
            summary = f"{name} {release} {objection.reason}"
            evidence = ("that was read from its download",)
            fix = (objection.fix,) if objection.fix else ()
            findings.append(Finding(objection.id, "fail", summary, evidence, fix))
    return findings


def _code(folder: Path, name: str) -> NativeCode | None:
    """None where it cannot be read, which the installer will report."""
    is_wanted = native_code.is_own_library
    with contextlib.suppress(*READ_ERRORS), _libraries(folder, name, is_wanted) as paths:
        if paths:
            return NativeCode(native_code.read_files(paths), (), tuple(paths), True)
    return None


def _torch_symbols(folder: Path, here: Surroundings) -> frozenset[str] | None:
    torch, placement = here.torch, here.placement
    if torch is None:
        return None
    if torch.name in placement.kept and placement.existing:
        return installed_torch_symbols(placement.existing)
    symbols: frozenset[str] = frozenset()
    libraries = _libraries(folder, torch.name, native_code.is_torch_library)
    with contextlib.suppress(BinaryError, *READ_ERRORS), libraries as paths:
        symbols = native_code.torch_exports(paths.values())
    if symbols:
        native_code.remember(torch_key(torch), symbols)
    return symbols or None


def _libraries(
    folder: Path, name: str, is_wanted: Callable[[str], bool]
) -> AbstractContextManager[dict[str, Path]]:
    """Some of a downloaded package's files on disk, by their paths under site-packages."""
    for path in folder.iterdir():
        if canonicalize_name(path.name.partition("-")[0]) != name:
            continue
        if path.suffix == ".whl":
            return _of_wheel(path, is_wanted)
        if path.suffix == ".dist-info":
            rows = csv.reader(read_file(path / "RECORD").splitlines())
            names = (row[0] for row in rows if row and is_wanted(row[0]))
            return contextlib.nullcontext({each: folder / each for each in names})
    return contextlib.nullcontext({})


@contextlib.contextmanager
def _of_wheel(wheel: Path, is_wanted: Callable[[str], bool]) -> Iterator[dict[str, Path]]:
    with zipfile.ZipFile(wheel) as archive:
        members = [each for each in archive.infolist() if is_wanted(each.filename)]
        with native_code.unpacked(archive, members, wheel.parent.parent) as paths:
            yield paths
