import inspect
import json
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from checkrein import History, Message, ToolCall
from checkrein_policies.outputs.repeats import LOOK_BACK
from checkrein_policies.tool_output import ToolOutput

LINES = [f"checked package number {at} and found it present" for at in range(20)]
LOG = "\n".join(LINES)
FOLDED = [LINES[0], "[18 lines cut. Same as in an earlier result]", LINES[-1]]


def results(*texts, read=False):
    call = ToolCall("c", "bash", "{}", reads_file=read, runs_program=not read)
    return [Message(at, "tool_result", text, text, text, call=call) for at, text in enumerate(texts)]


async def folds(messages, policy=None, **settings):
    policy = policy or ToolOutput(fold_repeats=True, **settings)
    edits = policy.before_call(SimpleNamespace(history=History(tuple(messages), ())))
    edits = await edits if inspect.isawaitable(edits) else edits
    return {edit.message.index: edit.text.split("\n") for edit in edits}


async def test_nothing_is_folded_by_default():
    assert await folds(results(LOG, LOG), ToolOutput()) == {}


async def test_a_run_that_was_shown_is_folded_between_its_first_and_last_lines():
    assert await folds(results(LOG, f"new\n{LOG}\nnewer")) == {1: ["new", *FOLDED, "newer"]}


async def test_a_wrapper_is_not_what_names_a_run():
    text = f"<output>\n{LOG}\n\n</output>"
    assert await folds(results(text, text)) == {1: ["<output>", *FOLDED, "", "</output>"]}


async def test_an_error_that_came_again_stays():
    text = "\n".join([*LINES[:10], "KeyError: 'x'", *LINES[10:]])
    gap = "[9 lines cut. Same as in an earlier result]"
    assert await folds(results(text, text)) == {1: [LINES[0], gap, "KeyError: 'x'", gap, LINES[-1]]}


async def test_the_same_lines_in_another_order_are_no_repeat():
    assert await folds(results(LOG, "\n".join(reversed(LINES)))) == {}


async def test_a_read_is_folded_only_where_reads_are_cut():
    assert await folds(results(LOG, LOG, read=True)) == {}
    assert await folds(results(LOG, LOG, read=True), cut_reads=True) == {1: FOLDED}


async def test_json_and_ignored_tools_are_not_folded():
    text = json.dumps(LINES, indent=2)
    assert await folds(results(text, text)) == {}
    assert await folds(results(LOG, LOG), ignore_tools=["ba*"]) == {}


@pytest.mark.parametrize("edit", [{"removed": True}, {"replaced": True, "text": "[masked]"}])
async def test_what_the_model_no_longer_sees_is_not_referred_to(edit):
    first, second = results(LOG, LOG)
    assert await folds([replace(first, **edit), second]) == {}


async def test_only_recent_results_are_referred_to():
    assert await folds(results(LOG, *["ok"] * (LOOK_BACK - 1), LOG)) == {LOOK_BACK: FOLDED}
    assert await folds(results(LOG, *["ok"] * LOOK_BACK, LOG)) == {}


async def test_a_large_history_is_folded_the_same_way():
    assert await folds(results("x" * 300_000, LOG, LOG)) == {2: FOLDED}


async def test_a_thread_that_lost_its_pins_gets_the_folds_that_it_had():
    texts = ["\n".join(LINES[at * 7 % 11 :][: 6 + at % 9]) if at % 3 else f"ok {at}" for at in range(3 * LOOK_BACK)]
    policy, history, pinned = ToolOutput(fold_repeats=True), [], {}
    for message in results(*texts):
        history.append(message)
        new = await folds(history, policy)
        assert set(new) <= {message.index}
        if new:
            history[-1] = replace(message, text="\n".join(new[message.index]), replaced=True)
        pinned |= new
    assert pinned
    assert await folds(results(*texts)) == pinned
