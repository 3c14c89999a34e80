"""What the user asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from gpufix.model.finding import Finding
from gpufix.model.limit import Limit
from gpufix.versions import parsed_requirement

#: Old certificates and time zones are wrong, whatever the age of the code.
ALWAYS_CURRENT = ("certifi", "pytz", "tzdata")


class UnmanagedRequirement(NamedTuple):
    """A requirement that gpufix chooses no build for."""

    #: As installers take it: ('requests>=2',) or ('--editable', './app').
    arguments: tuple[str, ...]
    #: Set where an installed version is enough to tell that it is satisfied.
    name: str | None = None
    specifier: str = ""
    #: The framework that it belongs with, if it is a known application.
    framework: str | None = None
    #: Its name, whatever its extras or URL.
    project: str | None = None

    @classmethod
    def of(cls, line: str) -> UnmanagedRequirement:
        """A requirement that names its package."""
        requirement = parsed_requirement(line)
        name = canonicalize_name(requirement.name)
        return cls(
            (line,), None if requirement.extras else name, str(requirement.specifier), project=name
        )

    @property
    def is_located(self) -> bool:
        """Whether it is a path or a URL, and not the index's package."""
        return self.project is None or "@" in self.arguments[-1]


class HashedRequirement(NamedTuple):
    """A package that may be installed only from a file with one of the user's hashes."""

    #: 'tqdm==4.66.1', 'tqdm @ URL', or the path or URL of a file. It has no extras or marker.
    text: str
    #: Each like 'sha256:9f86...'.
    hashes: tuple[str, ...]

    def __str__(self) -> str:
        """As a line of a requirements file."""
        return " ".join([self.text, *(f"--hash={each}" for each in self.hashes)])


