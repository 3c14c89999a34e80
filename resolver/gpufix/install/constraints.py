"""The lines that hold an installer to the chosen builds, in one command and in later ones."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.requirements import Requirement

from gpufix.install.settings import Settings
from gpufix.model import Build, Environment, Package, Placement
from gpufix.versions import ver


def exactly(version: str, package: Package) -> str:
    """An exact specifier. `==2.8.0` is content with an installed `2.8.0+cpu`; `===` is not."""
    may_be_tagged = not ver(version).local and not package.provides
    return f"==={version}" if may_be_tagged else f"=={version}"


def build_specifier(build: Build, package: Package) -> str:
    """The specifier that a build meets once it is installed."""
    if build.is_conda:  # conda's builds call themselves 2.5.1.post303 or 0.20.1a0+9f8010e.
        return f"=={build.release}.*"
    if build.file or build.origin == "source":  # The tag in its metadata is not known.
        return f"=={ver(build.version).public}"
    return exactly(build.version, package)


def constraint_lines(settings: Settings, placement: Placement) -> list[str]:
    """The contents of gpufix-constraints.txt."""
    known = settings.packages
    # The version that a folder or a git branch builds is not known before it is built.
    unknown = {name for name, source in placement.sources.items() if "==" not in source}
    builds = [b for b in (*placement.pinned, *placement.spares) if b.name not in unknown]
    limits = settings.request.constraints.items()
    lines = [
        *(build.name + build_specifier(build, known.get(build.name)) for build in builds),
        *_bystanders(settings, placement),
        *(f"{name}<0" for name in placement.barred),
        *(line for line in placement.limits if Requirement(line).name not in unknown),
        *(need for need in placement.needs if Requirement(need).specifier),
        *(name + limit for name, limit in limits if limit and not known.get(name).is_in_step),
    ]
    return list(dict.fromkeys(lines))


def _bystanders(settings: Settings, placement: Placement) -> Iterator[str]:
    """Pins of the installed frameworks and companions that the plan leaves as they are."""
    known = settings.packages
    decided = {build.name for build in placement.pinned}
    decided.update(placement.barred, placement.displaced, placement.removed)
    for name, installed in (placement.existing or Environment()).packages.items():
        if name in decided or not known.get(name).is_in_step:
            continue
        if installed.conda_channel:
            yield f"{name}=={installed.version}.*"
        else:
            yield name + exactly(installed.version, known.get(name))
