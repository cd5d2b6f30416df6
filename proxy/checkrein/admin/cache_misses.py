"""Finds the calls that paid again for input that the provider had cached, and names the likely cause.

That there was a miss is read from the provider's usage alone: the call read clearly less from the cache than the
thread's call before it left there. The cause is the first thing that differs between the two, in the order in which
a cache is keyed: upstream and model, tools, system prompt, messages. If nothing differs and the call came in time, the
cause is `unknown`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from checkrein.admin.journal_calls import SettledCall
from checkrein.api.durations import format_duration
from checkrein.budget.estimates import CACHE_SECONDS
from checkrein.store.events import Prompt

_LONG_CACHE_SECONDS = 3_600
_LEAST_TOKENS = 256
# A cache that needs no marks is filled in blocks, so a hit never covers quite all.
_BLOCK_TOKENS = 1_024
_BLOCK_SHARE = 0.1


class Cause(NamedTuple):
    """A code, and the same in words."""

    code: str
    detail: str


_UNKNOWN = Cause("unknown", "nothing that the proxy can see had changed")


class CacheMiss(NamedTuple):
    """`picos` is what its `tokens` cost above a hit."""

    call: SettledCall
    cause: Cause
    tokens: int
    picos: int


def cache_misses(calls: Sequence[SettledCall]) -> list[CacheMiss]:
    misses = [miss for before, since in _successions(calls) if (miss := _miss(before, since))]
    # A model may be served without its maker's cache. An upstream that never hits, even when it could, has none.
    in_use = {_cache_of(call) for call in calls if call.charge.cache_read or call.charge.cache_write}
    absent = {_cache_of(miss.call) for miss in misses if miss.cause is _UNKNOWN} - in_use
    return [miss for miss in misses if _cache_of(miss.call) not in absent]


def _cache_of(call: SettledCall) -> tuple[str, str]:
    return call.usage.upstream, call.usage.model


def _successions(calls: Sequence[SettledCall]) -> Iterator[tuple[SettledCall, list[SettledCall]]]:
    """Each call whose input the provider reported, with the thread's calls up to and including the next such."""
    of_thread: dict[int, SettledCall] = {}
    of_head: dict[str, SettledCall] = {}
    attempts: dict[int, list[SettledCall]] = {}
    for call in calls:
        prompt, thread, charge = call.prompt, call.usage.thread, call.charge
        if prompt is None:
            continue
        attempts.setdefault(thread, []).append(call)
        if charge.all_input and (charge.cache_read or charge.cache_write or not charge.estimated):
            since = attempts.pop(thread)
            # A thread that branched off another begins with that one's cache.
            before = of_thread.get(thread) or of_head.get(prompt.follows)
            if before and call.start and before.usage.number < call.start.number and not charge.estimated:
                yield before, since
            of_thread[thread] = of_head[prompt.head] = call


def _miss(before: SettledCall, since: Sequence[SettledCall]) -> CacheMiss | None:
    call = since[-1]
    charge, prompt = call.charge, _prompt(call)
    if not (call.tariff.cache or charge.cache_read or charge.cache_write):
        return None
    is_automatic = before.tariff.cache == "automatic"
    cached = before.charge.all_input if is_automatic else before.charge.cache_read + before.charge.cache_write
    cause = _cause(before, since)
    reusable, new = charge.all_input, sum(prompt.new.values())
    if prompt.follows and (prompt.follows != _prompt(before).head or cause.code.startswith("policy:")):
        # Its past may have become shorter, and what is gone was not paid for again.
        reusable -= reusable * new // max(prompt.tools + prompt.system + sum(prompt.earlier.values()) + new, 1)
    tokens = min(cached, reusable) - charge.cache_read
    least = max(_BLOCK_TOKENS, cached * _BLOCK_SHARE) if is_automatic and cause is _UNKNOWN else _LEAST_TOKENS
    return CacheMiss(call, cause, tokens, _price(call, tokens)) if tokens >= least else None


def _prompt(call: SettledCall) -> Prompt:
    assert call.prompt is not None
    return call.prompt


def _price(call: SettledCall, tokens: int) -> int:
    charge, tariff = call.charge, call.tariff
    plain, _, written, _ = call.costs()
    rewritten = min(tokens, charge.cache_write)
    unwritten = tokens - rewritten
    paid = written * rewritten // max(charge.cache_write, 1) + plain * unwritten // max(charge.input, 1)
    listed = rewritten * tariff.cache_write + unwritten * tariff.input
    return max(paid - paid * tokens * tariff.cache_read // max(listed, 1), 0)


def _cause(before: SettledCall, since: Sequence[SettledCall]) -> Cause:
    call = since[-1]
    old, new = _prompt(before), _prompt(call)
    edits = [edit for attempt in since for edit in attempt.edits if not edit.shadow]
    if call.usage.model != before.usage.model:
        mover = next((f", by the policy {edit.policy}" for edit in edits if edit.action == "change_model"), "")
        return Cause("model_changed", f"the model changed from {before.usage.model} to {call.usage.model}{mover}")
    if call.usage.upstream != before.usage.upstream:
        return Cause("upstream_changed", f"the upstream changed from {before.usage.upstream} to {call.usage.upstream}")
    if new.tools_checksum != old.tools_checksum:
        return Cause("tools_changed", "the client changed the tools")
    if new.system_checksum != old.system_checksum and (new.system_checksum or not new.is_remote):
        return Cause("system_changed", "the client changed the system prompt")
    idle = _idle(before, call)
    if idle and not call.charge.cache_read:
        return idle  # All was gone, so an edit of the messages lost nothing more.
    changed_by = [name for attempt in since for name in _prompt(attempt).changed_by]
    if policy := next((name for name in changed_by if name != "configuration"), None):
        return Cause(f"policy:{policy}", f"the policy {policy} changed what had been sent before")
    if changed_by:
        return Cause("configuration_changed", "the policies that edit messages were reconfigured")
    if _client_edited(old, [_prompt(attempt) for attempt in since]):
        return Cause("history_edited", "the client edited the history")
    if policy := next((edit.policy for edit in edits if edit.action == "adjust"), None):
        return Cause(f"policy:{policy}", f"the policy {policy} changed the call's settings")
    return idle or _UNKNOWN


def _idle(before: SettledCall, call: SettledCall) -> Cause | None:
    """A cache's time runs from the start of the call that last used it."""
    assert before.start is not None and call.start is not None
    seconds = call.start.time - before.start.time
    if seconds < (_LONG_CACHE_SECONDS if before.tariff.cache == "long" else CACHE_SECONDS):
        return None
    return Cause("idle", f"the thread was idle for {format_duration(seconds // 60 * 60)}")


def _client_edited(old: Prompt, since: Sequence[Prompt]) -> bool:
    new = since[-1]
    if new.is_remote:
        return False
    if old.head not in (new.head, new.follows):
        # `extends` compares with the request before, even one that was stopped and so has no call.
        return not all(prompt.extends for prompt in since)
    # The hashes leave the model's reasoning out, which some clients drop after a while.
    return new.follows == old.head and new.earlier.get("assistant", 0) < sum(
        part.get("assistant", 0) for part in (old.earlier, old.new)
    )
