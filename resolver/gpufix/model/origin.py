"""The places that builds come from."""

from __future__ import annotations

from typing import NamedTuple


class Origin(NamedTuple):
    """A row of origins.toml. Its name is also that of its mirror."""

    name: str
    #: What users know it as.
    label: str
    #: 'pypi'; 'index', a vendor's; 'page', of links; 'url', a file's own address; 'conda'; or
    #: 'source'. The kind is all that the commands go by.
    kind: str
    #: The vendor's own base URL. None where the user's installer knows where it is.
    url: str | None = None
    #: The page under that URL which lists a build. {variant} and {host} are the host's variant
    #: and minor release.
    page: str = "{name}/"
    #: The origins of the hosts that its companions load beside.
    beside: tuple[str, ...] = ()
    #: conda's name for it.
    channel: str | None = None
    #: Its builds are recognised when they are installed, and never offered.
    closed: bool = False
    #: Few answers need it, so `refresh` only warns when it cannot be read.
    optional: bool = False


def is_conda_origin(name: str) -> bool:
    """Whether an origin is a conda channel. The name says so, since a Build holds only the name."""
    return name == "conda-forge" or name.endswith("-channel")
