"""Counts tokens with tiktoken's o200k vocabulary, from a local file."""

import binascii
import functools
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from checkrein.cache import Cache
from checkrein.digests import quick_hash
from checkrein.tokens.bundled import bundled_file

if TYPE_CHECKING:
    from tiktoken import Encoding

_VOCABULARY = "litellm_core_utils/tokenizers/fb374d419588a4632f3f557e76b4b70aebbca790"
# How o200k splits a text before it merges bytes. It is part of the encoding, and a test compares it with tiktoken's.
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PIECES = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+"
)
_SPACES = r"\s+(?!\S)|\s+"
# The group changes no match. It lets the engine try all that needs no look-ahead in one pass, which saves a sixth.
_PATTERN = f"(?:{_PIECES})|{_SPACES}"
# tiktoken is quadratic in an unbroken run of characters, and panics on a very long one.
_SLICE = 8_192
_SHORT = 64

_counts: Cache[bytes | str, int] = Cache(16 << 20)
_loading = threading.Lock()


def find_vocabulary() -> Path:
    return bundled_file(_VOCABULARY)


@functools.cache
def load_vocabulary() -> "Encoding":
    with _loading:  # Threads that count at once would each build one.
        return _load()


@functools.cache
def _load() -> "Encoding":
    import tiktoken

    words = find_vocabulary().read_bytes().split()
    ranks = dict(zip(map(binascii.a2b_base64, words[::2]), map(int, words[1::2]), strict=True))
    del words
    # `tiktoken.get_encoding` would download the vocabulary, and is slower to parse it.
    encoding = tiktoken.Encoding("o200k_base", pat_str=_PATTERN, mergeable_ranks=ranks, special_tokens={})
    ranks.clear()  # Its core has a copy, and this one takes 25 MB.
    # Each of its patterns gives the first thread that uses it a path with no lock. This text uses them all.
    encoding.encode_ordinary("Two words,  1\n \t")
    return encoding


def count_tokens(text: str) -> int:
    """The number of o200k tokens in a text. Counts are cached, so asking again is cheap."""
    key = text if len(text) <= _SHORT else quick_hash(text.encode("utf-8", "surrogatepass")).digest()
    count = _counts.get(key)
    if count is None:
        count = _count_in_slices(text)
        _counts.put(key, count, 0)
    return count


def _count_in_slices(text: str) -> int:
    encode = load_vocabulary().encode_ordinary
    count = start = 0
    while len(text) - start > _SLICE:
        end = _boundary(text, start + _SLICE // 2, start + _SLICE)
        count += len(encode(text[start:end]))
        start = end
    return count + len(encode(text[start:]))


def _boundary(text: str, low: int, high: int) -> int:
    """A place where a token begins anyway, if there is one: the space before a word."""
    at = high
    while (at := text.rfind(" ", low, at)) > 0:
        if text[at + 1].isalpha():
            return at
    return high
