"""Judges a reply as the providers' own clients and OpenAI's API description do."""

import functools
import gzip
import json
import re
from dataclasses import dataclass

import anthropic
import httpx2
import openai
import yaml
from jsonschema import Draft202012Validator

from tests.support.agent import GeminiError, gemini_client
from tests.support.data import data_file
from tests.wire.traffic import parsed

ERRORS = (openai.APIError, anthropic.APIError, GeminiError)
_NEXT_SCHEMA = re.compile(r"\n {0,4}\w")


@dataclass
class Heard:
    text: str
    calls: list
    thinking: str
    input: int | None


class Recording(httpx2.HTTPTransport):
    """Keeps the body that a client was given."""

    def handle_request(self, request):
        response = super().handle_request(request)
        self.body = response.read()
        return response


class Official:
    def __init__(self, api, url):
        self.api, self.wire = api, Recording(verify=False)
        if api == "gemini":
            self.client = gemini_client(url)
            return
        kind, url = (anthropic.Anthropic, url.removesuffix("/v1")) if api == "messages" else (openai.OpenAI, url)
        http = httpx2.Client(transport=self.wire, trust_env=False)
        self.client = kind(base_url=url, api_key="test", max_retries=0, http_client=http)

    def ask(self, body, stream):
        return getattr(self, f"_{self.api}")(body, stream)

    def _chat(self, body, stream):
        if stream:
            with self.client.chat.completions.stream(**body, stream_options={"include_usage": True}) as events:
                list(events)
                reply = events.get_final_completion()
        else:
            reply = self.client.chat.completions.create(**body)
        message = reply.choices[0].message
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
        assert (message.role, reply.choices[0].finish_reason) == ("assistant", "tool_calls" if calls else "stop")
        return Heard(message.content or "", calls, getattr(message, "reasoning_content", ""), reply.usage.prompt_tokens)

    def _responses(self, body, stream):
        if stream:
            with self.client.responses.stream(**body) as events:
                seen, reply = list(events), events.get_final_response()
            assert [event.sequence_number for event in seen] == list(range(len(seen)))
            assert "".join(e.delta for e in seen if e.type == "response.output_text.delta") == reply.output_text
            for kind in ("output_item.added", "output_item.done"):
                assert [e.item.id for e in seen if e.type == f"response.{kind}"] == [item.id for item in reply.output]
            messages = [item.id for item in reply.output if item.type == "message"]
            for kind in ("content_part.added", "output_text.done", "content_part.done"):
                assert [e.item_id for e in seen if e.type == f"response.{kind}"] == messages
        else:
            reply = self.client.responses.create(**body)
        assert reply.status == "completed"
        calls = [(item.name, json.loads(item.arguments)) for item in reply.output if item.type == "function_call"]
        thinking = "".join(item.summary[0].text for item in reply.output if item.type == "reasoning")
        return Heard(reply.output_text, calls, thinking, reply.usage.input_tokens)

    def _messages(self, body, stream):
        if stream:
            with self.client.messages.stream(**body) as events:
                seen, reply = list(events), events.get_final_message()
            for kind in ("content_block_start", "content_block_stop"):
                assert [event.index for event in seen if event.type == kind] == list(range(len(reply.content)))
            assert seen[-1].type == "message_stop"
        else:
            reply = self.client.messages.create(**body)
            anthropic.types.Message.model_validate_json(self.wire.body)
        calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        assert "thinking" not in [block.type for block in reply.content[1:]], "its signature binds what comes before"
        text = "".join(block.text for block in reply.content if block.type == "text")
        thinking = "".join(block.thinking for block in reply.content if block.type == "thinking")
        return Heard(text, calls, thinking, reply.usage.input_tokens)

    def _gemini(self, body, stream):
        from google.genai import errors

        config = {name: body[name] for name in ("tools", "toolConfig") if name in body}
        ask, models = {"model": body["model"], "contents": body["contents"], "config": config}, self.client.models
        try:
            chunks = list(models.generate_content_stream(**ask)) if stream else [models.generate_content(**ask)]
        except errors.APIError as error:
            raise GeminiError(error) from error
        assert [chunk.candidates[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["STOP"]
        assert len({chunk.response_id for chunk in chunks}) == 1
        parts = [part for chunk in chunks for part in chunk.parts]
        calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
        assert not calls or next(part for part in parts if part.function_call).thought_signature
        text = "".join(part.text or "" for part in parts if not part.thought)
        thinking = "".join(part.text for part in parts if part.thought)
        return Heard(text, calls, thinking, chunks[-1].usage_metadata.prompt_token_count)

    def validate(self):
        """Checks the last reply against OpenAI's description. Anthropic's and Google's APIs are not in it."""
        if self.api in ("messages", "gemini"):
            return
        body = self.wire.body
        for value in [json.loads(body)] if body.startswith(b"{") else parsed(body):
            if str(value.get("type")).startswith(("response.", "error")):
                name = _event_schemas()[value["type"]]
            else:
                name = _OBJECTS[value.get("object")]
            _validator(name).validate(value)


_OBJECTS = {
    "chat.completion": "CreateChatCompletionResponse",
    "chat.completion.chunk": "CreateChatCompletionStreamResponse",
    "response": "Response",
    None: "ErrorResponse",
}


def _with_nulls(schema):
    """The description still says `nullable` in places, which JSON Schema doesn't know."""
    if isinstance(schema, list):
        return list(map(_with_nulls, schema))
    if not isinstance(schema, dict):
        return schema
    plain = {key: _with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [plain, {"type": "null"}]} if schema.get("nullable") is True else plain


@functools.cache
def _schemas():
    text = gzip.decompress(data_file("openai-openapi.yaml.gz").read_bytes()).decode()
    return text[text.index("\ncomponents:\n") :]


@functools.cache
def _schema(name):
    """Parsing the whole description takes seconds, so each schema is cut out when it is needed."""
    start = _schemas().index(f"\n    {name}:\n")
    end = _NEXT_SCHEMA.search(_schemas(), start + 1).start()
    return _with_nulls(yaml.load(_schemas()[start:end], Loader=yaml.CSafeLoader)[name])


@functools.cache
def _event_schemas():
    names = [choice["$ref"].rpartition("/")[2] for choice in _schema("ResponseStreamEvent")["anyOf"]]
    return {_schema(name)["properties"]["type"]["enum"][0]: name for name in names}


class _OnDemand(dict):
    def __missing__(self, name):
        return _schema(name)


@functools.cache
def _validator(name):
    return Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": {"schemas": _OnDemand()}})
