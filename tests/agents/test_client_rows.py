"""The table of clients knows the coding agents' own wording. The texts follow what the pinned versions send."""

import pytest

from checkrein.api.outcomes import outcome_digest
from checkrein.conversation.clients.table import ClientTable
from checkrein.conversation.failures import flagged_failure
from checkrein.conversation.segments import segments
from checkrein.conversation.tool_calls import tool_call
from checkrein.wire.views import MessagePart, RawToolCall

TABLE = ClientTable()
SCRIPT = "Script completed\nWall time 0.2 seconds\nOutput:\n\n"


@pytest.mark.parametrize(
    ("text", "by_person"),
    [
        ("Tool loaded.", False),
        ("Tool loaded. Now use it on the logs.", True),
        ("<system-reminder>\nOutput token limit hit.\n</system-reminder>\n", False),
        ("<system-reminder>\nA note.\n</system-reminder>\n\nTry another way.", True),
        ("This session is being continued from a previous conversation that ran out of context.", False),
        ('<subagent_notification>\n{"status":{"completed":"Done."}}\n</subagent_notification>', False),
        ("Another language model started to solve this problem and produced a summary.", False),
        ("What did we do so far?", False),
        ("What did we do so far? And what is left?", True),
        ("Continue if you have next steps, or stop and ask for clarification if you are unsure.", False),
    ],
)
def test_what_an_agent_writes_as_the_user_is_no_word_from_a_person(text, by_person):
    assert any(segment.voice == "person" for segment in segments([MessagePart("user", text)], TABLE)) == by_person


@pytest.mark.parametrize(
    ("text", "failed"),
    [
        (SCRIPT + '{"chunk_id":"a1","wall_time_seconds":0.1,"exit_code":2,"output":"no such file"}', True),
        (SCRIPT + '{"chunk_id":"a1","exit_code":0,"output":"{\\"exit_code\\":1}"}', False),
        ("Script failed\nWall time 0.0 seconds\nOutput:\n\nScript error:\nError: x", True),
        ("unsupported call: forecast", True),
        ("File not found: /project/notes.txt", True),
        ("The read tool was called with invalid arguments: SchemaError", True),
        ("notes.txt:3: File not found: is what it prints", None),
    ],
)
def test_failures_are_known_by_the_agents_own_wording(text, failed):
    assert flagged_failure(text, TABLE) is failed


@pytest.mark.parametrize(
    ("tool", "arguments", "reads", "waits"),
    [
        ("Read", '{"file_path": "notes.txt"}', True, False),
        ("read", '{"filePath": "notes.txt"}', True, False),
        ("exec_command", '{"cmd": "cat notes.txt"}', True, False),
        ("exec", 'text(await tools.exec_command({cmd:"cat notes.txt"}))', True, False),
        ("exec", 'text(await tools.exec_command({"cmd": "pytest | tail -5"}))', False, False),
        ("exec", 'text(await tools.exec_command({cmd: "sleep 30"}))', False, True),
        ("exec", 'text(await tools.write_stdin({session_id: 7, chars: ""}))', False, True),
        ("wait", '{"cell_id": "1"}', False, True),
        ("wait_agent", "{}", False, True),
        ("sleep", '{"duration_ms": 10}', False, True),
    ],
)
def test_reading_and_waiting_are_told_from_other_actions(tool, arguments, reads, waits):
    call = tool_call(RawToolCall("1", tool, arguments), TABLE)
    assert (call.reads_file, call.waits) == (reads, waits)


def test_the_chunk_id_that_codex_draws_for_each_command_is_no_change_of_result():
    def outcome(text):
        return outcome_digest(text, "call_1")

    command = SCRIPT + '{"chunk_id":"%s","wall_time_seconds":%s,"exit_code":0,"output":"again"}'
    assert outcome(command % ("9f3b21", "0.000022")) == outcome(command % ("0c77ae", "8.6e-6"))
    assert outcome('{"chunk_id":"9f3b21","score":1}') != outcome('{"chunk_id":"0c77ae","score":1}')
