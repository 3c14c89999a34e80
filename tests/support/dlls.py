"""Windows libraries that hold nothing but their tables of imports and exports."""

import struct

_ADDRESS, _OFFSET = 0x1000, 0x200


def dll(path, needs=(), defines=()):
    """`needs` names DLLs, or maps each to the symbols that are taken from it."""
    needs = needs if isinstance(needs, dict) else dict.fromkeys(needs, ())
    data = bytearray(8)

    def put(content):
        data.extend(content)
        return _ADDRESS + len(data) - len(content)

    def text(name, before=b""):
        return put(before + name.encode() + b"\0")

    descriptors = b""
    for library, symbols in needs.items():
        entries = [text(symbol, b"\0\0") for symbol in symbols]
        table = put(struct.pack(f"<{len(entries) + 1}Q", *entries, 0))
        descriptors += struct.pack("<I8xII", table, text(library), table)
    imports = put(descriptors + bytes(20))
    names = put(struct.pack(f"<{len(defines)}I", *map(text, defines)))
    exports = put(struct.pack("<24xI4xI4x", len(defines), names))

    head = b"MZ".ljust(0x3C, b"\0") + struct.pack("<I", 0x40)
    head += struct.pack("<4sHH12xH2x", b"PE", 0x8664, 1, 240)
    head += struct.pack("<H110xI4xI116x", 0x20B, exports, imports)
    head += struct.pack("<8sIIII16x", b".rdata", len(data), _ADDRESS, len(data), _OFFSET)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(head.ljust(_OFFSET, b"\0") + data)
    return path
