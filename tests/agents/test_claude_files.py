"""Claude Code under `checkrein run`, with files of its own: settings, instructions and attachments."""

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


def test_a_rewrite_of_all_reaches_its_instructions_and_attached_files(model, wrapper, sandbox):
    (sandbox.folder / "CLAUDE.md").write_text("Deploy with sk-secret1.")
    (sandbox.folder / "notes.txt").write_text("Test with sk-secret2.")
    rewrite = {"use": "rewrite", "target": "all", "pattern": r"sk-secret\d", "replace": "[key]"}
    (sandbox.folder / "checkrein.yaml").write_text(json.dumps({"policies": [rewrite]}))

    done = sandbox.run(*wrapper.command(), *ClaudeCode().command()[:-1], "Read @notes.txt and use sk-secret3")

    sent = json.dumps([call.body for call in model.calls])
    assert done.returncode == 0, done.stderr
    assert "sk-secret" not in sent and all(f"{verb} [key]" in sent for verb in ("Deploy with", "Test with", "use"))
