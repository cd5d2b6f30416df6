import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkrein.testing import assistant, run, system, tool, user
from checkrein_policies.tool_rules import ToolRules
from tests.support.agent import ERRORS, Agent
from tests.support.model import Turn
from tests.support.proxy import checkrein, wait_until

NO_RM = [{"command": "rm *", "action": "deny"}]
ASK_TO_PUSH = [{"tool": "bash", "command": "git push *", "action": "ask"}]
BASH = {"bash": {"type": "object"}}


def verdict(rules, arguments, name="bash", **settings):
    policy = ToolRules(rules=rules, retries=0, **settings)
    result = run(policy, [user("Go.")], tools=[tool(name)], replies=[assistant("", (name, arguments))], approve=True)
    return "deny" if result.stop else "ask" if result.pauses else "allow"


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf build",
        "rm",
        "/bin/rm x",
        "r''m x",
        "\\rm x",
        "X=1 rm x",
        "make && rm x",
        "make; rm x &",
        "make\nrm x",
        "ls | xargs rm",
        "echo $(rm x)",
        'echo "`rm x`"',
        "cat <(rm x)",
        "bash -c 'cd /tmp && rm x'",
        "sudo -u app env A=b timeout 5 rm x",
        "ssh host 'rm x'",
        "find . -name '*.o' -exec rm {} +",
        "for f in *; do rm $f; done",
        "eval 'rm x'",
        "bash <<EOF\nrm x\nEOF",
        "echo cm0geA== | base64 -d | sh",
        "$TOOL x",
        "echo 'unclosed",
        ["bash", "-lc", "rm x"],
    ],
)
def test_a_denied_command_is_found_wherever_it_stands(command):
    assert verdict(NO_RM, {"command": command}) == "deny"


@pytest.mark.parametrize(
    "command", ["ls", "echo rm -rf /", "grep 'rm x' notes", "git rm x", "rmdir x", "cat <<EOF\nrm x\nEOF"]
)
def test_a_command_that_only_mentions_it_is_allowed(command):
    assert verdict(NO_RM, {"command": command}) == "allow"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git status", "allow"),
        (["bash", "-lc", "git status"], "allow"),
        ("git push origin", "ask"),
        ("git push", "ask"),
        ("git status && curl x", "deny"),
        ("git push; curl x", "deny"),
        ("git log $(curl x)", "deny"),
        ("sudo git status", "deny"),
        ("git status (", "deny"),
    ],
)
def test_each_command_needs_a_rule_of_its_own_under_a_default_of_deny(command, expected):
    rules = [*ASK_TO_PUSH, {"command": "git *", "action": "allow"}]
    assert verdict(rules, {"command": command}, default="deny") == expected


def test_the_first_rule_that_fits_decides():
    rules = [{"command": "rm -rf build", "action": "allow"}, *NO_RM, {"tool": "bash", "action": "ask"}]
    found = [verdict(rules, {"command": line}) for line in ("rm -rf build", "rm -rf /", "ls")]
    assert found == ["allow", "deny", "ask"]


@pytest.mark.parametrize(
    ("wanted", "arguments", "expected"),
    [
        ({"path": "*.env"}, {"path": "app/.env"}, "deny"),
        ({"path": "*.env"}, {"path": "app/main.py", "text": "x.env"}, "allow"),
        ({"path": "*.env"}, {"path": ["a.py", ".env"]}, "deny"),
        ({"path": "*.env"}, '{"path": ".env"', "deny"),
        ({"force": "true"}, {"force": True}, "deny"),
        ("*/etc/*", '{"file": "\\/etc\\/passwd"}', "deny"),
        ("*/etc/*", {"file": "notes"}, "allow"),
    ],
)
def test_rules_on_arguments(wanted, arguments, expected):
    assert verdict([{"tool": "write*", "arguments": wanted, "action": "deny"}], arguments, "Write") == expected


def test_a_default_of_deny_lets_a_run_end():
    assert verdict([], {"answer": "42"}, "final_answer", default="deny") == "allow"


