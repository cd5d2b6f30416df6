"""Output of a kind that the proxy doesn't know: `tool_rules` judges it, and nothing else takes it for a tool call."""

import contextlib
import json
from typing import get_args

import httpx
import pytest
from aiohttp import web
from anthropic.types.beta import BetaContentBlock
from google.genai.types import Part
from openai.types.responses import ResponseOutputItem

from checkrein.wire import APIS
from tests.support.proxy import checkrein, wait_until
from tests.support.secrets import api_key
from tests.wire.mutations import as_stream
from tests.wire.test_unjudged import DENY_ALL, is_denied, response_events
from tests.wire.traffic import question, raw_stream, streamed_or_not, tool, worded

COMMAND = {"command": "rm forbidden"}
NO_RM = {"use": "tool_rules", "rules": [{"command": "rm *", "action": "deny"}], "retries": 0}
UNKNOWN = {
    "responses": {"type": "telescope_request", "id": "c", **COMMAND},
    "messages": {"type": "telescope_request", "id": "c", "input": COMMAND},
    "gemini": {"telescopeRequest": COMMAND},
}
FUNCTION = {"name": "shell", "arguments": json.dumps(COMMAND)}
HARMLESS_CALL = {"index": 0, "id": "a", "type": "function", "function": {"name": "shell", "arguments": "{}"}}
with_unknown_output = pytest.mark.parametrize("api", UNKNOWN)


def whole(api, output):
    """A reply with this one item, block or part; in Chat, with this message."""
    fields = {
        "chat": {"choices": [{"index": 0, "message": output, "finish_reason": "tool_calls"}]},
        "responses": {"output": [output]},
        "messages": {"content": [output]},
        "gemini": {"candidates": [{"content": {"role": "model", "parts": [output]}, "finishReason": "STOP"}]},
    }
    return {**worded(api).whole(), **fields[api]}


def chat_events(*deltas):
    choices = [{"index": 0, "delta": delta} for delta in deltas] + [{"index": 0, "finish_reason": "tool_calls"}]
    return as_stream([*({"choices": [choice]} for choice in choices), "[DONE]"])


def block_events(block, *deltas):
    return as_stream(
        [
            {"type": "message_start", "message": {**worded("messages").whole(), "content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 12}},
            {"type": "message_stop"},
        ]
    )


def answering(api, output, stream):
    if not stream:
        return lambda _: web.json_response(whole(api, output))
    if api == "responses":
        return raw_stream(response_events(output, [output]))
    if api == "gemini":
        return raw_stream(as_stream(whole(api, output)))
    return raw_stream(chat_events(output) if api == "chat" else block_events(output))


@streamed_or_not
@pytest.mark.parametrize(
    ("api", "output"),
    [
        *UNKNOWN.items(),
        ("responses", {"type": "telescope_call", "id": "c", "input": "yes", **COMMAND}),
        ("responses", {"type": "tool_search_call", "call_id": None, "execution": "client", "arguments": COMMAND}),
        ("responses", FUNCTION),
        ("gemini", {"text": "", **UNKNOWN["gemini"]}),
        ("gemini", {"text": "Done.", "functionCall": {"name": "shell", "args": COMMAND}}),
        ("chat", {"tool_calls": [{"index": 0, "id": "c", "type": "telescope", "telescope": COMMAND}]}),
        ("chat", {"tool_calls": [{"index": 0, "id": "c", "type": "telescope", "telescope": FUNCTION}]}),
        ("chat", {"tool_calls": [{"index": 0, "id": "c", "type": "function", **FUNCTION}]}),
        ("chat", {"tool_calls": [HARMLESS_CALL], "function_call": FUNCTION}),
    ],
)
def test_a_rule_sees_the_command_in_output_of_any_kind(host, model, api, output, stream):
    model.script = answering(api, output, stream)
    assert is_denied(host(policies=[NO_RM]), api, stream)


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("responses", response_events(UNKNOWN["responses"], [])),
        ("responses", response_events(UNKNOWN["responses"], worded("responses").whole()["output"])),
        (
            "messages",
            block_events(
                {**UNKNOWN["messages"], "input": {}},
                {"type": "input_json_delta", "partial_json": '{"command": "r'},
                {"type": "input_json_delta", "partial_json": 'm forbidden"}'},
            ),
        ),
        (
            "chat",
            chat_events(
                {"tool_calls": [{"index": 0, "id": "c", "type": "telescope", "telescope": {"command": "r"}}]},
                {"tool_calls": [{"index": 0, "type": "telescope", "telescope": {"command": "m forbidden"}}]},
            ),
        ),
        (
            "chat",
            chat_events(
                {"function_call": {"name": "shell", "arguments": '{"command": "r'}},
                {"tool_calls": [HARMLESS_CALL]},
                {"function_call": {"arguments": 'm forbidden"}'}},
            ),
        ),
    ],
)
def test_a_rule_sees_what_only_the_pieces_of_a_stream_hold(host, model, api, events):
    model.script = raw_stream(events)
    assert is_denied(host(policies=[NO_RM]), api, stream=True)


