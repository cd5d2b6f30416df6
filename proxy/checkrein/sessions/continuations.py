"""Conversations whose history lives at the provider, behind `previous_response_id`, `conversation` or `thread`."""

from msgspec import convert
from msgspec.structs import replace

from checkrein.api.history import Reply, Step, Tool, ToolCall
from checkrein.conversation.builder import Conversation, RemoteHistory, ToolSet, reply_digest
from checkrein.conversation.repeats import Repeats
from checkrein.digests import digest
from checkrein.sessions.ids import Caller
from checkrein.store.base import Transaction, encode
from checkrein.store.records import Continuation, KeptTools, StoredHistory, StoredTool
from checkrein.wire.views import Options

_STEPS = 128
_ARGUMENTS = 2_000


def continued_key(caller: Caller, options: Options) -> str | None:
    name = options.previous or options.conversation
    return caller.own(name) if name else None


def keeps_prompt(options: Options) -> bool:
    """Whether the provider keeps the system prompt and the tools too, as it does for Messages' threads alone."""
    return options.continues_once


def read_continuation(transaction: Transaction, key: str) -> tuple[Continuation | None, ToolSet | None]:
    continuation = transaction.get(Continuation, key)
    kept = transaction.get(KeptTools, continuation.tools) if continuation and continuation.tools else None
    if kept is None:
        return continuation, None
    tools = convert(kept.tools, tuple[Tool, ...], from_attributes=True)
    return continuation, ToolSet(tools, frozenset(tool.name for tool in tools), kept.complete, kept.tokens)


def keep_tools(transaction: Transaction, caller: Caller, toolset: ToolSet, expires: float) -> str:
    """Stores them once for all the threads that have them, and returns their key."""
    tools = convert(toolset.tools, tuple[StoredTool, ...], from_attributes=True)
    kept = KeptTools(tools, toolset.complete, toolset.tokens)
    key = caller.own(digest(encode(kept).decode()))
    transaction.put(key, kept, expires)
    return key


def to_stored(history: RemoteHistory) -> StoredHistory:
    return convert(history, StoredHistory, from_attributes=True)


def from_stored(stored: StoredHistory) -> RemoteHistory:
    steps = tuple(
        Step(
            call=convert(step.call, ToolCall, from_attributes=True),
            result=None,
            failed=step.failed,
            turn=step.turn,
            person_spoke=step.person_spoke,
            known_outcome=step.known_outcome,
            # Format 1 has only the one hash.
            known_error=step.known_error or (step.known_outcome if step.failed else ""),
        )
        for step in stored.steps
    )
    calls = convert(stored.calls, tuple[ToolCall, ...], from_attributes=True)
    repeats = convert(stored.repeats, Repeats, from_attributes=True)
    return RemoteHistory(steps, stored.attended, stored.turn, calls, stored.has_system, repeats)


def history_after(conversation: Conversation, attended: int, reply: Reply) -> RemoteHistory:
    """What the next request will need to know. Of text, only the arguments of this reply's calls are kept."""
    steps = conversation.steps[-_STEPS:]
    turn = conversation.turn + 1
    repeats = conversation.repeats
    return RemoteHistory(
        steps=tuple(map(_without_text, steps)),
        attended=max(attended - (len(conversation.steps) - len(steps)), 0),
        turn=turn,
        calls=tuple(map(_shortened, reply.calls)),
        has_system=any(
            message.kind == "system" and message.text
            for message in conversation.messages[bool(conversation.system_field) :]
        )
        or bool(conversation.earlier and conversation.earlier.has_system),
        repeats=repeats if reply.calls else repeats.with_reply(reply_digest(reply.text), turn),
    )


def _without_text(step: Step) -> Step:
    """Keeps all that guards would work out from the step's text."""
    return Step(
        call=replace(step.call, id="", arguments="", digest=step.action, waits=step.waits),
        result=None,
        failed=step.failed,
        turn=step.turn,
        person_spoke=step.person_spoke,
        known_outcome=step.outcome,
        known_error=step.error,
    )


def _shortened(call: ToolCall) -> ToolCall:
    if len(call.arguments) <= _ARGUMENTS:
        return call
    # Cut arguments can't be parsed, so their labels are left out of the digest now.
    return replace(call, arguments=call.arguments[:_ARGUMENTS], digest=Step(call, None, False, 0).action)
