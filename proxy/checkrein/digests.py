"""Hashes of content: `digest` for what is stored and compared, `content_key` and `quick_hash` for caches."""

import functools
import hashlib
import json
import secrets

from blake3 import blake3
from xxhash import xxh3_128

_LONGEST_ARGUMENTS = 1 << 20
_LONGEST_REMEMBERED = 1 << 16
_SEED = secrets.randbits(64)
_loads_latest = functools.lru_cache(4)(json.loads)
_canonical = json.JSONEncoder(sort_keys=True).encode


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:24]


def content_key(*parts: str | bytes | memoryview) -> bytes:
    """Stands for these parts in a cache, which then need not keep them alive. Several times as fast as `digest`."""
    if len(parts) == 1:
        (only,) = parts
        return blake3(only.encode("utf-8", "surrogatepass") if isinstance(only, str) else only).digest(16)
    hasher = blake3()
    for part in parts:
        raw = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        hasher.update(b"%d:" % len(raw)).update(raw)
    return hasher.digest(17)  # So that no single part has the key of several.


def quick_hash(content: bytes | memoryview = b"") -> xxh3_128:
    """Several times as fast as `content_key`, for the caches that every call looks a history or a text up in.

    It is not cryptographic. What keeps a client from making two texts collide is that the seed is secret.
    """
    return xxh3_128(content, _SEED)


def parsed_arguments(arguments: str) -> object:
    """Raises ValueError, also for more than any model writes, whose parsing would hold up other requests.

    Several steps read a call in a row, so they share the result, and must not change it.
    """
    if len(arguments) > _LONGEST_ARGUMENTS:
        raise ValueError("too long")
    return _loads_latest(arguments) if len(arguments) <= _LONGEST_REMEMBERED else json.loads(arguments)


def call_digest(name: str, arguments: str) -> str:
    """Frameworks re-serialise arguments, so their spacing and key order are left out."""
    try:
        canonical = _canonical(parsed_arguments(arguments or "{}"))
    except (ValueError, RecursionError):
        canonical = arguments.strip()
    return digest(name, canonical)
