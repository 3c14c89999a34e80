"""What commands depend on, apart from the builds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gpufix.model import Environment, Machine, Packages, Request

INSTALLERS = ("pip", "uv", "conda")
FORMATS = (*INSTALLERS, "pyproject", "dockerfile")


class Settings(NamedTuple):
    """The machine, the request, and the user's choice of installer, shell and mirrors."""

    machine: Machine
    request: Request
    packages: Packages
    #: The environment that was asked about. New ones are made from its interpreter.
    target: Environment
    installer: str
    shell: str
    #: Source name -> base URL. One that is absent is whatever the installer is configured with.
    sources: Mapping[str, str]
    #: 'pyproject' or 'dockerfile', where the answer is the text of a file.
    document: str | None = None
    conda: str = "conda"
    uv_has_extra_index: bool = False
    #: Names in the working directory. A new environment must not land on one of them.
    taken: frozenset[str] = frozenset()
    #: Whether the shell is a guess, so that the user should be told how to name another.
    shell_assumed: bool = False
    #: Names in the working directory that are links, through which a write would land elsewhere.
    links: frozenset[str] = frozenset()
    #: Whether `python -m pip` could run a file of the working directory.
    is_pip_shadowed: bool = False
    uv_has_no_cache: bool = False

    @property
    def pypi_mirror(self) -> str | None:
        """The index that the user named to stand for PyPI, if any."""
        return self.sources.get("pypi") or self.request.index_url

    def free_name(self, name: str, ending: str = "") -> str:
        """The name, with a number after it if the working directory has such a file."""
        names = [name, *(f"{name}-{number}" for number in range(2, len(self.taken) + 2))]
        taken = {each.lower() for each in self.taken}
        return next(each + ending for each in names if (each + ending).lower() not in taken)

    def own_name(self, name: str, ending: str = "") -> str:
        """The name of a file that the commands write anew each time. A link's name will not do."""
        return self.free_name(name, ending) if name + ending in self.links else name + ending

    def local_path(self, *parts: str) -> str:
        """A path under the working directory, as the target's system writes it."""
        return ("\\" if self.machine.os == "windows" else "/").join((".", *parts))
