"""Chooses what stays of an oversized text: its head, its tail and the most telling lines between."""

import heapq
import math
from collections.abc import Iterable
from functools import cache

from checkrein import count_tokens
from checkrein_policies.outputs import signs
from checkrein_policies.outputs.excerpt import ADVICE, Excerpt, Measure

# Shares of the room.
_EDGE = 0.05
_HEAD = 0.1
_TAIL = 0.1
_WRAPPERS = 0.1
_FAILURES = 0.4
_CONTEXT = 0.15
# This much is spent only on lines that are worth it, so a repetitive text comes out shorter than its limit.
_SPARE = 0.4

# On the scale of `signs.worth`.
_DEFINITION = 2.0
_PATH = 0.5
_PROSE_IN_CODE = 0.6
_WORTH_A_TOKEN = 0.03

# After this many lines in a row that don't fit, the room is as good as used.
_MISFITS = 20


def outline(text: str, max_tokens: int, measure: Measure = count_tokens, advice: str = ADVICE) -> str:
    excerpt = Excerpt(text, max_tokens, measure, advice)
    parts, room = excerpt.parts, excerpt.room
    down = range(len(parts))
    up = down[::-1]
    failures = [at for at in up if signs.is_failure(parts[at])]
    raised = {at for at in failures if signs.is_exception(parts[at])} | signs.trace_ends(parts)
    exceptions = _varied(parts, sorted(raised, reverse=True))

    excerpt.keep(0)
    excerpt.keep(up[0])
    _extend(excerpt, down[:3], room * _EDGE)
    _extend(excerpt, up[:3], room * _EDGE)
    _pick(excerpt, _varied(parts, (at for at in down if signs.WRAPPER.match(parts[at]))), room * _WRAPPERS)
    _pick(excerpt, exceptions, room)
    for at in exceptions:
        _extend(excerpt, _rest_of_line(parts, at), room)
    _extend(excerpt, up, room * _TAIL)
    _extend(excerpt, down, room * _HEAD)
    _pick(excerpt, _varied(parts, failures), room * _FAILURES)
    _pick(excerpt, (near for at in exceptions for near in _innermost_frame(parts, at)), room * _CONTEXT)
    spare = room * _SPARE
    _pick_by_names(excerpt, spare)
    _extend(excerpt, up, (excerpt.room - spare) / 2)
    _extend(excerpt, down, excerpt.room - spare)
    return excerpt.finish()


def _extend(excerpt: Excerpt, places: Iterable[int], tokens: float) -> None:
    """Keeps an unbroken run of parts, for up to that many tokens."""
    floor = excerpt.room - tokens
    for at in places:
        if not excerpt.kept[at] and (excerpt.room - excerpt.price(at) < floor or not excerpt.keep(at)):
            return


def _pick(excerpt: Excerpt, places: Iterable[int], tokens: float) -> None:
    """Keeps each of these parts that fits, for up to that many tokens."""
    floor = excerpt.room - tokens
    for at in places:
        if not excerpt.kept[at] and excerpt.room - excerpt.price(at) >= floor:
            excerpt.keep(at)


def _varied(parts: list[str], places: Iterable[int]) -> list[int]:
    """One place for each text, and first one for each shape, so that a flood of one error can't hide another."""
    texts: dict[str, int] = {}
    for at in places:
        texts.setdefault(parts[at], at)
    shapes: dict[str, int] = {}
    for text, at in texts.items():
        shapes.setdefault(signs.shape(text), at)
    return list(dict.fromkeys([*shapes.values(), *texts.values()]))


def _rest_of_line(parts: list[str], at: int) -> Iterable[int]:
    for near in range(at, min(at + 20, len(parts))):
        yield near
        if parts[near].endswith(("\n", "\\n")):
            return


def _innermost_frame(parts: list[str], at: int) -> Iterable[int]:
    """Python prints it a few lines above the exception; Java and Node print it just below."""
    if at + 1 < len(parts) and parts[at + 1].lstrip().startswith("at "):
        return (at + 1,)
    for near in range(at - 1, max(at - 5, -1), -1):
        if signs.FRAME.match(parts[near]):
            return range(near, at)
    return ()


def _pick_by_names(excerpt: Excerpt, spare: float) -> None:
    """Keeps the lines that tell the most for their tokens, each judged by the names that no kept line shows."""
    parts, kept = excerpt.parts, excerpt.kept
    names = [signs.names(part) for part in parts]
    worth = {name: signs.worth(name) for name in {name for line in names for name in line}}
    shown = {name for line, is_kept in zip(names, kept, strict=True) if is_kept for name in line}
    definitions = {at for at, part in enumerate(parts) if signs.DEFINITION.match(part)}

    # Nearly every line is judged, and many of them several times.
    is_prose = cache(lambda at: bool(definitions and signs.PROSE.search(parts[at])))
    has_path = cache(lambda at: "/" in parts[at] and bool(signs.PATH.search(parts[at])))

    def gain(at: int) -> float:
        # An ordinary sum of floats depends on their order, and the names' order on the process.
        new = math.fsum([worth[name] for name in names[at] if name not in shown])
        if at in definitions:
            return new + _DEFINITION
        if not new:
            return 0
        if is_prose(at):
            return new * _PROSE_IN_CODE
        return new + _PATH if has_path(at) else new

    # A line's gain only falls, so it is judged again, and counted, only when it comes to the top.
    queue = [
        (-value / (len(parts[at]) / 4.5 + 3), at) for at in range(len(parts)) if not kept[at] and (value := gain(at))
    ]
    heapq.heapify(queue)
    misfits = 0
    while queue and misfits < _MISFITS:
        _, at = heapq.heappop(queue)
        if kept[at] or not (value := gain(at)):
            continue
        rank = -value / max(excerpt.price(at), 1)
        if queue and rank > queue[0][0]:
            heapq.heappush(queue, (rank, at))
        elif -rank < _WORTH_A_TOKEN and excerpt.room <= spare:
            return
        elif excerpt.keep(at):
            misfits = 0
            shown.update(names[at])
            # Its neighbours no longer need a mark of their own.
            for near in (at - 1, at + 1):
                if 0 <= near < len(parts) and not kept[near]:
                    heapq.heappush(queue, (-math.inf, near))
        else:
            misfits += 1
