"""Sessions for clients that send no id."""

import ast
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from checkrein.testing import step
from tests.support.agent import APIS, ERRORS, Agent
from tests.support.data import records
from tests.support.model import Turn
from tests.support.proxy import wait_until

RETRY = "\nError:\nIt broke.\nNow let's retry: take care not to repeat previous errors!\n"


def session_of(said):
    return said.headers["x-checkrein-session"]


def identical(request):
    """The same bytes for every run, call ids included."""
    turn = len(request.body["messages"])
    call = {
        "id": f"call_{turn}",
        "type": "function",
        "function": {"name": "search", "arguments": f'{{"page": {turn}}}'},
    }
    message = {"role": "assistant", "content": "Looking.", "tool_calls": [call]}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return web.json_response({"id": "1", "choices": [{"index": 0, "message": message}], "usage": usage})


def searching(request):
    return Turn("Looking.", [("search", {"page": 1, "all": True})], delay=random.random() / 50)


@pytest.mark.parametrize(("api", "script"), [("chat", identical), *((api, searching) for api in APIS)])
def test_fifty_concurrent_runs_of_one_prompt_are_fifty_sessions(host, model, api, script):
    model.script, proxy = script, host(policies=[])

    def run(_):
        agent = Agent(proxy.base_url(), api).hear("Find it.")
        for _ in range(3):
            agent.answer(agent.call(), "Nothing.")

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(run, range(50)))
    assert [session["calls"] for session in proxy.sessions()] == [3] * 50


def test_tonights_run_does_not_inherit_last_nights_stop(host, model):
    model.script, proxy = identical, host(policies=[{"use": "budget", "calls": 2}])
    for _ in range(2):
        assert "Stopped" in Agent(proxy.base_url()).hear("Find it.").run().text
    assert [session["calls"] for session in proxy.sessions()] == [2, 2]


def test_a_prompt_with_worked_examples_is_a_new_session_each_time(host, model):
    model.script, url = Turn("OK"), host().base_url()
    sessions = {session_of(Agent(url).hear("Ready?").call())}
    for _ in range(2):
        agent = Agent(url)
        agent.history = [{"role": "user", "content": "Example."}, {"role": "assistant", "content": "OK"}]
        sessions.add(session_of(agent.hear("Now you.").call()))
    assert len(sessions) == 3


def reserialise(history):
    for call in (call for message in history for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.dumps(json.loads(call["function"]["arguments"]), indent=1, sort_keys=True)


def drop_text(history):
    for message in history:
        message["content"] = None if "tool_calls" in message else message["content"]


def as_parts(history):
    for message in history:
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}]


def drop_old_turns(history):
    del history[2:-2]


def drop_all_but_the_last_turn(history):
    del history[:-2]


def new_system_prompt(history):
    history[0]["content"] = f"It is {random.random()} o'clock."


def new_call_ids(history):
    history[-2]["tool_calls"][0]["id"] = history[-1]["tool_call_id"] = f"own_{len(history)}"


@pytest.mark.parametrize(
    "change",
    [reserialise, drop_text, as_parts, drop_old_turns, drop_all_but_the_last_turn, new_system_prompt, new_call_ids],
)
def test_a_run_stays_one_session_and_thread_however_its_history_is_rendered(host, model, change):
    model.script, proxy = searching, host(policies=[])
    agents = [Agent(proxy.base_url(), system="Help.").hear(task) for task in ("Find it.", "Find the other.")]
    for turn in range(4):
        for agent in agents:
            agent.answer(agent.call(), f"Nothing on page {turn}.")
            change(agent.history)
    assert [(session["calls"], session["threads"]) for session in proxy.sessions()] == [(4, 1), (4, 1)]


def test_a_machine_written_suffix_extends_a_session_and_is_a_step(host, model):
    proxy, task = host(policies=["errors"]), "New task:\nFind it."
    said = [Agent(proxy.base_url()).hear(task + RETRY * count).call() for count in range(11)]
    assert len(set(map(session_of, said))) == 1 and len(model.calls) == 10
    assert said[-1].headers["x-checkrein-stop"] == "too_many_errors"


def test_a_request_that_is_sent_again_after_an_error_stays_in_its_session(host, model):
    model.script, proxy = [searching, Turn(status=500), Turn("Done.")], host()
    agent = Agent(proxy.base_url()).hear("Find it.")
    with pytest.raises(ERRORS):
        agent.run()
    agent.call()
    assert [(session["calls"], session["threads"]) for session in proxy.sessions()] == [(2, 1)]


def test_a_chat_that_is_rewound_stays_in_its_session(host, model):
    model.script, proxy = (lambda request: Turn(f"Answer {request.number}.")), host()
    agent = Agent(proxy.base_url()).hear("One.")
    agent.call()
    agent.hear("Two.").call()
    del agent.history[2:]
    agent.hear("Two, but differently.").call()
    assert [(session["calls"], session["threads"]) for session in proxy.sessions()] == [(3, 2)]


