"""Runs whose past is in one message or among canned turns, and strangers whose prompts look alike."""

import contextlib
import itertools
import json
import logging

import pytest

from tests.support.agent import APIS, ERRORS, Agent
from tests.support.model import Turn

EVERY_API = ["chat", *(pytest.param(api, marks=pytest.mark.slow) for api in APIS[1:])]
GREETING = "Hello! I am the shop's assistant, and I can help with orders and returns."


class Client:
    """Sends whatever turns it is given. A text that begins with `>` is the assistant's."""

    def __init__(self, proxy, api="chat", system="Help."):
        self.agent = Agent(proxy.base_url(), api, system=system, tools={})
        self.opening = list(self.agent.history)

    def send(self, *turns, closing=()):
        agent = self.agent
        agent.history = list(self.opening)
        for text in turns:
            if not text.startswith(">"):
                agent.hear(text)
            elif agent.api == "gemini":
                agent.history.append({"role": "model", "parts": [{"text": text[1:]}]})
            else:
                agent.history.append({"role": "assistant", "content": text[1:]})
        if agent.api in ("chat", "responses"):
            agent.history += [{"role": "system", "content": text} for text in closing]
        return agent.call()


def session_of(said):
    return said.headers["x-checkrein-session"]


def counts(proxy):
    return sorted((session["calls"], session["threads"]) for session in proxy.sessions())


def thinking(request):
    return Turn(
        f'Thought: the answer may be on page {request.number} of the café\'s menu.\nAction: open("{request.number}")'
    )


SAME = Turn("Thought: I should keep looking for it.\nAction: search(more)")


def transcript(steps):
    return "".join(f"\nAssistant: {reply}\nObservation: {result}" for reply, result in steps)


PROMPTS = {
    "appended": lambda task, steps: task + transcript(steps),
    "closing": lambda task, steps: f"Task: {task}\nSo far:{transcript(steps)}\n\nWhat next? Give one action.",
    "counter": lambda task, steps: f"Step {len(steps)} of 50. Task: {task}{transcript(steps)}\n{50 - len(steps)} left.",
    "json": lambda task, steps: json.dumps({"task": task, "history": steps, "ask": "What next?"}),
    "actions only": lambda task, steps: (
        task + transcript((reply.rpartition("\n")[2], result) for reply, result in steps)
    ),
    "placeholder": lambda task, steps: (
        f"You are an agent. Be brief.\nTask: {task}\nSo far: {transcript(steps) or 'nothing'}"
    ),
}


def grow(proxy, api, prompt, tasks, calls=4, result="Nothing."):
    """Takes turns among the runs, and returns the sessions of each."""
    client, runs = Client(proxy, api), [(task, [], set()) for task in tasks]
    for _ in range(calls):
        for task, steps, sessions in runs:
            said = client.send(prompt(task, steps))
            steps.append((said.text, result))
            sessions.add(session_of(said))
    return [sessions for _, _, sessions in runs]


@pytest.mark.parametrize(
    ("api", "form"),
    [
        *(("chat", form) for form in PROMPTS),
        *(pytest.param(api, "closing", marks=pytest.mark.slow) for api in APIS[1:]),
    ],
)
def test_a_run_that_writes_its_past_into_one_message_is_one_session(host, model, api, form):
    proxy = host(policies=[])
    for model.script in (thinking, SAME):
        runs = grow(proxy, api, PROMPTS[form], ["Find the key", "Find the lock"])
        assert [len(sessions) for sessions in runs] == [1, 1]
    assert counts(proxy) == [(4, 1)] * 4


def test_a_growing_run_is_followed_when_it_drops_the_labels_of_a_short_reply(host, model):
    model.script = lambda request: Turn(f"[next_thought_field]\nTry {request.number}\n[completed]")

    def prompt(task, steps):
        past = "".join(f"\n[thought]\n{reply.splitlines()[1]}\n[result]\n{result}" for reply, result in steps)
        return f"{task}{past}\nWrite [next_thought_field], and then [completed]."

    assert [len(sessions) for sessions in grow(host(policies=[]), "chat", prompt, ["Find it"])] == [1]


