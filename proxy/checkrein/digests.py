"""Hashes of text that ignore what doesn't matter for a comparison."""

import hashlib
import json
import re

from checkrein.cache import Cache

_VOLATILE = re.compile(
    r"""
      \b0x[0-9a-fA-F]{6,16}\b                                                    # a memory address
    | \b\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?  # a timestamp
    | \b\d{1,2}:\d\d:\d\d(?:[.,]\d+)?\b                                          # a clock, or time elapsed
    | (?<![\w.])(?:\d+m)?\d+(?:\.\d+)?\ ?(?:[nuµm]?s|secs?|(?:milli)?seconds?)\b  # a duration
    | (?i:duration|elapsed|took|latency|time)\w{0,12}\\?"?[:=]\ ?\d[\d.e-]*       # a duration in a field
    | \b(?:call|toolu|fc|req)_[\w-]+                                             # the id of a call
    | ^(?:Call\ id|Chunk\ ID):\ \S+
    """,
    re.VERBOSE | re.MULTILINE,
)
_outcomes: Cache[int, str] = Cache(4 << 20)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()[:24]


def call_digest(name: str, arguments: str) -> str:
    """Frameworks re-serialise arguments, so their spacing and key order are left out."""
    try:
        canonical = json.dumps(json.loads(arguments or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        canonical = arguments.strip()
    return digest(name, canonical)


def outcome_digest(result: str, call_id: str) -> str:
    known = _outcomes.get(hash((result, call_id)))
    if known is None:
        # A very short id, such as "1", would match figures that matter.
        text = result.replace(call_id, "") if len(call_id) >= 5 else result
        known = digest(_VOLATILE.sub("", text).strip())
        _outcomes.put(hash((result, call_id)), known, 80)
    return known