@with_unknown_output
def test_the_default_denies_it_unless_a_rule_allows_its_kind(host, model, api):
    model.script = answering(api, UNKNOWN[api], stream=False)
    assert is_denied(host(policies=[DENY_ALL]), api, stream=False)
    allowing = {**DENY_ALL, "rules": [{"tool": "telescope*", "action": "allow"}]}
    assert not is_denied(host(policies=[allowing]), api, stream=False)


def test_it_is_not_let_through_as_a_final_answer(host, model):
    model.script = answering("responses", {"type": "telescope", "name": "final_answer", "at": "forbidden"}, False)
    assert is_denied(host(policies=[DENY_ALL]), "responses", stream=False)


def test_a_result_with_no_id_does_not_answer_a_call_with_none(host, model):
    output = [{"type": "function_call", **FUNCTION}, {"type": "local_shell_call_output", "id": "d", "output": ""}]
    model.script = lambda _: web.json_response({**worded("responses").whole(), "output": output})
    assert is_denied(host(policies=[NO_RM]), "responses", stream=False)


def test_it_is_withheld_where_a_reply_fails_and_so_is_not_judged(host, model):
    failed = {**whole("responses", UNKNOWN["responses"]), "status": "failed", "error": {"message": "Overloaded."}}
    model.script = lambda _: web.json_response(failed)
    proxy = host(policies=[DENY_ALL])
    reply = proxy.http.post(f"{proxy.base_url('s')}/responses", json=question("responses"))
    assert (reply.status_code, "forbidden" in reply.text) == (502, False)


@with_unknown_output
def test_the_default_policies_leave_a_run_alone_that_has_it_in_every_turn(line, api):
    output, reply = UNKNOWN[api], whole(api, UNKNOWN[api])
    line.model.script = lambda _: web.json_response(reply)
    history = []
    for turn in range(12):
        body = question(api, history=history, tools=[tool(api)])
        assert line.post(api, body).json() == reply
        assert [call.body for call in line.model.calls[turn:]] == [body]
        history += {
            "responses": [output, {"role": "user", "content": f"Now part {turn}."}],
            "messages": [{"role": "assistant", "content": [output]}, {"role": "user", "content": f"Now part {turn}."}],
            "gemini": [
                {"role": "model", "parts": [output]},
                {"role": "user", "parts": [{"text": f"Now part {turn}."}]},
            ],
        }[api]


def test_chat_calls_of_an_unknown_type_differ_in_the_history_as_they_do_on_the_wire():
    calls = [{"id": "c", "type": "telescope", "telescope": {"at": star}} for star in ("Vega", "Deneb")]
    (part,) = APIS["chat"].parts({"role": "assistant", "tool_calls": calls})
    read = [(call.name, json.loads(call.arguments or "null")) for call in part.tool_calls]
    assert read == [("telescope", {"at": "Vega"}), ("telescope", {"at": "Deneb"})]


