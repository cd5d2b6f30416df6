import json

import pytest

from checkrein.testing import Trial, assistant, run, step, system, tool, user
from checkrein_policies import tool_calls
from checkrein_policies.tool_calls import ToolCalls
from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import Proxy

WEATHER = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "pattern": r"^\p{Lu}"},
        "days": {"type": "array", "items": {"$ref": "#/$defs/day"}},
        "unit": {"enum": ["C", "F"], "nullable": True},
    },
    "patternProperties": {"^x-": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"day": {"type": "integer", "minimum": 1}},
}
GOOD = ("weather", {"city": "Oslo"})
ENDLESS, BAIT = "^(a|aa)+$", "a" * 80 + "!"


def ask(call, schema=WEATHER, more_tools=(), **settings):
    tools = [tool("weather", schema), *more_tools]
    return run(ToolCalls(**settings), [user("Go.")], tools=tools, replies=[assistant("", call), assistant("", GOOD)])


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        (("forecast", {}), "no such tool. The tools are: weather"),
        (("weather", '{"city": "Os'), "not valid JSON: Unterminated string"),
        (("weather", '{"city": NaN}'), "not valid JSON"),
        (("weather", "[]"), "is not of type 'object'"),
        (("weather", ""), "'city' is a required property"),
        (("weather", {"city": 7}), "city: 7 is not of type 'string'"),
        (("weather", {"city": "oslo"}), "city: 'oslo' does not match"),
        (("weather", {"city": "Oslo", "town": 1}), "'town' was unexpected"),
        (("weather", {"city": "Oslo", "x-tag": 1}), "1 is not of type 'string'"),
        (("weather", {"city": "Oslo", "days": [1, 0]}), "days[1]: 0 is less than the minimum of 1"),
        (("weather", {"city": "Oslo", "unit": "K"}), "unit: 'K' is not one of ['C', 'F']"),
    ],
)
def test_the_model_is_told_the_exact_fault_and_the_agent_gets_the_mended_call(call, fault):
    result = ask(call)

    assert fault in result.requests[1][-1]["content"]
    assert [(made.name, made.input) for made in result.reply.calls] == [GOOD]


@pytest.mark.parametrize(
    ("arguments", "schema"),
    [({"city": "Århus", "days": [1], "unit": None, "x-tag": "a"}, WEATHER), ("", {"type": "object"})],
)
def test_a_sound_call_costs_no_extra_one(arguments, schema):
    assert len(ask(("weather", arguments), schema).requests) == 1


@pytest.mark.parametrize("rule", [{"items": [{"type": "string"}]}, {"items": {"minimum": 1, "exclusiveMinimum": True}}])
def test_a_schema_of_an_older_draft_is_used_though_it_doesnt_say_so(rule):
    assert len(ask(("weather", {"a": [1]}), {"properties": {"a": rule}}).requests) == 2


def test_an_unlisted_name_passes_where_the_provider_has_tools_of_its_own():
    assert len(ask(("search", {}), more_tools=[{"type": "web_search"}]).requests) == 1


def test_an_action_in_text_is_not_checked():
    messages = [system("You can solve any task using code blobs."), user("Go.")]

    assert len(run(ToolCalls(), messages, tools=[tool("weather")], replies=["<code>\nx(\n</code>"]).requests) == 1


@pytest.mark.parametrize("retries", [0, 2])
def test_a_model_that_never_corrects_itself_costs_exactly_the_retries(retries):
    result = run(ToolCalls(retries=retries), [user("Go.")], tools=[tool("a")], replies=[assistant("", ("b", {}))])

    assert (len(result.requests), result.reply.calls[0].name) == (1 + retries, "b")


def forks(depth):
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(depth)}
    return {"$ref": "#/$defs/d0", "$defs": {**levels, f"d{depth}": {}}}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "thing"},
        {"$ref": "#/nowhere"},
        {"$ref": "#"},
        {"properties": {"a": {"pattern": "("}}},
        {"properties": {"a": {"pattern": ENDLESS}}},
        {"properties": {"a": {"pattern": "((a{500}){500}){500}"}}},
        {"properties": {"a": {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": ENDLESS}}},
        {"patternProperties": {ENDLESS: {}}},
        {"additionalProperties": False, "patternProperties": {ENDLESS: {}}},
        {"unevaluatedProperties": False, "patternProperties": {ENDLESS: {}}},
        forks(60),
    ],
)
def test_a_schema_that_is_broken_or_would_never_finish_lets_the_call_pass(schema, monkeypatch):
    monkeypatch.setattr(tool_calls, "_SECONDS", 0.1)

    assert len(ask(("weather", {"a": BAIT, BAIT: 1}), schema).requests) == 1


def test_results_go_back_into_the_order_of_their_calls_on_every_turn():
    call = assistant("", *(("weather", {"city": city}) for city in "ABC"))
    for made, name in zip(call["tool_calls"], ["z", "a", "m"], strict=True):
        made["id"] = name
    messages = [user("Go."), call, *({"role": "tool", "tool_call_id": name, "content": name} for name in "amz")]
    trial = Trial(ToolCalls())

    first, later = trial.send(messages), trial.send([*messages, *step(*GOOD, "Sunny.")])

    assert [message["content"] for message in first.forwarded[2:]] == ["z", "a", "m"]
    assert later.forwarded[:5] == first.forwarded


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    policies = [{"use": "tool_calls"}]
    with ScriptedModel() as model, Proxy(tmp_path_factory.mktemp("proxy"), model.url, policies=policies) as proxy:
        yield model, proxy


def post(served, script, api="chat", schema=WEATHER, **fields):
    model, proxy = served
    model.script = script
    model.requests.clear()
    path, body = {
        "chat": ("chat/completions", {"messages": [user("Go.")], "tools": [tool("weather", schema)]}),
        "responses": (
            "responses",
            {"input": "Go.", "tools": [{"type": "function", "name": "weather", "parameters": schema}]},
        ),
        "messages": (
            "messages",
            {"messages": [user("Go.")], "max_tokens": 99, "tools": [{"name": "weather", "input_schema": schema}]},
        ),
    }[api]
    reply = proxy.http.post(f"{proxy.base_url()}/{path}", json={"model": "gpt-4o", **body, **fields})
    assert reply.status_code == 200, reply.text
    return reply


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_bad_call_never_reaches_the_agent_on_any_api(served, api, stream):
    script = [Turn(calls=[("weather", {"town": "Rejected"})], chunks=1), Turn(calls=[GOOD], chunks=1)]

    reply = post(served, script, api, stream=stream)

    assert "Oslo" in reply.text and "Rejected" not in reply.text
    assert "'city' is a required property" in served[0].calls[1].text


def test_a_remote_reference_is_never_fetched_and_the_passed_call_is_counted(served):
    with ScriptedModel() as elsewhere:
        reply = post(served, Turn(calls=[GOOD]), schema={"$ref": f"{elsewhere.url}/models"})

    assert (elsewhere.requests, len(served[0].calls)) == ([], 1)
    assert "Oslo" in reply.text
    assert served[1].metric("policy_actions_total", action="schema_unusable") == 1


def test_a_file_is_never_read_as_a_schema(tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps({"required": ["more"]}))

    assert len(ask(GOOD, {"$ref": (tmp_path / "schema.json").as_uri()}).requests) == 1


def test_a_reply_cut_by_the_clients_own_limit_is_not_asked_for_again(served):
    reply = post(served, Turn(calls=[GOOD], output=100), max_tokens=50)

    assert (reply.json()["choices"][0]["finish_reason"], len(served[0].calls)) == ("length", 1)
