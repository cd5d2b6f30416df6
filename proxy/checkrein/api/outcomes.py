"""A hash of a tool's result that leaves out what differs on every run."""

import re

from checkrein.cache import Cache
from checkrein.digests import digest

# How long a call took is noise, but how long a job has run is news to the agent that polls it. The first is nearly
# always a fraction, or follows a word such as "took". So other whole seconds stay: in doubt, a run goes on.
_VOLATILE = re.compile(
    r"""
    (?:(?<![A-Za-z\d])(?=[\w\[])|(?=[DT])) (?:  # for speed: only where a word begins, in camelCase too
      (?P<news>(?i:
          \b(?:(?:running|waiting|pending|queued)\ for|eta|remaining|uptime)\W{1,4}\d[\dhm:.]*
        | \b(?:running|pending|queued|in.progress)\b.{0,80}?elapsed[\w\ ]{0,8}?\W{1,5}\d[\dhm:.]*
        | (?<![\w.:])\d[\d:.]{0,12}\ ?s?\ (?:remaining|left)\b
      ))
    | \b0x[0-9a-fA-F]{6,16}\b                                                    # a memory address
    | \b\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?  # a timestamp
    | \b\d{1,2}:\d\d:\d\d(?:[.,]\d+)?\b                                          # a clock
    | \[\d\d:\d\d<[\d:?]{1,8},\ +[\d.?]+\ ?\w{1,10}/\w{1,10}\]                   # a progress bar's times
    | (?<![\w.])\d+(?:\.\d+)?\ ?(?:[nuµm]s|milliseconds?|[kKMG]i?B/s)\b          # a short time, or a speed
    | (?<![\w.])(?:\d+m\ ?)?\d+\.\d+\ ?(?:s|secs?|seconds?)\b
    | (?i:\b(?:in|took|after|time|duration)[:=]?\ ?)(?:\d+m\ ?)?\d+\ ?(?:s|secs?|seconds?)\b
    | (?i:(?:duration|took|latency|time|timestamp)(?:_\w{1,12}|ms|seconds)?|elapsed_?[mn]s)
      \\?"?[:=]\ ?\d[\d.e:-]*(?:\ ?(?:[nuµm]?s|secs?|seconds?)\b)?                # a duration in a field
    | (?i:elapsed)\w{0,12}\\?"?[:=]\ ?\d+\.[\de-]+
    | \b(?:call|toolu|fc|req)_(?=[\w-]{0,40}?[\dA-Z])[\w-]+                      # the id of a call
    | (?i:\b(?:request|trace|correlation)[_\ -]?id)\W{1,6}[\w-]+
    | ^(?:Call\ id|Chunk\ ID):\ \S+
    )
    | "chunk_id":"\w{1,16}"(?=,"wall_time)                                       # Codex's; a search hit's is news
    """,
    re.VERBOSE | re.MULTILINE,
)
_EDGE = 32 << 10
_outcomes: Cache[int, str] = Cache(4 << 20)


def outcome_digest(result: str, call_id: str) -> str:
    known = _outcomes.get(hash((result, call_id)))
    if known is None:
        # A very short id, such as "1", would match figures that matter.
        text = result.replace(call_id, "") if len(call_id) >= 5 else result
        known = digest(_without_noise(text).strip())
        _outcomes.put(hash((result, call_id)), known, 80)
    return known


def _without_noise(text: str) -> str:
    """This runs on the event loop, so of a huge text it searches only the two ends, where timings usually are."""
    if len(text) <= 2 * _EDGE:
        return _VOLATILE.sub(r"\g<news>", text)
    return _without_noise(text[:_EDGE]) + text[_EDGE:-_EDGE] + _without_noise(text[-_EDGE:])
