"""The logins that uv can look up by itself: those of `uv auth login`, and of a keyring."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from base64 import b64decode
from collections.abc import Sequence
from urllib.parse import urlsplit

from gpufix.indexes.configured import Login
from gpufix.indexes.network import Network, uv_program

_TIMEOUT = 60


def stored_login(url: str, network: Network) -> Login | None:
    """The login for a URL that has asked for one. None if no store has it."""
    return _from_uv(url) or _from_keyring(url, network)


def _from_uv(url: str) -> Login | None:
    argv = [uv_program(), "auth", "helper", "--no-config", "--protocol=bazel", "get"]
    with contextlib.suppress(ValueError, LookupError):
        # {"headers": {"Authorization": ["Basic bWU6cHc="]}}
        header = json.loads(_output(argv, json.dumps({"uri": url})))["headers"]["Authorization"][0]
        user, _, password = b64decode(header.removeprefix("Basic ")).decode().partition(":")
        return user, password
    return None


def _from_keyring(url: str, network: Network) -> Login | None:
    provider = os.environ.get("UV_KEYRING_PROVIDER") or network.uv_settings.get("keyring-provider")
    if provider != "subprocess":
        return None
    host = urlsplit(url).netloc
    user = network.logins.get(host, ("", ""))[0]
    for service in (url, host):
        if user and (password := _output(["keyring", "get", service, user]).strip()):
            return user, password
        lines = [] if user else _output(["keyring", "get", service, "--mode", "creds"]).splitlines()
        if len(lines) == 2:
            return lines[0], lines[1]
    return None


def _output(argv: Sequence[str], given: str = "") -> str:
    """Empty if the program fails."""
    try:
        done = subprocess.run(argv, input=given, capture_output=True, text=True, timeout=_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout
