"""A chat reply as a reply of the Responses API."""

import itertools
import time

from checkrein.upstream.translation.allowed import Json
from checkrein.upstream.translation.replies import Block, BlockReply, encode, new_id, parse_arguments
from checkrein.upstream.translation.responses_request import REDACTED, SIGNED, OfferedTool

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "temperature": None,
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}


class ResponsesReply(BlockReply):
    """Writes a reply of the Responses API, whole or as events."""

    def __init__(self, model: str, request: Json, tools: dict[str, OfferedTool]) -> None:
        super().__init__()
        self._tools = tools
        self._numbers = itertools.count()
        self._head = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "error": None,
            "store": False,
        } | {name: default if request.get(name) is None else request[name] for name, default in _ECHOED.items()}

    def final(self) -> Json:
        reason = _INCOMPLETE.get(self.finish_reason)
        response = self._head | {
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "output": [self._item(block) for block in self.blocks],
        }
        if bill := self.bill:
            response["usage"] = bill.as_openai("input_tokens", "output_tokens")
        return response

    def opening(self) -> bytes:
        response = self._head | {"status": "in_progress", "incomplete_details": None, "output": []}
        return self._event("created", response=response) + self._event("in_progress", response=response)

    def block_opening(self, index: int, block: Block) -> bytes:
        item = self._item(block) | {"status": "in_progress"}
        item.pop("encrypted_content", None)
        item |= {name: type(item[name])() for name in ("content", "summary", "arguments", "input") if name in item}
        added, place = self._event("output_item.added", output_index=index, item=item), self._place(index, block)
        if block.kind == "text":
            return added + self._event("content_part.added", **place, part=_text(""))
        if block.kind == "thinking":
            return added + self._event("reasoning_summary_part.added", **place, part=_summary(""))
        return added

    def block_delta(self, index: int, block: Block, text: str) -> bytes:
        place = self._place(index, block)
        if block.kind == "text":
            return self._event("output_text.delta", **place, delta=text, logprobs=[])
        if block.kind == "thinking":
            return self._event("reasoning_summary_text.delta", **place, delta=text)
        # A custom tool's input is a string inside the arguments, known only when they are whole.
        return b"" if self._is_custom(block) else self._event("function_call_arguments.delta", **place, delta=text)

    def block_closing(self, index: int, block: Block) -> bytes:
        item, place, text = self._item(block), self._place(index, block), block.text
        events = b""
        if block.kind == "text":
            events += self._event("output_text.done", **place, text=text, logprobs=[])
            events += self._event("content_part.done", **place, part=_text(text))
        elif block.kind == "thinking":
            events += self._event("reasoning_summary_text.done", **place, text=text)
            events += self._event("reasoning_summary_part.done", **place, part=_summary(text))
        elif self._is_custom(block):
            events += self._event("custom_tool_call_input.delta", **place, delta=item["input"])
            events += self._event("custom_tool_call_input.done", **place, input=item["input"])
        elif block.kind == "call":
            events += self._event("function_call_arguments.done", **place, name=item["name"], arguments=text)
        return events + self._event("output_item.done", output_index=index, item=item)

    def closing(self) -> bytes:
        response = self.final()
        return self._event(response["status"], response=response)

    def _item(self, block: Block) -> Json:
        cut = self.finish_reason in _INCOMPLETE and block is self.blocks[-1]
        item: Json = {"id": self._item_id(block), "status": "incomplete" if cut else "completed"}
        if block.kind == "text":
            return item | {"type": "message", "role": "assistant", "content": [_text(block.text)]}
        if block.kind == "redacted_thinking":
            return item | {"type": "reasoning", "summary": [], "encrypted_content": REDACTED + block.signature}
        if block.kind == "thinking":
            sealed = {"encrypted_content": SIGNED + block.signature} if block.signature else {}
            return item | {"type": "reasoning", "summary": [_summary(block.text)]} | sealed
        tool = self._tools.get(block.name)
        item |= {"call_id": block.call_id, "name": tool.name if tool else block.name}
        if tool and tool.namespace:
            item["namespace"] = tool.namespace
        if not self._is_custom(block):
            return item | {"type": "function_call", "arguments": block.text}
        text = (parse_arguments(block.text) or {}).get("input")
        return item | {"type": "custom_tool_call", "input": text if isinstance(text, str) else block.text}

    def _is_custom(self, block: Block) -> bool:
        return block.name in self._tools and self._tools[block.name].custom

    def _item_id(self, block: Block) -> str:
        return {"text": "msg_", "call": "ctc_" if self._is_custom(block) else "fc_"}.get(block.kind, "rs_") + block.id

    def _place(self, index: int, block: Block) -> Json:
        inner = {"text": {"content_index": 0}, "thinking": {"summary_index": 0}}.get(block.kind, {})
        return {"item_id": self._item_id(block), "output_index": index} | inner

    def _event(self, name: str, /, **fields: object) -> bytes:
        event = {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}
        return b"event: response.%s\ndata: %s\n\n" % (name.encode(), encode(event))


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _summary(text: str) -> Json:
    return {"type": "summary_text", "text": text}