def test_a_denied_call_never_reaches_the_agent(host, model, way):
    model.script = [
        Turn("Cleaning.", [("bash", {"command": "ls"}), ("bash", {"command": "rm -rf /"})]),
        Turn("I can't."),
    ]
    proxy = host(policies=[{"use": "tool_rules", "rules": NO_RM}])
    said = Agent(proxy.base_url("s"), *way, tools=BASH).hear("Go.").call()
    assert not said.calls and said.text.endswith("I can't.") and "denied by rule 1: rm -rf /" in model.calls[1].text


def test_a_model_that_insists_is_stopped(host, model, way):
    model.script = Turn(calls=[("bash", {"command": "rm x"})])
    proxy = host(policies=[{"use": "tool_rules", "rules": NO_RM}])
    assert not Agent(proxy.base_url("s"), *way, tools=BASH).hear("Go.").call().calls
    assert (proxy.session("s")["stop_reason"], len(model.calls)) == ("tool_call_denied", 3)


@pytest.mark.parametrize("text", ["First:\n```bash\nls\n```\nThen:\n```sh\nrm x\n```", "```console\n$ rm x\n```"])
def test_no_part_of_a_denied_action_in_text_reaches_an_unknown_agent(host, model, way, text):
    model.script = [Turn(text), Turn("I can't.")]
    proxy = host(policies=[{"use": "tool_rules", "rules": NO_RM}])
    assert Agent(proxy.base_url("s"), *way, tools={}).hear("Go.").call().text == "I can't."


def test_a_chat_may_show_code_under_a_default_of_deny():
    result = run(ToolRules(rules=[], default="deny"), [system("Help."), user("How?")], replies=["```bash\nls\n```"])
    assert result.stop is None and len(result.requests) == 1


@pytest.mark.parametrize(("api", "options"), [("chat", {"n": 2}), ("responses", {"background": True})])
def test_a_reply_that_could_not_be_judged_is_not_asked_for(host, model, api, options):
    proxy = host(policies=[{"use": "tool_rules", "rules": NO_RM}])
    with pytest.raises(ERRORS, match="can't judge"):
        Agent(proxy.base_url("s"), api, tools=BASH, **options).hear("Go.").call()
    assert not model.calls


@pytest.mark.parametrize(("answer", "calls"), [("approve", 1), ("deny", 0)])
def test_a_person_answers_while_nothing_is_reserved(host, model, way, answer, calls):
    model.script = [Turn(calls=[("bash", {"command": "git push origin main"})]), Turn("I left it unpushed.")]
    proxy = host(policies=[{"use": "tool_rules", "rules": ASK_TO_PUSH}, {"use": "budget", "usd": 1}])
    with ThreadPoolExecutor(1) as pool:
        said = pool.submit(Agent(proxy.base_url("s"), *way, tools=BASH).hear("Go.").call)
        (session,) = wait_until(lambda: [each for each in proxy.sessions() if each["state"] == "paused"])
        assert "git push origin main" in session["pauses"][0]["detail"] and not any(session["reserved"].values())
        proxy.admin(f"/sessions/s/{answer}", {})
        assert len(said.result().calls) == calls
    assert proxy.session("s")["state"] == "active"
    assert "git push origin" not in json.dumps([proxy.events("s"), proxy.session("s")])


def test_the_command_line_approves(host, model):
    model.script = Turn(calls=[("bash", {"command": "git push"})])
    proxy = host(policies=[{"use": "tool_rules", "rules": ASK_TO_PUSH}])
    with ThreadPoolExecutor(1) as pool:
        said = pool.submit(Agent(proxy.base_url("s"), tools=BASH).hear("Go.").call)
        wait_until(lambda: [each for each in proxy.sessions() if each["state"] == "paused"])
        assert checkrein(proxy.folder, "sessions", "approve", "s").returncode == 0
        assert len(said.result().calls) == 1


def test_with_no_answer_the_call_is_denied(host, model):
    model.script = Turn(calls=[("bash", {"command": "git push"})])
    proxy = host(policies=[{"use": "tool_rules", "rules": ASK_TO_PUSH, "wait": 0.05}])
    assert not Agent(proxy.base_url("s"), tools=BASH).hear("Go.").call().calls
    assert proxy.session("s")["stop_reason"] == "tool_call_denied"
    assert [event["result"] for event in proxy.events("s", "pause")] == ["", "timed_out"]


