"""Cache misses are found in the provider's usage, and named by what was done to cause them."""

import pytest

from tests.reports.runs import Run, made_up, recorded
from tests.support.agent import APIS, ERRORS
from tests.support.model import Turn

PLANTED = {
    3: ("idle", lambda run: run.wait(600)),
    5: ("system_changed", Run.change_system),
    7: ("tools_changed", Run.change_tools),
    9: ("history_edited", Run.edit_history),
    11: ("policy:stub", lambda run: None),
    12: ("unknown", Run.evict),
    13: ("model_changed", Run.change_model),
}
LENGTH = 14


def play_with_planted_causes(run):
    for number in range(1, LENGTH + 1):
        if number in PLANTED:
            PLANTED[number][1](run)
        run.step()
    assert run.misses() == [(number, cause) for number, (cause, _) in PLANTED.items()]
    assert sum(part["usd"] for part in run.breakdown()["parts"]) == pytest.approx(
        run.proxy.session(run.session)["usd"], abs=1e-12
    )


@pytest.mark.parametrize("api", APIS)
def test_each_planted_cause_is_named_and_priced(host, model, rule, api):
    run = Run(host(policies=[rule("Stub", at=10)]), model, made_up(LENGTH), api, stream=api in ("chat", "messages"))
    play_with_planted_causes(run)
    calls = [event["call"] for event in run.proxy.events("run", "call")]
    for miss in run.breakdown()["cache_misses"][:-1]:
        before, bill = run.provider.bills[miss["number"] - 2 : miss["number"]]
        lost = before.all_input - bill.cache_read - (200 if miss["cause"] == "policy:stub" else 0)
        surcharge = (bill.tariff.cache_write or bill.tariff.input) - bill.tariff.cache_read
        assert miss["call"] == calls[miss["number"] - 1]
        assert miss["usd"] == pytest.approx(lost * surcharge / 1e6, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
def test_planted_causes_are_named_in_recorded_runs(host, model, rule, api):
    proxy, stories = host(policies=[rule("Stub", at=10)]), list(recorded(LENGTH))[APIS.index(api) :: len(APIS)]
    assert len(stories) >= 3
    for number, (_, scripted) in enumerate(stories[:4]):
        proxy.restart()
        play_with_planted_causes(Run(proxy, model, scripted, api, session=f"run{number}"))


def test_a_system_prompt_that_changes_every_time_is_named_though_the_cache_never_hits(host, model):
    run = Run(host(policies=[]), model, made_up(3))
    for _ in range(3):
        run.change_system()
        run.step()
    assert run.misses() == [(2, "system_changed"), (3, "system_changed")]


def test_an_upstream_with_no_cache_has_no_misses(host, model):
    run = Run(host(policies=[]), model, made_up(3))
    model.script = lambda request: Turn(calls=[("search", {"page": request.number})])
    run.step(2).wait(600)
    assert run.step().misses() == []


def test_a_wait_within_the_hour_is_not_blamed_where_the_marks_ask_for_an_hour(host, model):
    run = Run(host(policies=[]), model, made_up(3), "messages")
    run.agent.options["extra_body"]["cache_control"]["ttl"] = "1h"
    run.step().wait(600)
    run.evict()
    run.step().wait(4_000)
    assert run.step().misses() == [(2, "unknown"), (3, "idle")]


def test_a_cause_is_still_named_when_the_first_attempt_after_it_failed(host, model, rule):
    run = Run(host(policies=[rule("Stub", at=3)]), model, made_up(4)).step(3)
    model.script = Turn(status=500)
    with pytest.raises(ERRORS):
        run.step()
    model.script = run.provider
    assert run.step().misses() == [(5, "policy:stub")]


def test_a_client_that_drops_its_oldest_steps_pays_only_for_those_that_it_kept(host, model):
    run = Run(host(policies=[]), model, made_up(7)).step(6)
    del run.agent.history[2:6]
    (miss,) = run.step().breakdown()["cache_misses"]
    assert miss["cause"] == "history_edited"
    assert miss["tokens"] == pytest.approx(200 + 600 + 200, rel=0.12)


def test_edits_at_first_sight_and_notes_cause_no_miss(host, model, rule):
    policies = [{"use": "rewrite", "target": "tool_result", "append": "Checked."}, rule("Nudge")]
    assert Run(host(policies=policies), model, made_up(4), "messages").step(4).misses() == []


def test_a_model_that_a_policy_chose_is_laid_at_that_policys_door(host, model, rule):
    run = Run(host(policies=[rule("Move", to="gpt-4o-mini")]), model, made_up(3)).step(3)
    (miss,) = run.breakdown()["cache_misses"]
    assert miss["detail"] == "the model changed from gpt-4o to gpt-4o-mini, by the policy move"
