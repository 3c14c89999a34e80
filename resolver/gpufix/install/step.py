"""One command, in parts, so that `fix` can run its download apart from its install."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpufix import shell
from gpufix.model import Command

Argv = tuple[str, ...]


@dataclass(frozen=True)
class Step:
    """A command of a plan. Its kind says what it does to the environment."""

    kind: Literal[
        "create", "prepare", "remove", "install", "write", "build", "conda-remove", "conda-install"
    ]
    #: For 'write', only the interpreter.
    program: Argv
    #: Where the files come from, and which kinds will do.
    options: Argv = ()
    #: What is installed, built or removed; for 'write', a file and its lines.
    wanted: Argv = ()
    env: tuple[tuple[str, str], ...] = ()
    #: The package that each requirement in `wanted` or `hashed` names. A path names none.
    packages: Mapping[str, str] = field(default_factory=dict, hash=False)
    #: The options that name files which earlier steps wrote, such as ('-c', FILE).
    files: Argv = ()
    #: The requirements that one of those files lists, each with its hashes.
    hashed: Argv = ()
    #: Whether its own sources have all that it needs, so that it can be downloaded whole.
    is_self_contained: bool = False
    #: If they do not, the requirements for those of its packages that replace something removed.
    replacements: Argv = ()

    @property
    def names(self) -> set[str]:
        """The packages that it installs, builds or removes by name."""
        if self.kind in ("remove", "conda-remove"):
            return set(self.wanted)
        words = (*self.wanted, *self.hashed)
        return {self.packages[word] for word in words if word in self.packages}

    @property
    def argv(self) -> Argv:
        """The whole command line."""
        if self.kind == "write":
            return self.command("sh").argv
        if self.kind == "build":
            return (*self.program, *self.wanted, *self.options)
        return (*self.program, *self.options, *self.files, *self.wanted)

    def command(self, for_shell: str) -> Command:
        """The step as it is printed."""
        if self.kind == "write":
            return shell.writing(for_shell, self.program[0], self.wanted[0], self.wanted[1:])
        return shell.command(for_shell, self.argv, **dict(self.env))
