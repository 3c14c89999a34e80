"""The files that packages have in an environment, and those that downloaded ones will get."""

from __future__ import annotations

import configparser
import contextlib
import hashlib
import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from gpufix.errors import InputError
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


def releases_in(footprints: Iterable[Footprint], destination: Destination) -> dict[str, str]:
    """The Python distributions among some files, such as conda's, each with its version."""
    files = (file for each in footprints for file in each.files)
    entries = {entry for file in files for entry in (file, file.parent)}
    return {
        name_of(entry): entry.stem.split("-")[1]
        for entry in entries
        if entry.suffix in _METADATA and entry.parent == destination.site and "-" in entry.stem
    }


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
    from installer.records import InvalidRecordEntry, parse_record_file

    names = []
    for line in read_file(record).splitlines():
        try:
            names += [name for name, _, _ in parse_record_file([line])]
        except InvalidRecordEntry as error:  # pip removes the file of a damaged row all the same.
            names += list(error.elements)[:1]
    return names


def _scripts(entry_points: str, destination: Destination) -> Iterator[Path]:
    from installer.utils import parse_entrypoints

    # Scripts that a damaged file hides are learned from the RECORD, once they are installed.
    with contextlib.suppress(configparser.Error, AssertionError):
        for name, *_ in parse_entrypoints(entry_points):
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
    from installer.sources import WheelFile
    from installer.utils import parse_metadata_file

    with zipfile.ZipFile(wheel) as archive:
        members = [member for member in archive.namelist() if not member.endswith("/")]
        try:
            source = WheelFile(archive)
            info = source.dist_info_dir
            headers = parse_metadata_file(source.read_dist_info("WHEEL"))
            has_entry_points = "entry_points.txt" in source.dist_info_filenames
            entry_points = source.read_dist_info("entry_points.txt") if has_entry_points else ""
        except (ValueError, KeyError, AssertionError) as error:  # installer 0.7 asserts.
            raise InputError(f"{wheel.name} is not a valid wheel: {error}") from None
    is_pure = headers.get("Root-Is-Purelib", "").strip().lower() == "true"
    root = destination.folders["purelib" if is_pure else "platlib"]
    folders = {
        **destination.folders,
        "headers": destination.folders["headers"] / info.split("-")[0],
    }
    files = [_place_of(member, root, folders) for member in members]
    files += _scripts(entry_points, destination)
    return Footprint(name_of(root / info), root / info, tuple(files))


def _place_of(member: str, root: Path, folders: Mapping[str, Path]) -> Path:
    """Like pip, this takes any NAME.data for the data folder; `WheelFile` knows one spelling."""
    top, *below = member.split("/")
    if top.endswith(".data") and len(below) > 1:
        return folders.get(below[0], root).joinpath(*below[1:])
    return root / member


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
