"""Claude Code under `checkrein run`, with a base URL in its own settings."""

import json

import pytest

from tests.agents.coding_agents import ClaudeCode
from tests.support.proxy import CHECKREIN

pytestmark = [pytest.mark.agents, pytest.mark.slow]


@pytest.mark.parametrize(
    "name", ["home/.claude/settings.json", "project/.claude/settings.json", "project/.claude/settings.local.json"]
)
def test_run_wins_over_the_settings_and_takes_their_url_as_the_upstream(name, model, sandbox, tmp_path):
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": model.url.removesuffix("/v1")}})
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text(settings)

    done = sandbox.run(*CHECKREIN, "run", "--store", "memory", "--", *ClaudeCode().command())

    assert (done.returncode, done.stdout.strip()) == (0, "Hello."), done.stderr
    assert len(model.calls) == 1 and "calls    1" in done.stderr
    assert (tmp_path / name).read_text() == settings
