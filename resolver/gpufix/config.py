"""Settings: mirrors, deadlines, and what the user's installers are set to."""

from __future__ import annotations

import datetime
import os
import re
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs

from gpufix import process
from gpufix.errors import InputError
from gpufix.files import read_file, read_text, read_toml
from gpufix.redaction import holds_secret

_HOST_AFTER_AT = re.compile(r"@(?:localhost|[\w-]+[.:][\w.:-]+)(?:/|$)")
PROJECT = Path("pyproject.toml")
#: What gpufix takes from the `pip` table within uv's settings.
_UV_PIP_KEYS = (
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "exclude-newer",
    "exclude-newer-package",
    "keyring-provider",
)
#: The settings of uv's that gpufix looks into.
_UV_TYPES: dict[str, type] = {
    "allow-insecure-host": list,
    "constraint-dependencies": list,
    "exclude-newer-package": dict,
    "extra-index-url": list,
    "find-links": list,
    "index": list,
    "index-url": str,
}


def project_settings() -> dict[str, Any]:
    """The `[tool.gpufix]` table of the project in the working directory."""
    text = read_text(PROJECT) if PROJECT.is_file() else ""
    tools = read_toml(PROJECT).get("tool") if "gpufix" in text else None
    table = tools.get("gpufix", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise InputError(f"{PROJECT}: tool.gpufix must be a table")
    for key, value in table.items():
        if key not in ("mirrors", "targets") or not isinstance(value, dict):
            raise InputError(
                f"{PROJECT}: tool.gpufix takes the tables mirrors and targets, not {key!r}"
            )
    return table


def without_login(url: str) -> str:
    """A well-formed URL less its user and password, and otherwise fit to be fetched."""
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


def refuse_credential(text: str, what: str) -> None:
    """Raise InputError if `text`, which is to be printed, holds a secret or a variable.

    `git@host` over ssh is a user name and no secret.
    """
    if "${" in text or holds_secret(text):
        raise InputError(
            f"{what} holds a credential or a variable, and gpufix prints its commands; "
            "give the plain URL and put the login in .netrc"
        )


def checked_url(url: str, what: str) -> str:
    """An index's base URL that is fit to be printed. No error repeats what may be a secret."""
    refuse_credential(url, what)
    return checked_login_url(url, what)


def checked_login_url(url: str, what: str) -> str:
    """An index's base URL, which may hold a well-formed login."""
    bare = without_login(url)
    if not url.startswith("file:") and _has_stray_login(url, bare):
        raise InputError(
            f"{what} seems to hold a login, and cannot be parsed; start it with https://, and "
            "put the login in .netrc or percent-encode its special characters"
        )
    refuse_credential(bare, what)
    if "?" in bare or "#" in bare:
        raise InputError(f"{what} is a base URL, and cannot have a query; put any login in .netrc")
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        is_valid = is_web or parts.scheme == "file"
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable():
        is_harmless = re.fullmatch(r"(\w+://)?[\w./\[-]*", url)
        shown = f", not {url!r}" if is_harmless else ""
        raise InputError(f"{what} must be an http, https or file URL{shown}")
    return url


def _has_stray_login(url: str, bare: str) -> bool:
    """Whether an `@` outside a well-formed login ends one. Azure's feeds have one in their path."""
    if "@" not in re.sub(r"/_packaging/[^/@]+@", "", bare):
        return False
    before = url.partition("://")[2].rpartition("@")[0]
    return "://" not in url or ":" in before or bool(_HOST_AFTER_AT.search(bare))


def _seconds(variable: str, default: str) -> float:
    text = os.environ.get(variable) or default
    if not re.fullmatch(r"\d{1,4}(\.\d+)?", text, re.ASCII) or float(text) == 0:
        raise InputError(f"{variable} must be a number of seconds, not {text!r}")
    return float(text)


def driver_timeout() -> float:
    """Seconds to wait for the driver. Without persistence mode, a healthy one can take over 25."""
    return _seconds("GPUFIX_DRIVER_TIMEOUT", "45")


def http_timeout() -> float:
    """Seconds that a server may stay silent."""
    return _seconds("GPUFIX_HTTP_TIMEOUT", "15")


def skips_vendor_sites() -> bool:
    """Whether the user has said that this machine reaches only its own index and channels."""
    text = os.environ.get("GPUFIX_NO_VENDOR_SITES") or "0"
    if text not in ("0", "1"):
        raise InputError(f"GPUFIX_NO_VENDOR_SITES must be 1 or 0, not {text[:80]!r}")
    return text == "1"


def today() -> datetime.date:
    """The date by which the matrices are fresh or stale."""
    try:
        return datetime.date.fromisoformat(os.environ["GPUFIX_TODAY"])
    except KeyError:
        return datetime.date.today()
    except ValueError:
        raise InputError("GPUFIX_TODAY must be a date such as 2027-01-31") from None


def system_root() -> Path:
    """Where /sys, /proc and /etc are read from."""
    return Path(os.environ.get("GPUFIX_SYSROOT") or "/")


def cache_folder() -> Path:
    """Where refreshed matrices, built wheels and downloads are kept."""
    if folder := os.environ.get("GPUFIX_CACHE_DIR"):
        return Path(folder)
    return platformdirs.user_cache_path("gpufix", appauthor=False)


def conda_program() -> str:
    """The first of conda's kind on PATH; else the one behind the shell's function."""
    names = ("conda", "mamba", "micromamba")
    behind = (os.environ.get("CONDA_EXE"), os.environ.get("MAMBA_EXE"))
    return next((name for name in (*names, *behind) if name and process.which(name)), "conda")


def find_program(name: str) -> str:
    """What to start, with no shell, for a command that a shell would know as `name`.

    Outside conda's base environment, Windows has only a batch file on PATH, through which cmd
    would take the `<` of a version for a redirection. A variable names the program behind it.
    """
    found = process.which(name) or name
    if found.lower().endswith((".bat", ".cmd")):
        variable = {"conda": "CONDA_EXE", "mamba": "MAMBA_EXE", "micromamba": "MAMBA_EXE"}.get(name)
        return process.which(os.environ.get(variable or "") or found) or found
    return found


def uv_settings_files() -> list[Path]:
    """uv's configuration files, those that win first. uv has no command that prints them."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if is_on(os.environ.get("UV_NO_CONFIG")):
        return []
    nearest = (file for file in files_above() if file.name == "uv.toml" or uv_table(file))
    if os.name == "nt":
        folders = [os.environ.get("APPDATA"), os.environ.get("PROGRAMDATA")]
    else:  # On macOS too.
        own = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        folders = [own, *(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    return [*islice(nearest, 1), *(Path(folder, "uv", "uv.toml") for folder in folders if folder)]


def files_above() -> list[Path]:
    """Each uv.toml and pyproject.toml, from the working folder upwards."""
    try:
        here = Path.cwd()
    except OSError:  # It has been deleted.
        return []
    files = (folder / name for folder in (here, *here.parents) for name in ("uv.toml", PROJECT))
    return list(filter(os.path.isfile, files))


def is_project_file(file: Path) -> bool:
    """Whether a file of settings may have come with a clone, and so is not the user's word."""
    chosen = os.environ.get("UV_CONFIG_FILE")
    if chosen and Path(chosen).absolute() == file.absolute():
        return False
    is_home = str(file.parent) == os.path.realpath(os.path.expanduser("~"))
    return not is_home and file in files_above()


def uv_table(file: Path) -> dict[str, Any]:
    """uv's settings in a file. uv itself reports one that is not valid."""
    text = read_file(file)
    if not text:
        return {}
    import tomli

    try:
        table = tomli.loads(text.lstrip("\ufeff"))
        if file.name == PROJECT.name:
            table = table.get("tool", {}).get("uv", {})
        table.update(item for item in table.get("pip", {}).items() if item[0] in _UV_PIP_KEYS)
    except (ValueError, AttributeError, TypeError, RecursionError):
        return {}
    return {
        key: value for key, value in table.items() if isinstance(value, _UV_TYPES.get(key, object))
    }


def is_on(value: object) -> bool:
    """Whether a setting of pip's or uv's says yes."""
    return str(value).lower() in ("1", "true", "t", "yes", "y", "on")


def uv_has_extra_index() -> bool:
    """Whether uv would look at another index before its default one."""
    if os.environ.get("UV_INDEX") or os.environ.get("UV_EXTRA_INDEX_URL"):
        return True
    setting = re.compile(r"^\s*(\[\[(tool\.uv\.)?index\]\]|extra-index-url\b)", re.MULTILINE)
    return any(setting.search(read_file(file)) for file in uv_settings_files())
