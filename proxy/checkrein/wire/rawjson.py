"""JSON that is taken apart and put together without touching what lies between the cuts.

msgspec does the work. It refuses lone surrogates, which are valid JSON, so the standard library stands behind it.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import msgspec

from checkrein.errors import ProxyError, bad_request

Json = dict[str, Any]

MAX_DEPTH = 200

_decode = msgspec.json.Decoder().decode
_decode_exact = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode
_scan = json.JSONDecoder().raw_decode
_PUNCTUATION = re.compile(r"[\s,:]*")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def loads(raw: bytes) -> Any:
    """Raises ValueError."""
    try:
        return _decode(raw)
    except (ValueError, RecursionError):
        try:
            return json.loads(raw.decode("utf-8-sig"))
        except RecursionError:
            raise ValueError("nested too deeply") from None


def loads_object(raw: bytes) -> Json | None:
    """For what a provider sent, which passes on whether or not it can be read."""
    try:
        value = loads(raw)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def loads_exact(raw: bytes) -> Any:
    """Like `loads`, but fractions keep their spelling when they are written again."""
    try:
        return _decode_exact(raw)
    except ValueError:
        return json.loads(raw, parse_float=msgspec.Raw, parse_constant=msgspec.Raw)


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        if isinstance(value, dict):
            return join_members({key: dumps(member) for key, member in value.items()})
        if isinstance(value, list | tuple):
            return join_elements(map(dumps, value))
        return json.dumps(value).encode()


def dumps_text(value: Any) -> str:
    return dumps(value).decode()


def members(raw: bytes) -> dict[str, bytes]:
    """The members of a request's body, each as the bytes that it came in."""
    try:
        return {key: bytes(value) for key, value in _decode_members(raw).items()}
    except (ValueError, RecursionError):
        spans = _spans(raw, dict, "The body must be a JSON object.")
        return {json.loads(key): value for key, value in zip(spans, spans, strict=True)}


def elements(raw: bytes, name: str) -> list[bytes]:
    try:
        return list(map(bytes, _decode_elements(raw)))
    except (ValueError, RecursionError):
        return list(_spans(raw, list, f"`{name}` must be an array."))


def _spans(raw: bytes, kind: type, complaint: str) -> Iterator[bytes]:
    try:
        text = raw.decode("utf-8-sig").strip()
        whole = json.loads(text)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise bad_request(f"The body is not valid JSON: {error}.", "invalid_json") from None
    if not isinstance(whole, kind):
        raise bad_request(complaint)
    at = 1
    while (at := _PUNCTUATION.match(text, at).end()) < len(text) - 1:  # type: ignore[union-attr]
        _, end = _scan(text, at)
        yield text[at:end].encode()
        at = end


def join_members(values: Mapping[str, bytes]) -> bytes:
    parts = [part for key, value in values.items() for part in (b",", dumps(key), b":", value)]
    return b"".join([b"{", *parts[1:], b"}"])


def join_elements(values: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(values)


def check_depth(raw: bytes, above: int) -> None:
    """Refuses a value that lies `above` levels down in the body, if that takes the body past the limit."""
    if raw.count(b"[") + raw.count(b"{") + above <= MAX_DEPTH:
        return
    structure = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    brackets = b"".join(structure.split(b'"')[::2])
    if max(accumulate(1 if byte in b"[{" else -1 for byte in brackets), default=0) + above > MAX_DEPTH:
        raise _too_deep()


def _too_deep() -> ProxyError:
    return bad_request(f"The body has more than {MAX_DEPTH} levels of nesting.", "nested_too_deeply")


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    """A whole number that is not negative. Providers have been seen to write one as `12.0`."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e15:
        return None
    return int(value)
