"""95% confidence intervals for the difference between two groups of sessions.

A bill is a sum, so what matters is the mean cost, and a few long sessions make most of it. A small group has usually
missed them: its mean and its spread are then both too low, and Student's interval and the bootstrap are too sure.

`ratio_of_means` uses the fact that chance chose the groups. To test a ratio `r`, it divides the first group's values by
`r`, deals all sessions into two groups again many times, and sees whether the real grouping stands out. The interval
is the ratios under which it does not. This is exact, whatever the skew, where a policy has no effect or scales every
session alike. For other effects it becomes right as the groups grow, because its statistic is studentized.
"""

import math
import random
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

CONFIDENCE = 0.95

_TAIL = (1 - CONFIDENCE) / 2
_Z = NormalDist().inv_cdf(1 - _TAIL)
_BLOCKS_DEALT = 100
_WIDEST_LOG = 30.0
_BISECTIONS = 9
_ROUNDING = 1e-9


class Interval(NamedTuple):
    """A confidence interval."""

    low: float
    high: float


class _Sums(NamedTuple):
    """Of some sessions: how many they are, and the sums of their values and squares, by the group they came from."""

    sessions: float
    first: float
    first_squares: float
    second: float
    second_squares: float


def ratio_of_means(first: Sequence[float], second: Sequence[float], deals: int = 1_999) -> Interval | None:
    """For the first group's mean over the second's. None if the values set no bounds, as when nearly all are 0.

    The same values always give the same interval.
    """
    if min(len(first), len(second)) < 2 or min(sum(first), sum(second)) <= 0:
        return None
    first_mean, second_mean = sum(first) / len(first), sum(second) / len(second)
    # Each group is scaled to a mean of 1, so that a shift of 0 below stands for the ratio that was seen.
    rows = [_Sums(1, value, value * value, 0, 0) for value in sorted(each / first_mean for each in first)]
    rows += [_Sums(1, 0, 0, value, value * value) for value in sorted(each / second_mean for each in second)]
    real = (_total(rows[: len(first)]), _total(rows[len(first) :]))
    dealt = _deal(rows, len(first), len(second), deals)
    most_as_far_out = math.floor(_TAIL * (deals + 1) + _ROUNDING) - 1

    def stands_out(shift: float) -> bool:
        scale, side = math.exp(shift), math.copysign(1, shift)
        seen = side * _statistic(*real, scale) - _ROUNDING
        return sum(side * _statistic(one, other, scale) >= seen for one, other in dealt) <= most_as_far_out

    step = max(_Z * math.sqrt(sum(_log_mean(sums, 1)[1] for sums in real)), _ROUNDING**0.5)
    below, above = _boundary(stands_out, step), _boundary(stands_out, -step)
    if below is None or above is None:
        return None
    ratio = first_mean / second_mean
    return Interval(ratio * math.exp(-below), ratio * math.exp(-above))


def _total(rows: Sequence[_Sums]) -> _Sums:
    return _Sums(*map(sum, zip(*rows, strict=True)))


def _deal(rows: list[_Sums], first: int, second: int, deals: int) -> list[tuple[_Sums, _Sums]]:
    """Random splits into groups of these sizes. Large groups are dealt in random blocks, which bounds the time."""
    chance, smaller = random.Random(0), min(first, second)
    size = max(smaller // _BLOCKS_DEALT, 1)
    shuffled, whole = chance.sample(rows, len(rows)), _total(rows)
    blocks = [_total(shuffled[at : at + size]) for at in range(0, len(rows), size)] if size > 1 else shuffled
    splits = []
    for _ in range(deals):
        few = _total(chance.sample(blocks, smaller // size))
        rest = _Sums(*(every - some for every, some in zip(whole, few, strict=True)))
        splits.append((few, rest) if first <= second else (rest, few))
    return splits


def _log_mean(sums: _Sums, scale: float) -> tuple[float, float]:
    """The logarithm of the mean and its variance, with the values from the first group times `scale`."""
    sessions, first, first_squares, second, second_squares = sums
    total = first * scale + second
    if total <= _ROUNDING:
        return -math.inf, 0
    spread = sessions * (first_squares * scale * scale + second_squares) / (total * total) - 1
    return math.log(total / sessions), spread / (sessions - 1)


def _statistic(one: _Sums, other: _Sums, scale: float) -> float:
    (mean, variance), (other_mean, other_variance) = _log_mean(one, scale), _log_mean(other, scale)
    return (mean - other_mean) / math.sqrt(max(variance + other_variance, _ROUNDING**2))


def _boundary(stands_out: Callable[[float], bool], step: float) -> float | None:
    """Going out from 0 in the direction of `step`, where the real grouping begins to stand out."""
    inside, outside = 0.0, step
    while not stands_out(outside):
        inside, outside = outside, outside * 2
        if abs(outside) > _WIDEST_LOG:
            return None
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        inside, outside = (inside, middle) if stands_out(middle) else (middle, outside)
    return outside


def difference_of_shares(first: int, of_first: int, second: int, of_second: int) -> Interval:
    """For the first share less the second. It is Newcombe's interval, which holds for shares near 0 and 1 too."""
    share, other_share = first / of_first, second / of_second
    own, other = _wilson(share, of_first), _wilson(other_share, of_second)
    return Interval(
        share - other_share - math.hypot(share - own.low, other.high - other_share),
        share - other_share + math.hypot(own.high - share, other_share - other.low),
    )


def _wilson(share: float, count: int) -> Interval:
    weight = _Z * _Z / count
    half = math.sqrt(weight * share * (1 - share) + weight * weight / 4)
    return Interval((share + weight / 2 - half) / (1 + weight), (share + weight / 2 + half) / (1 + weight))
