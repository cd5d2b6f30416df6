"""What a parser reports about a trace."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from checkrein_policies.traces.lines import Edit, Lines

LOG_PREFIX = r"(?:[\w.-]{1,64}+ ++\||\[[\w.-]{1,64}+\]:?)?"
"""What Docker Compose (`web-1  |`), torchrun (`[rank0]:`) and Maven (`[ERROR]`) put before each line."""


@dataclass(slots=True)
class Frame:
    """The lines from `start` up to `end`, which hold no exception and may be cut as a whole."""

    start: int
    end: int
    place: str = ""
    """Equal for repeats. Empty for lines that are no call, such as a heading or the runtime's own "5 frames elided"."""
    library: str | None = None
    """The name of the library that it lies in, or None in the user's own code."""
    calls: int = 1
    """More than one where the runtime has folded repeats already."""
    edits: list[Edit] = field(default_factory=list)
    """How to shorten it where it stays."""
    listing_cut: bool = False
    """Whether those edits drop lines of source without marking the place."""
    tail: str = ""
    """The end of its last line, where that belongs to the text around it."""


@dataclass(slots=True)
class Stack:
    """The frames of one exception, as printed."""

    frames: list[Frame]
    margin: str
    """What the mark of a cut begins with, to line up with the frames."""
    innermost_first: bool
    end: int
    """The line after the last that the parser has dealt with."""
    edits: list[Edit] = field(default_factory=list)
    """Masks for the lines between the frames and `end`."""


class Format(NamedTuple):
    """One way of printing a stack."""

    hints: tuple[str, ...]
    """A text that holds none of these holds no such stack, whether it is coloured, escaped as JSON or neither."""
    cues: tuple[str, ...]
    """An opening line holds one of these, once its colour codes are gone."""
    opening: re.Pattern[str]
    """Matches a line that is worth parsing from."""
    parse: Callable[[Lines, int, int], Stack | None]
    """Takes the lines, the opening one, and the first that no earlier stack has claimed."""
