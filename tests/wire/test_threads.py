"""Messages' server-side threads, through the proxy with the official client."""

from tests.support.agent import Agent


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
