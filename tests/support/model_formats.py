"""How the scripted model words one answer in each API, whole and as a stream.

Written from the providers' documentation and independent of the proxy's own wire code, so that each checks the other.
"""

import json
import time
import uuid
from dataclasses import dataclass, field


def new_id(prefix):
    return prefix + uuid.uuid4().hex[:24]


@dataclass
class Answer:
    """What the model says, after the request's output limit was applied."""

    model: str
    text: str
    thinking: str
    calls: list  # of (name, arguments as text)
    input: int  # cached tokens included
    cached: int
    output: int
    cut: bool
    usage: bool
    chunks: int
    created: int = field(default_factory=lambda: int(time.time()))

    def pieces(self, text):
        size = -(-len(text) // max(1, self.chunks)) or 1
        return [text[start : start + size] for start in range(0, len(text), size)]


@dataclass
class Event:
    data: dict | str
    is_text: bool = False
    is_bill: bool = False
    end: str = "\n\n"

    def encode(self):
        if isinstance(self.data, str):
            return f"data: {self.data}\n\n".encode()
        name = f"event: {self.data['type']}\n" if "type" in self.data else ""
        return f"{name}data: {json.dumps(self.data)}{self.end}".encode()


def as_array(listed):
    """Gemini's other framing of a stream: one JSON array, here with a chunk for each element."""
    chunks = [("\n,\r\n" if place else "[") + json.dumps(data, indent=2) for place, data in enumerate(listed)]
    return [chunk.encode() for chunk in (*chunks[:-1], chunks[-1] + "\n]")]


def declared_tools(request):
    """A request's tools by name, in any API, those in namespaces and in `additional_tools` items included."""
    items = request.get("input") if isinstance(request.get("input"), list) else []
    holders = [request, *(item for item in items if isinstance(item, dict))]
    tools = {}
    for tool in (tool for holder in holders for tool in holder.get("tools") or []):
        if tool.get("type") == "namespace":
            tools |= {inner["name"]: {**inner, "namespace": tool["name"]} for inner in tool["tools"]}
        elif "functionDeclarations" in tool:
            tools |= {inner["name"]: inner for inner in tool["functionDeclarations"]}
        else:
            tools[tool.get("function", tool).get("name")] = tool
    return tools


def openai_error(status):
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return {"error": {"message": "The scripted model refused.", "type": kind, "param": None, "code": "scripted"}}


class Chat:
    error = staticmethod(openai_error)

    def __init__(self, answer, request):
        self.answer = answer
        self.streams_usage = (request.get("stream_options") or {}).get("include_usage", False)
        self.head = {"id": new_id("chatcmpl-"), "created": answer.created, "model": answer.model}
        self.finish = "length" if answer.cut else "tool_calls" if answer.calls else "stop"
        self.calls = [
            {"id": new_id("call_"), "type": "function", "function": {"name": name, "arguments": arguments}}
            for name, arguments in answer.calls
        ]
        self.usage = {
            "prompt_tokens": answer.input,
            "completion_tokens": answer.output,
            "total_tokens": answer.input + answer.output,
            "prompt_tokens_details": {"cached_tokens": answer.cached},
        }

    def whole(self):
        answer = self.answer
        message = {"role": "assistant", "content": answer.text or (None if self.calls else ""), "refusal": None}
        if answer.thinking:
            message["reasoning_content"] = answer.thinking
        if self.calls:
            message["tool_calls"] = self.calls
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self.finish}
        usage = {"usage": self.usage} if answer.usage else {}
        return {**self.head, "object": "chat.completion", "choices": [choice], **usage}

    def events(self):
        answer = self.answer
        head = {**self.head, "object": "chat.completion.chunk"}

        def chunk(delta, finish=None):
            return {**head, "choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]}

        yield Event(chunk({"role": "assistant", "content": ""}))
        for piece in answer.pieces(answer.thinking):
            yield Event(chunk({"reasoning_content": piece}))
        for piece in answer.pieces(answer.text):
            yield Event(chunk({"content": piece}), is_text=True)
        for index, call in enumerate(self.calls):
            function = call["function"]
            yield Event(chunk({"tool_calls": [{"index": index, **call, "function": {**function, "arguments": ""}}]}))
            for piece in answer.pieces(function["arguments"]):
                yield Event(chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}))
        yield Event(chunk({}, self.finish))
        if answer.usage and self.streams_usage:
            yield Event({**head, "choices": [], "usage": self.usage}, is_bill=True)
        yield Event("[DONE]")


