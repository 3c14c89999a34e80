"""The gfx targets that a HIP library holds kernels for, read from clang's offload bundles."""

from __future__ import annotations

import re
import struct
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from gpufix.binaries.sections import BinaryError, Section, read_at, read_sections, unpack_at

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    import zstandard as zstd

#: PE cuts section names to eight characters.
_SECTIONS = (".hip_fatbin", ".hip_fat")
_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
#: A compressed bundle's version -> its header after the magic: the method, then its total size.
_HEADERS = {2: "<2xHI12x", 3: "<2xHQ16x"}
_ZLIB, _ZSTD = 0, 1
#: A bundle's table comes first, and takes about 80 bytes a target.
_TABLE_BYTES = 16 << 10
#: zstd gives nothing until it has a whole block, which is at most 128 KiB.
_COMPRESSED_BYTES = 160 << 10
_ALIGNMENT = 4096
#: There is a bundle for each source file. A few are compiled for fewer GPUs than the build is.
_NEARLY_ALL = 0.75
#: `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`, or `torch_gfx1100.kpack`.
_TARGET = re.compile(r"gfx[0-9a-f]+(?:(?:-\d+)?-generic)?(?![0-9a-z])")


def read_targets(paths: Iterable[Path]) -> tuple[str, ...] | None:
    """Return the targets that the files hold between them, or None if none can be read.

    AMD's own wheels move the kernels out of the library, into a `.kpack` file for each target.
    """
    packed: set[str] = set()
    bundles: list[set[str]] = []
    for path in paths:
        if path.suffix == ".kpack":
            packed.update(_TARGET.findall(path.name))
            continue
        with path.open("rb", buffering=0) as file:
            for section in read_sections(file):
                if section.name in _SECTIONS:
                    bundles += [targets for targets in _bundles(file, section) if targets]
    counts = Counter(target for bundle in bundles for target in bundle)
    common = {target for target, count in counts.items() if count >= _NEARLY_ALL * len(bundles)}
    return tuple(sorted(packed | common, key=lambda target: (len(target), target))) or None


def _bundles(file: BinaryIO, section: Section) -> Iterator[set[str]]:
    """Yield the targets of each bundle. Zeros pad a bundle to the start of the next."""
    at, end = section.offset, section.offset + section.size
    while at + len(_PLAIN) <= end:
        block = read_at(file, at, min(_ALIGNMENT, end - at))
        if not block.startswith((_PLAIN, _COMPRESSED)):
            padding = len(block) - len(block.lstrip(b"\0"))
            if not padding:
                return
            at += padding
            continue
        if block.startswith(_PLAIN):
            targets, size = _table(read_at(file, at, min(_TABLE_BYTES, end - at)))
        elif unpacked := _decompress(file, at):
            targets, size = _table(unpacked[0])[0], unpacked[1]
        else:
            return
        if at + size > end:
            raise BinaryError("is corrupt")
        yield targets
        at += size


def _decompress(file: BinaryIO, at: int) -> tuple[bytes, int] | None:
    """Return the start of a compressed bundle and its size in the file; None for a new format."""
    (version,) = unpack_at(file, at + len(_COMPRESSED), "<H")
    if version not in _HEADERS:
        return None
    method, size = unpack_at(file, at + len(_COMPRESSED), _HEADERS[version])
    header = len(_COMPRESSED) + struct.calcsize(_HEADERS[version])
    if size <= header:
        raise BinaryError("is corrupt")
    data = read_at(file, at + header, min(size - header, _COMPRESSED_BYTES))
    try:
        if method == _ZSTD:
            return _unzstd(data), size
        if method == _ZLIB:
            return zlib.decompressobj().decompress(data, _TABLE_BYTES), size
    except (zstd.ZstdError, zlib.error):
        raise BinaryError("is corrupt") from None
    return None


def _unzstd(data: bytes) -> bytes:
    """The start of a bundle. clang compresses with a window that may be as large as all of it."""
    if sys.version_info >= (3, 14):
        options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
        return zstd.ZstdDecompressor(options=options).decompress(data, _TABLE_BYTES)
    return zstd.ZstdDecompressor(max_window_size=1 << 31).stream_reader(data).read(_TABLE_BYTES)


def _table(bundle: bytes) -> tuple[set[str], int]:
    """Return a plain bundle's targets and its size, from the table at its start."""
    targets: set[str] = set()
    try:
        (count,) = struct.unpack_from("<Q", bundle, len(_PLAIN))
        at = end = len(_PLAIN) + 8
        for _ in range(count):
            offset, size, length = struct.unpack_from("<QQQ", bundle, at)
            name = bundle[at + 24 : at + 24 + length].decode("ascii", "replace")
            targets.update(_TARGET.findall(name))
            at += 24 + length
            end = max(end, at, offset + size)
    except (struct.error, OverflowError):
        raise BinaryError("is corrupt") from None
    return targets, end
