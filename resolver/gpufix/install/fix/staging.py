"""Downloading all that a plan's steps need, and rewriting them to install from the download.

None of the installers can fetch just what an environment lacks without changing it. So each is
shown a stand-in, made of the metadata of the packages that will stay.
"""

from __future__ import annotations

import os
import re
import shutil
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.tags import platform_tags
from packaging.utils import canonicalize_name

from gpufix.checks import Inventory
from gpufix.environment import InstalledDistribution
from gpufix.environment.distributions import declared_in
from gpufix.files import read_file
from gpufix.indexes.stubs import STUB_ENDING, stub_files, write_stub
from gpufix.indexes.wheel_files import metadata_of
from gpufix.install.fix.build_step import Compiler
from gpufix.install.fix.destination import Destination
from gpufix.install.fix.footprint import (
    Footprint,
    files_under,
    metadata_in,
    name_of,
    rehearsed_footprint,
    releases_in,
    wheel_footprint,
)
from gpufix.install.fix.installer import Installer
from gpufix.install.fix.revisions import json_in, planned_changes
from gpufix.install.step import Step

_PLAIN_REQUIREMENT = re.compile(r"\w[\w.,\[\]<>=!~+* -]*(;.*)?")
_WHEEL_URL = re.compile(
    r"(?:[\w.-]+(?P<extras>\[.*\])? *@ *)?https?://\S+/(?P<name>\w[\w.]*)-(?P<version>[^-/]+)-[^/]+"
    r"\.whl(?:#\S*)?"
)
_REINSTALL = ("--force-reinstall", "--reinstall")


@dataclass
class Staged:
    """A plan whose downloads are done, and what it will do to the environment."""

    steps: list[Step] = field(default_factory=list)
    #: Every package that the steps may install, and the names of those that they remove.
    incoming: list[Footprint] = field(default_factory=list)
    removed: set[str] = field(default_factory=set)
    #: The names that must be installed at the end.
    expected: set[str] = field(default_factory=set)
    #: The bytes that installing will write.
    size: int = 0
    #: Where pip left its wheels, or uv its unpacked packages.
    downloads: Path | None = None


