"""LiteLLM's chat completions and embeddings as OpenAI writes them, without LiteLLM's own additions."""

import base64
import struct
import time

from checkrein.upstream.translation.allowed import Json
from checkrein.upstream.translation.replies import Bill, encode, new_id

# A client must be able to send a signed thought back, so those two of LiteLLM's fields stay.
_MESSAGE_FIELDS = ("role", "content", "refusal", "reasoning_content", "thinking_blocks")


class ChatReply:
    """Writes a reply of Chat Completions, whole or as chunks."""

    def __init__(self, model: str) -> None:
        self._head = {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": model}
        self._bill: Bill | None = None

    def whole(self, completion: Json) -> Json:
        choices = [
            _choice(choice) | {"message": {"content": None, "refusal": None} | _message(choice["message"])}
            for choice in completion["choices"]
        ]
        bill = Bill.of(completion)
        return self._head | {"object": "chat.completion", "choices": choices} | (_usage(bill) if bill else {})

    def chunk(self, chunk: Json) -> bytes:
        self._bill = Bill.of(chunk) or self._bill
        choices = [_choice(choice) | {"delta": _message(choice.get("delta", {}))} for choice in chunk["choices"]]
        return self._event({"choices": choices}) if choices else b""

    def end(self) -> bytes:
        return (self._event({"choices": []} | _usage(self._bill)) if self._bill else b"") + b"data: [DONE]\n\n"

    def _event(self, fields: Json) -> bytes:
        return b"data: " + encode(self._head | {"object": "chat.completion.chunk"} | fields) + b"\n\n"


def embeddings_reply(result: Json, model: str, *, packed: bool) -> Json:
    def written(vector: list[float]) -> list[float] | str:
        return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode() if packed else vector

    data = [
        {"object": "embedding", "index": index, "embedding": written(item["embedding"])}
        for index, item in enumerate(result["data"])
    ]
    bill = Bill.of(result)
    usage = {"usage": {"prompt_tokens": bill.input, "total_tokens": bill.input}} if bill else {}
    return {"object": "list", "model": model, "data": data} | usage


def _choice(choice: Json) -> Json:
    return {"index": choice["index"], "finish_reason": choice.get("finish_reason"), "logprobs": choice.get("logprobs")}


def _message(message: Json) -> Json:
    kept = {name: message[name] for name in _MESSAGE_FIELDS if message.get(name) not in (None, [])}
    if calls := message.get("tool_calls"):
        kept["tool_calls"] = [{k: call[k] for k in ("index", "id", "type", "function") if k in call} for call in calls]
    return kept


def _usage(bill: Bill) -> Json:
    return {"usage": bill.as_openai("prompt_tokens", "completion_tokens")}
