"""Empty wheels that meet a requirement on a twin, such as onnxruntime beside onnxruntime-gpu.

pip follows each package's requirements even when it installs a lock. Left out, the twin would stop
the install; left in, it would overwrite the GPU package's files.
"""

from __future__ import annotations

import hashlib
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpufix.files import write_all
from gpufix.indexes.stubs import stub_files

#: Beside the lock.
FOLDER = "gpufix-stand-ins"
_TAG = "+gpufix"


def stand_in(name: str, release: str) -> dict[str, Any]:
    """The lock's entry for an empty package of this name and release."""
    version = release + _TAG
    path = f"{FOLDER}/{name.replace('-', '_')}-{version}-py3-none-any.whl"
    hashes = {"sha256": hashlib.sha256(_wheel(name, version)).hexdigest()}
    return {"name": name, "version": version, "wheels": [{"path": path, "hashes": hashes}]}


def is_stand_in(package: Mapping[str, Any]) -> bool:
    """Whether an entry of a lock is one of these."""
    return str(package.get("version", "")).endswith(_TAG)


def path_of(package: Mapping[str, Any], lock: Path) -> Path:
    """Where a stand-in's file belongs."""
    return lock.parent / str(package["wheels"][0]["path"])


def write_stand_in(package: Mapping[str, Any], lock: Path) -> None:
    """Put a stand-in's file beside its lock."""
    write_all({path_of(package, lock): _wheel(package["name"], package["version"])})


def _wheel(name: str, version: str) -> bytes:
    """The same bytes on every host and every day, since the lock holds their hash."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in stub_files(name, version, ()).items():
            member = zipfile.ZipInfo(path)
            member.create_system = 3
            archive.writestr(member, text)
    return buffer.getvalue()