def test_identical_growing_runs_are_a_session_each(host, model):
    model.script, proxy = SAME, host(policies=[])
    grow(proxy, "chat", PROMPTS["closing"], ["Find it"] * 12, calls=3)
    assert counts(proxy) == [(3, 1)] * 12


def test_a_growing_run_is_followed_past_long_results_and_with_a_window(host, model):
    model.script, proxy = thinking, host(policies=[])
    listing = "\n".join(f"row {number}: ok" for number in range(1_000))
    grow(proxy, "chat", PROMPTS["closing"], ["Find it"], calls=3, result=listing)
    grow(proxy, "chat", lambda task, steps: PROMPTS["closing"](task, steps[-3:]), ["Find more"], calls=7)
    assert counts(proxy) == [(3, 1), (7, 1)]


def test_a_growing_run_is_followed_across_a_restart(host, model):
    model.script, proxy = thinking, host(policies=[])
    client, steps = Client(proxy), []
    for _ in range(2):
        steps.append((client.send(PROMPTS["closing"]("Find it", steps)).text, "Nothing."))
        proxy.restart()
    assert counts(proxy) == [(2, 1)]


def test_a_growing_run_gets_its_stop_as_an_error_since_it_would_parse_a_message(host, model):
    model.script, proxy = thinking, host(policies=[{"use": "budget", "calls": 2}])
    with pytest.raises(ERRORS) as stopped:
        grow(proxy, "chat", PROMPTS["closing"], ["Find it"], calls=3)
    assert stopped.value.status_code == 402


@pytest.mark.parametrize("api", EVERY_API)
def test_a_growing_run_meets_its_budget_and_stays_stopped(host, model, api):
    model.script, proxy = thinking, host(policies=[{"use": "budget", "calls": 3}])
    client, steps = Client(proxy, api), []
    with pytest.raises(ERRORS):
        for _ in range(20):
            steps.append((client.send(PROMPTS["closing"]("Find it", steps)).text, "Nothing."))
    for attempt in range(12):
        with contextlib.suppress(*ERRORS):
            client.send(PROMPTS["closing"]("Find it", [*steps[:-1], (steps[-1][0], f"Attempt {attempt // 2}.")]))
    assert len(model.calls) == 3 and len(proxy.sessions()) == 1


@pytest.mark.parametrize("api", EVERY_API)
@pytest.mark.parametrize("script", [thinking, Turn("Done.")], ids=["long", "short"])
def test_a_history_that_is_rebuilt_around_canned_turns_is_one_session(host, model, api, script):
    model.script, proxy = script, host(policies=[])
    client, runs = Client(proxy, api), {"parser": [], "printer": []}
    for turn in range(4):
        for name, done in runs.items():
            examples = ["Change the greeting.", ">Here is the edit.", "I switched to a new code base.", ">Ok."]
            files = [f"Here is {name}.py, version {turn}.", ">Ok, any changes I propose will be to those files."]
            asked = f"Fix fault {turn} of the {name}."
            said = client.send(*examples, *done, *files, f"{asked}\n\nMind the format.", closing=["Be brief."])
            done += [asked, f">{said.text}", *["I committed the changes.", ">Ok."] * 3]
    assert counts(proxy) == [(4, 1), (4, 1)]


def test_a_side_call_that_quotes_an_exchange_spends_from_its_session(host, model):
    model.script, proxy = thinking, host(policies=[])
    said = Client(proxy).send("Here are the files.", ">Ok.", "Fix the parser.")
    writer = Client(proxy, system="Write a commit message.")
    assert session_of(writer.send(f"Is this right?\n{said.text}")) != session_of(said)
    assert session_of(writer.send(f"USER: Fix the parser.\nASSISTANT: {said.text}\n# Diffs:")) == session_of(said)
    assert counts(proxy) == [(1, 1), (2, 2)]


