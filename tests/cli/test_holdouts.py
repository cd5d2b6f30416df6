"""`holdout`: which sessions get a policy, and what the comparison says."""

import asyncio
import csv
import io
import json
import random
import sys

import pytest

from checkrein.admin.intervals import difference_of_shares, ratio_of_means
from checkrein.store import open_store
from checkrein.store.events import StopEvent
from checkrein.store.journal import save_session
from checkrein.store.records import DAY, Charge, Session, Stopped
from tests.bench.holdouts import effects, recorded_costs, simulate, student
from tests.support.agent import Agent
from tests.support.model import Turn
from tests.support.proxy import ADMIN_TOKEN

DOLLAR = 10**12
SHORTEN = {"use": "rewrite", "name": "shorten", "target": "all", "pattern": "long", "replace": "short", "holdout": 0.5}


def had_policy(proxy, model, session):
    Agent(proxy.base_url(session)).hear("A long task.").call()
    return "short" in model.calls[-1].text


@pytest.mark.slow
def test_the_report_has_what_each_arm_was_billed(host, model, cli):
    model.script = lambda request: Turn("Done.", input=1_000 if "short" in request.text else 2_000, output=1)
    proxy = host(policies=[SHORTEN])
    agent = Agent(proxy.base_url()).hear("A long task.")
    for number in range(80):
        agent.call(messages=agent.history[:1], extra_headers={"x-checkrein-session": f"run-{number}"})
    with_it = sum("short" in call.text for call in model.calls)

    report = proxy.admin("/holdouts/shorten")

    on, off = report["arms"]["on"], report["arms"]["off"]
    assert (on["sessions"], off["sessions"], report["verdict"]) == (with_it, 80 - with_it, "saves")
    # gpt-4o costs $2.50 for a million tokens of input, and $10 for output.
    assert (on["usd_per_session"], off["usd_per_session"]) == pytest.approx((0.00251, 0.00501))
    assert report["effects"]["usd_per_session"]["change"] == pytest.approx(251 / 501 - 1)
    for where in (("--url", proxy.url), ("--config", proxy.config)):
        printed = cli("report", "--holdout", "shorten", "--json", *where, env={"CHECKREIN_ADMIN_TOKEN": ADMIN_TOKEN})
        assert json.loads(printed.stdout) == report


def test_every_replica_makes_the_same_choice_and_a_session_keeps_it(host, model):
    one, other = host(policies=[SHORTEN]), host(policies=[SHORTEN])
    arms = [had_policy(one, model, name) for name in "abcdef"]
    assert set(arms) == {True, False}
    assert [had_policy(other, model, name) for name in "abcdef"] == arms
    one.restart(policies=[{**SHORTEN, "holdout": 0.999}])
    assert [had_policy(one, model, name) for name in "abcdef"] == arms
    assert not had_policy(one, model, "new")


@pytest.mark.slow
def test_run_records_whether_the_program_succeeded(tmp_path, model, cli):
    (tmp_path / "checkrein.yaml").write_text(json.dumps({"policies": [{**SHORTEN, "holdout": 1e-9}]}))
    store = ("--store", f"sqlite://{tmp_path}/run.db")
    program = (
        "import os, sys, urllib.request as u\n"
        'body = b\'{"model": "gpt-4o", "messages": [{"role": "user", "content": "Go."}]}\'\n'
        "url, kind = os.environ['OPENAI_BASE_URL'] + '/chat/completions', {'Content-Type': 'application/json'}\n"
        "u.build_opener(u.ProxyHandler({})).open(u.Request(url, body, kind)).read()\n"
        "sys.exit(int(sys.argv[1]))"
    )
    for status in (0, 7):
        cli("run", "--upstream", model.url, *store, "--", sys.executable, "-c", program, status, status=status)
    on = json.loads(cli("report", "--holdout", "shorten", "--json", *store).stdout)["arms"]["on"]
    assert (on["exited"], on["succeeded"], on["success_rate"]) == (2, 1, 0.5)


@pytest.fixture
def report(tmp_path, cli):
    """Fills a store with sessions of each arm, given as dollars or as a `Session`'s fields, and reports on them."""
    url = f"sqlite://{tmp_path}/filled.db"

    def fill(transaction, on, off):
        for number, (given, is_out) in enumerate([*((each, False) for each in on), *((each, True) for each in off)]):
            fields = {**given} if isinstance(given, dict) else {"usd": given}
            events, began = fields.pop("events", []), transaction.now - fields.pop("days_ago", 0) * DAY
            spent = Charge(picos=round(fields.pop("usd", 1) * DOLLAR), calls=2, unpriced=fields.pop("unpriced", 0))
            session = Session(f"s{number}", began, began, DAY, spent=spent, holdouts={"lean": is_out}, **fields)
            save_session(transaction, session, events)

    async def write(on, off):
        store = await open_store(url)
        await store.transact(lambda transaction: fill(transaction, on, off))
        await store.close()

    def run(on, off, *flags, policy="lean", **options):
        asyncio.run(write(on, off))
        result = cli("report", "--store", url, "--holdout", policy, *flags, **options)
        return json.loads(result.stdout) if "--json" in flags else result.output

    return run


