"""The changes that the proxy makes to a request's settings, tools, reasoning and cache marks."""

import json

import pytest

from checkrein.wire import APIS
from checkrein.wire.api import Fields
from checkrein.wire.rawjson import join_members, members

CHAT, MESSAGES, RESPONSES = APIS["chat"], APIS["messages"], APIS["responses"]
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
CALL = {"type": "tool_use", "id": "t", "name": "run", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": "ok"}
ASK = {"role": "user", "content": "Go."}
LOOP = [ASK, {"role": "assistant", "content": [THOUGHT, CALL]}, {"role": "user", "content": [RESULT]}]


def fields_of(body):
    return Fields(members(json.dumps(body).encode()))


def edited(edit, body, *arguments):
    fields = fields_of(body)
    edit(fields, *arguments)
    return json.loads(join_members(fields))


@pytest.mark.parametrize(
    ("api", "name", "refusal"),
    [
        (CHAT, "max_tokens", "limit_name"),
        (CHAT, "max_completion_tokens", "limit_name"),
        (RESPONSES, "max_output_tokens", "limit_field"),
        (MESSAGES, "max_tokens", "limit_field"),
    ],
)
def test_a_refusal_of_the_limits_field_is_told_from_one_of_its_value(api, name, refusal):
    for error in (
        '{"detail": "Unsupported parameter: NAME"}',
        '{"detail": [{"type": "extra_forbidden", "loc": ["body", "NAME"], "input": 512}]}',
        '{"error": {"code": 400, "message": "Invalid JSON payload received. Unknown name \\"NAME\\""}}',
        '{"message": "property \'NAME\' is unsupported"}',
        "This model does not support NAME",
        "不支持的参数: NAME",
    ):
        assert api.refuses(error.replace("NAME", name).encode()) == refusal, error
    for error in (
        "NAME is too large: 9000. This model supports at most 4096.",
        "NAME: 99999 > 64000, which is the maximum allowed",
        "Invalid 'NAME': integer below minimum value",
        "NAME 的范围是 [1, 8192]",
        "Unsupported parameter: temperature",
        '{"detail": [{"msg": "Unknown role", "input": {"NAME": 5, "stream_options": {}, "cache_control": {}}}]}',
    ):
        assert api.refuses(error.replace("NAME", name).encode()) is None, error
    assert api.refuses(b"messages.0.content.0.cache_control: Extra inputs are not permitted") == "cache_mark"


def test_a_thread_names_the_reply_that_it_continues():
    body = {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
    assert MESSAGES.options(fields_of(body)).previous == "msg_1"
    assert edited(MESSAGES.continue_from, body, "msg_2")["thread"]["previous_message_id"] == "msg_2"
    assert MESSAGES.options(fields_of({"thread": {"type": "create"}})).stored
    assert not MESSAGES.options(fields_of({})).stored


def test_different_batches_of_clicks_are_different_calls():
    calls = [{"type": "computer_call", "call_id": "c", "actions": [{"type": "click", "x": x}]} for x in (1, 2)]
    assert RESPONSES.parts(calls[0])[0].tool_calls != RESPONSES.parts(calls[1])[0].tool_calls


@pytest.mark.parametrize("settings", [{}, {"thinking": {"type": "disabled"}}, {"thinking": {"type": "between_tools"}}])
def test_unbinding_never_switches_thinking_on_but_drops_the_old_blocks(settings):
    body = edited(MESSAGES.unbind_reasoning, {"messages": LOOP, **settings})
    assert body == {"messages": [ASK, {"role": "assistant", "content": [CALL]}, LOOP[2]], **settings}


def blocks_and_marks(body):
    """The prompt as the provider's cache sees it: a row of blocks, and the places of the marks."""
    blocks = []
    for content in [body.get("system", []), *(message["content"] or [] for message in body["messages"])]:
        blocks += [{"type": "text", "text": content}] if isinstance(content, str) else content
    return blocks, [place for place, block in enumerate(blocks) if block.pop("cache_control", None)]


@pytest.mark.parametrize("api", [MESSAGES, CHAT])
@pytest.mark.parametrize("calls", [1, 30])
def test_each_turn_has_a_mark_where_the_turn_before_ended(api, calls):
    body = {"model": "anthropic/claude-sonnet-4.5", "system": "Be brief.", "messages": [ASK]}
    turn = [{"role": "assistant", "content": [THOUGHT, *[CALL] * calls]}, {"role": "user", "content": [RESULT] * calls}]
    if api is CHAT:
        body["messages"].insert(0, {"role": "system", "content": body.pop("system")})
        turn = [{"role": "assistant", "content": None}, *[{"role": "tool", "content": "ok"}] * calls]
    before = []
    for _ in range(6):
        blocks, marks = blocks_and_marks(edited(api.add_cache_marks, body, "5m", "openrouter"))
        assert blocks == blocks_and_marks(body)[0]
        assert len(marks) <= 4
        assert {0, max(len(before) - 1, 0), len(blocks) - 1} <= set(marks)
        before = blocks
        body["messages"] += turn


def test_a_mark_skips_thinking_and_empty_text_and_leaves_other_items_bytes():
    odd = b'{ "role":"assistant", "content":[{"type":"thinking","thinking":"\\u0041"},{"type":"text","text":""}] }'
    fields = Fields(messages=b"[%b,%b]" % (json.dumps(ASK).encode(), odd), tools=b'[{"name":"a","x":1.0}]')
    assert MESSAGES.add_cache_marks(fields, "1h")
    assert MESSAGES.items(fields)[1] == odd
    assert fields["tools"] == b'[{"name":"a","x":1.0,"cache_control":{"type":"ephemeral","ttl":"1h"}}]'
    assert fields["messages"].count(b'"ttl":"1h"') == 1


@pytest.mark.parametrize(
    ("api", "more"),
    [
        (MESSAGES, {"cache_control": {"type": "ephemeral"}}),
        (MESSAGES, {"tools": [{"name": "a", "cache_control": {"type": "ephemeral"}}]}),
        (CHAT, {"cache_control_injection_points": [{"location": "message", "index": -1}]}),
    ],
)
def test_no_mark_is_added_beside_the_clients_own(api, more):
    fields = fields_of(body := {"model": "claude", "messages": [ASK], **more})
    assert not api.add_cache_marks(fields, "5m")
    assert fields == fields_of(body)


def test_a_tools_message_is_marked_as_a_whole_for_a_gateway_other_than_openrouter():
    result = {"role": "tool", "tool_call_id": "t", "content": "ok"}
    body = edited(CHAT.add_cache_marks, {"model": "anthropic/claude-haiku-4-5", "messages": [result]}, "5m")
    assert body["messages"] == [{**result, "cache_control": {"type": "ephemeral"}}]
    body = edited(CHAT.add_cache_marks, {**body, "messages": [result]}, "5m", "openrouter")
    part = {"type": "text", "text": "ok", "cache_control": {"type": "ephemeral"}}
    assert body["messages"] == [{**result, "content": [part]}]


def test_a_message_that_only_speaks_of_marks_is_still_marked():
    assert MESSAGES.add_cache_marks(fields_of({"messages": [{**ASK, "content": '"cache_control": {}'}]}), "5m")


@pytest.mark.parametrize(
    ("api", "tool", "free"),
    [
        (CHAT, lambda name: {"type": "function", "function": {"name": name}}, {}),
        (RESPONSES, lambda name: {"type": "function", "name": name}, {}),
        (MESSAGES, lambda name: {"type": "tool", "name": name}, {"tool_choice": {"type": "auto"}}),
    ],
)
def test_removing_tools_leaves_a_valid_choice(api, tool, free):
    body = {"tools": [tool("a"), tool("b")], "tool_choice": tool("a")}
    assert edited(api.without_tools, body, {"a"}) == {"tools": [tool("b")], **free}
    assert edited(api.without_tools, body, {"b"}) == {"tools": [tool("a")], "tool_choice": tool("a")}
    assert edited(api.without_tools, {**body, "parallel_tool_calls": True}, {"a", "b"}) == {}


def test_a_removed_tool_leaves_the_allowed_list_and_passes_on_its_cache_mark():
    tools = [{"type": "function", "name": "a"}, {"type": "web_search"}]
    body = {"tools": tools, "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": tools[1:]}}
    assert edited(RESPONSES.without_tools, body, {"web_search"}) == {"tools": tools[:1], "tool_choice": "none"}
    mark = {"cache_control": {"type": "ephemeral"}}
    body = {"tools": [{"name": "a"}, {"name": "b", **mark}]}
    assert edited(MESSAGES.without_tools, body, {"b"}) == {"tools": [{"name": "a", **mark}]}


def test_only_thinking_before_the_given_item_goes_and_a_budget_waits_for_the_next_turn():
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 2_000}}
    plain = [ASK, {"role": "assistant", "content": [CALL]}, LOOP[2]]
    body = {"messages": [*LOOP, {"role": "assistant", "content": [THOUGHT]}, *LOOP], **thinking}
    assert edited(MESSAGES.without_signed_reasoning, body, 4) == {"messages": [*plain, *LOOP], **thinking}
    assert edited(MESSAGES.without_signed_reasoning, {"messages": LOOP, **thinking}, 3) == {"messages": plain}


