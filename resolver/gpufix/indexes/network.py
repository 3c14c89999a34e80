"""How the user's pip and uv reach PyPI: indexes, logins, proxy and certificates."""

from __future__ import annotations

import os
import re
import ssl
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from gpufix import config
from gpufix.catalog.mirrors import mirror_urls
from gpufix.errors import InputError
from gpufix.indexes.pip_settings import pip_settings
from gpufix.indexes.user_limits import Limits, limits_in
from gpufix.indexes.vendors import is_vendor_page

Login = tuple[str, str]

#: uv's settings that are about the network, and not about what to choose.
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
    """A package index that the user has configured."""

    #: Without its login.
    url: str
    #: uv's name for it, by which variables can hold its login.
    name: str | None = None


@dataclass(frozen=True)
class Network:
    """All that is needed to reach the indexes as the user's own installers do."""

    #: Each source's base URL, `pypi` included.
    sources: Mapping[str, str]
    #: The user's further indexes, less any that are a vendor's.
    extra: tuple[Index, ...] = ()
    #: Host and port -> login.
    logins: Mapping[str, Login] = field(default_factory=dict, repr=False)
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_bundles: tuple[str, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    uv_settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    #: pip's find-links, and its further indexes that are folders. A lock must not use these, or it
    #: would hold this machine's paths.
    find_links: tuple[str, ...] = ()
    local_indexes: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)

    def ca_file(self, folder: Path) -> str | None:
        """One file of all the bundles, written into `folder` if there are several."""
        if len(self.ca_bundles) < 2:
            return next(iter(self.ca_bundles), None)
        (folder / "ca.pem").write_bytes(b"\n".join(Path(f).read_bytes() for f in self.ca_bundles))
        return str(folder / "ca.pem")

    def scrubbed(self, text: str) -> str:
        """`text` with no login, token or known password in it."""
        text = config.redacted(text)
        for secret in (password or user for user, password in self.logins.values()):
            if len(secret) > 3:
                text = text.replace(secret, "****").replace(quote(secret, safe=""), "****")
        return text


def uv_program() -> str:
    """The uv that was installed with gpufix."""
    from uv import find_uv_bin

    return find_uv_bin()


def uv_trust_variables() -> dict[str, str]:
    """What makes uv trust the system's certificate store, as pip does, if there is one."""
    paths = ssl.get_default_verify_paths()
    has_store = paths.cafile or os.path.exists("/etc/ssl/certs/ca-certificates.crt")
    if sys.platform == "linux" and not has_store:
        return {}
    return {"UV_SYSTEM_CERTS": "1", "UV_NATIVE_TLS": "1"}  # The second is its older name.


def _uv_indexes(tables: list[dict[str, Any]]) -> tuple[list[Index], list[Index]]:
    """The default indexes, of which the first counts, and the others."""

    def from_variables(*names: str) -> list[Index]:
        words = (word for name in names for word in os.environ.get(name, "").split())
        found = (re.fullmatch(r"(?:([\w.-]+)=)?(.+)", word) for word in words)
        return [Index(each[2], each[1]) for each in found if each]

    defaults = from_variables("UV_DEFAULT_INDEX", "UV_INDEX_URL")
    extra = from_variables("UV_INDEX", "UV_EXTRA_INDEX_URL")
    for table in tables:
        for entry in table.get("index", ()):
            if isinstance(entry, dict) and "://" in str(entry.get("url")):
                index = Index(entry["url"], entry.get("name"))
                is_plain = not entry.get("explicit") and entry.get("format") != "flat"
                if entry.get("default"):
                    defaults.append(index)
                elif is_plain:
                    extra.append(index)
        if "index-url" in table:
            defaults.append(Index(table["index-url"]))
        extra += map(Index, table.get("extra-index-url", ()))
    return defaults, extra


def _default_index() -> str:
    """With no setting anywhere, uv says which index it would use."""
    argv = [uv_program(), "pip", "compile", "-", "--no-config", "--emit-index-url", "--offline"]
    done = subprocess.run(
        [*argv, "--python", sys.executable], input="", capture_output=True, text=True, timeout=60
    )
    found = re.search(r"^--index-url (\S+)", done.stdout, re.MULTILINE)
    if not found:
        raise InputError("cannot tell which index stands for PyPI; give --mirror pypi=URL")
    return found[1]


def network(
    mirrors: Mapping[str, str], index_url: str | None = None, prefix: str | None = None
) -> Network:
    """Gather the user's settings.

    `index_url` is a requirements file's, and `prefix` is the environment whose pip.conf counts.
    """
    pip = pip_settings(prefix)
    tables = [config.uv_table(file) for file in config.uv_settings_files()]
    defaults, extra = _uv_indexes(tables)
    if "index-url" in pip:
        defaults.append(Index(pip["index-url"]))
    pips_extra = pip.get("extra-index-url", "").split()
    extra += [Index(url) for url in pips_extra if url.startswith("http")]
    links = [link for link in pip.get("find-links", "").split() if not is_vendor_page(link)]
    defaults = [index for index in defaults if not is_vendor_page(index.url)]
    extra = [index for index in extra if not is_vendor_page(index.url)]
    mirrored = {name: Index(url) for name, url in mirror_urls(mirrors).items()}

    sources = {name: _bare(index).url for name, index in mirrored.items()}
    configured = [_bare(index).url for index in defaults]
    if "pypi" not in sources:
        pypi = index_url or next(iter(configured), None) or _default_index()
        sources["pypi"] = pypi.rstrip("/")
    settings = {key: table[key] for table in reversed(tables) for key in _UV_KEPT if key in table}
    proxies = {
        scheme: settings.pop(f"{scheme}-proxy", pip.get("proxy")) for scheme in ("http", "https")
    }
    bundles = map(os.environ.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"))
    insecure = os.environ.get("UV_INSECURE_HOST", "").split()
    return Network(
        sources,
        tuple(map(_bare, extra)),
        _logins([*mirrored.values(), *defaults, *extra, *map(Index, links)]),
        {scheme: url for scheme, url in proxies.items() if url},
        _bundles([pip.get("cert"), *bundles]),
        (
            *pip.get("trusted-host", "").split(),
            *(insecure or settings.get("allow-insecure-host", ())),
        ),
        settings,
        tuple(config.without_login(os.path.expanduser(link)) for link in links),
        tuple(url for url in pips_extra if not url.startswith("http") and not is_vendor_page(url)),
        limits_in(pip, tables),
    )


def _bare(index: Index) -> Index:
    url = config.checked_login_url(index.url, "a configured index")
    return Index(config.without_login(url).rstrip("/"), index.name)


def _logins(indexes: list[Index]) -> dict[str, Login]:
    """Each host's login: from uv's variables for a named index, or else from its URL."""
    logins = {}
    for index in indexes:
        parts = urlsplit(index.url)
        variable = "UV_INDEX_" + re.sub(r"\W", "_", index.name or "").upper()
        user = os.environ.get(f"{variable}_USERNAME") or unquote(parts.username or "")
        password = os.environ.get(f"{variable}_PASSWORD") or unquote(parts.password or "")
        if user or password:
            logins[parts.netloc.rpartition("@")[2]] = (user, password)
    return logins


def _bundles(paths: list[str | None]) -> tuple[str, ...]:
    """All of them count, since each may have been set for another tool."""
    files = tuple(dict.fromkeys(os.path.expanduser(path) for path in paths if path))
    if missing := next((file for file in files if not os.path.isfile(file)), None):
        raise InputError(f"the CA bundle {missing} is not a file")
    return files
