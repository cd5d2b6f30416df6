"""Text cut into phrases, so that a reply is recognised inside a prompt, whatever labels and quoting surround it.

`Action: search("red shoes")` and `{"action": "search", "input": "red shoes"}` both hold the phrase `redshoes`.
"""

import functools
import hashlib
import re
from collections.abc import Sequence
from itertools import accumulate

from checkrein.api.history import Message
from checkrein.digests import digest

_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_BREAK = re.compile(r"""\\[nrt]|[\0\n\r\t:;.,!?="'`()\[\]{}<>|\\*#-]""")
_DIGITS = b"0123456789"
_SAMPLE = 8
_BLOCK = 256


def split_phrases(text: str) -> list[str]:
    if "\\u" in text:
        text = _ESCAPES.sub(
            lambda found: bytes.fromhex(found[0].replace("\\u", "")).decode("utf-16-be", "replace"), text
        )
    return list(filter(None, _BREAK.split(text.replace(" ", ""))))


def phrase_mark(phrase: str) -> str:
    return digest(phrase)[:10]


class _Hasher:
    """Hashes a list of phrases with a stretch left out, in time that doesn't depend on how much comes before it."""

    def __init__(self, joined: bytes) -> None:
        self._joined = memoryview(joined)
        self._starts = [0, *accumulate(len(phrase) + 1 for phrase in joined.split(b"\0")[:-1])]
        self._states = [hashlib.sha256()]
        for block in range(_BLOCK, len(self._starts), _BLOCK):
            self._states.append(self._states[-1].copy())
            self._states[-1].update(self._joined[self._starts[block - _BLOCK] : self._starts[block]])

    def without(self, start: int, stop: int) -> str:
        state = self._states[start // _BLOCK].copy()
        state.update(self._joined[self._starts[start - start % _BLOCK] : self._starts[start]])
        state.update(self._joined[self._starts[stop] :])
        return state.hexdigest()[:24]


class Phrases:
    """The phrases of a request's messages, in order."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self.all: list[str] = []
        self.spans: list[tuple[str, range]] = []
        """Each message's digest, and where its phrases are."""
        for message in messages:
            start = len(self.all)
            self.all += split_phrases(message.original)
            self.spans.append((message.digest, range(start, len(self.all))))
        self._joined = "\0".join([*self.all, ""]).encode(errors="surrogatepass")

    def digests(self) -> tuple[str, str]:
        """Of them all: as they are, and without digits, as `whole` and `without_digits` work them out."""
        without_digits = self._joined.translate(None, _DIGITS)
        return hashlib.sha256(self._joined).hexdigest()[:24], hashlib.sha256(without_digits).hexdigest()[:24]

    @functools.cached_property
    def whole(self) -> _Hasher:
        return _Hasher(self._joined)

    @functools.cached_property
    def without_digits(self) -> _Hasher:
        """For a prompt that shows a clock or counts its steps."""
        return _Hasher(self._joined.translate(None, _DIGITS))

    @functools.cached_property
    def marks(self) -> set[str]:
        return set(map(phrase_mark, set(self.all)))

    def sample(self) -> list[str]:
        """A few of them, evenly spread."""
        distinct = list(dict.fromkeys(self.all))
        count = min(len(distinct), _SAMPLE)
        return [phrase_mark(distinct[at * len(distinct) // count]) for at in range(count)]