@dataclass(frozen=True)
class Request:
    """The requirements, sorted into the builds to choose and the rest, and how to choose."""

    #: Each package that gpufix chooses a build for -> version specifier, '' for any.
    wanted: Mapping[str, str]
    others: tuple[UnmanagedRequirement, ...] = ()
    #: Package -> specifier, from `-c` files. They bind a package without asking for it.
    constraints: Mapping[str, str] = field(default_factory=dict)
    #: A requirements file's stand-in for PyPI, and its --trusted-host options.
    index_url: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    #: Its remaining index options, which apply to the other requirements only.
    index_options: tuple[str, ...] = ()
    #: Framework -> the variant demanded.
    variants: Mapping[str, str] = field(default_factory=dict)
    #: The same, for frameworks that are not asked for too.
    default_variants: Mapping[str, str] = field(default_factory=dict)
    strict_driver: bool = False
    one_env: bool = False
    upgrade: bool = False
    conda: bool = False
    #: The labels of builds that turned out not to exist, each with its origin.
    absent: frozenset[tuple[str, str]] = frozenset()
    #: Take no build from an origin that has an address of its own, such as PyTorch's index.
    skips_vendor_sites: bool = False
    #: Change only what is at fault: an installed build stays though it has warnings.
    repair: bool = False
    #: Whether to say why each other build lost, which takes longer than the choice.
    lists_losers: bool = False
    #: Whether companions are held to the framework even where nothing is to be installed.
    always_guards: bool = False
    findings: tuple[Finding, ...] = ()
    #: Answer from the matrices alone, and ask no index.
    offline: bool = False
    #: The origin of other people's wheels that may be used, such as 'astral'.
    prebuilt: str | None = None
    #: Each replaces every other requirement on its package.
    overrides: tuple[str, ...] = ()
    #: The frameworks come from a project's files, so one program imports them all.
    one_program: bool = False
    #: Local projects whose own requirements are among the above. They go in last, by themselves.
    folders: tuple[UnmanagedRequirement, ...] = ()
    #: The files that it was read from.
    files: tuple[str, ...] = ()
    #: By package; or by path or URL, for a file that names none. torch and its kind have none.
    #: One that comes from a `-c` file binds its package without asking for it.
    hashes: Mapping[str, HashedRequirement] = field(default_factory=dict)
    #: Package -> the one index that it may come from, which is among `index_options` too.
    indexes: Mapping[str, str] = field(default_factory=dict)
    #: Package -> the extras that are asked of it; and the variant in its version's tag.
    extras: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    #: Package -> the repository or the folder that it is to be compiled from.
    sources: Mapping[str, str] = field(default_factory=dict)
    #: What the wheels that are given by their addresses say of the torch that they are for.
    limits: tuple[Limit, ...] = ()
    #: A day such as '2022-09-05'. A later release is taken only where no earlier one will do.
    as_of: str | None = None
    #: The variants come from the tags of pins, as in torch==2.6.0+cu124, and from no option.
    variants_from_pins: bool = False
    #: Package -> the lines of files that name it, such as 'a/requirements.txt:3: numpy<2'.
    lines: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The ordinary packages whose limits were written for conda's releases, and not for PyPI's.
    conda_pins: frozenset[str] = frozenset()
    #: The packages that are asked for only because a project's code imports them.
    imported: frozenset[str] = frozenset()
    #: The project's extras and groups that it includes, as options of `uv sync`.
    chosen: tuple[str, ...] = ()
    #: Package -> its release in the project's own lock, which stays if it can.
    locked: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def projects(self) -> frozenset[str]:
        """The packages that its other lines name."""
        return frozenset(other.project for other in self.others if other.project)

    @property
    def is_of_the_past(self) -> bool:
        """Whether a date or a lock chooses the releases, so that no installer may choose them."""
        return bool(self.as_of or self.locked)

    def line_of(self, name: str) -> str:
        """A wanted package as it was asked for, such as 'jax[cuda12]>=0.6'."""
        extras = f"[{','.join(self.extras[name])}]" if name in self.extras else ""
        return name + extras + self.specifier(name)

    def loosened(self, name: str) -> dict[str, Any]:
        """The fields of a request that allows any version of a package."""
        extras = f"[{','.join(self.extras[name])}]" if name in self.extras else ""
        bare = UnmanagedRequirement.of(name + extras)
        others = (
            bare._replace(framework=o.framework) if o.project == name and not o.is_located else o
            for o in self.others
        )
        return {
            "wanted": {each: "" if each == name else own for each, own in self.wanted.items()},
            "constraints": {each: own for each, own in self.constraints.items() if each != name},
            "others": tuple(others),
        }

    @cached_property
    def overridden(self) -> dict[str, str]:
        """Each package that has an override -> its specifier."""
        requirements = map(parsed_requirement, self.overrides)
        return {canonicalize_name(each.name): str(each.specifier) for each in requirements}

    def overriding(self, specifiers: Mapping[str, str]) -> Request:
        """The request that more overrides would have made."""
        request = self
        for name in specifiers:
            request = replace(request, **request.loosened(name))
        kept = (o for o in self.overrides if UnmanagedRequirement.of(o).project not in specifiers)
        if self.variants_from_pins:
            request = replace(request, variants={}, default_variants={}, tags={})
        return replace(
            request,
            overrides=(*kept, *(name + specifier for name, specifier in specifiers.items())),
            constraints={**request.constraints, **specifiers},
        )

    @property
    def no_index(self) -> bool:
        """Whether a file forbids every index, which leaves its --find-links."""
        return "--no-index" in self.index_options

    @property
    def find_links(self) -> tuple[str, ...]:
        """The folders and pages of its files' --find-links, less the vendors' own."""
        given = (option.partition("=") for option in self.index_options)
        return tuple(value for option, _, value in given if option == "--find-links")

    def limit_on(self, name: str) -> str:
        """What the request allows of any package."""
        parts = dict.fromkeys([*self._specifiers.get(name, ()), self.specifier(name)])
        return ",".join(filter(None, parts))

    @cached_property
    def _specifiers(self) -> dict[str | None, dict[str, None]]:
        """Each name's specifiers, so that `limit_on` need not go through every requirement."""
        found: dict[str | None, dict[str, None]] = {}
        for other in self.others:
            found.setdefault(other.project, {})[other.specifier] = None
        return found

    def specifier(self, *names: str) -> str:
        """What the request allows of a wanted package, under any of its names."""
        parts = [table.get(name) for name in names for table in (self.wanted, self.constraints)]
        return ",".join(part for part in parts if part)
