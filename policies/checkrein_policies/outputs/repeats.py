"""Folds runs of lines that the model has been shown already, word for word, in a recent result."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from checkrein_policies.outputs import signs
from checkrein_policies.outputs.excerpt import ADVICE, mark

LOOK_BACK = 30
"""How many results back a run may have been shown. A client may drop older ones, and a model lose sight of them."""

# The fewest characters worth a fold. An agent reads a file to work from it, so small folds would only break it up.
_LEAST = 150
_LEAST_IN_A_READ = 500
# A run's first and last lines stay, and a single line is never folded.
_FEWEST_LINES = 4

Opening = tuple[str, str, str]
"""A run is found by its first three lines."""


def fold_repeats(text: str, earlier: Sequence[str], *, is_read: bool) -> str:
    """`earlier` are the results that the model can look back to, oldest first."""
    least = _LEAST_IN_A_READ if is_read else _LEAST
    lines = text.split("\n")
    if len(text) < least or len(lines) < _FEWEST_LINES:
        return text
    openings = list(_openings(lines))
    places = _places(set(openings), earlier)
    kept: list[str] = []
    done = 0
    for at, opening in enumerate(openings):
        if at >= done and opening in places:
            end = at + _shared_length(lines, at, *places[opening])
            kept += [*lines[done:at], *_folded(lines[at:end], least)]
            done = end
    return "\n".join([*kept, *lines[done:]])


def _openings(lines: list[str]) -> Iterator[Opening]:
    return zip(lines, lines[1:], lines[2:], strict=False)


def _places(wanted: set[Opening], earlier: Sequence[str]) -> dict[Opening, tuple[list[str], int]]:
    """For each opening, the newest result that has it, and its first place there, which has the most after it."""
    places = {}
    for result in reversed(earlier):
        lines = result.split("\n")
        if wanted.isdisjoint(_openings(lines)):
            continue
        for at, opening in enumerate(_openings(lines)):
            if opening in wanted:
                wanted.remove(opening)
                places[opening] = lines, at
    return places


def _shared_length(lines: list[str], at: int, others: list[str], start: int) -> int:
    most = min(len(lines) - at, len(others) - start)
    return next((length for length in range(most) if lines[at + length] != others[start + length]), most)


def _folded(run: list[str], least: int) -> Iterator[str]:
    """Its first and last words stay, so that the model can find the run, and so does an error that came again."""
    if sum(map(len, run)) < least:
        yield from run
        return
    telling = [at for at, line in enumerate(run) if signs.has_name(line) and not signs.WRAPPER.match(line)]
    start, end = (telling[0] + 1, telling[-1]) if len(telling) > 2 else (0, 0)
    yield from run[:start]
    for stays, group in groupby(run[start:end], _stays):
        lines = list(group)
        if stays or len(lines) < 2 or sum(map(len, lines)) < least:
            yield from lines
        else:
            yield mark(len(lines), "line", "Same as in an earlier result")
    yield from run[end:]


def _stays(line: str) -> bool:
    return signs.is_failure(line) or bool(signs.WRAPPER.match(line)) or ADVICE in line
