"""What a Windows library needs from others, and what it gives them.

pefile builds an object for each symbol, and takes ten times as long over torch_cpu.dll.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from gpufix.binaries.sections import BinaryError, read_at, unpack_at

_SIGNATURE, _64_BIT = b"PE\0\0", 0x20B
_EXPORTS, _IMPORTS = 0, 1
_BY_ORDINAL = 1 << 63
_PAGE = 1 << 16


class _Image:
    """An open file, read by the addresses that it would have in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._pages: dict[int, bytes] = {}
        (header,) = unpack_at(file, 0x3C, "<I")
        signature, self.machine, count, size, kind = unpack_at(file, header, "<4sHH12xH2xH")
        self.is_64_bit = (signature, kind) == (_SIGNATURE, _64_BIT)
        self._directories = header + 24 + 112
        table = read_at(file, header + 24 + size, count * 40) if self.is_64_bit else b""
        self._sections = list(struct.iter_unpack("<12xIII16x", table))

    def _offset(self, address: int) -> int:
        for start, size, offset in self._sections:
            if start <= address < start + size:
                return int(offset + address - start)
        raise BinaryError("is corrupt")

    def _page(self, number: int) -> bytes:
        if number not in self._pages:
            self._file.seek(number * _PAGE)
            self._pages[number] = self._file.read(2 * _PAGE)  # A name may run into the next one.
        return self._pages[number]

    def directory(self, number: int) -> int:
        """The address of one of the standard tables; 0 if the file has none."""
        return int(unpack_at(self._file, self._directories + 8 * number, "<I")[0])

    def data(self, address: int, size: int) -> bytes:
        return read_at(self._file, self._offset(address), size) if size else b""

    def name(self, address: int) -> bytes:
        number, start = divmod(self._offset(address), _PAGE)
        page = self._page(number)
        end = page.find(b"\0", start)
        if end < 0:
            raise BinaryError("is cut off")
        return page[start:end]

    def rows(self, address: int, layout: str) -> Iterator[tuple[int, ...]]:
        """The records of a table that ends with one of zeros."""
        size = struct.calcsize(layout)
        while address and any(row := struct.unpack(layout, self.data(address, size))):
            yield row
            address += size


class Pe:
    """One DLL, extension module or program. Its symbols are read when they are first asked for.

    Windows ignores case, so every library's name is given in lower case. Those that are loaded
    only when one of their functions is first called are not among `needed`.
    """

    # Windows has neither search paths in a file, nor versions of symbols.
    rpath: tuple[Path, ...] = ()
    runpath: tuple[Path, ...] = ()
    versions: frozenset[str] = frozenset()
    versions_needed: tuple[tuple[str, str], ...] = ()

    def __init__(self, path: Path, image: _Image) -> None:
        self.path, self.machine, self.soname = path, image.machine, path.name.lower()
        #: Library -> the address of the list of what is taken from it.
        self._tables: list[tuple[str, int]] = []
        for names, library, addresses in image.rows(image.directory(_IMPORTS), "<I8xII"):
            self._tables.append((os.fsdecode(image.name(library)).lower(), names or addresses))
        self.needed = tuple(dict.fromkeys(library for library, _ in self._tables))

    @cached_property
    def imports(self) -> dict[str, str]:
        """Each symbol that it cannot load without, and the library that must have it."""
        found = {}
        with self.path.open("rb") as file:
            image = _Image(file)
            for library, table in self._tables:
                for (entry,) in image.rows(table, "<Q"):
                    if not entry & _BY_ORDINAL:
                        found[os.fsdecode(image.name(entry + 2))] = library
        return found

    def lacking_in(self, name: str, library: Pe) -> list[str]:
        """The symbols that it takes from the DLL called `name`, and that `library` lacks."""
        taken = (symbol for symbol, holder in self.imports.items() if holder == name)
        return [symbol for symbol in taken if os.fsencode(symbol) not in library.exports]

    @cached_property
    def exports(self) -> frozenset[bytes]:
        """The symbols that it defines."""
        with self.path.open("rb") as file:
            image = _Image(file)
            if not (directory := image.directory(_EXPORTS)):
                return frozenset()
            count, table = struct.unpack("<24xI4xI", image.data(directory, 36))
            addresses = struct.iter_unpack("<I", image.data(table, 4 * count))
            return frozenset(image.name(address) for (address,) in addresses)


def read_pe(path: Path) -> Pe | None:
    """Read a library's headers. None for another format. Raises BinaryError, or OSError."""
    with path.open("rb") as file:
        if file.read(2) != b"MZ":
            return None
        image = _Image(file)
        return Pe(path, image) if image.is_64_bit else None