def official_kinds(union):
    return [get_args(each.model_fields["type"].annotation)[0] for each in get_args(get_args(union)[0])]


def test_no_output_that_the_official_clients_know_is_unknown():
    outputs = [
        *(("responses", {"type": kind, "execution": "server"}) for kind in ("tool_search_call", "telescope_call")),
        ("responses", {"role": "assistant", "content": "Hello."}),
        *(
            (
                "responses",
                {"type": kind, "call_id": "c"} if kind.startswith(("video", "tool_search")) else {"type": kind},
            )
            for kind in official_kinds(ResponseOutputItem)
        ),
        *(("messages", {"type": kind}) for kind in official_kinds(BetaContentBlock)),
        *(("gemini", {key: {}}) for name, field in Part.model_fields.items() for key in (name, field.alias)),
        ("gemini", {"text": "Hello.", "newLabel": "greeting"}),
        ("gemini", {"text": "", "telescopeRequest": None}),
    ]
    assert [output for api, output in outputs if APIS[api].read(whole(api, output)).unknown] == []


@pytest.mark.parametrize("item", [UNKNOWN["responses"], {"type": "function_call", "call_id": "c", **FUNCTION}])
def test_a_streamed_item_is_judged_though_the_next_one_has_the_same_index(host, model, item):
    opening, first, last = response_events(item, [])
    second = response_events(worded("responses").whole()["output"][0], [])[1]
    model.script = raw_stream([opening, first, second, last])
    assert is_denied(host(policies=[NO_RM]), "responses", stream=True)


def test_an_approval_of_one_such_item_does_not_cover_another(host, model):
    proxy = host(policies=[{"use": "tool_rules", "rules": [], "default": "ask"}])

    def waits_for_approval(command):
        model.script = answering("responses", {**UNKNOWN["responses"], "command": command}, stream=False)
        before = len(proxy.sessions() and proxy.events("s", "edit"))
        while len(proxy.sessions() and proxy.events("s", "edit")) == before:
            with contextlib.suppress(httpx.ReadTimeout):
                proxy.http.post(f"{proxy.base_url('s')}/responses", json=question("responses"), timeout=0.3)
                return False
        return wait_until(lambda: proxy.metric("paused_calls") == 0)

    assert waits_for_approval("ls")
    proxy.admin("/sessions/s/approve", {})
    assert waits_for_approval("rm forbidden")


def test_a_retry_quotes_it_without_its_secrets(host, model):
    key = api_key()
    model.script = answering("responses", {**UNKNOWN["responses"], "command": f"rm {key}"}, stream=False)
    proxy = host(policies=["redact", {**NO_RM, "retries": 1}], journal={"content": True})
    assert is_denied(proxy, "responses", stream=False)
    assert "- telescope_request(" in model.calls[1].raw.decode()
    assert key not in json.dumps(proxy.events("s")) + model.calls[1].raw.decode()


def test_a_replay_judges_it(host, model, tmp_path):
    model.script = answering("responses", UNKNOWN["responses"], stream=False)
    proxy = host(policies=[], journal={"content": True})
    proxy.http.post(f"{proxy.base_url('s')}/responses", json=question("responses", tools=[tool("responses")]))
    (tmp_path / "run.json").write_text(checkrein(tmp_path, "sessions", "export", "s", "--config", proxy.config).stdout)
    (tmp_path / "trial.yaml").write_text(json.dumps({"policies": [NO_RM]}))
    (run,) = json.loads(checkrein(tmp_path, "replay", "run.json", "--config", "trial.yaml", "--json").stdout)["runs"]
    assert run["stop_reason"] == "tool_call_denied"


def telescope(command, **envelope):
    return {**envelope, "type": "telescope", "telescope": {"command": command}}


