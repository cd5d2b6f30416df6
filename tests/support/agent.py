"""A tool-calling agent on the official clients, the same on each API, streamed or not."""

import json
import ssl
from dataclasses import dataclass

import anthropic
import httpx
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

APIS = ("chat", "responses", "messages", "gemini")
WAYS = [(api, stream) for api in APIS for stream in (False, True)]


class GeminiError(Exception):
    """An error of Google's client, with the attributes that the other two clients' errors have."""

    def __init__(self, error):
        super().__init__(str(error))
        self.status_code, self.body, self.response, self.message = (
            error.code,
            error.details,
            error.response,
            error.message,
        )


ERRORS = (openai.APIStatusError, anthropic.APIStatusError, GeminiError)

# Loading the system's certificates would take most of a test's time, and loopback needs none.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def gemini_client(base_url, key="test", headers=None, hooks=None, version=None, **options):
    from google import genai  # It takes a second, which most runs of a single test file need not pay.

    http_options = {
        "base_url": base_url.removesuffix("/v1"),
        "api_version": version,
        "headers": headers,
        "timeout": 60_000,
        "httpx_client": httpx.Client(verify=_NO_CERTIFICATES, trust_env=False, event_hooks=hooks),
        "client_args": {"verify": _NO_CERTIFICATES},
        "async_client_args": {"verify": _NO_CERTIFICATES, "ssl": _NO_CERTIFICATES},
    }
    return genai.Client(api_key=key, http_options=http_options, **{"vertexai": False, **options})


@dataclass
class Said:
    text: str
    calls: list  # of (id, name, arguments)
    headers: dict
    id: str


class Agent:
    """`tools` maps a name to its schema. `options` go into every request."""

    def __init__(
        self, base_url, api="chat", stream=False, *, system="", tools=None, key="test", headers=None, **options
    ):
        self.api, self.stream, self.system = api, stream, system
        self.tools = {"search": {"type": "object"}} if tools is None else tools
        self.options = {"model": "gpt-4o", **({"max_tokens": 4_000} if api == "messages" else {}), **options}
        self.history = [{"role": "system", "content": system}] if system and api == "chat" else []
        self._headers = {}
        library = anthropic if api == "messages" else openai
        hooks = {"response": [lambda response: setattr(self, "_headers", response.headers)]}
        if api == "gemini":
            self.client = gemini_client(base_url, key, headers, hooks)
            return
        self.client = (anthropic.Anthropic if api == "messages" else openai.OpenAI)(
            base_url=base_url.removesuffix("/v1") if api == "messages" else base_url,
            api_key=key,
            max_retries=0,
            timeout=60,
            default_headers=headers,
            http_client=library.DefaultHttpxClient(verify=_NO_CERTIFICATES, trust_env=False, event_hooks=hooks),
        )

    def hear(self, text):
        said = {"parts": [{"text": text}]} if self.api == "gemini" else {"content": text}
        self.history.append({"role": "user", **said})
        return self

    def answer(self, said, *results):
        """Adds the results of a reply's calls."""
        pairs = [(call[0], result) for call, result in zip(said.calls, results, strict=True)]
        if self.api == "chat":
            self.history += [{"role": "tool", "tool_call_id": call, "content": text} for call, text in pairs]
        elif self.api == "responses":
            self.history += [{"type": "function_call_output", "call_id": call, "output": text} for call, text in pairs]
        elif self.api == "gemini":
            named = [
                {"name": call[1], "response": {"output": text}} for call, text in zip(said.calls, results, strict=True)
            ]
            self.history.append({"role": "user", "parts": [{"function_response": result} for result in named]})
        else:
            blocks = [{"type": "tool_result", "tool_use_id": call, "content": text} for call, text in pairs]
            self.history.append({"role": "user", "content": blocks})

    def call(self, **options):
        """Sends the history, and adds the reply to it."""
        return getattr(self, f"_{self.api}")({**self.options, **options})

    def run(self, result=lambda step: f"Result {step}.", most=200):
        """Goes on until a reply calls no tool, or a finishing one."""
        for step in range(most):
            said = self.call()
            if not said.calls or said.calls[0][1] == "final_answer":
                return said
            self.answer(said, *(result(step) for _ in said.calls))
        raise AssertionError("the run did not end")

    def _chat(self, options):
        tools = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in self.tools.items()]
        options = {"messages": self.history, **({"tools": tools} if tools else {}), **options}
        if self.stream:
            state = ChatCompletionStreamState()
            for chunk in self.client.chat.completions.create(stream=True, **options):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = self.client.chat.completions.create(**options)
        message = reply.choices[0].message
        calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or ()]
        made = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls]
        self.history.append({"role": "assistant", "content": message.content, **({"tool_calls": made} if made else {})})
        return Said(message.content or "", calls, self._headers, reply.id)

    def _responses(self, options):
        tools = [{"type": "function", "name": name, "parameters": schema} for name, schema in self.tools.items()]
        options = {
            "input": self.history,
            "tools": tools,
            **({"instructions": self.system} if self.system else {}),
            **options,
        }
        if self.stream:
            with self.client.responses.stream(**options) as stream:
                reply = stream.get_final_response()
        else:
            reply = self.client.responses.create(**options)
        calls = [(item.call_id, item.name, item.arguments) for item in reply.output if item.type == "function_call"]
        self.history += [{"role": "assistant", "content": reply.output_text}] if reply.output_text else []
        self.history += [{"type": "function_call", "call_id": i, "name": n, "arguments": a} for i, n, a in calls]
        return Said(reply.output_text, calls, self._headers, reply.id)

    def _messages(self, options):
        tools = [{"name": name, "input_schema": schema} for name, schema in self.tools.items()]
        options = {
            "messages": self.history,
            "tools": tools,
            **({"system": self.system} if self.system else {}),
            **options,
        }
        if self.stream:
            with self.client.messages.stream(**options) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.client.messages.create(**options)
        kept = {"type", "text", "id", "name", "input", "thinking", "signature"}
        self.history.append(
            {"role": "assistant", "content": [block.model_dump(include=kept) for block in reply.content]}
        )
        calls = [(block.id, block.name, json.dumps(block.input)) for block in reply.content if block.type == "tool_use"]
        return Said(
            "".join(block.text for block in reply.content if block.type == "text"), calls, self._headers, reply.id
        )

    def _gemini(self, options):
        from google.genai import errors

        declared = [{"name": name, "parameters_json_schema": schema} for name, schema in self.tools.items()]
        model = options.pop("model")
        config = {
            "system_instruction": self.system or None,
            "tools": [{"function_declarations": declared}] if declared else None,
            "max_output_tokens": options.pop("max_tokens", None),
            "automatic_function_calling": {"disable": True},
            **options,
        }
        ask = {"model": model, "contents": self.history, "config": config}
        try:
            models = self.client.models
            chunks = list(models.generate_content_stream(**ask)) if self.stream else [models.generate_content(**ask)]
        except errors.APIError as error:
            raise GeminiError(error) from error
        assert chunks[-1].candidates[0].finish_reason
        parts = [part for chunk in chunks for part in chunk.parts or () if part.text != "" or part.thought_signature]
        self.history.append({"role": "model", "parts": [part.model_dump(exclude_none=True) for part in parts]})
        made = [part.function_call for part in parts if part.function_call]
        text = "".join(part.text for part in parts if part.text and not part.thought)
        calls = [(call.id, call.name, json.dumps(call.args)) for call in made]
        return Said(text, calls, self._headers, chunks[-1].response_id)
