"""The default list on recorded runs of real agents. With `-s`, it prints its figures."""

import itertools
import json
from collections import Counter

import pytest

from checkrein import count_tokens
from checkrein.testing import Trial
from tests.support.data import records
from tests.support.model import ScriptedModel
from tests.support.proxy import Proxy


def play(record):
    """The run's stop, whether it got a note, and the input that the requests from the stop on held."""
    trial, messages = Trial("defaults"), record["messages"]
    stop, noted, spared, whole = None, False, 0, 0
    turns = [at for at, message in enumerate(messages) if message["role"] == "assistant" and at]
    sizes = list(itertools.accumulate(count_tokens(text_of(message)) for message in messages))
    for at in turns:
        if not stop:
            result = trial.send(messages[:at], replies=[messages[at]], tools=record["tools"] or [])
            stop, noted = result.stop, noted or bool(result.notes)
        whole += sizes[at - 1]
        spared += sizes[at - 1] if stop else 0
    return stop, noted, spared, whole


def text_of(message):
    content = message.get("content") or ""
    arguments = (call["function"]["arguments"] for call in message.get("tool_calls") or [])
    return "".join([content if isinstance(content, str) else json.dumps(content), *arguments])


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("source", "solved_runs", "least_stopped"), [("runs", 98, 12), ("terminal", 112, 0)])
def test_no_solved_run_is_stopped_few_get_a_note_and_stuck_ones_are_stopped(source, solved_runs, least_stopped):
    played = [(record, *play(record)) for record in records(source)]

    solved = [(stop, noted) for record, stop, noted, *_ in played if record["outcome"] == "solved"]
    stopped = [(stop, noted) for record, stop, noted, *_ in played if record["outcome"] != "solved" and stop]
    spared, whole = (sum(row[column] for row in played) for column in (3, 4))
    print(f"\nsolved: {len(solved)}, of which {sum(noted for _, noted in solved)} got a note")
    print(f"others stopped: {len(stopped)} of {len(played) - len(solved)}, {Counter(s.reason for s, _ in stopped)}")
    print(f"recorded input after the stops: {spared:,} of {whole:,} tokens")
    assert [stop for stop, _ in solved] == [None] * solved_runs
    assert sum(noted for _, noted in solved) <= 0.07 * solved_runs
    assert len(stopped) >= least_stopped
    assert all(noted for _, noted in stopped)


@pytest.mark.slow
def test_each_captured_framework_shows_one_failure_whose_error_the_stop_quotes(tmp_path):
    with ScriptedModel() as model, Proxy(tmp_path, model.url, policies=[{"use": "errors", "stop_after": 1}]) as proxy:
        for number, capture in enumerate(records("captures")):
            replies = [
                proxy.http.post(f"{proxy.url}/s/{number}-{at}{sent['path'].removeprefix('/s/abc')}", json=sent["body"])
                for at, sent in enumerate(capture["requests"])
            ]

            stops = [reply.headers.get("x-checkrein-stop") for reply in replies]
            assert stops == [None, "too_many_errors", None], capture["agent"]
            if replies[1].status_code == 200 and "unknown city" in json.dumps(capture["requests"][1]["body"]):
                assert "unknown city: Atlantis" in replies[1].text, capture["agent"]