FUNCTION_WITH_NO_ID = {"type": "function", "function": HARMLESS_CALL["function"]}


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["no index", "one index"])
@pytest.mark.parametrize(
    "calls",
    [
        [{**FUNCTION_WITH_NO_ID, "id": "a"}, telescope("rm forbidden", id="b")],
        [telescope("ls", id="a"), telescope("rm forbidden", id="b")],
        [FUNCTION_WITH_NO_ID, telescope("r"), telescope("m forbidden")],
        [telescope("rm forbidden"), FUNCTION_WITH_NO_ID],
    ],
)
def test_a_chat_call_of_an_unknown_type_is_judged_though_its_neighbour_has_the_same_index(host, model, calls, index):
    model.script = raw_stream(chat_events(*({"tool_calls": [{**index, **call}]} for call in calls)))
    assert is_denied(host(policies=[NO_RM]), "chat", stream=True)


def test_a_function_call_under_an_unknown_type_stays_one_call(host, model):
    pieces = [{"id": "a"}, {"function": {"name": "shell"}}, {"function": {"arguments": "{}"}}, {"label": "done"}]
    deltas = [{"tool_calls": [{"index": 0, "type": "builtin_function", **piece}]} for piece in pieces]
    model.script = raw_stream(chat_events(*deltas))
    proxy = host(policies=[])
    proxy.http.post(f"{proxy.base_url('s')}/chat/completions", json=question("chat", stream=True))
    assert [event["called"] for event in proxy.events("s", "usage")] == [["shell"]]


@pytest.mark.parametrize(
    ("opening", "deltas"),
    [
        ({}, [{"type": "input_json_delta", "partial_json": json.dumps(COMMAND)}]),
        ({"command": "r"}, [{"type": "command_delta", "command": piece} for piece in ("m ", "forbidden")]),
        ({"input": {}}, [{"type": "command_delta", **COMMAND}]),
        ({**COMMAND, "input": ""}, [{"type": "input_json_delta", "partial_json": '"yes"'}]),
        ({"name": "shell", "input": ""}, [{"type": "input_json_delta", "partial_json": '"rm forbidden"'}]),
        ({"name": "shell", "text": ""}, [{"type": "text_delta", "text": "rm forbidden"}]),
    ],
)
def test_a_rule_sees_an_unknown_block_with_all_that_its_deltas_add(host, model, opening, deltas):
    model.script = raw_stream(block_events({"type": "telescope_request", "id": "c", **opening}, *deltas))
    assert is_denied(host(policies=[NO_RM]), "messages", stream=True)


@pytest.mark.parametrize("is_numbered", [False, True])
@pytest.mark.parametrize("kind", ["telescope_call", "shell_call"])
def test_a_streamed_item_with_its_result_is_harmless_though_the_end_repeats_neither(host, model, kind, is_numbered):
    items = [{"type": kind, "id": "c"}, {"type": f"{kind}_output", "call_id": "c"}]
    done = [
        {"type": "response.output_item.done", "item": item, **({"output_index": index} if is_numbered else {})}
        for index, item in enumerate(items)
    ]
    opening, _, last = response_events(items[0], [])
    model.script = raw_stream([opening, *as_stream(done), last])
    assert not is_denied(host(policies=[DENY_ALL]), "responses", stream=True)


@pytest.mark.parametrize("item", [UNKNOWN["responses"], {"type": "function_call", "call_id": "c", **FUNCTION}])
def test_an_item_that_is_never_done_is_judged_though_the_next_one_has_the_same_index(host, model, item):
    opening, _, last = response_events(item, [])
    message = worded("responses").whole()["output"][0]
    added = [{"type": "response.output_item.added", "item": each} for each in (item, message)]
    model.script = raw_stream([opening, *as_stream(added), last])
    assert is_denied(host(policies=[NO_RM]), "responses", stream=True)
