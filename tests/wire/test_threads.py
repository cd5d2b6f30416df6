"""Messages' server-side threads, through the proxy with the official client."""

import pytest

from tests.support.agent import Agent
from tests.support.model import Turn


def test_a_thread_is_one_session_and_goes_on_after_a_stop(host, model):
    proxy = host(policies=[{"use": "budget", "calls": 2}])
    messages = Agent(proxy.base_url(), "messages").client.beta.messages.with_raw_response
    sessions, ids = set(), []

    def say(text):
        thread = {"type": "continue", "previous_message_id": ids[-1]} if ids else {"type": "create"}
        reply = messages.create(
            model="claude-haiku-4-5", max_tokens=50, messages=[{"role": "user", "content": text}], thread=thread
        )
        sessions.add(reply.headers["x-checkrein-session"])
        ids.append(reply.parse().id)

    for text in ("One.", "Two.", "Three."):
        say(text)
    [session] = sessions
    assert len(model.calls) == 2
    proxy.admin(f"/sessions/{session}/resume", {"calls": 5})
    say("Four.")
    sent = model.calls[2].body
    assert sessions == {session}
    assert sent["thread"] == {"type": "continue", "previous_message_id": ids[1]}
    assert [message["role"] for message in sent["messages"]] == ["user", "assistant", "user"]


FINAL_ANSWER = {"name": "final_answer", "input_schema": {"properties": {"answer": {"type": "string"}}}}
SEARCH = {"name": "search", "input_schema": {"type": "object"}}


class Thread:
    """As the API demands, only its first request has the system prompt and the tools."""

    def __init__(self, proxy, stream=False, **opening):
        self.messages = Agent(proxy.base_url(), "messages").client.beta.messages
        self.stream, self.fields = stream, {"thread": {"type": "create"}, **opening}

    def send(self, content):
        request = {"model": "claude-haiku-4-5", "max_tokens": 50, "messages": [{"role": "user", "content": content}]}
        if self.stream:
            with self.messages.stream(**request, **self.fields) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.messages.create(**request, **self.fields)
        self.fields = {"thread": {"type": "continue", "previous_message_id": reply.id}}
        return reply

    def run(self, result="Nothing."):
        block = self.send("Find it.").content[-1]
        for _ in range(20):
            if block.type != "tool_use" or block.name == "final_answer":
                return block
            block = self.send([{"type": "tool_result", "tool_use_id": block.id, "content": result}]).content[-1]
        raise AssertionError("the run did not end")


@pytest.mark.parametrize("stream", [False, True])
def test_a_loop_in_a_thread_is_stopped_by_the_finishing_tool_of_its_first_request(host, model, stream):
    model.script, proxy = Turn(calls=[("search", {"q": "same"})]), host()
    last = Thread(proxy, stream, tools=[SEARCH, FINAL_ANSWER]).run()
    assert last.name == "final_answer" and "Stopped" in last.input["answer"]
    [session] = proxy.sessions()
    assert (session["calls"], session["threads"], session["stop_reason"]) == (5, 1, "loop_detected")
    assert not any("tools" in call.body or "system" in call.body for call in model.calls[1:])


def test_a_thread_keeps_the_client_that_its_system_prompt_showed(host, model):
    proxy = host(policies=[{"use": "budget", "calls": 2}])
    thread = Thread(proxy, system="You can solve any task using code blobs.")
    last = [thread.send(text) for text in ("Find it.", "Observation: 1", "Observation: 2")][-1]
    assert "final_answer(" in last.content[0].text and len(model.calls) == 2


def test_a_threads_tools_are_known_to_the_guards(host, model):
    model.script = [*(Turn(calls=[(name, {})]) for name in ("search", "search", "invented")), Turn("Done.")]
    Thread(host(policies=["tool_calls"]), tools=[SEARCH]).run()
    assert "[checkrein]" not in model.calls[1].text + model.calls[2].text
    assert "search" in model.calls[3].text


def test_a_system_prompt_of_ours_goes_only_into_a_threads_first_request(host, model):
    thread = Thread(host(policies=[{"use": "rewrite", "target": "system", "append": "Be safe."}]))
    thread.send("One.")
    thread.send("Two.")
    assert [call.text.count("Be safe.") for call in model.calls] == [1, 0]


def test_the_tools_that_a_thread_keeps_are_reserved_too(host, model):
    model.script, proxy = Turn("Hi.", input=600, output=10), host(policies=[{"use": "budget", "tokens": 1_000}])
    thread = Thread(proxy, tools=[{**SEARCH, "description": "word " * 560}])
    thread.send("One.")
    assert "Stopped" in thread.send("Two.").content[0].text and len(model.calls) == 1
