"""A model that can't unbind its signed thinking still takes a request whose past a policy has changed."""

from tests.support.agent import Agent
from tests.support.model import Turn


def test_after_condensing_no_thinking_is_switched_on_and_no_old_block_is_sent(host, model):
    def script(request):
        if not request.body.get("tools"):
            return Turn("So far, nothing was found.")
        return Turn(thinking="Hm.", calls=[("search", {"page": request.number})])

    model.script = script
    proxy = host(policies=[{"use": "condense", "trigger_tokens": 2_000, "keep": 2}])
    agent = Agent(proxy.base_url("s"), "messages", model="claude-haiku-4-5").hear("Find it.")
    for page in range(10):
        agent.answer(agent.call(), f"Page {page} has nothing. " * 100)

    last = model.calls[-1]
    assert "Page 0 has nothing. " * 100 not in last.text
    assert "thinking" in str(agent.history) and b"thinking" not in last.raw
    assert not any("thinking" in call.body for call in model.calls)
