import itertools
import json

import pytest
from pydantic import ValidationError

from checkrein import count_tokens
from checkrein.testing import Trial, assistant, run, step, system, user
from checkrein_policies.budget import Budget
from checkrein_policies.condense import Condense
from tests.policies.test_errors import batch
from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import Proxy

STRATEGIES = ["mask", "summarize"]
OPENING = [system("Be brief."), user("Find the leak.")]


def page(number, tokens=500):
    return f"page {number}:" + " word" * tokens


def steps(numbers, tokens=500):
    return [message for number in numbers for message in step("read", {"page": number}, page(number, tokens))]


def changes(requests):
    """How many requests don't begin with the one before."""
    return sum(after[: len(before)] != before for before, after in itertools.pairwise(requests))


def play(trial, count, tokens=500, **options):
    messages, results = [*OPENING], []
    for number in range(count):
        messages += steps([number], tokens)
        results.append(trial.send(messages, **options))
    return results


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_below_the_trigger_nothing_changes(strategy):
    messages = [*OPENING, *steps(range(9))]

    assert run(Condense(trigger_tokens=5_000, keep=1, strategy=strategy), messages).requests == [messages]


def test_a_mask_is_one_line_that_says_what_was_there_and_a_short_result_stays():
    messages = [*OPENING, *step("ls", {}, "a.py"), *step("test", {}, f"Error: {page(0)}"), *steps(range(1, 6))]

    sent = run(Condense(trigger_tokens=2_000, keep=2), messages).forwarded

    assert sent[:5] == messages[:5] and sent[-4:] == messages[-4:]
    assert sent[5]["content"].startswith("[checkrein] Error of test left out")
    assert (
        sent[7]["content"] == f"[checkrein] Result of read left out to save context ({count_tokens(page(1))} tokens)."
    )


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_batch_stays_whole_and_so_does_what_the_person_said(strategy):
    kept = batch(*map(page, "abc"))
    messages = [*OPENING, *steps(range(4)), assistant("Where?"), user(page("of mine")), *steps(range(4, 9)), *kept]

    sent = run(Condense(trigger_tokens=3_000, keep=1, strategy=strategy), messages).forwarded

    assert sent[:2] == OPENING and sent[-4:] == kept
    assert page("of mine") in json.dumps(sent)
    assert not any(page(number) in json.dumps(sent) for number in range(9))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_when_what_must_stay_is_past_the_trigger_the_past_still_changes_rarely(strategy):
    results = play(Trial(Condense(trigger_tokens=300, keep=3, strategy=strategy)), 44, tokens=200)

    assert changes([result.forwarded for result in results]) == (44 - 3) // 10


def test_a_summary_is_made_once_and_feeds_the_next():
    trial, messages = Trial(Condense(trigger_tokens=2_000, keep=1, strategy="summarize")), [*OPENING, *steps(range(5))]

    first = trial.send(messages, replies=["Pages 0 to 3 are dry.", "Go on."])
    again = trial.send(messages)
    second = trial.send([*messages, *steps(range(5, 9))], replies=["Pages 0 to 7 are dry.", "Go on."])

    prompt = first.requests[0][-1]["content"]
    assert "Find the leak." in prompt and page(3) in prompt and page(4) not in prompt
    assert first.forwarded[2:] == messages[-2:] and first.forwarded[1]["content"].endswith("Pages 0 to 3 are dry.")
    assert again.requests == [first.forwarded]
    prompt = second.requests[0][-1]["content"]
    assert "Pages 0 to 3 are dry." in prompt and page(4) in prompt and page(3) not in prompt
    assert "0 to 7" in second.forwarded[1]["content"] and "0 to 3" not in json.dumps(second.forwarded)


def test_the_question_for_a_summary_is_bounded_and_shows_every_step():
    result = run(Condense(trigger_tokens=20_000, keep=1, strategy="summarize"), [*OPENING, *steps(range(30), 5_000)])

    prompt = result.requests[0][-1]["content"]
    assert len(prompt) < 110_000 and all(f"page {number}:" in prompt for number in range(29))


def test_masking_stands_in_for_a_failed_summary_which_is_not_tried_again_on_every_turn():
    results = play(Trial(Condense(trigger_tokens=300, keep=3, strategy="summarize")), 24, tokens=200, replies=[" "])

    assert [number for number, result in enumerate(results, 1) if len(result.requests) > 1] == [13, 23]
    assert json.dumps(results[-1].forwarded).count("left out") == 20


