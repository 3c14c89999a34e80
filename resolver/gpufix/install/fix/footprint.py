"""The files that packages have in an environment, and those that downloaded ones will get."""

from __future__ import annotations

import csv
import hashlib
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from gpufix.files import read_file
from gpufix.install.fix.destination import Destination

_METADATA = (".dist-info", ".egg-info", ".egg-link", ".egg")


@dataclass(frozen=True)
class Footprint:
    """One package's files, as absolute paths."""

    #: Its normalised name; for one of conda's packages, `conda:NAME`.
    name: str
    #: What lists it as installed: its dist-info folder, or conda's record.
    metadata: Path
    files: tuple[Path, ...]


def name_of(metadata: Path) -> str:
    """The name of the package that a dist-info folder, or its like, stands for."""
    if metadata.suffix == ".json":
        return "conda:" + metadata.name.rsplit("-", 2)[0]
    if metadata.suffix == ".egg-link":
        return canonicalize_name(metadata.stem)
    return canonicalize_name(metadata.stem.partition("-")[0])


def metadata_in(folders: Iterable[Path]) -> list[Path]:
    """The metadata of each package in `folders`. `~orch` is what an interrupted pip leaves."""
    entries = (entry for folder in folders for entry in folder.glob("[!~]*"))
    return sorted(entry for entry in entries if entry.suffix in _METADATA)


def all_metadata(destination: Destination) -> list[Path]:
    """The metadata of every package that an installer could change, conda's included."""
    return [*metadata_in(destination.sites), *destination.prefix.glob("conda-meta/*-*-*.json")]


def fingerprint(path: Path) -> str:
    """A value that changes when a package is replaced, or a file is edited."""
    return text_fingerprint(read_file(path / "RECORD") or read_file(path))


def text_fingerprint(text: str) -> str:
    """The fingerprint of a file that holds `text`, whatever its line ends."""
    return hashlib.sha256("\n".join(text.splitlines()).encode()).hexdigest()


def files_under(path: Path) -> Iterator[Path]:
    """`path` if it is a file or a link, and otherwise every file and link below it."""
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            yield from files_under(child)
    elif os.path.lexists(path):
        yield path


def recorded(record: Path) -> list[str]:
    """The files that a RECORD lists, from its site-packages."""
    return [row[0] for row in csv.reader(read_file(record).splitlines()) if row]


def _scripts(entry_points: str, destination: Destination) -> Iterator[Path]:
    sections = re.findall(r"^\[(?:console|gui)_scripts\]\s*$((?:\n(?!\[).*)*)", entry_points, re.M)
    for name in re.findall(r"^\s*([\w.+-]+)\s*=", "".join(sections), re.M):
        yield destination.folders["scripts"] / (f"{name}.exe" if os.name == "nt" else name)


def conda_files(record: Path, prefix: Path) -> list[Path]:
    """The files that one of conda's records lists."""
    try:
        return [prefix / name for name in json.loads(read_file(record))["files"]]
    except (ValueError, KeyError, TypeError):  # conda was killed while it wrote the record.
        return []


def installed_footprint(metadata: Path, destination: Destination) -> Footprint:
    """All that uninstalling a package can remove."""
    if metadata.suffix == ".json":
        linked = conda_files(metadata, destination.prefix)
        return Footprint(name_of(metadata), metadata, (*linked, metadata))
    site = metadata.parent
    files: list[Path] = []
    for name in recorded(metadata / "RECORD"):
        path = Path(os.path.normpath(site / name))
        files += files_under(path) if name.endswith("/") else [path]
    if not files:  # `setup.py install` writes no RECORD.
        for module in read_file(metadata / "top_level.txt").split():
            for entry in (site / module, *site.glob(f"{module}.*")):
                files += files_under(entry)
        listed = read_file(metadata / "installed-files.txt").splitlines()
        files += [Path(os.path.normpath(metadata / name)) for name in listed]
        files += _scripts(read_file(metadata / "entry_points.txt"), destination)
    return Footprint(name_of(metadata), metadata, (*files, *files_under(metadata)))


def wheel_footprint(wheel: Path, destination: Destination) -> Footprint:
    """What installing a wheel will write."""
    with zipfile.ZipFile(wheel) as archive:
        members = [member for member in archive.namelist() if not member.endswith("/")]
        info = next(m for m in members if re.fullmatch(r"[^/]+\.dist-info/WHEEL", m))
        is_pure = b"root-is-purelib: true" in archive.read(info).lower()
        info = info.partition("/")[0]
        entry_points = ""
        if f"{info}/entry_points.txt" in members:
            entry_points = archive.read(f"{info}/entry_points.txt").decode("utf-8", "replace")
    root = destination.folders["purelib" if is_pure else "platlib"]
    files = list(_scripts(entry_points, destination))
    for member in members:
        if data := re.fullmatch(r"([^/-]+)-[^/]+\.data/(\w+)/(.+)", member):
            project, scheme, rest = data.groups()
            folder = destination.folders.get(scheme, root)
            files.append(folder / project / rest if scheme == "headers" else folder / rest)
        else:
            files.append(root / member)
    return Footprint(name_of(root / info), root / info, tuple(files))


def rehearsed_footprint(metadata: Path, destination: Destination) -> Footprint:
    """What a package will write, going by where it was installed on trial.

    That is another virtual environment, or the folder of `uv pip install --target`. In the second,
    scripts and data lie among the packages, so each file is given every place that it may go to.
    """
    files = []
    for name in recorded(metadata / "RECORD"):
        files.append(Path(os.path.normpath(destination.site / name)))
        if name.startswith(("bin/", "Scripts/")):
            files.append(destination.folders["scripts"] / name.partition("/")[2])
        elif name.startswith("include/"):
            files.append(destination.folders["headers"] / name.partition("/")[2])
        if name.startswith(("share/", "etc/", "include/", "lib/", "Library/")):
            files.append(destination.prefix / name)
    return Footprint(name_of(metadata), destination.site / metadata.name, tuple(files))
