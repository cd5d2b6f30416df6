"""Makes the README's picture from a real proxy and a scripted model: `python -m tests.ui.screenshot`."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import Proxy
from tests.ui.browsing import Agent, launch, sign_in

PICTURE = Path(__file__).resolve().parents[2] / "docs" / "ui.png"
SETTINGS = {
    "keys": [
        {"name": "ci", "key": "key-of-ci", "team": "platform"},
        {"name": "support", "key": "key-of-support", "team": "care"},
    ],
    "journal": {"content": True},
    "prices": {
        "scripted-large": {"input": 3, "output": 15, "cache_read": 0.3},
        "scripted-small": {"input": 0.8, "output": 4, "cache_read": 0.08},
    },
    "policies": [
        {"use": "defaults"},
        {"use": "budget", "tokens": 500_000, "usd": 1},
        {"use": "budget", "name": "team-day", "scope": "team", "window": "1d", "usd": 5},
    ],
}
# Key, session, model, steps, and whether it repeats itself.
RUNS = [
    ("support", "ticket-48207", "scripted-small", 7, False),
    ("ci", "upgrade-dependencies", "scripted-large", 60, False),
    ("ci", "review-pr-1382", "scripted-large", 15, False),
    ("support", "ticket-48213", "scripted-small", 12, True),
    ("ci", "fix-flaky-test", "scripted-large", 26, False),
    ("support", "weekly-digest", "scripted-small", 19, False),
    ("ci", "nightly-triage", "scripted-large", 11, False),
]


def run(proxy, model, key, session, name, steps, repeats):
    agent, sent = Agent(proxy, session, name, f"key-of-{key}"), 0
    for step in range(steps):
        size = sent + (400 + (step * 613 + len(session) * 97) % 1_100 if step else 3_200)
        call = ("run", {"command": f"pytest tests/test_part_{0 if repeats else step}.py"})
        model.script = Turn(calls=[call], input=size, cached=sent * (step % 9 > 0), output=150 + step * 211 % 600)
        result = "\x1b[32m12 passed\x1b[0m" if step % 6 == 2 and not repeats else "12 passed"
        if agent.step(result):
            return
        sent = size


@contextmanager
def busy_proxy():
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        upstreams = [{"name": "scripted", "url": model.url, "api_key": "scripted"}]
        with Proxy(folder, upstreams=upstreams, **SETTINGS) as proxy:
            for arguments in RUNS:
                run(proxy, model, *arguments)
            yield proxy


if __name__ == "__main__":
    with busy_proxy() as proxy, sync_playwright() as playwright:
        page = launch(playwright).new_page(viewport={"width": 1200, "height": 684})
        sign_in(page, proxy)
        page.get_by_role("link", name="ci:nightly-triage").wait_for()
        page.screenshot(path=PICTURE)
