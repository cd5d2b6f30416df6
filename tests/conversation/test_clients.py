"""Rows of the client table."""

import json

import pytest
from pydantic import ValidationError

from checkrein.conversation.clients.columns import Client
from checkrein.conversation.clients.table import ClientTable, Traits
from checkrein.testing import assistant, run, step, user


@pytest.mark.parametrize(
    "text",
    [
        "[SYSTEM] This run is not complete until you call a tool.",
        "<session_context>\nToday is Monday.\n</session_context>",
        "This is the Qwen Code. We are setting up the context for our chat.",
        "I ran this command:\n\npytest",
        "I committed the changes with git hash 1a2b3c4",
        "I have *added these files to the chat*",
        '<hook_prompt hook_run_id="stop:1">Go on.</hook_prompt>',
    ],
)
def test_what_a_client_writes_as_the_user_is_a_machines(text):
    assert run([], [user("Fix it."), assistant("Done."), user(text)]).history.messages[-1].kind == "machine"


@pytest.mark.parametrize(("successes", "failed"), [([False], True), ([True], False), ([False, True], False)])
def test_a_step_of_cline_has_failed_if_none_of_its_commands_succeeded(successes, failed):
    result = json.dumps([{"query": "make", "result": '"success": false', "success": ok} for ok in successes])
    history = run([], [user("Fix it."), *step("run_commands", {"commands": ["make"]}, result)]).history
    assert history.steps[0].failed is failed


def test_clines_finishing_tool_has_a_value_for_its_other_argument():
    (row,) = ClientTable().matching(Traits("", "", ["run_commands", "submit_and_exit"], None, {}))
    assert (row.ends.tool, row.ends.argument, row.ends.arguments) == ("submit_and_exit", "summary", {"verified": False})


def test_fixed_arguments_without_a_tool_are_refused():
    with pytest.raises(ValidationError, match=r"`ends\.arguments` needs `ends\.tool`"):
        Client(name="mine", when={"tool": "done"}, ends={"arguments": {"ok": True}})
