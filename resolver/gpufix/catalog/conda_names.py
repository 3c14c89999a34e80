"""Which of conda's packages are also on PyPI, and under which name."""

from fnmatch import fnmatchcase
from functools import cache
from typing import Optional

from gpufix.catalog import bundled, schema


class Brought(schema.Row):
    """What conda's package depends on and PyPI's does not, in its releases before `before`."""

    before: str
    packages: schema.Words


class CondaNames(schema.Row):
    """The contents of conda_names.toml. All but `same`, `repacked` and `only` may hold patterns."""

    public_channels: schema.Words
    cuda: schema.Words
    basic: schema.Words
    frozen: schema.Words
    repacked: schema.Words
    same: schema.Words
    renamed: dict[str, str]
    brings: dict[str, Brought]
    only: schema.Words = schema.Words()
    repositories: dict[str, str] = {}  # noqa: RUF012
    platforms: dict[str, schema.Words] = {}  # noqa: RUF012

    def on_pypi(self, name: str) -> Optional[str]:
        """PyPI's name for a normalised name of conda's. None if it is not known to have one."""
        if name in self.same:
            return name
        return next((new for old, new in self.renamed.items() if fnmatchcase(name, old)), None)

    def is_public(self, channel: str) -> bool:
        """Whether a channel's name or URL is that of a well-known one, or of its mirror."""
        return any(f"/{channel}".endswith(f"/{each}") for each in self.public_channels)

    def is_cuda(self, name: str) -> bool:
        """Whether it chooses or supplies CUDA."""
        return any(fnmatchcase(name, pattern) for pattern in self.cuda)

    def is_frozen_along(self, name: str, version: str) -> bool:
        """Whether a list has it only because it was frozen from somebody's environment."""
        forms = name, f"{name}=={version}"
        return any(fnmatchcase(form, pattern) for form in forms for pattern in self.frozen)

    def marker_of(self, name: str) -> Optional[str]:
        """The marker that a package lacks in a freeze, if it exists only for some systems."""
        rows = self.platforms.items()
        return next((own for own, names in rows if any(fnmatchcase(name, n) for n in names)), None)

    def is_basic(self, name: str) -> bool:
        """Whether every Python environment has it."""
        return any(fnmatchcase(name, pattern) for pattern in self.basic)


@cache
def load_conda_names() -> CondaNames:
    """Read the table, once."""
    return schema.load(bundled().folder / "conda_names.toml", CondaNames)
