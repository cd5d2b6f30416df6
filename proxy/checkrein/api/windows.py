"""Calendar windows in UTC."""

import re
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator

_WINDOW = re.compile(r"([1-9]\d{0,3})(mo|[smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_FIRST_MONDAY = 4 * 86_400


def check_window(window: str) -> str:
    """Returns the window's usual spelling, so that `24h` and `1d` share their spend."""
    found = _WINDOW.fullmatch(window)
    if not found:
        raise ValueError(f'"{window}" is not a window. Write it like 1h, 1d, 1w or 1mo')
    if found[2] in ("mo", "w"):
        return window
    seconds = int(found[1]) * _SECONDS[found[2]]
    return next(f"{seconds // _SECONDS[unit]}{unit}" for unit in "dhms" if seconds % _SECONDS[unit] == 0)


Window = Annotated[str, AfterValidator(check_window)]
"""The type of a setting that names a window."""


def window_end(window: str, now: float) -> float:
    if window.endswith("mo"):
        count, today = int(window[:-2]), datetime.fromtimestamp(now, UTC)
        months = ((today.year * 12 + today.month - 1) // count + 1) * count
        return datetime(months // 12, months % 12 + 1, 1, tzinfo=UTC).timestamp()
    length = int(window[:-1]) * _SECONDS[window[-1]]
    origin = _FIRST_MONDAY if window[-1] == "w" else 0
    return ((now - origin) // length + 1) * length + origin


def format_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