def test_items_lose_the_ids_that_tie_them_to_dropped_reasoning():
    reasoning = {"type": "reasoning", "id": "rs_1", "encrypted_content": "x"}
    call, output = {"type": "function_call", "call_id": "c"}, {"type": "function_call_output", "call_id": "c"}
    turn = [reasoning, {"type": "web_search_call", "id": "ws_1"}, {**call, "id": "fc_1"}, output]
    body = edited(RESPONSES.without_signed_reasoning, {"input": [ASK, *turn, *turn]}, 5)
    assert body == {"input": [ASK, call, output, *turn]}


def test_a_gateways_signed_reasoning_goes_and_plain_reasoning_stays():
    said = {"role": "assistant", "content": "Hi.", "reasoning_content": "Hm."}
    signed = {**said, "thinking_blocks": [THOUGHT], "reasoning_details": [{"type": "reasoning.encrypted"}]}
    assert edited(CHAT.without_signed_reasoning, {"messages": [signed, signed]}, 1) == {"messages": [said, signed]}


ENABLED = {"thinking": {"type": "enabled", "budget_tokens": 2_000}}
CLEARING = {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}


@pytest.mark.parametrize(
    ("api", "names", "before", "after"),
    [
        (CHAT, ["reasoning_effort", "temperature"], {"reasoning_effort": "low", "temperature": 1, "n": 2}, {"n": 2}),
        (RESPONSES, ["verbosity"], {"text": {"verbosity": "low", "format": {}}}, {"text": {"format": {}}}),
        (RESPONSES, ["thinking"], {"reasoning": {}, "include": ["reasoning.encrypted_content"]}, {"include": []}),
        (MESSAGES, ["reasoning_effort"], {"output_config": {"effort": "max"}}, {}),
        (MESSAGES, ["adaptive_thinking"], {"thinking": {"type": "adaptive"}, **CLEARING}, {}),
        (MESSAGES, ["adaptive_thinking", "verbosity"], ENABLED, ENABLED),
        (MESSAGES, ["thinking"], ENABLED, {}),
    ],
)
def test_a_setting_is_dropped_where_its_api_keeps_it(api, names, before, after):
    assert edited(api.drop_settings, before, names) == after
