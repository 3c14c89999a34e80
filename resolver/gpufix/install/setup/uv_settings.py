"""`setup` installs with uv, also for somebody who has never had it, and has only set up pip."""

from __future__ import annotations

import os

from gpufix import config, process
from gpufix.indexes.configured import uv_indexes
from gpufix.indexes.network import uv_program, uv_trust_variables
from gpufix.indexes.pip_settings import pip_settings
from gpufix.indexes.vendors import is_vendor_page


def variables_for_uv() -> dict[str, str]:
    """What lets uv be found, and reach the indexes that the solver read. uv's own settings win."""
    pip = pip_settings(None)
    own = uv_indexes([config.uv_table(file) for file in config.uv_settings_files()])
    pips = {
        "UV_DEFAULT_INDEX": "" if own["default"] else " ".join(_usable(pip.get("index-url"))),
        "UV_INDEX": "" if own["extra"] else " ".join(_remote(pip.get("extra-index-url"))),
        "UV_FIND_LINKS": ",".join(_usable(pip.get("find-links"))),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": os.path.expanduser(pip.get("cert", "")),
        **uv_trust_variables(),
    }
    variables = {name: value for name, value in pips.items() if value and name not in os.environ}
    if not process.which("uv"):
        variables["PATH"] = os.pathsep.join([*os.get_exec_path(), os.path.dirname(uv_program())])
    return variables


def _usable(setting: str | None) -> list[str]:
    """pip passes over a folder that is gone, where uv would stop."""
    places = (place for place in (setting or "").split() if not is_vendor_page(place))
    return [place for place in places if "://" in place or os.path.isdir(place)]


def _remote(setting: str | None) -> list[str]:
    """uv asks a further index first, and a folder holds too few releases for that."""
    return [place for place in _usable(setting) if place.startswith("http")]
