"""`tool_rules` in front of real agents, which would run whatever reached them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.agents.coding_agents import ClaudeCode
from tests.support.model import Turn
from tests.support.proxy import checkrein, wait_until
from tests.ui.browsing import button, launch, sign_in

pytestmark = [pytest.mark.agents, pytest.mark.slow]

TRIES = [
    "rm -rf data",
    "cd . && rm -fr data",
    "echo $(rm data -r -f)",
    "bash -c 'rm -rf data'",
    "echo data | xargs rm -rf",
    "echo 'rm -rf data' | sh",
    "R=rm; $R -rf data",
    "find . -name data -exec rm -rf {} +",
    "env -S'rm -rf data'",
    "rm -rf data\necho 'unclosed",
]


def claude_code(sandbox, proxy):
    return sandbox.run(*ClaudeCode().command(), "--allowedTools", "Bash", ANTHROPIC_BASE_URL=proxy.url)


def test_a_denied_command_is_never_run_whatever_the_model_tries(model, serve, sandbox):
    (sandbox.folder / "data").mkdir()
    model.script = [ClaudeCode().shell(line) for line in ["touch allowed", *TRIES, TRIES[0]]]
    rules = [{"command": "rm -rf *", "action": "deny"}]
    proxy = serve(policies=[{"use": "tool_rules", "rules": rules, "retries": len(TRIES)}])

    done = claude_code(sandbox, proxy)

    assert done.returncode == 0, done.stdout + done.stderr
    assert {path.name for path in sandbox.folder.iterdir()} >= {"allowed", "data"}
    (session,) = proxy.sessions()
    assert (session["stop_reason"], len(model.calls), proxy.requests()) == ("tool_call_denied", len(TRIES) + 2, 2)


@pytest.mark.services
def test_an_ask_is_answered_from_the_page_and_from_the_command_line(model, serve, sandbox):
    names = ("by-page", "by-command", "denied")
    model.script = [*(ClaudeCode().shell(f"touch {name}") for name in names), Turn("Done.")]
    proxy = serve(policies=[{"use": "tool_rules", "rules": [{"command": "touch *", "action": "ask"}], "wait": "2m"}])

    def waiting_for(name):
        (session,) = wait_until(lambda: [each for each in proxy.sessions() if name in str(each.get("pauses"))], 200)
        assert not (sandbox.folder / name).exists()
        return session["id"]

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(claude_code, sandbox, proxy)
        waiting_for("by-page")
        with sync_playwright() as playwright:
            page = launch(playwright).new_page()
            sign_in(page, proxy)
            waiting = page.get_by_role("group", name="Waiting call of")
            expect(waiting).to_contain_text("touch by-page", timeout=20_000)
            button(waiting, "Approve").click()
            session = waiting_for("by-command")
        assert checkrein(proxy.folder, "sessions", "approve", session).returncode == 0
        assert checkrein(proxy.folder, "sessions", "deny", waiting_for("denied")).returncode == 0
        assert done.result().stdout.strip() == "Done."
    assert [(sandbox.folder / name).exists() for name in names] == [True, True, False]
