"""Conversations whose history lives at the provider, behind `previous_response_id` or `conversation`."""

from msgspec import convert
from msgspec.structs import replace

from checkrein.api.history import Reply, Step, ToolCall
from checkrein.conversation.builder import Conversation, RemoteHistory
from checkrein.sessions.ids import Caller
from checkrein.store.records import StoredHistory
from checkrein.wire.views import Options

_STEPS = 128
_ARGUMENTS = 2_000


def continued_key(caller: Caller, options: Options) -> str | None:
    name = options.previous or options.conversation
    return caller.own(name) if name else None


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
        )
        for step in stored.steps
    )
    calls = convert(stored.calls, tuple[ToolCall, ...], from_attributes=True)
    return RemoteHistory(steps, stored.attended, stored.turn, calls, stored.has_system)


def history_after(conversation: Conversation, attended: int, reply: Reply) -> RemoteHistory:
    """What the next request will need to know. Of text, only the arguments of this reply's calls are kept."""
    steps = conversation.steps[-_STEPS:]
    return RemoteHistory(
        tuple(
            Step(replace(step.call, id="", arguments=""), None, step.failed, step.turn, step.person_spoke, step.outcome)
            for step in steps
        ),
        max(attended - (len(conversation.steps) - len(steps)), 0),
        conversation.turn + 1,
        tuple(replace(call, arguments=call.arguments[:_ARGUMENTS]) for call in reply.calls),
        any(
            message.kind == "system" and message.text
            for message in conversation.messages[bool(conversation.system_field) :]
        )
        or bool(conversation.earlier and conversation.earlier.has_system),
    )
