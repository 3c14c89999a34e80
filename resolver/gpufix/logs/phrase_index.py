"""Telling which phrases may be in a text, without searching it for each."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from gpufix.logs.phrases import Phrase

#: A text is read as numbers of this many bytes, which a set looks up with no loop in Python.
_WORD = 8


class PhraseIndex:
    """Finds the phrases' several thousand spellings.

    One pass lists the spellings' first and last words that are in a text. It is then searched only
    for those that have both, and for the few that are shorter than a word.
    """

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._phrases: dict[bytes, list[Phrase]] = defaultdict(list)
        spellings: set[bytes] = set()
        for phrase in phrases:
            spellings.update(*phrase.runs)
            for anchor in phrase.anchors:
                self._phrases[anchor].append(phrase)
        self._ends = {spelling: _ends(spelling) for spelling in spellings}
        self._words = frozenset().union(*self._ends.values())
        #: One of an anchor's words, or None for a short one -> the anchors.
        self._anchors: dict[int | None, list[bytes]] = defaultdict(list)
        for anchor in self._phrases:
            self._anchors[min(self._ends[anchor], default=None)].append(anchor)

    def possible(self, text: bytes) -> dict[Phrase, list[bytes]]:
        """The phrases whose words are all in a squeezed text, each with how it starts there."""
        words = self._words_in(text)

        @cache
        def is_there(spelling: bytes) -> bool:
            return self._ends[spelling] <= words and spelling in text

        likely = (anchor for word in (None, *words) for anchor in self._anchors.get(word, ()))
        anchored = {
            phrase for anchor in filter(is_there, likely) for phrase in self._phrases[anchor]
        }
        return {
            phrase: list(filter(is_there, phrase.runs[0]))
            for phrase in anchored
            if all(any(map(is_there, run)) for run in phrase.runs)
        }

    def _words_in(self, text: bytes) -> set[int]:
        words: set[int] = set()
        for shift in range(min(_WORD, len(text) - _WORD + 1)):
            stop = len(text) - (len(text) - shift) % _WORD
            words |= self._words.intersection(memoryview(text)[shift:stop].cast("Q"))
        return words


def _ends(spelling: bytes) -> frozenset[int]:
    """Its first and last word, as `memoryview` reads them."""
    if len(spelling) < _WORD:
        return frozenset()
    ends = (spelling[:_WORD], spelling[-_WORD:])
    return frozenset(int.from_bytes(end, sys.byteorder) for end in ends)
