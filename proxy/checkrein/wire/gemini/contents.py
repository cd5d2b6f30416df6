"""An entry of `contents`: how its parts are read as messages, and how a changed text is written back."""

from collections.abc import Mapping, Sequence

from checkrein.digests import digest
from checkrein.wire.call_ids import NamedResult
from checkrein.wire.content import write_content
from checkrein.wire.gemini.protojson import get, key_in, repeated
from checkrein.wire.media import Media
from checkrein.wire.opaque import measure
from checkrein.wire.rawjson import Json, as_object, as_text, dumps, dumps_text, loads_exact, loads_object
from checkrein.wire.views import MessagePart, RawToolCall

_SIGNATURES = ("thoughtSignature", "thought_signature")
SKIP_SIGNATURE = "skip_thought_signature_validator"
"""Google's documented signature for a call that the model did not write."""


def is_text(part: Json) -> bool:
    return isinstance(part.get("text"), str) and not part.get("thought")


def function_call(part: Json) -> RawToolCall | None:
    call = get(part, "functionCall")
    if not isinstance(call, dict):
        return None
    return RawToolCall(as_text(call.get("id")), as_text(call.get("name")), dumps_text(call.get("args") or {}))


def _function_response(part: Json) -> Json | None:
    result = get(part, "functionResponse")
    return result if isinstance(result, dict) else None


def _is_signed(part: Json) -> bool:
    return any(name in part for name in _SIGNATURES)


def _unsigned(part: Json) -> Json:
    return {key: value for key, value in part.items() if key not in _SIGNATURES}


def _opaque(parts: Sequence[Json]) -> tuple[int, str, tuple[Media, ...]]:
    """The size, digest and files of parts that are not text. Clients encode signatures anew, so those don't count."""
    if not (unsigned := [kept for part in parts if (kept := _unsigned(part))]):
        return 0, "", ()
    tokens, media = measure(unsigned)
    return tokens, digest(dumps_text(unsigned)), tuple(media)


def _content(item: Json) -> Json:
    """The object that holds the parts. `Request` wraps the system prompt in a message, as its `content`."""
    if item.get("role") != "system" or "content" not in item:
        return item
    if isinstance(item["content"], str):
        item["content"] = {"parts": [{"text": item["content"]}]}
    return as_object(item["content"])


def _text_key(response: object) -> str | None:
    """A result must be an object, so clients wrap a text in one, under a key of their choice: `{"output": "…"}`."""
    if not isinstance(response, dict):
        return None
    filled = [key for key, value in response.items() if value is not None]
    return filled[0] if len(filled) == 1 and isinstance(response[filled[0]], str) else None


def _result(result: Json, place: int) -> MessagePart:
    response = result.get("response") or {}
    key = _text_key(response)
    tokens, opaque, media = _opaque(repeated(result.get("parts")))
    return NamedResult(
        role="tool",
        text=dumps_text(response) if key is None else response[key],
        answers=as_text(result.get("id")),
        tool=as_text(result.get("name")),
        error=bool(as_object(response).get("error")),
        opaque_tokens=tokens,
        opaque_digest=opaque,
        media=media,
        field="response",
        block=place,
    )


def read(item: Json) -> list[MessagePart]:
    """Each function response is a message. All the other parts together are one more."""
    role = as_text(item.get("role")).lower()
    is_reply = role in ("model", "assistant")
    parts = repeated(_content(item).get("parts"))
    found, texts, calls, others = [], [], [], []
    for place, part in enumerate(parts):
        if (result := _function_response(part)) is not None:
            found.append(_result(result, place))
        elif is_reply and (call := function_call(part)):
            calls.append(call)
        elif not is_text(part):
            others.append(part)
        elif part["text"]:
            texts.append(part["text"])
    if found and len(found) == len(parts):
        return found
    tokens, opaque, media = _opaque(others)
    rest = MessagePart(
        role="assistant" if is_reply else "system" if role == "system" else "user",
        # A reply's parts are the chunks that it was streamed in, which may end within a word.
        text=("" if is_reply else "\n").join(texts),
        tool_calls=tuple(calls),
        opaque_tokens=tokens,
        opaque_digest="" if is_reply else opaque,
        media=media,
        signed=any(map(_is_signed, parts)),
        field="parts",
    )
    return [rest, *found] if is_reply else [*found, rest]


def edit(item: Json, messages: Sequence[MessagePart], texts: Mapping[int, str | None], order: Sequence[int]) -> None:
    content = _content(item)
    parts = repeated(content.get("parts"))
    sources = [block for number in order if (block := messages[number].block) is not None]
    moved = dict(zip(sorted(sources), sources, strict=True))
    dropped: set[int] = set()
    for number, text in texts.items():
        message = messages[number]
        if message.block is not None and text is not None:
            _write_result(as_object(_function_response(parts[message.block])), text)
        elif message.block is not None:
            dropped.add(message.block)
        elif text is None:
            dropped.update(place for place, part in enumerate(parts) if _function_response(part) is None)
        else:
            dropped.update(_write_text(parts, text, is_reply=message.role == "assistant"))
    places = [moved.get(place, place) for place in range(len(parts))]
    content["parts"] = [parts[place] for place in places if place not in dropped]


def _write_result(result: Json, text: str) -> None:
    response = result.get("response")
    if (key := _text_key(response)) is not None:
        as_object(response)[key] = text
    elif loads_object(raw := text.encode(errors="replace")) is not None:
        result["response"] = loads_exact(raw.removeprefix(b"\xef\xbb\xbf"))
    else:
        result["response"] = {"error" if as_object(response).get("error") else "output": text}


def _write_text(parts: list[Json], text: str, *, is_reply: bool) -> list[int]:
    """Returns the places of the parts that are no longer needed. A part with a signature stays, even with no text."""
    places = [place for place, part in enumerate(parts) if is_text(part) and part["text"]]
    if not places:
        parts.append({"text": text})
        return []
    shares = {places[0]: text}
    if not is_reply:
        copy: Json = {"parts": [{"text": parts[place]["text"], "place": place} for place in places]}
        write_content(copy, "parts", text, "text")
        shares = {part["place"]: part["text"] for part in copy["parts"]}
    for place in places:
        parts[place]["text"] = shares.get(place, "")
    return [place for place in places if place not in shares and not _is_signed(parts[place])]


def without_signatures(raw: bytes) -> bytes:
    """The entry as another model accepts it. A function call must have a signature, so it gets the stand-in."""
    if not any(name.encode() in raw for name in _SIGNATURES):
        return raw
    item = loads_exact(raw)
    parts = [
        {**part, key_in(part, "thoughtSignature"): SKIP_SIGNATURE}
        if _is_signed(part) and get(part, "functionCall")
        else _unsigned(part)
        for part in repeated(item.get("parts"))
    ]
    return dumps({**item, "parts": [part for part in parts if part not in ({}, {"text": ""})] or [{"text": ""}]})
