"""Measures valid JSON without parsing it, since parsed it can take thirty times its size."""

from collections.abc import Iterator
from itertools import accumulate, compress

from checkrein.errors import ProxyError, bad_request

MAX_DEPTH = 200

# Other threads get their turn between two slices.
_SLICE = 1 << 16
_PASSES = 8
_NOT_BRACKETS = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_PUNCTUATION = _NOT_BRACKETS.replace(b",", b"")
_STEPS = bytes.maketrans(b"[{]},", b"\x01\x01\xff\xff\x00")
_COMMAS = bytes.maketrans(b"\x01\xff\x00", b"\x00\x00\x01")


def too_deep() -> ProxyError:
    return bad_request(f"The body has more than {MAX_DEPTH} levels of nesting.", "nested_too_deeply")


def _steps(raw: bytes, ignored: bytes) -> Iterator[bytes]:
    """Outside strings: 1 for each bracket that opens, -1 for each that closes, and 0 for a comma."""
    in_string, escape = 0, b""
    for start in range(0, len(raw), _SLICE):
        text = (escape + raw[start : start + _SLICE]).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if text.endswith(b"\\") else b""
        parts = text.translate(None, ignored).replace(b'""', b"").split(b'"')
        yield b"".join(parts[in_string::2]).translate(_STEPS)
        in_string ^= (len(parts) - 1) & 1


def check_depth(raw: bytes, above: int) -> None:
    """Refuses a value that lies `above` levels down in the body, if that takes the body past the limit."""
    if raw.count(b"[") + raw.count(b"{") + above <= MAX_DEPTH:
        return
    for steps in _steps(raw, _NOT_BRACKETS):
        # Each pass takes off one level at most, and what is left of ordinary JSON is too short to matter.
        left = steps
        for _ in range(_PASSES):
            left = left.replace(b"\x01\xff", b"")
        if above + _PASSES + left.count(1) > MAX_DEPTH:
            deepest = max(accumulate(memoryview(steps).cast("b"), initial=above))
            if deepest > MAX_DEPTH:
                raise too_deep()
        above += 2 * steps.count(1) - len(steps)


def is_longer(array: bytes, most: int) -> bool:
    """Whether an array has more than `most` elements."""
    if len(array) <= 2 * most or array.count(b",") < most:
        return False
    depth = commas = 0
    for steps in _steps(array, _NOT_PUNCTUATION):
        depths = accumulate(memoryview(steps).cast("b"))
        commas += list(compress(depths, steps.translate(_COMMAS))).count(1 - depth)
        if commas >= most:
            return True
        depth += steps.count(1) - steps.count(255)
    return False
