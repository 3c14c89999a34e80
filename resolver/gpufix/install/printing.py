"""Steps as commands for the user to run, which download a replacement before they uninstall."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from urllib.parse import unquote, urlsplit

from gpufix import shell
from gpufix.install.isolation import isolated
from gpufix.install.settings import Settings
from gpufix.install.step import Argv, Step
from gpufix.model import Command

DOWNLOADS = "gpufix-downloads"
_REMOVALS = ("remove", "conda-remove")


def printed(steps: Sequence[Step], settings: Settings, python: str) -> list[Command]:
    """The commands that carry out the steps, in an environment that has something to lose."""
    first = next((at for at, step in enumerate(steps) if step.kind in _REMOVALS), len(steps))
    parts = [part for step in steps[first:] if (part := _downloadable(step))]
    if not parts:
        return [as_command(step, settings) for step in steps]
    downloads = _Downloads(settings, settings.free_name(DOWNLOADS))
    # What a failed run left there may be the same file name for another CUDA.
    clear = shell.deleting(settings.shell, python, downloads.folder)
    early = [step for step in steps if step.kind in ("prepare", "write")]
    commands = [as_command(step, settings) for step in early]
    commands += [clear, *dict.fromkeys(map(downloads.fetch, parts))]
    for stage in _stages([step for step in steps if step not in early]):
        commands += downloads.carry_out(stage)
    return [*commands, clear]


def printed_lines(steps: Sequence[Step], settings: Settings, python: str) -> tuple[str, ...]:
    """The same, for a finding. Pasted lines run on after a failure, so a swap is one line."""
    commands = printed(steps, settings, python)
    if len(commands) > len(steps):
        return (shell.one_line(settings.shell, commands),)
    return tuple(command.text for command in commands)


def as_command(step: Step, settings: Settings) -> Command:
    """One step, as it stands."""
    if settings.is_pip_shadowed:
        step = replace(step, program=isolated(step.program))
    return step.command(settings.shell)


def _stages(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """The steps, cut before each run of removals."""
    stage: list[Step] = []
    for step in steps:
        if stage and step.kind in _REMOVALS and stage[-1].kind not in _REMOVALS:
            yield stage
            stage = []
        stage.append(step)
    yield stage


def _downloadable(step: Step) -> Step | None:
    """As much of a step as can be downloaded with no regard to what is installed."""
    if step.is_self_contained or step.kind == "conda-install":
        return step
    if not step.replacements:
        return None
    options = (*(option for option in step.options if option != "--no-deps"), "--no-deps")
    return replace(step, options=options, files=(), wanted=step.replacements)


def _remote_wheel(requirement: str) -> str | None:
    """The name of the wheel that a requirement's URL leads to, if it has such a URL."""
    if "://" not in requirement:
        return None
    file = unquote(urlsplit(requirement.split()[-1]).path).rpartition("/")[2]
    return file if file.endswith(".whl") else None


def _is_remote_source(requirement: str) -> bool:
    return "://" in requirement and not _remote_wheel(requirement)


class _Downloads:
    """The commands that fill a folder or an installer's cache, and those that install from it."""

    def __init__(self, settings: Settings, folder: str) -> None:
        self._settings, self.folder = settings, folder

    def fetch(self, step: Step) -> Command:
        """Download what a step installs, and leave the environment as it is."""
        if step.kind == "conda-install":
            # The environment itself may not solve until the removals are done.
            create = (step.program[0], "create", "--yes", "--download-only", "--prefix")
            program: Argv = (*create, self._path("conda"))
        elif self._is_uv(step):
            step = self._with_cache(step)
            program = (*step.program, "--target", self._path("uv"))
        else:  # Unlike `download`, this builds what comes as source while the index is at hand.
            program = (*step.program[:-1], "wheel", "-w", self._path(self._wheels(step)))
            program += self._install_options  # The step's own come later, and so win.
        return self._command(replace(step, program=program))

    @cached_property
    def _install_options(self) -> Argv:
        """What sends the download where `pip install` would go. A fresh target may be elsewhere."""
        from gpufix.indexes.pip_settings import install_only_options

        prefix = self._settings.target.prefix
        return tuple(install_only_options(prefix)) if prefix else ()

    def carry_out(self, stage: list[Step]) -> list[Command]:
        """Remove; put in what was downloaded; and only then run whatever needs the network."""
        if stage[0].kind not in _REMOVALS:
            return list(map(self._command, stage))
        local, online = [], []
        for step in stage:
            part = _downloadable(step)
            if step.kind in _REMOVALS:
                local.append(self._command(step))
                continue
            if part:
                local.append(self._from_download(part))
            if part is not step:
                online.append(self._command(step))
        return [*local, *online]

    def _from_download(self, step: Step) -> Command:
        if step.kind == "conda-install" or self._is_uv(step):
            step = self._with_cache(step)
            offline = replace(step, options=("--offline", *step.options))
            # An index can forbid the caching of its pages, though its files are kept.
            return shell.either(self._settings.shell, self._command(offline), self._command(step))
        if any(map(_is_remote_source, step.hashed)):
            return self._command(step)  # It is fetched again, and so is checked again.
        wheels = self._wheels(step)
        flags = (option for option in step.options if option in ("--no-deps", "--pre"))
        options = ("--no-index", "-f", self._path(wheels), *flags)
        # The hashes were checked by the download, and a wheel that it built has none of them.
        wanted = (self._local(text, wheels) for text in (*step.hashed, *step.wanted))
        return self._command(replace(step, options=options, files=(), wanted=tuple(wanted)))

    def _local(self, requirement: str, wheels: str) -> str:
        """A requirement as the folder meets it. pip would fetch a URL a second time."""
        file = _remote_wheel(requirement)
        return self._path(wheels, file) if file else requirement

    def _wheels(self, step: Step) -> str:
        """No other download may put an unchecked file beside those that have hashes."""
        return "hashed" if step.hashed else "pip"

    def _with_cache(self, step: Step) -> Step:
        if self._is_uv(step) and self._settings.uv_has_no_cache:
            lent: Argv = ("--cache-dir", self._path("cache"), *step.options)
            return replace(step, options=lent, env=(*step.env, ("UV_NO_CACHE", "0")))
        return step

    def _is_uv(self, step: Step) -> bool:
        return step.program[0] == "uv"

    def _path(self, *parts: str) -> str:
        return self._settings.local_path(self.folder, *parts)

    def _command(self, step: Step) -> Command:
        return as_command(step, self._settings)