def test_a_summary_that_the_budget_has_no_room_for_is_not_asked_for():
    policies = [Condense(trigger_tokens=2_000, keep=1, strategy="summarize"), Budget(tokens=2_000)]

    result = run(policies, [*OPENING, *steps(range(8))])

    assert (len(result.requests), result.stop) == (1, None)
    assert json.dumps(result.forwarded).count("left out") == 7


def test_a_model_without_summaries_is_refused():
    with pytest.raises(ValidationError, match="strategy: summarize"):
        Condense(model="small")


def turn(api, numbers):
    """The model's parallel calls and their results, as a client of this API sends them."""
    made = [(f"call_{number}", {"page": number}, page(number)) for number in numbers]
    if api == "messages":
        thought = {"type": "thinking", "thinking": "Hm.", "signature": f"s{numbers[0]}"}
        uses = [{"type": "tool_use", "id": name, "name": "read", "input": given} for name, given, _ in made]
        results = [{"type": "tool_result", "tool_use_id": name, "content": text} for name, _, text in made]
        return [{"role": "assistant", "content": [thought, *uses]}, {"role": "user", "content": results}]
    calls = {name: {"name": "read", "arguments": json.dumps(given)} for name, given, _ in made}
    if api == "responses":
        return [
            {"type": "reasoning", "id": f"rs_{numbers[0]}", "summary": [], "encrypted_content": "abc"},
            *({"type": "function_call", "call_id": name, **call} for name, call in calls.items()),
            *({"type": "function_call_output", "call_id": name, "output": text} for name, _, text in made),
        ]
    listed = [{"id": name, "type": "function", "function": call} for name, call in calls.items()]
    results = [{"role": "tool", "tool_call_id": name, "content": text} for name, _, text in made]
    return [{"role": "assistant", "content": None, "tool_calls": listed}, *results]


def without_results(value):
    if isinstance(value, list):
        return [without_results(member) for member in value]
    if isinstance(value, dict):
        return {
            key: without_results(v)
            for key, v in value.items()
            if not (key in ("content", "output") and isinstance(v, str))
        }
    return value


@pytest.mark.slow
def test_over_80_steps_and_three_restarts_the_context_stays_near_the_trigger_and_valid_on_every_api(tmp_path):
    trigger, paths = 9_000, {"chat": "chat/completions", "responses": "responses", "messages": "messages"}
    policies = [
        {"use": "condense", "trigger_tokens": trigger, "keep": 4, "models": ["mask"]},
        {
            "use": "condense",
            "trigger_tokens": trigger,
            "keep": 4,
            "models": ["summarize"],
            "strategy": "summarize",
            "model": "small",
        },
    ]
    batches = [numbers for n in range(0, 80, 4) for numbers in ([n], [n + 1, n + 2], [n + 3])]
    histories = {(api, strategy): [user("Find the leak.")] for api in paths for strategy in STRATEGIES}
    forwarded = {key: [] for key in histories}
    with (
        ScriptedModel(lambda request: Turn(f"Reply {request.number}.")) as model,
        Proxy(tmp_path, model.url, policies=policies) as proxy,
    ):
        for count, numbers in enumerate(batches):
            if count in (16, 31, 47):
                proxy.restart(kill=count == 31)
            for (api, strategy), history in histories.items():
                history += turn(api, numbers)
                field = "input" if api == "responses" else "messages"
                body = {"model": strategy, field: history}
                if api == "messages":
                    body |= {"max_tokens": 99, "thinking": {"type": "adaptive"}}
                reply = proxy.http.post(f"{proxy.base_url(f'{api}-{strategy}')}/{paths[api]}", json=body)
                assert reply.status_code == 200, reply.text
                request = model.calls[-1]
                sent = request.body[field]
                forwarded[api, strategy].append(sent)
                assert count_tokens(request.text) <= 1.1 * trigger
                assert sent[0]["content"].startswith("Find the leak.")
                assert all(page(number) in request.text for number in range(numbers[-1] + 1)[-4:])
                # What follows the task is whole turns of the client's, so every call has its result.
                tails = (
                    [item for made in batches[n : count + 1] for item in turn(api, made)] for n in range(count + 1)
                )
                assert any(
                    len(tail) == len(sent) - 1 and without_results(tail) == without_results(sent[1:]) for tail in tails
                )
        charged = {key: proxy.session("-".join(key))["calls"] for key in histories}

    for (api, strategy), requests in forwarded.items():
        assert 3 <= changes(requests) <= 8
        assert charged[api, strategy] == len(batches) + (changes(requests) if strategy == "summarize" else 0)
        print(api, strategy, changes(requests))
    assert sum(call.body["model"] == "small" for call in model.calls) == sum(charged.values()) - 6 * len(batches)