def reply_for(request, following):
    """What the model must have said for the agent to send `following` next."""
    if "input" in following:
        items = following["input"][len(request["input"]) :]
        output = [item for item in items if item.get("role") == "assistant" or item.get("type") == "function_call"]
        return {"id": f"resp_{random.random()}", "status": "completed", "output": output}
    said = [message for message in following["messages"][len(request["messages"]) :] if message["role"] == "assistant"]
    message = dict(said[0]) if said else {"role": "assistant", "content": "A reply that the agent dropped."}
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part["text"] for part in content)
    message["content"], _, echo = text.partition("Calling tools:\n")
    if echo and request.get("tools"):
        message["tool_calls"] = ast.literal_eval(echo)
        for call in message["tool_calls"]:
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    message["content"] = message["content"].strip().removesuffix("</code>")
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


def answering(reply):
    return lambda request: web.json_response(reply)


def test_each_captured_run_is_one_session_and_a_second_run_is_another(host, model):
    captures, proxy, seen = records("captures"), host(), set()
    for capture in captures * 2:
        bodies, sessions = [request["body"] for request in capture["requests"]], set()
        for request, following in zip(capture["requests"], [*bodies[1:], bodies[-1]], strict=True):
            model.script = answering(reply_for(request["body"], following))
            answer = proxy.http.post(proxy.url + request["path"].removeprefix("/s/abc"), json=request["body"])
            assert answer.status_code == 200 and "x-checkrein-stop" not in answer.headers
            sessions.add(session_of(answer))
        assert len(sessions) == 1 and not sessions & seen, capture["agent"]
        seen |= sessions


def prefill(history, said):
    history[-2:] = [{"role": "assistant", "content": f"Thought: {said.text}"}]
    history += [
        {"role": "user", "content": f"Observation: {len(history)}"},
        {"role": "assistant", "content": "Thought:"},
    ]


def hand_off(history, said):
    history += [{"role": "user", "content": "Next."}, *step("transfer_back", {}, "Transferred.")]


@pytest.mark.parametrize(
    ("opening", "change"), [([{"role": "assistant", "content": "Thought:"}], prefill), ([], hand_off)]
)
def test_a_clients_own_assistant_turn_does_not_split_a_session(host, model, opening, change):
    model.script, proxy = (lambda request: Turn(f"Idea {request.number}.")), host()
    agent = Agent(proxy.base_url()).hear("Find it.")
    agent.history += opening
    for _ in range(4):
        change(agent.history, agent.call())
    assert [session["calls"] for session in proxy.sessions()] == [4]


def test_an_interrupted_reply_that_the_client_keeps_stays_in_its_session(host, model):
    model.script, proxy = [Turn("The first part. The second.", chunks=2, gate=threading.Event()), Turn("Fine.")], host()
    agent = Agent(proxy.base_url()).hear("Write.")
    with agent.client.chat.completions.create(model="gpt-4o", messages=agent.history, stream=True) as stream:
        part = next(chunk.choices[0].delta.content for chunk in stream if chunk.choices[0].delta.content)
    wait_until(lambda: proxy.sessions()[0]["calls"])
    agent.history.append({"role": "assistant", "content": part})
    agent.hear("Shorter, please.").call()
    assert [session["calls"] for session in proxy.sessions()] == [2]


def interrupt(agent):
    """Reads a stream up to its first text, and returns it, still open."""
    stream = agent.client.chat.completions.create(model="gpt-4o", messages=agent.history, stream=True)
    next(chunk for chunk in stream if chunk.choices[0].delta.content)
    return stream


@pytest.mark.parametrize("is_seen", [False, True], ids=["before its hang-up is seen", "after"])
@pytest.mark.parametrize(
    ("kept", "calls"), [("The first part.", [2]), ("The fir", [2]), ("Another text.", [1, 1]), ("", [1, 1])]
)
def test_a_request_with_the_beginning_of_an_interrupted_reply_joins_its_session(host, model, is_seen, kept, calls):
    model.script = [Turn("The first part. The other part.", chunks=2, gate=threading.Event()), Turn("Fine.")]
    proxy = host()
    agent = Agent(proxy.base_url()).hear("Write.")
    with interrupt(agent) as stream:
        if is_seen:
            stream.close()
            wait_until(lambda: proxy.metric("requests_total", outcome="abandoned"))
        agent.history.append({"role": "assistant", "content": kept})
        agent.hear("Shorter, please.").call()
    wait_until(lambda: proxy.metric("requests_total", outcome="abandoned"))
    assert [session["calls"] for session in proxy.sessions()] == calls
    agent.hear("Thanks.").call()
    assert len(proxy.sessions()) == len(calls)


