"""The parts of a log that are read as a paste: its start, and the listings further on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gpufix.machine.pastes import MAX_PASTE
from gpufix.model import Finding

#: Words of the tools that list GPUs. Each is looked for in the whole of a log, so they are few.
_SIGNS = (
    b"-SMI ",
    b"(UUID: GPU-",
    b"Product Name",
    b"<product_name",
    b"compute_cap",
    b"GPU models and",
    b"Marketing Name",
    b"ROCm System",
    b"Device Name: Intel",
)
#: How much of the text on each side of a sign belongs to its listing.
_REACH = 1 << 14


class Excerpt:
    """A log's first MAX_PASTE bytes, and as many again from around its later listings."""

    def __init__(self) -> None:
        self._kept = bytearray()
        #: The position in the log of the end of what has been kept.
        self._end = 0
        self._is_whole = True

    @property
    def text(self) -> str:
        """What has been kept."""
        return self._kept.decode("utf-8", "replace")

    @property
    def notes(self) -> tuple[Finding, ...]:
        """A warning, if some listings had no room."""
        if self._is_whole:
            return ()
        summary = "the log lists GPUs too often to read every listing; assuming no other kind"
        return (Finding("assumed", "warn", summary, fix=("give explain only the log's end",)),)

    def taken_from(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass the chunks on, and keep the excerpt of them."""
        margin, offset = b"", 0
        for chunk in chunks:
            text = margin + chunk  # A listing may lie across two chunks.
            self._keep(text, offset, 0, MAX_PASTE - offset)
            if self._is_whole and offset + len(text) > MAX_PASTE:
                for start, stop in _listings(text):
                    self._keep(text, offset, start, stop)
            margin = text[-_REACH:]
            offset += len(text) - len(margin)
            yield chunk

    def _keep(self, text: bytes, offset: int, start: int, stop: int) -> None:
        """Keep what is new of `text[start:stop]`. `offset` is the text's position in the log."""
        start, stop = max(start, self._end - offset), min(stop, len(text))
        if start >= stop:
            return
        if len(self._kept) + stop - start > 2 * MAX_PASTE:
            self._is_whole = False
            return
        if offset + start > self._end:
            self._kept += b"\n"
        self._kept += text[start:stop]
        self._end = offset + stop


def _listings(text: bytes) -> list[tuple[int, int]]:
    """The stretches of a text that are near a sign, in order. They may overlap."""
    stretches = []
    for sign in _SIGNS:
        found = text.find(sign)
        while found >= 0:
            last = text.rfind(sign, found, found + _REACH)
            stretches.append((max(found - _REACH, 0), last + _REACH))
            found = text.find(sign, last + 1)
    return sorted(stretches)
