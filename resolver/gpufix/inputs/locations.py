"""Requirements that are a path or a URL. Each is somebody's own, and never the index's package."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from gpufix.errors import InputError

_ARCHIVE = r"\.(?:whl|zip|tgz|tbz|txz|tar(?:\.\w+)?)"
#: As in pip, a slash makes a path, unless a name's `@`, a specifier or a marker comes before it.
_LOCATION = re.compile(rf"[.~]|file:|[^@;<>=]*?[/\\]|[\w.+-]+{_ARCHIVE}(?![\w.-])")
_EXTRAS = re.compile(r"\[([\w ,.-]*)\]$")
_EGG = re.compile(r"[#&]egg=([\w.-]+)")
_WHEEL = re.compile(r"([\w.]+)-(\d[^-]*)-.*\.whl")
_SOURCE_RELEASE = re.compile(rf"([\w.-]+?)-(\d[\w.+!]*?){_ARCHIVE}")
_VERSION_CONTROL = re.compile(r"(git|hg|svn|bzr)[+:]")
#: No file system takes a longer name.
_MAX_NAME = 255


def is_location(text: str) -> bool:
    """Whether a line starts with a path or a URL, and not with a package's name."""
    return bool(_LOCATION.match(text))


@dataclass(frozen=True)
class Location:
    """A path or a URL, and the extras that follow it."""

    address: str
    extras: tuple[str, ...] = ()

    @property
    def file_name(self) -> str:
        """The last part of its path, less a repository's `.git` and `@revision`."""
        path = re.split(r"[?#]", self.address, maxsplit=1)[0].replace("\\", "/")
        if self.is_repository:
            host, _, within = path.partition("://")[2].partition("/")
            path = (within or host).partition("@")[0].rstrip("/").removesuffix(".git")
        return unquote(path.rstrip("/").rpartition("/")[2])[-_MAX_NAME:]

    @property
    def project(self) -> str | None:
        """The package that its `#egg=` or its file's name says that it holds."""
        found = _EGG.search(self.address) or self._named_file()
        return canonicalize_name(found[1]) if found else None

    @property
    def version(self) -> str | None:
        """The version in its file's name."""
        found = self._named_file()
        return found[2] if found else None

    @property
    def is_wheel(self) -> bool:
        """Whether it can be read and installed with no build."""
        return self.file_name.endswith(".whl")

    @property
    def is_archive(self) -> bool:
        """Whether it is a wheel or a source release, going by its name."""
        return bool(re.search(rf"{_ARCHIVE}$", self.file_name))

    @property
    def is_repository(self) -> bool:
        """Whether it is a URL like `git+https://...`."""
        return bool(_VERSION_CONTROL.match(self.address.lower()))

    @property
    def path(self) -> Path | None:
        """Where it is on this machine. None for what is on another."""
        scheme = re.match(r"(\w+\+)?file:", self.address, re.IGNORECASE)
        if not scheme:
            return None if "://" in self.address else Path(os.path.expanduser(self.address))
        from urllib.request import url2pathname

        try:
            return Path(url2pathname(urlsplit(self.address).path))
        except (ValueError, OSError):
            raise InputError(f"{self.address[:200]!r} is not a valid URL") from None

    def _named_file(self) -> re.Match[str] | None:
        return _WHEEL.fullmatch(self.file_name) or _SOURCE_RELEASE.fullmatch(self.file_name)

    def __str__(self) -> str:
        return self.address + (f"[{','.join(self.extras)}]" if self.extras else "")


def parse_location(text: str) -> Location:
    """Read `./app[gpu]`, `wheels/x.whl` or a URL."""
    found = _EXTRAS.search(text)
    if not found:
        return Location(text)
    return Location(text[: found.start()], tuple(found[1].replace(",", " ").split()))


def for_target(text: str, target_os: str) -> str:
    """A Windows target's relative path gets slashes, which that target and this host both read."""
    if "\\" not in text or re.match(r"\\|[A-Za-z]:|[\w+]+://", text):
        return text
    if target_os != "windows":
        raise InputError(f"{text[:200]} is a path for Windows; for this target, write it with /")
    return text.replace("\\", "/")


def refuse_empty_folder(location: Location) -> None:
    """Raise InputError for the folder of a git submodule that was never checked out."""
    path = location.path
    if not path or not os.path.isdir(path) or not os.access(path, os.R_OK):
        return
    if not os.listdir(path):
        advice = "if it is a git submodule, run `git submodule update --init --recursive`"
        raise InputError(f"{location.address} is an empty folder; {advice}")