def go_on(agent, kept, words):
    agent.history.append({"role": "assistant", "content": kept})
    return session_of(agent.hear(words).call())


def half_sent(text):
    return Turn(text + "x" * len(text), chunks=2, gate=threading.Event())


@pytest.mark.parametrize("hung_up", [0, 1, 2])
@pytest.mark.parametrize("keeps_all", [True, False], ids=["all that was sent", "the words that they share"])
@pytest.mark.parametrize("opening", ["Sure. ", "Certainly, with the greatest of pleasure. " * 3], ids=["short", "long"])
def test_strangers_whose_streams_begin_alike_stay_apart(host, model, opening, keeps_all, hung_up):
    texts = [opening + "Apples", opening + "Pears"]
    model.script = [*map(half_sent, texts), Turn("Fine.")]
    proxy = host()
    agents = [Agent(proxy.base_url()).hear("Write.") for _ in texts]
    with interrupt(agents[0]) as first, interrupt(agents[1]) as second:
        own = [session_of(stream.response) for stream in (first, second)]
        for stream in (first, second)[:hung_up]:
            stream.close()
        wait_until(lambda: proxy.metric("requests_total", outcome="abandoned") == hung_up)
        found = [go_on(agents[n], texts[n] if keeps_all else opening, f"Make it {n} lines.") for n in (1, 0)][::-1]
    assert found == own if keeps_all else sorted(found) == sorted(own)


def test_a_whole_reply_is_not_taken_for_the_beginning_of_a_strangers(host, model):
    model.script = [Turn("Sure."), half_sent("Sure. Apples"), Turn("Fine.")]
    proxy = host()
    agent, stranger = (Agent(proxy.base_url()).hear("Write.") for _ in range(2))
    own = session_of(agent.call())
    interrupt(stranger).close()
    wait_until(lambda: proxy.metric("requests_total", outcome="abandoned"))
    assert session_of(agent.hear("More.").call()) == own
    assert go_on(stranger, "Sure.", "Less.") != own
    assert [session["calls"] for session in proxy.sessions()] == [2, 2]


def test_a_stream_that_began_before_a_reload_is_still_found(host, model):
    model.script = [half_sent("Sure. Apples"), Turn("Fine.")]
    proxy = host()
    agent = Agent(proxy.base_url()).hear("Write.")
    with interrupt(agent) as stream:
        proxy._run(proxy._service.reload(proxy._service.configuration))
        assert go_on(agent, "Sure.", "Less.") == session_of(stream.response)


def test_a_stream_that_is_still_open_lets_no_other_caller_in(host, model):
    model.script = [Turn("The first part. The other part.", chunks=2, gate=threading.Event()), Turn("Fine.")]
    keys = [{"name": name, "key": name * 8} for name in ("ann", "bob")]
    proxy = host(keys=keys, upstreams=[{"url": model.url, "api_key": "the-providers-own"}])
    ann, bob = (Agent(proxy.base_url(), key=key["key"]).hear("Write.") for key in keys)
    with interrupt(ann):
        bob.history.append({"role": "assistant", "content": "The first part."})
        bob.hear("Shorter, please.").call()
    assert sorted(session["key"] for session in proxy.sessions()) == ["ann", "bob"]


@pytest.mark.parametrize("is_whole", [False, True], ids=["within its text", "before its last event"])
@pytest.mark.parametrize("policies", [[], [{"use": "final_answer"}]], ids=["unwatched", "watched"])
def test_a_reply_that_is_interrupted_under_load_stays_in_its_session(host, model, policies, is_whole):
    gate = None if is_whole else threading.Event()
    model.script = [Turn("The first part. The second.", chunks=2 - is_whole, gate=gate), Turn("Fine.")]
    proxy = host(policies=policies)
    agent = Agent(proxy.base_url(), tools={"final_answer": {"type": "object"}}).hear("Write.")
    tools = [{"type": "function", "function": {"name": "final_answer", "parameters": {"type": "object"}}}]
    store = proxy.put_off_next_sync()
    ask = {"model": "gpt-4o", "messages": agent.history, "tools": tools}
    with agent.client.chat.completions.create(**ask, stream=True) as stream:
        part = next(chunk.choices[0].delta.content for chunk in stream if chunk.choices[0].delta.content)
        wait_until(lambda: sum(job.durable for job in store.queue.jobs) == 2 + is_whole)
    wait_until(lambda: proxy.metric("requests_total", outcome="abandoned"), 5)
    agent.history.append({"role": "assistant", "content": part})
    agent.hear("Shorter, please.").call()
    assert [session["calls"] for session in proxy.sessions()] == [2]
