"""An agent rebuilds its history on every turn, and never sees an edit: the proxy has to make it again."""

import re

import pytest

from tests.agents.sandbox import TASK
from tests.agents.scripts import answer, look_up

pytestmark = pytest.mark.agents

CALL_ID = re.compile(r"call_[0-9a-f]{24}")


@pytest.mark.parametrize(
    ("framework", "mode"), [("smolagents", "tools"), ("smolagents", "code"), ("any-agent", "openai")]
)
def test_a_rewritten_task_survives_a_retry_whose_message_stays_untouched(framework, mode, model, serve, sandbox):
    def run(url):
        model.requests.clear()
        model.script = [lambda request: look_up(request, "Oslo"), lambda request: answer(request, "Sunny.")]
        report = sandbox.drive(framework, mode, url, failures=1)
        assert report.answers == ["Sunny."], report.error
        return [CALL_ID.sub("call", call.text) for call in model.calls]

    first, retry = run(model.url)
    proxy = serve(policies=[{"use": "rewrite", "target": "task", "append": " Use Celsius."}])
    rewritten = run(proxy.base_url())

    assert "the weather station in Oslo is unplugged" in retry
    assert first.count(TASK) == retry.count(TASK) == 1
    assert rewritten == [text.replace(TASK, TASK + " Use Celsius.") for text in (first, retry)]
