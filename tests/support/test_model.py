"""The scripted model is the other tests' yardstick, so the official clients check it."""

import json
import threading
import time

import anthropic
import openai
import pytest

from tests.support.agent import gemini_client
from tests.support.model import ScriptedModel, Turn

ASK = [{"role": "user", "content": "Hi."}]
FULL = Turn("Let me look.", [("look", {"at": "sky"})], input=100, cached=40, output=20, thinking="Hm.")


def chat(model, stream, limit):
    completions = openai.OpenAI(base_url=model.url, api_key="test").chat.completions
    ask = {"model": "m", "messages": ASK, "max_completion_tokens": limit}
    if stream:
        with completions.stream(**ask, stream_options={"include_usage": True}) as events:
            try:
                reply = events.get_final_completion()
            except openai.LengthFinishReasonError:
                reply = events.current_completion_snapshot
    else:
        reply = completions.create(**ask)
    choice = reply.choices[0]
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or []]
    usage = reply.usage.prompt_tokens, reply.usage.completion_tokens
    return choice.message.content, calls, usage, choice.finish_reason == "length"


def responses(model, stream, limit):
    client = openai.OpenAI(base_url=model.url, api_key="test").responses
    ask = {"model": "m", "input": ASK, "max_output_tokens": limit}
    if stream:
        with client.stream(**ask) as events:
            reply = list(events)[-1].response
    else:
        reply = client.create(**ask)
    assert client.retrieve(reply.id).output_text == reply.output_text
    calls = [(item.name, json.loads(item.arguments)) for item in reply.output if item.type == "function_call"]
    return reply.output_text, calls, (reply.usage.input_tokens, reply.usage.output_tokens), reply.status == "incomplete"


def messages(model, stream, limit):
    client = anthropic.Anthropic(base_url=model.url.removesuffix("/v1"), api_key="test").messages
    ask = {"model": "m", "messages": ASK, "max_tokens": limit}
    if stream:
        with client.stream(**ask) as events:
            reply = events.get_final_message()
    else:
        reply = client.create(**ask)
    text = "".join(block.text for block in reply.content if block.type == "text")
    calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
    usage = reply.usage.input_tokens + reply.usage.cache_read_input_tokens, reply.usage.output_tokens
    return text, calls, usage, reply.stop_reason == "max_tokens"


def gemini(model, stream, limit):
    client = gemini_client(model.url)
    ask = {"model": "m", "contents": "Hi.", "config": {"max_output_tokens": limit}}
    chunks = list(client.models.generate_content_stream(**ask)) if stream else [client.models.generate_content(**ask)]
    text = "".join(part.text or "" for chunk in chunks for part in chunk.parts if not part.thought)
    calls = [(call.name, call.args) for chunk in chunks for call in chunk.function_calls or ()]
    usage, is_cut = chunks[-1].usage_metadata, chunks[-1].candidates[0].finish_reason == "MAX_TOKENS"
    return text, calls, (usage.prompt_token_count, usage.candidates_token_count), is_cut


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ask", [chat, responses, messages, gemini])
def test_official_clients_read_a_whole_turn_and_one_cut_at_the_limit(ask, stream):
    with ScriptedModel([FULL, Turn("abcdefgh", input=7, output=100)]) as model:
        assert ask(model, stream, 50) == ("Let me look.", [("look", {"at": "sky"})], (100, 20), False)
        assert ask(model, stream, 50) == ("abcd", [], (7, 50), True)
        assert model.billed == [(100, 20), (7, 50)]
        assert [(call.api, call.text) for call in model.calls] == [(ask.__name__, "Hi.")] * 2
        assert model.hangups == 0


def test_a_client_that_leaves_at_the_gate_is_a_hangup():
    with ScriptedModel(Turn("abc", gate=threading.Event())) as model:
        client = openai.OpenAI(base_url=model.url, api_key="test")
        with client.chat.completions.create(model="m", messages=ASK, stream=True) as stream:
            assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "a"]
        while not model.hangups:
            time.sleep(0.01)
        assert (model.hangups, model.billed) == (1, [])


def test_a_fault_in_the_script_is_raised():
    with pytest.raises(ZeroDivisionError), ScriptedModel(lambda request: 1 / 0) as model:
        client = openai.OpenAI(base_url=model.url, api_key="test", max_retries=0)
        with pytest.raises(openai.InternalServerError):
            client.chat.completions.create(model="m", messages=ASK)
