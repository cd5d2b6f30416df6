"""Works out what a call's input is made of, for the journal."""

import zlib
from collections import Counter
from collections.abc import Iterator

from checkrein.api.history import TOOL_RESULT
from checkrein.budget.media import media_tokens
from checkrein.conversation.builder import Conversation, ToolSet
from checkrein.conversation.sizes import PER_MESSAGE, prompt_part, tool_name
from checkrein.digests import digest
from checkrein.pipeline.prepared import PreparedRequest
from checkrein.store.events import Prompt
from checkrein.tokens.count import count_tokens
from checkrein.wire.sampling import with_default_resolution

_MOST_PARTS = 100
_MOST_OFFERED = 1_000
_HASH_DIGITS = 12


def describe_prompt(prepared: PreparedRequest) -> Prompt:
    request, resolved = prepared.request, prepared.resolved
    conversation, wire, toolset = request.conversation, request.wire, request.conversation.toolset
    first_new = 0 if conversation.partial else request.fingerprint.reply.start
    earlier, new = _as_sent(conversation, first_new)
    if prepared.has_edits or conversation.media:
        for index, part, tokens in _differences(prepared):
            sizes = earlier if index < first_new else new
            sizes[part] = sizes.get(part, 0) + tokens
    # The system prompt comes before all else in a provider's cache, whether or not a reply has followed it yet.
    system = (earlier if first_new else new).pop("system", 0)
    if prepared.system:
        system += PER_MESSAGE + count_tokens(prepared.system)
    if wire.options.format is not None and (schema := wire.output_schema):
        system += PER_MESSAGE + count_tokens(schema)
    prompt = Prompt(
        tools=_tool_tokens(prepared, toolset) if prepared.adjustments else toolset.tokens,
        system=system,
        earlier=_bounded(earlier),
        new=_bounded(new),
        is_remote=conversation.partial,
        tools_checksum=zlib.crc32(wire.raw_tools),
        system_checksum=_system_checksum(conversation),
        head=request.fingerprint.head[:_HASH_DIGITS],
        follows=request.fingerprint.at(first_new)[:_HASH_DIGITS] if first_new else "",
        extends=resolved.extends,
        changed_by=list(dict.fromkeys(prepared.past_changed_by)),
    )
    if toolset.tools and prompt.tools_checksum != resolved.thread.tools:
        prompt.offered = [tool_name(tool.name) for tool in toolset.tools[:_MOST_OFFERED]]
    return prompt


def _as_sent(conversation: Conversation, first_new: int) -> tuple[dict[str, int], dict[str, int]]:
    """The sizes of the messages before `first_new` and from there on, as the client sent them."""
    if not first_new:
        return {}, conversation.tokens_by_part.copy()
    earlier = conversation.tokens_by_part.copy()
    new: dict[str, int] = {}
    for message in conversation.messages[first_new:]:
        part, tokens = prompt_part(message), conversation.segments[message.index].tokens
        earlier[part] -= tokens
        new[part] = new.get(part, 0) + tokens
    return earlier, new


def _system_checksum(conversation: Conversation) -> str:
    leading = []
    for message in conversation.messages:
        if message.kind != "system":
            break
        leading.append(message.digest)
    return digest(*leading)[:_HASH_DIGITS] if leading else ""


def _differences(prepared: PreparedRequest) -> Iterator[tuple[int, str, int]]:
    """What edits, notes and files add to the messages: an index, its part, and tokens."""
    conversation, messages = prepared.request.conversation, prepared.history.messages
    for index in prepared.edited:
        yield index, prompt_part(messages[index]), prepared.tokens_added(index)
    for index, pin in prepared.placed_pins():
        if pin.action in ("note", "message"):
            yield index, "user", PER_MESSAGE + count_tokens(pin.text)
    if prepared.last_message:
        yield len(messages), "user", PER_MESSAGE + count_tokens(prepared.last_message.text)
    for index, file in conversation.media:
        if not messages[index].removed:
            sampled = with_default_resolution(file, prepared.request.wire.options.media_detail)
            yield index, prompt_part(messages[index]), media_tokens((sampled,), prepared.model).likely


def _tool_tokens(prepared: PreparedRequest, toolset: ToolSet) -> int:
    """Tools that a policy took out are taken to be of average size."""
    taken_out = {name for each in prepared.adjustments if not each.shadow for name in each.without_tools}
    if gone := len(taken_out & toolset.names):
        return toolset.tokens * (len(toolset.names) - gone) // len(toolset.names)
    return toolset.tokens


def _bounded(sizes: dict[str, int]) -> dict[str, int]:
    """A model can make up any number of tools. The results of the smallest then go under no name."""
    if sizes and min(sizes.values()) <= 0:
        sizes = {part: tokens for part, tokens in sizes.items() if tokens > 0}
    if len(sizes) > _MOST_PARTS:
        for part, _ in Counter(sizes).most_common()[_MOST_PARTS:]:
            if part.startswith(TOOL_RESULT):
                tokens = sizes.pop(part)
                sizes[TOOL_RESULT] = sizes.get(TOOL_RESULT, 0) + tokens
    return sizes
