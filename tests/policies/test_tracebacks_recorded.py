"""The policy on what real agents were shown."""

import json
import re

import pytest

from checkrein import Message, ToolCall, count_tokens
from checkrein_policies.tracebacks import Tracebacks
from tests.bench.savings import trace_savings
from tests.support.data import records

EXCEPTION = re.compile(r"^(?:E  .*|[\w.]+(?:Error|Exception|Warning|Exit|Interrupt|Exist|Failure)\b(?::.*)?)$", re.M)
NAME = re.compile(r"\w{8,}", re.ASCII)
PROGRAM = ToolCall("1", "bash", "{}", runs_program=True)


def cut(text, **settings):
    return Tracebacks(**settings).rewrite(Message(0, "tool_result", text, text, "", call=PROGRAM)) or text


def exception_lines(text):
    return [re.sub(r" at 0x#?[0-9a-f]+", " at", line) for line in EXCEPTION.findall(text)]


def names_kept(**settings):
    """Of the names in each reply that only tool results can have taught, the share that is still in the request."""
    needed = kept = 0
    for run in records("runs"):
        told, printed, forwarded = set(), set(), set()
        replied = False
        for message in run["messages"]:
            text = message.get("content") or ""
            text = text if isinstance(text, str) else "\n".join(part.get("text", "") for part in text)
            if message["role"] == "assistant":
                replied = True
                names = set(NAME.findall(text + json.dumps(message.get("tool_calls") or "")))
                learnt = (names & printed) - told
                needed += len(learnt)
                kept += len(learnt & forwarded)
                told |= names
            elif replied:
                printed.update(NAME.findall(text))
                forwarded.update(NAME.findall(cut(text, **settings)))
            else:
                told.update(NAME.findall(text))
    return kept / needed


@pytest.mark.parametrize("mode", ["trim", "message"])
def test_no_exception_line_is_lost(mode):
    texts = [record["text"] for record in records("traces")]
    assert sum(len(exception_lines(text)) for text in texts) >= len(texts)
    for text in texts:
        assert exception_lines(cut(text, mode=mode)) == exception_lines(text)


def test_trim_saves_15_percent_of_tokens_and_adds_to_no_result():
    sizes = [(count_tokens(record["text"]), count_tokens(cut(record["text"]))) for record in records("traces")]
    assert all(after <= before for before, after in sizes)
    assert sum(after for _, after in sizes) <= 0.85 * sum(before for before, _ in sizes)


def test_in_their_own_steps_traces_shrink_by_15_percent_and_reads_not_at_all():
    sizes = list(trace_savings("trim"))
    printed = [(before, after) for is_read, before, after in sizes if not is_read]
    assert all(before == after for is_read, before, after in sizes if is_read)
    assert len(printed) > len(sizes) * 3 / 4
    assert sum(after for _, after in printed) <= 0.85 * sum(before for before, _ in printed)


def test_trim_keeps_99_percent_of_the_names_that_agents_went_on_to_use():
    assert names_kept() >= 0.99
