"""Works out what a call's input is made of, for the journal.

A request usually is the one before it, the model's reply, and some results. So the sizes of each request's messages are
cached under the hash of its history, and the next request adds only its own.
"""

import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from checkrein.api.history import Message
from checkrein.budget.media import media_tokens
from checkrein.cache import Cache
from checkrein.conversation.builder import PER_MESSAGE, Conversation, ToolSet, framed_tokens
from checkrein.digests import digest
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.store.events import TOOL_RESULT, Prompt
from checkrein.tokens.count import count_tokens
from checkrein.wire.rawjson import as_name

_LONGEST_NAME = 128
_MOST_PARTS = 100
_MOST_OFFERED = 1_000
_HASH_DIGITS = 12

_sizes: Cache[int, dict[str, int]] = Cache(2 << 20)


def tool_name(name: str) -> str:
    return as_name(name[:_LONGEST_NAME])


def describe_prompt(prepared: PreparedRequest) -> Prompt:
    request, resolved = prepared.request, prepared.resolved
    conversation, wire, first_new = request.conversation, request.wire, request.fingerprint.reply.start
    messages = conversation.messages
    first_new = 0 if conversation.partial else first_new
    earlier, new = _as_sent(conversation, first_new)
    for index, part, tokens in _differences(prepared):
        sizes = earlier if index < first_new else new
        sizes[part] = sizes.get(part, 0) + tokens

    # The system prompt comes before all else in a provider's cache, whether or not a reply has followed it yet.
    leading = list(takewhile(lambda message: message.kind == "system", messages))
    system = (earlier if first_new else new).pop("system", 0)
    for text in filter(None, (prepared.system, "" if wire.options.format is None else wire.output_schema)):
        system += PER_MESSAGE + count_tokens(text)
    tools_checksum = zlib.crc32(wire.raw_tools)
    offered = () if tools_checksum == resolved.thread.tools else conversation.toolset.tools[:_MOST_OFFERED]
    return Prompt(
        tools=_tool_tokens(prepared, conversation.toolset),
        system=system,
        earlier=_bounded(earlier),
        new=_bounded(new),
        is_remote=conversation.partial,
        offered=[tool_name(tool.name) for tool in offered],
        tools_checksum=tools_checksum,
        system_checksum=digest(*(message.digest for message in leading))[:_HASH_DIGITS] if leading else "",
        head=request.fingerprint.head[:_HASH_DIGITS],
        follows=request.fingerprint.at(first_new)[:_HASH_DIGITS] if first_new else "",
        extends=resolved.extends,
        changed_by=list(dict.fromkeys(prepared.past_changed_by)),
    )


def _part(message: Message) -> str:
    if message.kind == "tool_result":
        return TOOL_RESULT + (tool_name(message.call.name) if message.call else "")
    return message.kind if message.kind in ("system", "assistant") else "user"


def _count(conversation: Conversation, start: int, stop: int) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for message, segment in zip(conversation.messages[start:stop], conversation.segments[start:stop], strict=True):
        part = _part(message)
        sizes[part] = sizes.get(part, 0) + framed_tokens(segment, segment.text)
    return sizes


def _as_sent(conversation: Conversation, first_new: int) -> tuple[dict[str, int], dict[str, int]]:
    """The sizes of the messages before `first_new` and from there on, as the client sent them."""
    new = _count(conversation, first_new, len(conversation.messages))
    earlier = _sizes.get(conversation.chain[first_new]) or {}
    # The hash leaves reasoning out, which a client may drop. Then the sum shows that the sizes are stale.
    if sum(earlier.values()) + sum(new.values()) != conversation.tokens():
        earlier = _count(conversation, 0, first_new)
    whole = earlier | {part: earlier.get(part, 0) + tokens for part, tokens in new.items()}
    _sizes.put(conversation.chain[-1], whole, 150 * len(whole))
    return dict(earlier), new


def _differences(prepared: PreparedRequest) -> Iterator[tuple[int, str, int]]:
    """What edits, notes and files add to the messages: an index, its part, and tokens."""
    conversation, messages = prepared.request.conversation, prepared.history.messages
    for index in prepared.edited:
        message, segment = messages[index], conversation.segments[index]
        after = 0 if message.removed else framed_tokens(segment, message.text)
        yield index, _part(message), after - framed_tokens(segment, segment.text)
    for index, pin in prepared.placed_pins():
        if pin.action in ("note", "message"):
            yield index, "user", PER_MESSAGE + count_tokens(pin.text)
    if prepared.last_message:
        yield len(messages), "user", PER_MESSAGE + count_tokens(prepared.last_message.text)
    for index, file in conversation.media:
        if not messages[index].removed:
            yield index, _part(messages[index]), media_tokens((file,), prepared.model).likely


def _tool_tokens(prepared: PreparedRequest, toolset: ToolSet) -> int:
    """Tools that a policy took out are taken to be of average size."""
    taken_out = {name for each in prepared.adjustments if not each.shadow for name in each.without_tools}
    if gone := len(taken_out & toolset.names):
        return toolset.tokens * (len(toolset.names) - gone) // len(toolset.names)
    return toolset.tokens


def _bounded(sizes: dict[str, int]) -> dict[str, int]:
    """A model can make up any number of tools. The results of the smallest then go under no name."""
    sizes = {part: tokens for part, tokens in sizes.items() if tokens > 0}
    if len(sizes) > _MOST_PARTS:
        for part, _ in Counter(sizes).most_common()[_MOST_PARTS:]:
            if part.startswith(TOOL_RESULT):
                tokens = sizes.pop(part)
                sizes[TOOL_RESULT] = sizes.get(TOOL_RESULT, 0) + tokens
    return sizes
