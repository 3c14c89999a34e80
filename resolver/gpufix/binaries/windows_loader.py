"""Which files Windows would pick for a DLL, and what it would then lack."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gpufix.binaries.loader import Libraries, Library, Loader, is_given

#: The DLLs that Microsoft's Visual C++ Redistributable installs.
VISUAL_CPP = re.compile(r"(msvcp|vcruntime|vcomp|concrt|vcamp|vccorlib)140(_\w+)?\.dll$")


class WindowsLoader(Loader):
    """The search of one Python, under one set of variables.

    Python looks beside the file that asks, in the folders that a package adds, beside python.exe
    and in System32. Only the DLLs that a package loads itself get PATH as well.
    """

    def __init__(
        self,
        executable: Path,
        homes: Sequence[Path],
        variables: Mapping[str, str],
        installed: Iterable[Path] = (),
    ) -> None:
        """`homes` are the prefixes of the environment and of its base; `installed` is every DLL."""
        super().__init__(executable, "")
        named = {name.upper(): value for name, value in variables.items()}
        self._system = Path(named.get("SYSTEMROOT", "C:/Windows"), "System32")
        self._of_python = [folder for home in homes for folder in (home, home / "Library/bin")]
        entries = (entry.strip('"') for entry in named.get("PATH", "").split(os.pathsep))
        self.library_path = [Path(entry) for entry in entries if os.path.isabs(entry)]
        toolkits = [Path(value) for name, value in named.items() if name.startswith("CUDA_PATH")]
        self._toolkits = [each / below for each in toolkits for below in ("bin", "bin/x64")]
        self._installed = {path.name.lower(): path for path in installed}
        self._listings: dict[Path, dict[str, str]] = {}

    def _first(self, name: str, folders: Iterable[Path]) -> Path | None:
        for folder in folders:
            spelt = self._listing(folder).get(name.lower())
            if spelt and self._is_loadable(folder / spelt):
                return folder / spelt
        return None

    def _listing(self, folder: Path) -> dict[str, str]:
        if folder not in self._listings:
            self._listings[folder] = {}
            with contextlib.suppress(OSError, ValueError):
                self._listings[folder] = {name.lower(): name for name in os.listdir(folder)}
        return self._listings[folder]

    def find(self, name: str, user: Library, fallbacks: Iterable[Path] = ()) -> Path | None:
        """What `user` gets when it asks for a DLL, and its package has added `fallbacks`."""
        folders = [user.path.parent, *fallbacks, *self._of_python, self._system]
        if user.path.suffix.lower() == ".dll":
            folders += self.library_path
        elif not VISUAL_CPP.match(name):  # Its package, such as CuPy, adds the toolkit's folder.
            folders += [*self._toolkits, *self.library_path]
        return self._first(name, folders)

    def _choose(
        self,
        name: str,
        user: Library,
        own: Sequence[Path],
        inherited: Sequence[Path],
        found: Libraries,
    ) -> Path | None:
        if is_given(name):
            return None
        choice = self.find(name, user, own) or self._added_somehow(name)
        if choice is None:
            found.missing[name] = user.path
        # Windows' own DLLs have all that they need.
        is_windows_own = choice and choice.parent == self._system and not VISUAL_CPP.match(name)
        return None if is_windows_own else choice

    def _added_somehow(self, name: str) -> Path | None:
        """A package can add any folder as it starts, so only a run shows that it has not.

        None borrows the Visual C++ runtime from another.
        """
        if VISUAL_CPP.match(name):
            return None
        holders = [self._installed[name].parent] if name in self._installed else []
        return self._first(name, [*holders, *self._toolkits])
