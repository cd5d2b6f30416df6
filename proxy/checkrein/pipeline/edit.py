"""`rewrite`: the edits that are a pure function of one message, and then the thread's pins."""

import asyncio
import time
from collections.abc import Sequence

from msgspec.structs import replace

from checkrein.api.history import Message
from checkrein.pipeline.heavy import off_loop_if
from checkrein.pipeline.hooks import run_hook, text_result
from checkrein.pipeline.passage import Passage
from checkrein.pipeline.pins import apply_pins, change_messages
from checkrein.runtime import Changes, Rewritten
from checkrein.store.events import ConfigurationEvent
from checkrein.tokens.count import count_tokens

_LONG_TEXT = 16 << 10
_SLICE_SECONDS = 0.004
_NO_SYSTEM_PROMPT = Message(-1, "system", "", "", "", first=True)


async def rewrite(passage: Passage) -> None:
    visit, runtime = passage.visit, passage.runtime
    if visit.thread.configuration not in ("", runtime.editing):
        passage.past_changed = True
        passage.events.append(ConfigurationEvent([policy.name for policy in passage.policies.rewriters]))
    if passage.policies.rewriters:
        await _rewrite_messages(passage)
    if visit.pins:
        await off_loop_if(passage.heavy, lambda: apply_pins(passage))


async def _rewrite_messages(passage: Passage) -> None:
    conversation, seen = passage.conversation, passage.visit.seen
    policy_chain, done, found = conversation.rewritten
    if policy_chain != passage.policies.rewriting:
        done, found = 0, []
    kinds = passage.policies.rewritten_kinds
    if fresh := [message for message in conversation.messages[done:] if message.kind in kinds]:
        found = [*found, *await _changes(passage, fresh)]
    conversation.rewritten = passage.policies.rewriting, len(conversation.messages), found
    if "system" in kinds and not (conversation.has_system_text or passage.request.has_system_field):
        found = [*await _changes(passage, [_NO_SYSTEM_PROMPT]), *found]
    changed: dict[int, Message] = {}
    for message, changes in found:
        for policy, saved in changes:
            if max(message.index, 0) >= seen:
                passage.record(policy, "rewrite", max(message.index, 0), saved)
            if not policy.shadow:
                passage.changed_by(policy.name, saved)
        if message.index < 0:
            passage.draft.system = message.text
        elif message.text is not message.original:
            changed[message.index] = message
    if changed:
        change_messages(passage, changed)


async def _changes(passage: Passage, messages: Sequence[Message]) -> list[tuple[Message, Changes]]:
    """The messages that a policy rewrites, or would in shadow, as they are afterwards."""
    cache, policy_chain, segments = passage.runtime.rewrites, passage.policies.rewriting, passage.conversation.segments
    found, rested = [], time.monotonic()
    for message in messages:
        call = message.call
        key = hash((policy_chain, message.kind, message.text, message.first, message.failed, call and call.digest))
        known = cache.get(key)
        if known is None:
            known = await _rewrite_one(passage, message)
            cache.put(key, known, len(known[0] or ""))
        if passage.heavy and time.monotonic() - rested > _SLICE_SECONDS:
            await asyncio.sleep(0)
            rested = time.monotonic()
        text, changes = known
        if changes and (message.index < 0 or segments[message.index].source.field):
            found.append((message if text is None else replace(message, text=text), changes))
    return found


async def _rewrite_one(passage: Passage, message: Message) -> Rewritten:
    changes = []
    for policy in passage.policies.rewriters:
        if message.kind not in policy.policy.kinds:
            continue
        long = len(message.text) > _LONG_TEXT
        text = await run_hook(passage, policy, "rewrite", text_result, message, in_thread=long)
        if text is None or text == message.text:
            continue
        before = message.text
        saved = await off_loop_if(long, lambda: count_tokens(before) - count_tokens(text))  # noqa: B023
        changes.append((policy, saved))
        if not policy.shadow:
            message = replace(message, text=text)
    return None if message.text == message.original else message.text, tuple(changes)
