"""The variables that uv runs with. It gets those that it needs, so no other can change a pick."""

from __future__ import annotations

import os
import re
from pathlib import Path

from gpufix.indexes.network import Network, uv_trust_variables

_NEEDED = re.compile(
    r"""
    # To start programs, and to find an installed Python.
      PATH | PATHEXT | COMSPEC | SYSTEMROOT | SYSTEMDRIVE | WINDIR | PROCESSOR_ARCHITECTURE
    | (DY)?LD_LIBRARY_PATH | TMPDIR | TEMP | TMP | UV_PYTHON_INSTALL_DIR | PYENV_\w+
    # To find the user's own files.
    | HOME | USER | LOGNAME | USERNAME | USERPROFILE | HOMEDRIVE | HOMEPATH | (LOCAL)?APPDATA
    | PROGRAMDATA | XDG_(CONFIG_HOME|DATA_HOME|RUNTIME_DIR)
    # To reach a repository, and log in to it.
    | (HTTPS?|ALL|NO)_PROXY | SSL_\w+ | NETRC | SSH_\w+ | GH_\w+ | GITHUB_TOKEN
    | GIT_(SSH\w*|SSL_\w+|CONFIG_\w+|ASKPASS|PROXY_\w+|EXEC_PATH) | DBUS_SESSION_BUS_ADDRESS
    | UV_(SYSTEM_CERTS|NATIVE_TLS)
    # To tell when the day of an exclude-newer ends.
    | TZ
    """,
    re.VERBOSE | re.IGNORECASE,
)


def uv_variables(network: Network, folder: Path) -> dict[str, str]:
    """uv's whole environment. A file of certificates may be written into `folder`."""
    variables = uv_trust_variables()
    variables.update({name: value for name, value in os.environ.items() if _NEEDED.fullmatch(name)})
    variables.update({f"{scheme.upper()}_PROXY": url for scheme, url in network.proxies.items()})
    if ca_file := network.ca_file(folder):
        variables["SSL_CERT_FILE"] = ca_file
    unproxied = variables.pop("no_proxy", "") or variables.get("NO_PROXY", "")
    if unproxied != "*":
        unproxied = f"127.0.0.1,{unproxied}".rstrip(",")  # The relay is there.
    return {**variables, "NO_PROXY": unproxied, "UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1"}