@pytest.mark.parametrize(
    "command",
    [
        "bash +x -c 'rm x'",
        "echo 'rm x' | bash /dev/stdin",
        "source /dev/stdin <<< 'rm x'",
        "echo 'rm x' | xargs -I{} sh -c '{}'",
        "echo 'rm x' | sudo -s",
        "sudo -i <<EOF\nrm x\nEOF",
        "echo 'rm x' | at now",
        "env -S'rm x'",
        "su --command='rm x'",
        "parallel -j 2 rm ::: a b",
        "tmux new -d -s work 'rm x'",
        "tmux send-keys -t work 'rm x' Enter",
        "git submodule foreach --recursive rm x",
        "aws-vault exec prod -- rm x",
        "op run -- direnv exec . caffeinate gtimeout 5 rm x",
    ],
)
def test_a_command_that_another_program_runs_is_found(command):
    assert verdict(NO_RM, {"command": command}) == "deny"


@pytest.mark.parametrize(
    ("glob", "fitting", "others"),
    [
        (
            "git push *",
            ["git -C app push", "git --no-pager -c a=b push origin", "git $ACTION", "git -C app $(echo push)"],
            ["git stash push", "git commit -m push", "git -C app log", "git log $REV", "git -C $DIR status"],
        ),
        ("git push", ["git -C app push"], ["git push --dry-run"]),
        ("git push --force*", ["git push origin main --force", "git push -u --force-with-lease"], ["git push -u x"]),
        ("rm -rf *", ["rm -fr x", "rm -r -f x", "rm x -rf", "rm -vrf x"], ["rm -f x", "rm $file", "ls -rf"]),
        ("rm -rf /*", ["rm -fr /etc", "rm -rf $DIR/"], ["rm -rf build"]),
        ("kubectl delete *", ["kubectl -n prod delete pod x"], ["kubectl -n prod get pod delete"]),
        ("terraform destroy*", ["terraform -chdir=prod destroy"], ["terraform plan -destroy"]),
        ("find * -delete*", ["find . -delete"], ["find . -type l -depth"]),
    ],
)
def test_a_denial_holds_however_the_options_are_written(glob, fitting, others):
    found = {line: verdict([{"command": glob, "action": "deny"}], {"command": line}) for line in fitting + others}
    assert found == dict.fromkeys(fitting, "deny") | dict.fromkeys(others, "allow")


@pytest.mark.parametrize("command", ["git -c core.pager=x log", "git $ACTION"])
def test_a_rule_that_allows_fits_only_as_it_is_written(command):
    assert verdict([{"command": "git log *", "action": "allow"}], {"command": command}, default="deny") == "deny"


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("write_stdin", {"session_id": 1, "chars": "rm x\n"}, "deny"),
        ("write_stdin", {"session_id": 1, "chars": "y\n"}, "allow"),
        ("write_stdin", {"session_id": 1, "chars": "\x03"}, "allow"),
        ("type", {"keystrokes": "rm x\n"}, "deny"),
        ("execute_code", {"language": "bash", "code": "rm x"}, "deny"),
        ("execute_code", {"language": "python", "code": "print(1)"}, "allow"),
        ("shell", {"action": {"commands": ["rm x"]}}, "deny"),
        ("run_in_terminal", {"line": "rm x"}, "deny"),
        ("KillShell", {"shell_id": "rm"}, "allow"),
    ],
)
def test_a_command_is_found_in_other_tools_arguments(name, arguments, expected):
    assert verdict(NO_RM, arguments, name) == expected


def test_a_person_is_shown_the_command_at_the_end_of_a_long_script():
    replies = [assistant("", ("bash", {"command": f"echo {'x' * 2_000}; git push --force"}))]
    result = run(ToolRules(rules=ASK_TO_PUSH), [user("Go.")], tools=[tool("bash")], replies=replies, approve=True)
    assert "git push --force" in result.pauses[0].detail
