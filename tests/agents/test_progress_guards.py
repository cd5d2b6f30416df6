"""Real coding agents with a scripted model and real commands: ordinary work runs to its end, and loops don't."""

import json

import pytest

from tests.agents.coding_agents import ClaudeCode, Codex
from tests.agents.test_coding_agents import BACKSTOP, each
from tests.support.model import Turn

pytestmark = [pytest.mark.agents, pytest.mark.slow]

AGENTS = {"claude-code": ClaudeCode(), "codex": Codex(), "codex-shell": Codex("gpt-5.1")}
BUGS = 12
TESTS = """\
left=$(grep -c BUG app.txt)
echo "$left failed, $((12 - left)) passed"
test "$left" = 0
"""


def work(agent, sandbox, proxy, *flags):
    """Runs the agent with leave to change files in its scratch folder."""
    url = proxy.base_url()
    program, *words = agent.command(url)
    if isinstance(agent, Codex):
        words[1:1] = ["--sandbox", "workspace-write"]
    else:
        words += ["--allowedTools", "Bash"]
    urls = {"OPENAI_BASE_URL": url, "ANTHROPIC_BASE_URL": url.removesuffix("/v1")}
    return sandbox.run(program, *words, *flags, **agent.variables, **urls)


@each(AGENTS)
def test_editing_and_testing_with_failures_falling_runs_to_its_end(agent, model, serve, sandbox):
    (sandbox.folder / "app.txt").write_text("BUG\n" * BUGS)
    (sandbox.folder / "tests.sh").write_text(TESTS)
    fixes = [agent.shell(f"sed -i {line}s/BUG/fixed/ app.txt && sh tests.sh") for line in range(1, BUGS + 1)]
    model.script = [*fixes, Turn("All done.")]
    proxy = serve()

    done = work(agent, sandbox, proxy)

    assert (done.returncode, done.stdout.strip()) == (0, "All done."), done.stderr
    assert (sandbox.folder / "app.txt").read_text() == "fixed\n" * BUGS
    assert all(f"{left} failed, {BUGS - left} passed" in model.calls[-1].text for left in range(BUGS))
    assert "6 steps in a row failed" in model.calls[-1].text  # So the proxy did see them fail.


@each(AGENTS)
def test_five_files_each_with_a_passing_lint_run_to_their_end(agent, model, serve, sandbox):
    (sandbox.folder / "lint.sh").write_text("echo All checks passed.\n")
    commands = [command for number in range(5) for command in (f"echo {number} > part{number}.txt", "sh lint.sh")]
    model.script = [*map(agent.shell, commands), Turn("All done.")]
    proxy = serve()

    done = work(agent, sandbox, proxy)

    assert (done.returncode, done.stdout.strip()) == (0, "All done."), done.stderr
    assert len(list(sandbox.folder.glob("part*.txt"))) == 5
    assert model.calls[-1].text.count("All checks passed.") == 5
    assert "[checkrein]" not in model.calls[-1].text


def test_a_reworded_description_hides_no_loop_in_claude_code(model, serve, sandbox):
    model.script = lambda request: Turn(
        calls=[("Bash", {"command": "echo same", "description": f"Try {request.number}"})]
    )
    proxy = serve(policies=["defaults", BACKSTOP], stop={"message": "{reason}"})

    done = work(ClaudeCode(), sandbox, proxy, "--model", "claude-sonnet-4-5")

    assert (done.stdout.strip(), len(model.calls)) == ("loop_detected", 5), done.stderr


def test_a_stop_hook_that_always_blocks_is_a_loop_in_claude_code(model, serve, sandbox):
    block = json.dumps({"decision": "block", "reason": "The work is not finished. Carry on with it."})
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": f"echo '{block}'"}]}]}
    model.script = Turn("I have finished.")
    proxy = serve(policies=["defaults", BACKSTOP])

    work(ClaudeCode(), sandbox, proxy, "--settings", json.dumps({"hooks": hooks}))

    assert (proxy.sessions()[0]["stop_reason"], len(model.calls)) == ("loop_detected", 7)


@pytest.mark.parametrize(
    ("policies", "reason", "calls"),
    [(["defaults", BACKSTOP], "loop_detected", 7), ([{"use": "budget", "calls": 2}], "call_budget_exceeded", 2)],
    ids=["loop", "budget"],
)
def test_a_stop_hook_that_always_blocks_does_not_keep_codex_going(model, serve, sandbox, policies, reason, calls):
    block = json.dumps({"decision": "block", "reason": "The work is not finished. Carry on with it."})
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": f"echo '{block}'"}]}]}
    sandbox.write_settings(".codex/hooks.json", {"hooks": hooks})
    model.script = Turn("I have finished.")
    proxy = serve(policies=policies)

    done = work(Codex(), sandbox, proxy, "--dangerously-bypass-hook-trust")  # Its flag for hooks that a script set up.

    (session,) = proxy.sessions()
    assert (session["stop_reason"], len(model.calls)) == (reason, calls), done.stderr
    assert [stop["form"] for stop in proxy.events(session["id"], "stop")] == ["message", "message", "error"]
