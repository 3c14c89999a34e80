"""The base URL of each origin: the vendor's own, or the mirror that the user names."""

from __future__ import annotations

import os
from collections.abc import Mapping

from gpufix.catalog import bundled
from gpufix.config import PROJECT, checked_login_url, checked_url, project_settings, without_login
from gpufix.errors import InputError


def default_urls() -> dict[str, str | None]:
    """Each name that --mirror takes. None stands for what pip, uv or conda is configured with."""
    origins = bundled().packages.origins.values()
    return {**{each.name: each.url for each in origins if each.url}, "conda": None, "pypi": None}


def mirror_urls(mirrors: Mapping[str, str]) -> dict[str, str]:
    """Each base URL, from `mirrors`, GPUFIX_MIRROR_<NAME>, the project or else its vendor."""
    return {**own_mirror_urls(mirrors), **project_mirrors(mirrors)}


def own_mirror_urls(mirrors: Mapping[str, str]) -> dict[str, str]:
    """Each base URL, as it would be outside the project."""
    return _checked({**default_urls(), **_named_by_user(mirrors)})


def project_mirrors(mirrors: Mapping[str, str]) -> dict[str, str]:
    """The base URLs that are in use only because the project names them."""
    project, named = project_settings().get("mirrors", {}), _named_by_user(mirrors)
    return _checked({name: url for name, url in project.items() if name not in named})


def origin_label(name: str, mirrors: Mapping[str, str]) -> str:
    """Where an origin's files come from. A clone may have put another site in its place."""
    origin = bundled().packages.origins[name]
    url = project_mirrors(mirrors).get("conda" if origin.kind == "conda" else name)
    if url is None or url == origin.url:
        return origin.label
    return f"{without_login(url)}, which {PROJECT} names in place of {origin.label}"


def _named_by_user(mirrors: Mapping[str, str]) -> dict[str, str]:
    named = {}
    for name in default_urls():
        if url := os.environ.get(f"GPUFIX_MIRROR_{name.upper().replace('-', '_')}"):
            named[name] = url
    return {**named, **mirrors}


def _checked(urls: Mapping[str, object]) -> dict[str, str]:
    names = default_urls()
    if unknown := sorted(set(urls) - set(names)):
        raise InputError(f"unknown mirror {unknown[0]!r}; the names are {', '.join(names)}")
    return {
        name: checked_login_url(str(url), f"the {name} mirror").rstrip("/")
        for name, url in urls.items()
        if url is not None
    }


def printable_urls(mirrors: Mapping[str, str]) -> dict[str, str]:
    """Each source's base URL, fit to be printed."""
    return {
        name: checked_url(url, f"the {name} mirror") for name, url in mirror_urls(mirrors).items()
    }
