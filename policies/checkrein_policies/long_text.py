"""Walks a long text in pieces.

A long result is rewritten in a worker thread, but a regular expression or a string's method keeps the interpreter's
lock until it returns. One such call on megabytes would stall every other request.
"""

from collections.abc import Iterable, Iterator

PIECE = 64 << 10
"""In characters: a few milliseconds of the slowest pattern."""
_OVERLAP = 256


def blocks(text: str, size: int = PIECE, ending: str = "\n") -> Iterator[str]:
    """Runs of whole lines that add up to the text. One that is longer than `size` is a single line."""
    start = 0
    while len(text) - start > size:
        end = text.rfind(ending, start, start + size) + 1 or text.find(ending, start + size) + 1 or len(text)
        yield text[start:end]
        start = end
    if start < len(text):
        yield text[start:]


def split(text: str, separator: str) -> list[str]:
    """The same as `text.split`, for a separator of one character."""
    parts = [""]
    for block in blocks(text, ending=separator):
        parts[-1:] = block.split(separator)
    return parts


def windows(text: str) -> Iterable[str]:
    """Pieces that overlap, so that anything of a few words lies whole in one of them."""
    if len(text) <= PIECE:
        return (text,)
    return (text[start : start + PIECE + _OVERLAP] for start in range(0, len(text), PIECE))
