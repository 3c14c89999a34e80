"""The indexes and logins in uv's settings, and which of those settings are the user's own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from gpufix import config
from gpufix.indexes.user_limits import Table

Login = tuple[str, str]

#: uv's settings that are about the network, and not about what to choose. They say who sees a
#: login, which program is asked for one and whose cache is believed, so a project has no say.
_UV_KEPT = (
    "allow-insecure-host",
    "cache-dir",
    "http-proxy",
    "https-proxy",
    "keyring-provider",
    "native-tls",
    "no-proxy",
    "system-certs",
)


@dataclass(frozen=True)
class Index:
    """A package index, as it is configured."""

    url: str
    #: uv's name for it, by which variables can hold its login.
    name: str | None = None

    @property
    def host(self) -> str:
        """Its host's name, with no port."""
        return host_of(self.url)

    @property
    def site(self) -> tuple[str, str]:
        """Its scheme, and its host with any port."""
        scheme, _, rest = self.url.lower().partition("://")
        return scheme, re.split(r"[/\\?#]", rest)[0].rpartition("@")[2]

    @property
    def variables(self) -> tuple[str, str]:
        """The variables for its user and its password."""
        stem = "UV_INDEX_" + re.sub(r"\W", "_", str(self.name or "")).upper()
        return f"{stem}_USERNAME", f"{stem}_PASSWORD"


def host_of(address: str) -> str:
    """The host's name in a URL, or in `host:port`. Empty if there is none."""
    try:
        return urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def _variables_indexes(*names: str) -> list[Index]:
    words = (word for name in names for word in os.environ.get(name, "").split())
    found = (re.fullmatch(r"(?:([\w.-]+)=)?(.+)", word) for word in words)
    return [Index(each[2], each[1]) for each in found if each]


def indexes_in(table: Table) -> Iterator[tuple[Index, str]]:
    """Each index in a table of uv's, and its role: 'default', 'extra', or else 'other'."""
    for entry in table.get("index", ()):
        if isinstance(entry, dict) and "://" in str(entry.get("url")):
            role = "other" if entry.get("explicit") or entry.get("format") == "flat" else "extra"
            yield (
                Index(entry["url"], entry.get("name")),
                "default" if entry.get("default") else role,
            )
    if "index-url" in table:
        yield Index(table["index-url"]), "default"
    yield from ((Index(str(url)), "extra") for url in table.get("extra-index-url", ()))
    yield from ((Index(str(url)), "other") for url in table.get("find-links", ()))


def uv_indexes(tables: Sequence[Table]) -> dict[str, list[Index]]:
    """The indexes in each role. Of the default ones, the first counts."""
    indexes = {
        "default": _variables_indexes("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
        "extra": _variables_indexes("UV_INDEX", "UV_EXTRA_INDEX_URL"),
        "other": [],
    }
    for table in tables:
        for index, role in indexes_in(table):
            indexes[role].append(index)
    return indexes


def own_uv_tables() -> list[dict[str, Any]]:
    """uv's tables, less that of the project."""
    files = config.uv_settings_files()
    return [config.uv_table(file) for file in files if not config.is_project_file(file)]


def transport_in(tables: Sequence[Table]) -> dict[str, Any]:
    """The settings about the network. The first table wins."""
    return {key: table[key] for table in reversed(tables) for key in _UV_KEPT if key in table}


def logins_of(indexes: list[Index]) -> dict[str, Login]:
    """Each host's login: from uv's variables for a named index, or else from its URL."""
    logins = {}
    for index in indexes:
        if not index.host:
            continue
        parts = urlsplit(index.url)
        user, password = map(os.environ.get, index.variables)
        user = user or unquote(parts.username or "")
        password = password or unquote(parts.password or "")
        if user or password:
            logins[parts.netloc.rpartition("@")[2]] = (user, password)
    return logins
