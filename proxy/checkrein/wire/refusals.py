"""Recognises a provider's refusal of something that the proxy added to a request.

Every server words this differently, so the field's name in the error is the evidence. The caller acts on it only if
it did add that field.
"""

import re
from collections.abc import Sequence
from typing import Literal

Refusal = Literal["usage_option", "limit_name", "limit_field", "cache_mark"]
"""`limit_name`: the output limit's other name is worth a try. `limit_field`: the server takes no limit."""

# Validation errors may quote the whole request after their message, with every field that it had.
_ECHO = re.compile(rb"""\\*["'](?:input|body|request)\\*["']\s*:\s*\{""")
_UNKNOWN_FIELD = re.compile(
    rb"(?i)un(known|recogni[sz]ed|supported|expected|permitted)|extra(neous|[ _](input|field|forbidden))"
    rb"|(not|n't|n\\'t) (\w+ )?(support|permit|allow|accept|recogni[sz]e|expect)|no such|additional ?propert"
    rb"|invalid (field|key|parameter name)|cannot find field|deprecated"
)
_BAD_VALUE = re.compile(
    rb"(?i)too (large|big|high|small|low|many|long)|at (most|least)|(greater|less|larger|more) than|exceed"
    rb"|(above|below)[ _]m|out of range|must be|required|context[ _](length|window|limit)"
    rb"|unsupported[ _]value|\d ?[<>]|[<>]=? ?\d"
)
_NUMBER = re.compile(rb"(?<![\w.-])(?!400\b|422\b)\d+(?![\w-])")
_LONGEST_READ = 16_384


def refused_addition(error: bytes, limit_names: Sequence[str]) -> Refusal | None:
    """`limit_names` are the spellings of the output limit."""
    error = _ECHO.split(error[:_LONGEST_READ], maxsplit=1)[0]
    if b"stream_options" in error or b"include_usage" in error:
        return "usage_option"
    if b"cache_control" in error or re.search(rb"(?i)prompt.caching|cache.?point", error):
        return "cache_mark"
    # A complaint about the limit's size is no reason to drop the limit, or to try a name that may be ignored.
    if not any(name.encode() in error for name in limit_names) or _BAD_VALUE.search(error):
        return None
    # In words that are not listed here, such a complaint still gives a number.
    return "limit_field" if _UNKNOWN_FIELD.search(error) or not _NUMBER.search(error) else None
