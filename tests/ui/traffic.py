"""A week of four teams' agents, through a real proxy whose store's clock is set back. Only the model is scripted."""

import time
from collections import Counter
from contextlib import contextmanager

from tests.support.model import Turn
from tests.ui.browsing import Agent

DAY = 86_400
TEAMS = {"ci": "platform", "ana": "web", "support": "care", "lab": "research"}
PRICES = {
    "scripted-large": {"input": 5, "output": 25, "cache_read": 0.5},
    "scripted-medium": {"input": 3, "output": 15, "cache_read": 0.3},
    "scripted-small": {"input": 1, "output": 5, "cache_read": 0.1},
}
SETTINGS = {
    "keys": [{"name": key, "key": f"key-of-{key}", "team": team} for key, team in TEAMS.items()],
    "journal": {"content": True},
    "prices": PRICES,
    "policies": [
        {"use": "defaults"},
        {"use": "budget", "usd": 10},
        {"use": "budget", "scope": "team", "window": "1d", "usd": 25},
        {"use": "models", "deny": ["scripted-preview"]},
    ],
}
# Days ago, key, session, project, and the model of each stretch of calls, with their number.
RUNS = [
    (6, "ci", "nightly-triage-412", "shop", {"medium": 5}),
    (6, "support", "ticket-48102", "helpdesk", {"small": 6}),
    (5, "lab", "ablation-sweep", "evals", {"large": 6}),
    (5, "ana", "checkout-redesign", "shop", {"medium": 4}),
    (4, "ci", "upgrade-dependencies", "shop", {"medium": 8}),
    (4, "support", "weekly-digest", "helpdesk", {"small": 7}),
    (4, "ana", "review-pr-1382", "shop", {"large": 3}),
    (3, "ci", "nightly-triage-415", "shop", {"medium": 4}),
    (3, "lab", "label-audit", "evals", {"small": 5}),
    (2, "lab", "paper-replication", "evals", {"large": 8}),
    (2, "ana", "fix-flaky-test", "shop", {"medium": 5}),
    (2, "support", "ticket-48190", "helpdesk", {"small": 4}),
    (1, "ci", "nightly-export-7f3a9c", "warehouse", {"large": 7, "small": 2}),
    (1, "ana", "migrate-router", "shop", {"medium": 7}),
    (1, "support", "ticket-48207", "helpdesk", {"small": 6}),
    (1, "lab", "prompt-search", "evals", {"large": 3}),
    (0, "ci", "nightly-triage-418", "shop", {"medium": 6}),
    (0, "ana", "search-filters", "shop", {"large": 4}),
]
# In each run, this call finds that its cache has expired.
COLD_CALL = 5
COLOURED = "\x1b[32m.\x1b[0m" * 20 + "\n\x1b[32m2 passed\x1b[0m"


@contextmanager
def earlier(proxy, seconds):
    store = proxy.reservations.store
    store.clock = lambda: time.time() - seconds
    try:
        yield
    finally:
        store.clock = time.time


def _run(proxy, model, bill, days_ago, key, session, project, stretches):
    agent = Agent(proxy, session, key=f"key-of-{key}", tags=f"project={project}")
    names = [f"scripted-{size}" for size, calls in stretches.items() for _ in range(calls)]
    sent = 0
    for number, name in enumerate(names, 1):
        size, output = sent + (6_000 + number * 6_130 % 9_000 if sent else 24_000), 400 + number * 211 % 600
        cached = sent if number != COLD_CALL and name == agent.model else 0
        call = ("bash", {"command": f"pytest tests/test_part_{number}.py"})
        model.script, agent.model = Turn(calls=[call], input=size, cached=cached, output=output), name
        with earlier(proxy, days_ago * DAY):
            assert agent.step(COLOURED if number == 2 else f"{number} passed") is None
        price = PRICES[name]
        microdollars = (size - cached) * price["input"] + cached * price["cache_read"] + output * price["output"]
        bill[days_ago, TEAMS[key], name, project, f"{key}:{session}", number] = microdollars / 1e6
        sent = size


def play_week(proxy, model):
    """Returns each call's price, by days ago, team, model, project, session and number; the last few runs have none."""
    if (left := DAY - time.time() % DAY) < 120:
        time.sleep(left + 1)  # "Yesterday" must be the same day for as long as the tests look at it.
    bill = Counter()
    for run in RUNS:
        _run(proxy, model, bill, *run)

    model.script = Turn(calls=[("bash", {"command": "curl localhost/orders/48213"})], input=9_000, output=200)
    looping = Agent(proxy, "ticket-48213", "scripted-small", "key-of-support", "project=helpdesk")
    assert "loop_detected" in (looping.step("Not found") for _ in range(12))
    assert Agent(proxy, "try-preview", "scripted-preview", "key-of-lab").send().status_code == 403
    return bill
