"""How often a holdout's interval is right, on the recorded runs' costs: `python -m tests.bench.holdouts [TRIALS]`.

A trial draws sessions from the runs, holds each out by chance, and applies a made-up policy to the rest. The true
effect is that on all the runs. A run's cost is its input under a prompt cache, and its output at five times the price.
"""

import functools
import random
import statistics
import sys
from dataclasses import dataclass

from checkrein.admin.holdouts import LEAST_SESSIONS
from checkrein.admin.intervals import ratio_of_means
from tests.bench.savings import CACHED, FRESH, text_of
from tests.support.data import records

OUTPUT = 5
CHARACTERS_PER_TOKEN = 4
DEALS = 199  # Fewer than a report's, which makes the interval's ends less steady but no more often wrong.


@functools.cache
def recorded_costs():
    costs = []
    for run in [*records("runs"), *records("terminal")]:
        cost = cached = fresh = 0
        for message in run["messages"]:
            tokens = len(text_of(message)) / CHARACTERS_PER_TOKEN
            if message["role"] == "assistant":
                cost += CACHED * cached + FRESH * fresh + OUTPUT * tokens
                cached, fresh = cached + fresh, 0
            fresh += tokens
        costs.append(cost)
    return costs


def effects(costs):
    """Each gives a session's cost under a policy."""
    median, ninth_decile = statistics.median(costs), statistics.quantiles(costs, n=10)[-1]
    return {
        "none": lambda cost: cost,
        "a quarter off": lambda cost: 0.75 * cost,
        "more off long runs": lambda cost: cost if cost < median else median + 0.6 * (cost - median),
        "dearest tenth capped": lambda cost: min(cost, ninth_decile),
    }


@dataclass
class Tally:
    trials: int = 0
    covered: int = 0
    called_a_saving: int = 0
    called_dearer: int = 0


def permutation(on, off):
    return ratio_of_means(on, off, DEALS)


def student(on, off):
    """The textbook interval, for comparison."""
    error = 1.96 * sum(statistics.variance(arm) / len(arm) for arm in (on, off)) ** 0.5
    return [(statistics.fmean(on) + side * error) / statistics.fmean(off) for side in (-1, 1)]


def simulate(costs, effect, sessions, share, trials, interval=permutation):
    """Trials in which the report would say "too few" are drawn again."""
    chance, tally = random.Random(1), Tally()
    truth = sum(map(effect, costs)) / sum(costs)
    while tally.trials < trials:
        on, off = [], []
        for cost in chance.choices(costs, k=sessions):
            off.append(cost) if chance.random() < share else on.append(effect(cost))
        if min(len(on), len(off)) >= LEAST_SESSIONS:
            low, high = interval(on, off)
            tally.trials += 1
            tally.covered += low <= truth <= high
            tally.called_a_saving += high < 1
            tally.called_dearer += low > 1
    return tally


def main(trials=1_000):
    costs = recorded_costs()
    top = sum(sorted(costs)[-len(costs) // 10 :]) / sum(costs)
    print(f"{len(costs)} runs; the dearest tenth makes {top:.0%} of the cost. {trials:,} trials a row, holdout 0.2.")
    print("effect                true  sessions  covered  a saving  dearer")
    for name, effect in effects(costs).items():
        truth = sum(map(effect, costs)) / sum(costs) - 1
        for sessions in (150, 500, 2_000):
            tally = simulate(costs, effect, sessions, 0.2, trials)
            shares = [count / trials for count in (tally.covered, tally.called_a_saving, tally.called_dearer)]
            print(f"{name:21} {truth:4.0%}  {sessions:8,}", *(f"{share:8.1%}" for share in shares), flush=True)
    tally = simulate(costs, effects(costs)["none"], 150, 0.2, trials, student)
    print(f"Student's interval, no effect, 150 sessions: {tally}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
