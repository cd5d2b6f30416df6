"""With `stop.reply: wrap_up`, the result of a run that met its budget is the model's own last answer."""

import pytest

from tests.agents.scripts import answer, never_finish
from tests.support.model import Turn

pytestmark = pytest.mark.agents

LAST_WORD = "So far it's sunny everywhere."


@pytest.mark.parametrize("stream", [pytest.param(False, marks=pytest.mark.slow), True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("framework", "mode", "in_form", "limit"),
    [
        ("smolagents", "tools", True, 12_000),
        ("smolagents", "tools", False, 12_000),
        ("smolagents", "code", True, 20_000),
        ("smolagents", "code", False, 20_000),
        ("haystack", "chat", False, 3_000),
        ("openai-agents", "responses", False, 3_000),
    ],
)
def test_the_model_has_the_last_word_within_the_limit(framework, mode, in_form, limit, stream, model, serve, sandbox):
    def script(request):
        if "best final answer" not in request.text:
            return never_finish(request)
        # Plain text would not end smolagents: then the proxy has to shape it.
        return answer(request, LAST_WORD) if in_form else Turn(LAST_WORD)

    model.script = script
    proxy = serve(policies=[{"use": "defaults"}, {"use": "budget", "tokens": limit}], stop={"reply": "wrap_up"})

    report = sandbox.drive(framework, mode, proxy.base_url(), stream=stream)

    assert report.answers == [LAST_WORD], report.error
    assert len(report.lookups) > 1
    assert proxy.requests() == len(report.lookups) + 1
    (session,) = proxy.sessions()
    assert session["stop_reason"] == "token_budget_exceeded"
    assert session["tokens"]["total"] == sum(map(sum, model.billed)) <= limit
