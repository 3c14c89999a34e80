"""What a wheel's METADATA says of its build."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from email.parser import HeaderParser

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpufix.environment.distributions import declared_in
from gpufix.indexes.pages import Wheel
from gpufix.model import Machine
from gpufix.model.markers import marker_values
from gpufix.versions import variant_of

#: The packages whose version is a build's CUDA level.
_RUNTIMES = ("cuda-toolkit", "nvidia-cuda-runtime")
#: The minor releases of Python 3 that a row may start from.
_MINORS = range(6, 40)


@dataclass(frozen=True)
class WheelMetadata:
    """A wheel's requirements, and the oldest Python that it accepts."""

    requirements: tuple[Requirement, ...]
    oldest_python: str

    @classmethod
    def parse(cls, text: str) -> WheelMetadata:
        """Read the text of a METADATA file."""
        try:
            accepted = SpecifierSet(HeaderParser().parsestr(text).get("Requires-Python", ""))
        except InvalidSpecifier:
            accepted = SpecifierSet()
        minor = next((m for m in _MINORS if f"3.{m}.99" in accepted), _MINORS[0])
        return cls(tuple(declared_in(text).requirements), f"3.{minor}")

    def required_on(self, platform: str) -> list[Requirement]:
        """What it requires on a platform, under some Python and with no extra."""
        machines = (Machine(platform, f"3.{minor}") for minor in _MINORS)
        values = [{**marker_values(machine), "extra": ""} for machine in machines]
        return [r for r in self.requirements if not r.marker or any(map(r.marker.evaluate, values))]

    def pin_on(self, name: str, platform: str) -> str | None:
        """Its limits on a package, less any local tag, such as '==2.8.0'."""
        for requirement in self.required_on(platform):
            if canonicalize_name(requirement.name) == name and requirement.specifier:
                clauses = (c.operator + c.version.partition("+")[0] for c in requirement.specifier)
                return ",".join(sorted(clauses))
        return None

    def cuda_variant(self, platform: str) -> str | None:
        """The variant that its pin on the CUDA runtime shows, such as 'cu132'."""
        for requirement in self.required_on(platform):
            pins = [c.version for c in requirement.specifier if c.operator == "=="]
            if canonicalize_name(requirement.name).startswith(_RUNTIMES) and pins:
                return variant_of(pins[0].removesuffix(".*"))
        return None


#: Gives None for a wheel that cannot be read.
MetadataReader = Callable[[Wheel], "WheelMetadata | None"]
