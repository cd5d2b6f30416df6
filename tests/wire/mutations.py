"""Strategies for JSON, and for small changes to realistic requests and replies."""

import copy
import json
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.wire.traffic import TRACE, TWO_ANSWERS, question, step, tool, worded

# FUZZ=30 runs thirty times the examples, and new ones each time.
_FUZZ = int(os.environ.get("FUZZ", "0"))


def examples(count):
    return settings(
        max_examples=count * (_FUZZ or 1),
        derandomize=not _FUZZ,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


_WORDS = [
    *("", "\ud83d", "\0", "é😀", "<|endoftext|>", "{}", "[DONE]", TRACE),
    *("text", "tool_use", "tool_result", "thinking", "message", "function_call", "function_call_output", "reasoning"),
    *("user", "assistant", "system", "tool", "error", "length", "max_tokens", "queued", "required", "enabled"),
    *("response.completed", "message_start", "content_block_start", "final_answer"),
]
_KEYS = [
    *("type", "role", "content", "text", "id", "name", "index", "output_index", "usage", "error", "status", "model"),
    *("n", "thinking", "stream_options", "conversation", "previous_response_id", "service_tier", "tool_choice"),
    *("iterations", "item", "response", "delta", "function", "function_call", "output", "max_tokens", "\ud83d"),
    *("parts", "thought", "functionCall", "functionResponse", "finishReason", "cachedContent", "parameters"),
]
_NUMBERS = [0, 1, -1, 2, 0.5, 10**14, 2**63, 10**30, 1e308, float("inf"), float("nan")]
_SCALARS = st.sampled_from([None, True, False, [], {}, *_NUMBERS, *_WORDS])
values = st.recursive(
    _SCALARS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=3),
    max_leaves=6,
)


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@st.composite
def mutated(draw, original):
    """The value with a few of its parts replaced, dropped, repeated or added to."""
    root = [json.loads(json.dumps(original))]
    for _ in range(draw(st.integers(1, 4))):
        places = list(_places(root))
        holder, key = places[draw(st.integers(0, len(places) - 1))]
        how, new = draw(st.sampled_from(["replace", "drop", "add"])), copy.deepcopy(draw(_SCALARS | values))
        if how == "replace" or holder is root:
            holder[key] = new
        elif how == "drop":
            del holder[key]
        elif isinstance(holder, list):
            holder.insert(draw(st.integers(0, len(holder))), copy.deepcopy(holder[key]))
        else:
            holder[draw(st.sampled_from(_KEYS))] = new
    return root[0]


def rich_request(api):
    kind = "input_text" if api == "responses" else "text"
    parts = [{"type": kind, "text": TRACE, "cache_control": {"type": "ephemeral"}}, {"type": "image", "data": "AAAA"}]
    own = {
        "chat": {"max_tokens": 900, "n": 1, "response_format": {"type": "text"}, "stream_options": {}},
        "responses": {"instructions": "Be brief.", "text": {"format": {"type": "text"}}, "store": True},
        "messages": {
            "system": [{"type": "text", "text": "Hi"}],
            "thinking": {"type": "enabled", "budget_tokens": 2000},
        },
        "gemini": {
            "systemInstruction": {"parts": [{"text": "Hi"}, {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]},
            "generationConfig": {"maxOutputTokens": 900, "candidateCount": 1, "responseModalities": ["TEXT"]},
            "toolConfig": {"functionCallingConfig": {"mode": "AUTO", "allowedFunctionNames": ["run"]}},
        },
    }[api]
    parts = TRACE if api == "gemini" else parts
    return question(api, history=step(api, parts), tools=[tool(api)], model="gpt-4o", **own)


def rich_reply(api, stream, thinking="", cut=False):
    form = worded(api, "Let me see.", TWO_ANSWERS, thinking, chunks=1, cut=cut)
    reply = [event.data for event in form.events()] if stream else form.whole()
    return json.loads(json.dumps(reply))


def as_stream(listed):
    def event(data):
        return b"data: [DONE]\n\n" if data == "[DONE]" else b"data: %b\n\n" % json.dumps(data).encode()

    return list(map(event, listed if isinstance(listed, list) else [listed]))
