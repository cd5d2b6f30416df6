"""What the proxy changed, and whether the model saw it."""

import json

import pytest

from tests.support.agent import APIS, ERRORS, Agent
from tests.support.model import Turn

CONTENT = {"content": True}


def swap(name, pattern, replace, **settings):
    return {"use": "rewrite", "name": name, "target": "task", "pattern": pattern, "replace": replace, **settings}


def texts(proxy):
    return [
        (event["policy"], *(side and (side["text"], side["seen"]) for side in (text["before"], text["after"])))
        for event in proxy.events("run", "edit")
        for text in event["texts"]
    ]


def searching(request):
    return Turn(f"Look {request.number}.", [("search", {"page": request.number})])


@pytest.mark.parametrize("api", APIS)
def test_each_text_says_whether_the_model_saw_it(host, model, rule, api):
    policies = [swap("one", "red", "green"), swap("two", "green", "blue"), swap("three", "blue", "pink", shadow=True)]
    proxy = host(policies=[*policies, rule("Nudge"), rule("Stub", at=2)], journal=CONTENT)
    model.script = [Turn(calls=[("search", {"page": 1})]), Turn(calls=[("search", {"page": 2})]), Turn("Done.")]
    Agent(proxy.base_url("run"), api).hear("Paint it red.").run()
    assert texts(proxy) == [
        ("one", ("Paint it red.", False), ("Paint it green.", False)),
        ("two", ("Paint it green.", False), ("Paint it blue.", True)),
        ("three", ("Paint it blue.", True), ("Paint it pink.", False)),
        ("nudge", None, ("Keep it short.", True)),
        ("stub", ("Result 0.", True), ("(left out)", True)),
    ]
    sent = "\n".join(request.text for request in model.requests)
    assert all((side[0] in sent) == side[1] for _, *sides in texts(proxy) for side in sides if side)


def test_a_result_that_was_replaced_at_first_sight_was_not_seen(host, model, rule):
    proxy, model.script = (
        host(policies=[rule("Stub", at=1)], journal=CONTENT),
        [Turn(calls=[("search", {})]), Turn("Ok")],
    )
    Agent(proxy.base_url("run")).hear("Go.").run()
    assert texts(proxy) == [("stub", ("Result 0.", False), ("(left out)", True))]


def test_a_removed_step_has_only_its_text_before(host, model, rule):
    proxy, model.script = host(policies=[rule("Drop"), {"use": "budget", "calls": 3}], journal=CONTENT), searching
    Agent(proxy.base_url("run")).hear("Go.").run()
    assert [(before[1], after) for _, before, after in texts(proxy)] == [(True, None)] * 2
    assert texts(proxy)[1][1][0] == "Result 0."


def test_an_edit_is_not_seen_until_its_request_gets_through(host, model):
    proxy, model.script = host(policies=[swap("one", "red", "blue")], journal=CONTENT), Turn(status=429)
    agent = Agent(proxy.base_url("run")).hear("red")
    with pytest.raises(ERRORS):
        agent.call()
    assert texts(proxy) == [("one", ("red", False), ("blue", False))]
    model.script = Turn("Done.")
    agent.call()
    assert texts(proxy) == [("one", ("red", False), ("blue", True))]


def test_a_note_on_a_stopped_request_was_not_seen(host, rule):
    proxy = host(policies=[rule("Nudge"), {"use": "budget", "calls": 0}], journal=CONTENT)
    Agent(proxy.base_url("run")).hear("Go.").call()
    assert texts(proxy) == [("nudge", None, ("Keep it short.", False))]


def test_a_retrys_note_is_kept_as_it_was_sent(host, model, rule, show):
    proxy, model.script = host(policies=[rule("Again")], journal=CONTENT), [Turn("No."), Turn("No, thank you.")]
    Agent(proxy.base_url("run")).hear("Go.").call()
    notes = [event["note"] for event in proxy.events("run", "call")]
    assert notes == [None, {"text": model.requests[1].history[-1]["content"], "seen": True, "cut": 0}]
    assert "the note for a retry\nadded (the model saw this):\n+ [checkrein] Your last reply" in show(proxy)


def test_without_content_no_text_is_kept(host):
    proxy = host(policies=[swap("one", "crimson", "turquoise")])
    Agent(proxy.base_url("run")).hear("crimson").call()
    assert (len(proxy.events("run", "edit")), texts(proxy)) == (1, [])
    assert b"crimson" not in proxy.stored()
    assert b"turquoise" not in proxy.stored()


def test_the_terminal_shows_what_differs_as_text_and_an_export_has_it_all(host, show, cli):
    proxy = host(policies=[swap("one", "red", "blue")], journal=CONTENT)
    Agent(proxy.base_url("run")).hear("First.\nPaint \x1b[2Jit red.\nLast.").call()
    expected = """one: rewrite, message 1
before (the model did not see this):
- Paint \\x1b[2Jit red.
… 2 unchanged lines; --full shows them
after (the model saw this):
+ Paint \\x1b[2Jit blue.
"""
    assert expected in show(proxy)
    assert "First.\n+ Paint \\x1b[2Jit blue.\nLast." in show(proxy, "--full")
    exported = json.loads(cli("sessions", "export", "run", "--config", proxy.config).stdout)
    assert "First.\nPaint \x1b[2Jit blue.\nLast." in exported["contents"].values()


def test_a_change_far_into_a_long_line_is_shown(host, show):
    proxy = host(policies=[swap("one", "red", "blue")], journal=CONTENT)
    Agent(proxy.base_url("run")).hear("word " * 200 + "is red here" + " word" * 200).call()
    assert "is red here" in show(proxy)
    assert "is blue here" in show(proxy)
