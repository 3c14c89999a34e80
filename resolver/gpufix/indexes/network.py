"""How the user's pip and uv reach PyPI: indexes, logins, proxy and certificates."""

from __future__ import annotations

import os
import re
import ssl
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpufix import config, process
from gpufix.catalog.mirrors import mirror_urls
from gpufix.errors import InputError
from gpufix.indexes.configured import Index as Index
from gpufix.indexes.configured import (
    Login,
    host_of,
    logins_of,
    own_uv_tables,
    transport_in,
    uv_indexes,
)
from gpufix.indexes.pip_settings import pip_settings
from gpufix.indexes.project_trust import check_mirrors, own_settings
from gpufix.indexes.user_limits import Limits, limits_in
from gpufix.indexes.vendors import is_vendor_page

_TIMEOUT = 60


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
    #: The hosts that are configured with http://. No other gets a login unencrypted.
    plain_hosts: frozenset[str] = frozenset()

    def trusting(self, options: Sequence[str]) -> Network:
        """The same, with the hosts of a request's `--trusted-host=HOST` options too."""
        hosts = (option.partition("=")[2] for option in options)
        return replace(self, trusted_hosts=(*self.trusted_hosts, *hosts))

    def may_send_login(self, url: str) -> bool:
        """Whether a request may bear a login. A page's link or a redirect can lead to http."""
        return url.lower().startswith("https:") or host_of(url) in self.plain_hosts

    def ca_file(self, folder: Path) -> str | None:
        """One file of all the bundles, written into `folder` if there are several."""
        if len(self.ca_bundles) < 2:
            return next(iter(self.ca_bundles), None)
        (folder / "ca.pem").write_bytes(b"\n".join(Path(f).read_bytes() for f in self.ca_bundles))
        return str(folder / "ca.pem")

    def scrubbed(self, text: str) -> str:
        """`text` with none of the known passwords in it."""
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


def uv_python(version: str) -> str:
    """The Python of that version that uv finds; else the version, for uv to say that it has none.

    From the working folder, uv would run the .venv there or above to see what it is.
    """
    argv = [uv_program(), "python", "find", "--no-project", "--no-config", "--quiet", version]
    found = process.run([*argv, "--directory", Path(sys.executable).anchor], _TIMEOUT)
    return found.output.splitlines()[-1] if found.code == 0 else version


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
    own, by_role = own_settings(pip, mirrors), uv_indexes(tables)
    defaults, extra = by_role["default"], by_role["extra"]
    if "index-url" in pip:
        defaults.append(Index(pip["index-url"]))
    pips_extra = pip.get("extra-index-url", "").split()
    extra += [Index(url) for url in pips_extra if url.startswith("http")]
    links = [link for link in pip.get("find-links", "").split() if not is_vendor_page(link)]
    defaults = [index for index in defaults if not is_vendor_page(index.url)]
    extra = [index for index in extra if not is_vendor_page(index.url)]
    mirrored = {name: Index(url) for name, url in mirror_urls(mirrors).items()}
    check_mirrors(own, mirrors)
    for index in (*defaults, *extra):
        own.check_index(index, "the project's settings for uv")

    sources = {name: _bare(index).url for name, index in mirrored.items()}
    configured = [_bare(index).url for index in defaults]
    if "pypi" not in sources:
        pypi = index_url or next(iter(configured), None) or _default_index()
        sources["pypi"] = pypi.rstrip("/")
    settings = transport_in(own_uv_tables())
    proxies = {
        scheme: settings.pop(f"{scheme}-proxy", pip.get("proxy")) for scheme in ("http", "https")
    }
    bundles = map(os.environ.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"))
    indexes = [*mirrored.values(), *defaults, *extra, *map(Index, links)]
    return Network(
        sources,
        tuple(map(_bare, extra)),
        logins_of(indexes),
        {scheme: url for scheme, url in proxies.items() if url},
        _bundles([pip.get("cert"), *bundles]),
        own.trusted_hosts,
        settings,
        tuple(config.without_login(os.path.expanduser(link)) for link in links),
        tuple(url for url in pips_extra if not url.startswith("http") and not is_vendor_page(url)),
        limits_in(pip, tables),
        frozenset(index.host for index in (*indexes, *own.indexes) if index.site[0] == "http"),
    )


def _bare(index: Index) -> Index:
    url = config.checked_login_url(index.url, "a configured index")
    return Index(config.without_login(url).rstrip("/"), index.name)


def _bundles(paths: list[str | None]) -> tuple[str, ...]:
    """All of them count, since each may have been set for another tool."""
    files = tuple(dict.fromkeys(os.path.expanduser(path) for path in paths if path))
    if missing := next((file for file in files if not os.path.isfile(file)), None):
        raise InputError(f"the CA bundle {missing} is not a file")
    return files
