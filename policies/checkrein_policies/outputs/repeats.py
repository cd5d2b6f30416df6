"""Folds runs of lines that the model has been shown already, word for word, in a recent result."""

from collections.abc import Iterator
from itertools import groupby

from checkrein_policies.outputs import signs
from checkrein_policies.outputs.excerpt import ADVICE, mark

LOOK_BACK = 30
"""How many results back a run may have been shown. A client may drop older ones, and a model lose sight of them."""

# The fewest characters worth a fold. An agent reads a file to work from it, so small folds would only break it up.
_LEAST = 150
_LEAST_IN_A_READ = 500


class Shown:
    """The lines of a thread's results, in order. A run is found by its first three."""

    def __init__(self) -> None:
        self._results: list[list[str]] = []
        self._places: dict[tuple[str, ...], tuple[int, int]] = {}

    def add(self, text: str) -> None:
        lines = text.split("\n")
        number = len(self._results)
        self._results.append(lines)
        # Backwards, so that a result's first occurrence wins: it has the most after it.
        for at in range(len(lines) - 3, -1, -1):
            self._places[lines[at], lines[at + 1], lines[at + 2]] = number, at

    def fold(self, text: str, *, is_read: bool) -> str:
        least = _LEAST_IN_A_READ if is_read else _LEAST
        lines = text.split("\n")
        kept: list[str] = []
        at = 0
        while at < len(lines):
            length = self._match(lines, at)
            kept += _folded(lines[at : at + length], least) if length else [lines[at]]
            at += length or 1
        return "\n".join(kept)

    def _match(self, lines: list[str], at: int) -> int:
        place = self._places.get(tuple(lines[at : at + 3]))
        if place is None or place[0] < len(self._results) - LOOK_BACK:
            return 0
        earlier, start = self._results[place[0]], place[1]
        most = min(len(lines) - at, len(earlier) - start)
        return next((length for length in range(most) if lines[at + length] != earlier[start + length]), most)


def _folded(run: list[str], least: int) -> Iterator[str]:
    """Its first and last words stay, so that the model can find the run, and so does an error that came again."""
    telling = [at for at, line in enumerate(run) if signs.names(line) and not signs.WRAPPER.match(line)]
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
