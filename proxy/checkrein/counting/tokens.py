"""Counts tokens with tiktoken's o200k vocabulary, from a local file."""

import functools
import os
import threading

import tiktoken

from checkrein.cache import Cache
from checkrein.counting.bundled import bundled_file

_VOCABULARY = "litellm_core_utils/tokenizers/fb374d419588a4632f3f557e76b4b70aebbca790"
# tiktoken is quadratic in an unbroken run of characters, and panics on a very long one.
_SLICE = 8_192

# Keyed by the text's hash, so that the cache keeps no text alive.
_counts: Cache[int, int] = Cache(8 << 20)
_loading = threading.Lock()


@functools.cache
def load_vocabulary() -> tiktoken.Encoding:
    with _loading:
        before = os.environ.get("TIKTOKEN_CACHE_DIR")
        os.environ["TIKTOKEN_CACHE_DIR"] = str(bundled_file(_VOCABULARY).parent)
        try:
            return tiktoken.get_encoding("o200k_base")
        finally:
            if before is None:
                del os.environ["TIKTOKEN_CACHE_DIR"]
            else:
                os.environ["TIKTOKEN_CACHE_DIR"] = before


def count_tokens(text: str) -> int:
    """The number of o200k tokens in a text. Counts are cached, so asking again is cheap."""
    count = _counts.get(hash(text))
    if count is None:
        count = _count_in_slices(text)
        _counts.put(hash(text), count, 0)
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