def strangers(client, *opening, count=8):
    return [session_of(client.send(*opening, f"Where is order {number}?")) for number in range(count)]


@pytest.mark.parametrize("api", EVERY_API)
def test_a_greeting_that_the_model_also_says_joins_nobody(host, model, api):
    model.script, proxy = Turn(GREETING), host(policies=[])
    client = Client(proxy, api)
    client.send("Who are you?")
    strangers(client, f">{GREETING}", count=4)
    client.send("Hi.", f">{GREETING}", "Hi.")
    strangers(client, "Hi.", f">{GREETING}", count=4)
    assert counts(proxy) == [(1, 1)] * 10


@pytest.mark.parametrize("api", EVERY_API)
def test_an_example_that_was_a_real_exchange_lets_in_only_what_looks_like_one_chat(host, model, api):
    model.script, proxy = thinking, host(policies=[{"use": "budget", "calls": 3}])
    client = Client(proxy, api)
    example = ["Where is my order?", f">{client.send('Where is my order?').text}"]
    strangers(client, *example)
    # The first two can't be told from the next message of that chat, and an edit of it.
    assert counts(proxy) == [*[(1, 1)] * 6, (3, 2)] and len(model.calls) == 9


def test_strangers_who_say_the_same_after_an_example_do_not_pile_up(host, model):
    model.script, proxy = thinking, host(policies=[])
    client = Client(proxy)
    example = ["Where is my order?", f">{client.send('Where is my order?').text}"]
    for _ in range(10):
        client.send(*example, "Hi.")
    assert counts(proxy) == [*[(1, 1)] * 6, (5, 1)]


def test_prompts_from_one_template_are_a_session_each(host, model):
    labels = itertools.cycle(["The review is positive on the whole", "negative"])
    model.script, proxy = (lambda request: Turn(next(labels))), host(policies=[])
    client = Client(proxy)
    examples = "Review: Fine.\nLabel: The review is positive on the whole\nReview: Bad.\nLabel: negative\n"
    for number in range(10):
        client.send(f"Label the last review.\n{examples}Review: {'Very good. ' * number}Item {number}.\nLabel:")
    assert counts(proxy) == [(1, 1)] * 10


def test_a_loop_with_a_window_on_its_past_stays_in_its_session(host, model):
    model.script, proxy = SAME, host(policies=[])
    client, turns = Client(proxy), []
    for _ in range(12):
        turns += [f">{client.send('Find it.', *turns[-4:]).text}", "It found nothing."]
    assert counts(proxy) == [(12, 1)]


def test_a_long_chat_can_be_rewound_again_and_again(host, model):
    model.script, proxy = thinking, host(policies=[])
    client, turns = Client(proxy), []
    for turn in range(5):
        turns += [f"Question {turn}.", f">{client.send(*turns, f'Question {turn}.').text}"]
    strangers(client, *turns, count=4)
    assert counts(proxy) == [(9, 4)]


def warnings(caplog):
    return [record.fields for record in caplog.records if record.message == "calls_not_tied"]


def untied(proxy):
    return sum(session["untied"] for session in proxy.sessions())


def test_a_client_that_cannot_be_followed_is_marked_and_logged_once(host, model, caplog):
    caplog.set_level(logging.WARNING)
    model.script, proxy = thinking, host(policies=[])
    client = Client(proxy)
    strangers(client, count=7)
    assert not warnings(caplog) and not untied(proxy)
    strangers(client, count=5)
    [warning] = warnings(caplog)
    assert "each of its calls is a session" in warning["advice"] and "--daily-usd" in warning["advice"]
    assert untied(proxy) == 5
    client.send("One more?", f">{client.send('One more?').text}", "And then?")
    strangers(client, count=1)
    assert untied(proxy) == 5 and len(warnings(caplog)) == 1


def test_a_client_that_states_ids_is_not_marked(host, caplog):
    proxy = host(policies=[])
    for number in range(9):
        Agent(proxy.base_url(f"job-{number}")).hear("Hi.").call()
    assert not warnings(caplog) and not untied(proxy)
