"""The commands that bring back, from the indexes, what a repair replaced.

They serve where `fix --undo` cannot: on another machine, or after further changes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from gpufix.checks import Inventory
from gpufix.files import read_file
from gpufix.install.fix.revisions import revert_command
from gpufix.install.pip_commands import installer_program
from gpufix.install.printing import as_command, printed_lines
from gpufix.install.render import render
from gpufix.install.settings import Settings
from gpufix.install.step import Step
from gpufix.model import Build, Placement, Request
from gpufix.versions import ver

_INSTALLERS = ("pip", "setuptools")


def undo_commands(
    before: Inventory, after: Inventory, settings: Settings, conda_revision: int | None = None
) -> list[str]:
    """The commands, and then a line that starts with `#` for each build that no index has."""
    builds, kept, lost = _old_builds(before, after)
    pins, unlisted = _old_versions(before, after, builds, kept)
    installer = "uv" if settings.installer == "uv" else "pip"
    settings = settings._replace(
        installer=installer, request=Request({}, index_url=settings.request.index_url)
    )
    steps = []
    # A build that cannot be brought back stays as it is now, and needs what came with it.
    if not lost and (added := _added(before, after)):
        program = installer_program(installer, before.interpreter.executable, "uninstall")
        steps.append(Step("remove", program, wanted=added))
    placement = Placement("default", after.environment, tuple(builds), kept, unmet=pins)
    if not placement.is_met:
        frameworks = {parts[0].name for parts in before.frameworks.values()} - kept
        for step in render(placement, settings).steps:
            steps += _without_solving(step, frameworks, kept)
    if conda_revision is None:
        lines = list(printed_lines(steps, settings, before.interpreter.executable))
    else:
        # Whichever installer brought the new files must take them away first.
        at = sum(step.kind == "remove" for step in steps) if builds else len(steps)
        steps[at:at] = _by_conda(before, after, settings, conda_revision)
        lines = [as_command(step, settings).text for step in steps]
    lost += unlisted
    return lines + [f"# {label} came from no index that gpufix knows" for label in lost]


def _by_conda(
    before: Inventory, after: Inventory, settings: Settings, revision: int
) -> Iterator[Step]:
    """conda's revision; then, as mamba's compares only versions, the builds that it would miss."""
    old, new = before.environment, after.environment
    revert = revert_command(settings.conda, before.interpreter.prefix, revision)
    yield Step("conda-install", revert)
    specs = tuple(
        f"{name}={version}={old.conda_builds[name]}"
        for name, version in old.conda_packages.items()
        if new.conda_packages.get(name) == version
        and new.conda_builds[name] != old.conda_builds[name]
    )
    if specs:
        named = (each.conda_channel for each in old.packages.values() if each.conda_channel)
        base = settings.sources.get("conda")
        urls = (
            f"{base}/{name}" if base else name for name in dict.fromkeys([*named, "conda-forge"])
        )
        yield Step("conda-install", revert[:-2], tuple(f"--channel={url}" for url in urls), specs)


def _old_builds(
    before: Inventory, after: Inventory
) -> tuple[list[Build], frozenset[str], list[str]]:
    """The builds to bring back; the frameworks among them that stayed; and those not to be had."""
    now = {package.name: package.build.label for package in after.packages}
    builds, kept, lost = [], set(), []
    for packages in before.frameworks.values():
        root = packages[0].build
        olds = [package.build for package in packages]
        changed = [old for old in olds if now.get(old.name) != old.label and not old.is_conda]
        available = [old for old in changed if _can_be_had(old, before)]
        if root in changed and root not in available:
            available = []
        lost += [old.label for old in changed if old not in available]
        if available and root not in changed:
            builds.append(root)
            kept.add(root.name)
        builds += available
    return builds, frozenset(kept), lost


def _old_versions(
    before: Inventory, after: Inventory, builds: Collection[Build], kept: Collection[str]
) -> tuple[tuple[str, ...], list[str]]:
    """Pins for every other package that changed; and those that came from a URL or a vendor."""
    known = before.catalog.packages
    has_new_root = any(b.name not in kept and known.get(b.name).is_framework for b in builds)
    pins, unlisted = [], []
    for name, old in before.environment.packages.items():
        is_handled = known.get(name).is_in_step or name in before.environment.conda_packages
        comes_with_root = has_new_root and known.runtime_library(name)
        if is_handled or comes_with_root or name == "pip":
            continue
        if after.environment.version_of(name) != old.version:
            distribution = before.distributions.get(name)
            if ver(old.version).local or (distribution and distribution.is_direct):
                unlisted.append(f"{name} {old.version}")
            else:
                pins.append(f"{name}=={old.version}")
    return tuple(pins), unlisted


def _added(before: Inventory, after: Inventory) -> tuple[str, ...]:
    """What pip or uv added. Another CUDA's libraries, or a twin, would spoil what comes back."""
    return tuple(
        name
        for name, distribution in sorted(after.distributions.items())
        if name not in before.distributions and name not in _INSTALLERS
        if read_file(distribution.folder / "INSTALLER").strip() != "conda"
    )


def _without_solving(step: Step, frameworks: set[str], kept: Collection[str]) -> Iterator[Step]:
    """Let only a framework bring its dependencies.

    The old packages may exclude each other: that is often why they were replaced.
    """
    if step.kind != "install" or "--no-deps" in step.options:
        yield step
        return
    roots, rest = [], []
    for pin in step.wanted:
        names = replace(step, wanted=(pin,)).names
        if names & frameworks:
            roots.append(pin)
        elif names.isdisjoint(kept):
            rest.append(pin)
    if roots:
        yield replace(step, wanted=tuple(roots), replacements=tuple(roots))
    if rest:
        options = (*step.options, "--no-deps")
        yield replace(step, options=options, wanted=tuple(rest), is_self_contained=True)


def _can_be_had(build: Build, before: Inventory) -> bool:
    known = before.catalog.packages
    origin = known.origins.get(build.origin)
    if origin and origin.kind == "page" and known.get(build.name).is_extension:
        return True
    rows = before.catalog.builds(build.name, build.platform)
    return any((row.version, row.origin) == (build.version, build.origin) for row in rows)