class Responses:
    error = staticmethod(openai_error)

    def __init__(self, answer, request):
        self.answer = answer
        self.status = "incomplete" if answer.cut else "completed"
        items = []
        if answer.thinking:
            summary = [{"type": "summary_text", "text": answer.thinking}]
            items.append({"id": new_id("rs_"), "type": "reasoning", "summary": summary})
            items[-1]["encrypted_content"] = new_id("sealed")
        if answer.text or not answer.calls:
            content = [{"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}]
            items.append({"id": new_id("msg_"), "type": "message", "role": "assistant", "content": content})
            items[-1]["status"] = "completed"
        tools = declared_tools(request)
        for name, arguments in answer.calls:
            tool = tools.get(name, {})
            call = {"call_id": new_id("call_"), "name": name, "status": "completed"}
            if "namespace" in tool:
                call["namespace"] = tool["namespace"]
            if tool.get("type") == "custom":
                items.append({"id": new_id("ctc_"), "type": "custom_tool_call", **call, "input": arguments})
            else:
                items.append({"id": new_id("fc_"), "type": "function_call", **call, "arguments": arguments})
        items[-1]["status"] = self.status
        usage = {
            "input_tokens": answer.input,
            "input_tokens_details": {"cached_tokens": answer.cached, "cache_write_tokens": 0},
            "output_tokens": answer.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": answer.input + answer.output,
        }
        self.response = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": answer.created,
            "status": self.status,
            "model": answer.model,
            "output": items,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if answer.cut else None,
            "instructions": None,
            "metadata": {},
            "parallel_tool_calls": True,
            "previous_response_id": request.get("previous_response_id"),
            "temperature": 1.0,
            "top_p": 1.0,
            "tool_choice": "auto",
            "tools": [],
            **({"usage": usage} if answer.usage else {}),
        }

    def whole(self):
        return self.response

    def events(self):
        for number, (kind, fields) in enumerate(self._steps()):
            data = {"type": f"response.{kind}", "sequence_number": number, **fields}
            yield Event(data, is_text=kind == "output_text.delta", is_bill=kind == self.status and self.answer.usage)

    def _steps(self):
        opened = {**self.response, "status": "in_progress", "output": [], "incomplete_details": None}
        opened.pop("usage", None)
        yield "created", {"response": opened}
        yield "in_progress", {"response": opened}
        for index, item in enumerate(self.response["output"]):
            filled = next(key for key in ("summary", "content", "arguments", "input") if key in item)
            empty = {**item, filled: type(item[filled])(), "status": "in_progress"}
            yield "output_item.added", {"output_index": index, "item": empty}
            yield from self._filling(item, {"item_id": item["id"], "output_index": index})
            yield "output_item.done", {"output_index": index, "item": item}
        yield self.status, {"response": self.response}

    def _filling(self, item, place):
        if item["type"] == "function_call":
            for piece in self.answer.pieces(item["arguments"]):
                yield "function_call_arguments.delta", {**place, "delta": piece}
            yield "function_call_arguments.done", {**place, "name": item["name"], "arguments": item["arguments"]}
            return
        if item["type"] == "custom_tool_call":
            for piece in self.answer.pieces(item["input"]):
                yield "custom_tool_call_input.delta", {**place, "delta": piece}
            yield "custom_tool_call_input.done", {**place, "input": item["input"]}
            return
        if item["type"] == "reasoning":
            part, part_kind, text_kind = item["summary"][0], "reasoning_summary_part", "reasoning_summary_text"
            place, extra = {**place, "summary_index": 0}, {}
        else:
            part, part_kind, text_kind = item["content"][0], "content_part", "output_text"
            place, extra = {**place, "content_index": 0}, {"logprobs": []}
        yield f"{part_kind}.added", {**place, "part": {**part, "text": ""}}
        for piece in self.answer.pieces(part["text"]):
            yield f"{text_kind}.delta", {**place, "delta": piece, **extra}
        yield f"{text_kind}.done", {**place, "text": part["text"], **extra}
        yield f"{part_kind}.done", {**place, "part": part}


class Messages:
    @staticmethod
    def error(status):
        kinds = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}
        kind = kinds.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": "The scripted model refused."}}

    def __init__(self, answer, request):
        self.answer = answer
        self.head = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": answer.model}
        reason = "max_tokens" if answer.cut else "tool_use" if answer.calls else "end_turn"
        self.end = {"stop_reason": reason, "stop_sequence": None}
        self.usage = {
            "input_tokens": answer.input - answer.cached,
            "cache_read_input_tokens": answer.cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": answer.output,
        }
        self.blocks = []  # each with the text that a stream sends for it
        if answer.thinking:
            block = {"type": "thinking", "thinking": answer.thinking, "signature": new_id("signed")}
            self.blocks.append((block, answer.thinking))
        if answer.text or not answer.calls:
            self.blocks.append(({"type": "text", "text": answer.text}, answer.text))
        for name, arguments in answer.calls:
            block = {
                "type": "tool_use",
                "id": new_id("toolu_"),
                "name": name,
                "input": self.arguments_object(arguments),
            }
            self.blocks.append((block, arguments))

    @staticmethod
    def arguments_object(arguments):
        try:
            return json.loads(arguments)
        except ValueError:
            return {}  # Unstreamed, this API has no way to carry broken JSON.

    def whole(self):
        usage = {"usage": self.usage} if self.answer.usage else {}
        return {**self.head, "content": [block for block, _ in self.blocks], **self.end, **usage}

    def events(self):
        reports = self.answer.usage
        usage = {"usage": {**self.usage, "output_tokens": 1}} if reports else {}
        message = {**self.head, "content": [], "stop_reason": None, "stop_sequence": None, **usage}
        yield Event({"type": "message_start", "message": message})
        for index, (block, text) in enumerate(self.blocks):
            empty, kind, key = {
                "thinking": ({"thinking": "", "signature": ""}, "thinking_delta", "thinking"),
                "text": ({"text": ""}, "text_delta", "text"),
                "tool_use": ({"input": {}}, "input_json_delta", "partial_json"),
            }[block["type"]]
            yield Event({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
            deltas = [{"type": kind, key: piece} for piece in self.answer.pieces(text)]
            if "signature" in block:
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            for delta in deltas:
                yield Event({"type": "content_block_delta", "index": index, "delta": delta}, is_text=key == "text")
            yield Event({"type": "content_block_stop", "index": index})
        usage = {"usage": {"output_tokens": self.answer.output}} if reports else {}
        yield Event({"type": "message_delta", "delta": self.end, **usage}, is_bill=reports)
        yield Event({"type": "message_stop"})


class Gemini:
    """Its calls have no ids, as most of the real ones have none."""

    @staticmethod
    def error(status):
        names = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
        return {
            "error": {"code": status, "message": "The scripted model refused.", "status": names.get(status, "INTERNAL")}
        }

    def __init__(self, answer, request):
        self.answer = answer
        self.head = {"modelVersion": answer.model, "responseId": new_id("")}
        self.finish = {"finishReason": "MAX_TOKENS" if answer.cut else "STOP"}
        self.calls = [
            {"functionCall": {"name": name, "args": Messages.arguments_object(arguments)}}
            for name, arguments in answer.calls
        ]
        if self.calls:
            self.calls[0]["thoughtSignature"] = new_id("")
        counts = {
            "promptTokenCount": answer.input,
            "cachedContentTokenCount": answer.cached,
            "candidatesTokenCount": answer.output,
            "totalTokenCount": answer.input + answer.output,
        }
        self.usage = {name: count for name, count in counts.items() if count}

    def _reply(self, parts, usage, **candidate):
        candidates = [{"content": {"parts": parts, "role": "model"}, **candidate, "index": 0}]
        return {"candidates": candidates, **({"usageMetadata": usage} if self.answer.usage else {}), **self.head}

    def whole(self):
        answer = self.answer
        parts = [{"text": answer.thinking, "thought": True}] if answer.thinking else []
        parts += [{"text": answer.text}] if answer.text or not self.calls else []
        return self._reply([*parts, *self.calls], self.usage, **self.finish)

    def events(self):
        answer, end = self.answer, "\r\n\r\n"
        so_far = {"promptTokenCount": answer.input, "totalTokenCount": answer.input}
        for piece in answer.pieces(answer.thinking):
            yield Event(self._reply([{"text": piece, "thought": True}], so_far), end=end)
        for piece in answer.pieces(answer.text):
            yield Event(self._reply([{"text": piece}], so_far), is_text=True, end=end)
        if self.calls:
            yield Event(self._reply(self.calls, so_far), end=end)
        yield Event(self._reply([{"text": ""}], self.usage, **self.finish), is_bill=answer.usage, end=end)


FORMATS = {"chat": Chat, "responses": Responses, "messages": Messages, "gemini": Gemini}