SPREAD = [1 + step / 40 for step in range(40)]


@pytest.mark.parametrize(
    ("on", "off", "words"),
    [
        ([cost / 2 for cost in SPREAD], SPREAD, "lean saves 50.0% of a session's cost (95% interval: 4"),
        ([cost * 2 for cost in SPREAD], SPREAD, "lean adds 100.0%"),
        (SPREAD, SPREAD, "can't tell whether lean saves"),
        ([1] * 40, [1] * 40, "can't tell whether lean saves"),
        (SPREAD, [*SPREAD, 500], "can't tell whether lean saves"),
        ([0.01] * 500, SPREAD[:29], "too few sessions to tell: 500 with lean and 29 without"),
        (SPREAD, [], "too few sessions to tell: 40 with lean and 0 without"),
        ([0] * 40, [0] * 40, "too few sessions that cost anything"),
        ([1, *[0] * 40], [9, *[0] * 40], "too few sessions that cost anything"),
        ([{"usd": 0.1, "unpriced": 1}] * 40, SPREAD, "leave out calls with no price (40)"),
    ],
)
def test_the_report_says_what_can_be_told(report, on, off, words):
    assert words in report(on, off)


def test_a_run_that_was_stopped_has_not_succeeded_whatever_its_status(report):
    stop = ("loops", "loop_detected", "")
    on = [
        *[{"exit_status": 0, "thread_stop": Stopped("loop_detected", "", "loops")}] * 30,
        {"exit_status": 0, "events": [StopEvent(*stop)]},  # It was resumed.
        {"exit_status": 0, "events": [StopEvent(*stop, shadow=True)]},
        {"exit_status": 1},
        {},
    ]
    found = report(on, [{"exit_status": 0}] * 30, "--json")
    assert [found["arms"]["on"][name] for name in ("sessions", "stops", "exited", "succeeded")] == [34, 31, 33, 2]
    assert found["notes"][0].startswith("More sessions are stopped") and "Fewer runs succeed" in found["notes"][1]


@pytest.mark.parametrize(
    ("flags", "dollars"),
    [((), 15), (("--since", "30d"), 14), (("--until", "30d"), 1), (("--team", "a"), 2), (("--tag", "project=x"), 4)],
)
def test_filters_select_whole_sessions(report, flags, dollars):
    on = [{"usd": 1, "days_ago": 60}, {"usd": 2, "team": "a"}, {"usd": 4, "tags": {"project": "x"}}, 8]
    rows = csv.DictReader(io.StringIO(report(on, [], "--format", "csv", *flags)))
    assert next(float(row["on"]) for row in rows if row["measure"] == "usd") == dollars


def test_mistakes_are_named(report):
    assert "There is one for: lean." in report([1], [], policy="leen", status=1)
    assert 'takes no "model"' in report([1], [], "--model", "x", status=1)


def test_the_interval_of_two_shares_is_that_in_newcombes_paper():
    assert difference_of_shares(56, 70, 48, 80) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert difference_of_shares(0, 10, 0, 20) == pytest.approx((-0.1611, 0.2775), abs=1e-4)


@pytest.mark.slow
def test_large_groups_of_even_costs_get_the_textbook_interval():
    chance = random.Random(1)
    on, off = ([chance.gauss(mean, 2) for _ in range(count)] for mean, count in ((10, 4_000), (10, 1_000)))
    assert ratio_of_means(on, off) == pytest.approx(student(on, off), abs=0.0015)


# With 400 trials, a share of 95% is measured to within 2.2 points, and one of 2.5% to within 1.6.
@pytest.mark.slow
@pytest.mark.parametrize("effect", ["none", "more off long runs", "dearest tenth capped"])
def test_on_the_recorded_runs_the_interval_covers_the_true_effect(effect):
    costs = recorded_costs()
    tally = simulate(costs, effects(costs)[effect], sessions=200, share=0.2, trials=400)
    assert 0.92 <= tally.covered / tally.trials <= 0.98
    assert effect != "none" or tally.called_a_saving / tally.trials <= 0.05


@pytest.mark.slow
def test_the_interval_holds_under_a_skew_that_misleads_students():
    chance = random.Random(2)
    costs = [chance.lognormvariate(0, 2) for _ in range(20_000)]
    trial = {"costs": costs, "effect": lambda cost: cost, "sessions": 200, "share": 0.8, "trials": 400}
    ours, textbook = simulate(**trial), simulate(**trial, interval=student)
    assert ours.covered >= 0.92 * 400 and ours.called_a_saving <= 0.05 * 400 < textbook.called_a_saving
