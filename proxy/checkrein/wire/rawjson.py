"""JSON that is taken apart and put together without touching what lies between the cuts.

msgspec does the work. It refuses lone surrogates, which are valid JSON, so the standard library stands behind it.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from checkrein.errors import bad_request
from checkrein.wire.nesting import too_deep

Json = dict[str, Any]

_decode = msgspec.json.Decoder().decode
_decode_exact = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode
_PUNCTUATION = re.compile(r"[\s,:]*")
_NEGATIVE_ZERO = re.compile(rb"-0\s*[,\]}]")


def _integer(digits: str) -> int | msgspec.Raw:
    """Python refuses to convert a very long one, and has no negative zero."""
    return int(digits) if len(digits) < 640 and digits != "-0" else msgspec.Raw(digits)


_lenient = json.JSONDecoder(parse_int=_integer)
_lenient_exact = json.JSONDecoder(parse_int=_integer, parse_float=msgspec.Raw, parse_constant=msgspec.Raw)


def loads(raw: bytes) -> Any:
    """Raises ValueError."""
    try:
        return _decode(raw)
    except (ValueError, RecursionError):
        try:
            return _lenient.decode(raw.decode("utf-8-sig"))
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
    """Like `loads`, but numbers keep their spelling when they are written again."""
    try:
        return _lenient_exact.decode(raw.decode()) if _NEGATIVE_ZERO.search(raw) else _decode_exact(raw)
    except ValueError:
        return _lenient_exact.decode(raw.decode())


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
        found = _decode_members(raw)
        return dict(zip(found, map(bytes, found.values()), strict=True))
    except (ValueError, RecursionError):
        spans = _spans(raw, dict, "The body must be a JSON object.")
        return {json.loads(key): value for key, value in zip(spans, spans, strict=True)}


def elements(raw: bytes, name: str) -> list[bytes]:
    try:
        return list(map(bytes, _decode_elements(raw)))
    except (ValueError, RecursionError):
        return list(_spans(raw, list, f"`{name}` must be an array."))


def _spans(raw: bytes, kind: type, describe_validation_error: str) -> Iterator[bytes]:
    try:
        text = raw.decode("utf-8-sig").strip()
        is_right_kind = isinstance(_lenient.decode(text), kind)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise bad_request(f"The body is not valid JSON: {error}.", "invalid_json") from None
    if not is_right_kind:
        raise bad_request(describe_validation_error)
    at = 1
    while (at := _PUNCTUATION.match(text, at).end()) < len(text) - 1:  # type: ignore[union-attr]
        end = _lenient.raw_decode(text, at)[1]
        yield text[at:end].encode()
        at = end


def join_members(values: Mapping[str, bytes | memoryview]) -> bytes:
    parts = [part for key, value in values.items() for part in (b",", dumps(key), b":", value)]
    return b"".join([b"{", *parts[1:], b"}"])


def join_elements(values: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(values)


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_name(value: Any) -> str:
    """An id or a name, fit to be a key in the store or a label."""
    if not isinstance(value, str):
        return ""
    return value if value.isascii() else value.encode(errors="replace").decode()


def as_count(value: Any) -> int | None:
    """A whole number that is not negative. Providers have been seen to write one as `12.0`."""
    return int(value) if type(value) in (int, float) and 0 <= value < 1e15 else None