@dataclass(frozen=True)
class Stager:
    """Does all of a plan's work that leaves the environment untouched, in a scratch folder."""

    folder: Path
    inventory: Inventory
    destination: Destination
    installer: Installer
    compiler: Compiler

    def stage(
        self,
        steps: Sequence[Step],
        pins: Mapping[str, str] | None = None,
        built: Path | None = None,
    ) -> Staged:
        """Download and compile all that `steps` need.

        `pins` is the solver's solution, if it has one. Compiled wheels go to `built`, if given.
        """
        unlinked = {name for step in steps if step.kind == "conda-remove" for name in step.wanted}
        removed = {name for step in steps if step.kind == "remove" for name in step.names}
        leaving = self._leaving(steps, removed, unlinked)
        staying = [d for name, d in self.inventory.distributions.items() if name not in leaving]
        staged = Staged(removed={*removed, *(f"conda:{name}" for name in unlinked)})
        wheels: _PipDownload | _UvDownload
        if any(step.program[:1] == ("uv",) for step in steps):
            wheels = _UvDownload(self.folder, self.installer, staying)
        else:
            wheels = _PipDownload(self.folder, self.installer, staying, self.inventory, pins or {})
            wheels.prepare([s for s in steps if s.kind == "prepare"], staged, self.destination)
        for step in self._with_own_files(steps, built):
            if step.kind == "build":
                self.compiler.run(step, Path(step.options[-1]), wheels.unpacked_torch())
                continue
            if step.kind == "conda-install":
                incoming, outgoing = self._download_conda(step, unlinked)
                staged.incoming += incoming
                staged.removed |= outgoing
                wheels.expect(releases_in(incoming, self.destination))
            elif step.kind in ("install", "prepare") and (step.wanted or step.hashed):
                step = wheels.download(step)
                staged.expected |= step.names & leaving
            elif step.kind == "remove":
                staged.expected -= step.names
            staged.steps.append(step)
        staged.incoming += wheels.footprints(self.destination)
        staged.size = wheels.size(self.destination)
        staged.downloads = wheels.target if isinstance(wheels, _UvDownload) else wheels.wheels
        return staged

    def make_environment(self, steps: Sequence[Step]) -> None:
        """Run the steps of a new environment as they stand: there is nothing in it to lose."""
        for step in self._with_own_files(steps, None):
            if step.kind == "build":
                self.compiler.run(step, Path(step.options[-1]))
            else:
                self.installer.run(step.argv, (*step.env, ("PIP_USER", "0")))

    def _leaving(self, steps: Sequence[Step], removed: set[str], unlinked: set[str]) -> set[str]:
        """The installed packages that must be fetched again, even in the same version."""
        known = self.inventory.catalog.packages.known.values()
        again = (step.names for step in steps if set(_REINSTALL) & set(step.options))
        return removed.union((each.name for each in known if each.conda in unlinked), *again)

    def _with_own_files(self, steps: Sequence[Step], built: Path | None) -> Iterator[Step]:
        """The steps, with the files that they make moved out of the user's working folder."""
        moved: dict[str, str] = {}
        for step in steps:
            if step.kind == "build":
                moved[step.options[-1]] = str(built or self.folder / "built")
            if step.kind == "write":
                name, *lines = step.wanted
                moved[name] = str(self.folder / name)
                (self.folder / name).write_text("\n".join(lines), "utf-8")
            else:
                options = tuple(moved.get(word, word) for word in step.options)
                files = tuple(moved.get(word, word) for word in step.files)
                yield replace(step, options=options, files=files)

    def _download_conda(self, step: Step, unlinked: set[str]) -> tuple[list[Footprint], set[str]]:
        """Fill conda's cache, by solving for a copy of its records. Return what comes and goes."""
        records, copy = self.destination.prefix / "conda-meta", self.folder / "prefix/conda-meta"
        copy.mkdir(parents=True, exist_ok=True)
        for record in [*records.glob("*.json"), *records.glob("pinned")]:
            # Where it sees pip's record, mamba runs the prefix's Python, and this one has none.
            if record.name.rsplit("-", 2)[0] not in {*unlinked, "pip"}:
                shutil.copy(record, copy)
        removal = f"# remove specs: {sorted(unlinked)}\n" if unlinked else ""
        (copy / "history").write_text(read_file(records / "history") + removal, "utf-8")
        install = (*step.program[:-1], str(copy.parent), *step.options, *step.wanted)
        self.installer.run([*install, "--download-only"], step.env)
        dry_run = json_in(self.installer.output([*install, "--dry-run", "--json"], step.env))
        info = json_in(self.installer.output([step.program[0], "info", "--json"]))
        return planned_changes(dry_run, info, self.destination)


def names_in(step: Step) -> set[str]:
    """The packages that a step names."""
    return step.names


class _PipDownload:
    """pip is shown stub wheels, and leaves the real ones in a folder."""

    def __init__(
        self,
        folder: Path,
        installer: Installer,
        staying: Sequence[InstalledDistribution],
        inventory: Inventory,
        pins: Mapping[str, str],
    ) -> None:
        self.folder, self.installer, self.inventory = folder, installer, inventory
        self.wheels, self.stubs = folder / "wheels", folder / "stubs"
        self.python = inventory.interpreter.executable
        self.wheels.mkdir()
        self.stubs.mkdir()
        self.stub_ending = _stub_ending(inventory.interpreter.python)
        for each in staying:
            self._stub(each.name, each.version, each.requirements)
        # `pip wheel` prefers the newest release to a stub, so what is to stay is pinned.
        self.constraints = folder / "staying.txt"
        self.held: dict[str, str] = {}
        self._hold({d.name: d.version for d in staying if pins.get(d.name) == d.version})

    def prepare(self, steps: Sequence[Step], staged: Staged, destination: Destination) -> None:
        """If the environment's pip is missing or cannot read the indexes, another downloads."""
        if not steps:
            return
        venv = self.folder / "venv"
        self.installer.run([self.python, "-m", "venv", str(venv)])
        self.python = str(venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
        if any("ensurepip" in step.argv for step in steps):  # It will install what is there now.
            sites = [*venv.glob("lib/*/site-packages"), venv / "Lib/site-packages"]
            staged.incoming += [rehearsed_footprint(m, destination) for m in metadata_in(sites)]
        for step in steps:
            self.installer.run([self.python, *step.argv[1:]], [("PIP_USER", "0")])
        for name in ("pip.conf", "pip.ini"):
            if (settings := Path(self.inventory.interpreter.prefix, name)).is_file():
                shutil.copy(settings, venv)

    def expect(self, versions: Mapping[str, str]) -> None:
        """Show pip what conda will have installed by the time that it runs."""
        for name, version in versions.items():
            self._stub(name, version, ())
        self._hold(versions)

    def download(self, step: Step) -> Step:
        """Fetch what a step needs, and return the step that installs it from there."""
        # `wheel`, unlike `download`, also builds what comes as source while the index is at hand.
        local = ("-f", str(self.wheels))
        fetch = [self.python, "-m", "pip", "wheel", "-w", str(self.wheels)]
        if not step.hashed:  # A stub has none of the hashes.
            fetch += ["-f", str(self.stubs), *local, "-c", str(self.constraints)]
        fetch += [option for option in step.options if option not in _REINSTALL]
        self.installer.run([*fetch, *step.files, *step.wanted], step.env)
        known = self.inventory.catalog.packages.known.values()
        in_step = (package.name for package in known if package.is_in_step)
        versions = self._stub_downloads({*step.names, *in_step})
        if "--no-deps" in step.options:  # A later step names these, and must not find a namesake.
            self._hold({name: versions[name] for name in step.names & versions.keys()})
        if any("://" in _by_name(text) for text in step.hashed):
            return step  # A source at a URL is fetched again, and so is checked again.
        if step.hashed:  # They are checked now, and a wheel that was built has none of the hashes.
            step = replace(step, files=(), wanted=step.hashed)
        packages = {_by_name(text): name for text, name in step.packages.items()}
        step = replace(step, wanted=tuple(map(_by_name, step.wanted)), packages=packages)
        if not all(map(_PLAIN_REQUIREMENT.fullmatch, step.wanted)):
            # A project is built as it goes in.
            return replace(step, options=(*step.options, *local))
        flags = (option for option in step.options if option in ("--no-deps", "--pre", *_REINSTALL))
        return replace(step, options=("--no-index", *local, *flags))

    def unpacked_torch(self) -> Path | None:
        """A folder with the downloaded torch and its libraries in it. None if torch stays."""
        if not any(self.wheels.glob("torch-*.whl")):
            return None
        target = self.folder / "target"
        install = (self.python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile")
        wheels = map(str, self.wheels.glob("*.whl"))
        self.installer.run([*install, "--target", str(target), *wheels], [("PIP_USER", "0")])
        return target

    def footprints(self, destination: Destination) -> list[Footprint]:
        """What the downloaded wheels would write."""
        return [wheel_footprint(wheel, destination) for wheel in self.wheels.glob("*.whl")]

    def size(self, destination: Destination) -> int:
        """The bytes in the wheels, once they are unpacked."""
        size = 0
        for wheel in self.wheels.glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                size += sum(member.file_size for member in archive.infolist())
        return size

    def _hold(self, versions: Mapping[str, str]) -> None:
        self.held.update(versions)
        lines = (f"{name}=={version}\n" for name, version in self.held.items())
        self.constraints.write_text("".join(lines), "utf-8")

    def _stub_downloads(self, names: Collection[str]) -> dict[str, str]:
        """No later step may fetch the same version from another index, for another CUDA.

        Returns the version of each package that got a stub.
        """
        versions = {}
        for wheel in sorted(self.wheels.glob("*.whl")):
            stem, version, *_ = wheel.name.split("-")
            name: str = canonicalize_name(stem)
            if wheel.name.endswith(self.stub_ending):
                wheel.unlink()
            elif name in names:
                self._stub(name, version, declared_in(metadata_of(wheel)).requirements)
                versions[name] = version
        return versions

    def _stub(self, name: str, version: str, requirements: Iterable[object]) -> None:
        stem = name.replace("-", "_")
        for old in self.stubs.glob(f"{stem}-*"):
            old.unlink()
        write_stub(self.stubs, name, version, requirements)
        written = self.stubs / f"{stem}-{version}{STUB_ENDING}"
        written.rename(self.stubs / f"{stem}-{version}{self.stub_ending}")


def _stub_ending(python: str) -> str:
    """The end of a stub's file name, with tags that no real wheel of its version can beat.

    pip takes the wheel with the most specific tag, and looks at the build number only in a tie.
    """
    abi = "cp37m" if python == "3.7" else f"cp{python.replace('.', '')}"
    platforms = list(platform_tags())
    best = ".".join(dict.fromkeys([*platforms[:2], platforms[-1]]))
    return STUB_ENDING.replace("py3-none-any", f"{abi.rstrip('mt')}.py3-{abi}.none-{best}.any")


def _by_name(requirement: str) -> str:
    """A wheel's URL as its name and version, so that pip does not download it a second time."""
    if found := _WHEEL_URL.fullmatch(requirement):
        return f"{found['name']}{found['extras'] or ''}=={unquote(found['version'])}"
    return requirement


class _UvDownload:
    """uv installs on trial into a folder of stubs, which fills its cache."""

    def __init__(
        self, folder: Path, installer: Installer, staying: Iterable[InstalledDistribution]
    ) -> None:
        self.target, self.installer = folder / "target", installer
        self.target.mkdir()
        for each in staying:
            self._stub(each.name, each.version, each.requirements)

    def expect(self, versions: Mapping[str, str]) -> None:
        """Show uv what conda will have installed by the time that it runs."""
        for old in metadata_in([self.target]):
            if name_of(old) in versions:
                shutil.rmtree(old)
        for name, version in versions.items():
            self._stub(name, version, ())

    def _stub(self, name: str, version: str, requirements: Iterable[object]) -> None:
        for path, text in stub_files(name, version, requirements).items():
            (self.target / path).parent.mkdir(exist_ok=True)
            (self.target / path).write_text(text, "utf-8")

    def download(self, step: Step) -> Step:
        """Fetch what a step needs, and return the step that installs it from the cache."""
        trial = [*step.program, "--target", str(self.target), *step.options]
        self.installer.run([*trial, *step.files, *step.wanted], step.env)
        return replace(step, options=("--offline", *step.options))

    def unpacked_torch(self) -> Path | None:
        """A folder with the downloaded torch and its libraries in it. None if torch stays."""
        return self.target if (self.target / "torch").is_dir() else None

    def footprints(self, destination: Destination) -> list[Footprint]:
        """What the packages that uv installed on trial would write. A stub has no INSTALLER."""
        real = (each for each in metadata_in([self.target]) if (each / "INSTALLER").exists())
        return [rehearsed_footprint(each, destination) for each in real]

    def size(self, destination: Destination) -> int:
        """The bytes that uv must copy. On one disk it links its files, and writes none."""
        if self.target.stat().st_dev == destination.prefix.stat().st_dev:
            return 0
        return sum(file.lstat().st_size for file in files_under(self.target))
