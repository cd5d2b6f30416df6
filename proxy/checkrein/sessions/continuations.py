"""Conversations whose history lives at the provider, behind `previous_response_id` or `conversation`."""

from msgspec import convert, json
from msgspec.structs import replace

from checkrein.api.history import Reply, Step, ToolCall
from checkrein.conversation.builder import Conversation, RemoteHistory, reply_digest
from checkrein.conversation.repeats import Repeats
from checkrein.sessions.ids import Caller
from checkrein.store.records import StoredCall, StoredHistory, StoredStep
from checkrein.wire.views import Options

_STEPS = 128
_ARGUMENTS = 2_000
_NO_TURN = -1


def continued_key(caller: Caller, options: Options) -> str | None:
    name = options.previous or options.conversation
    return caller.own(name) if name else None


def to_stored(history: RemoteHistory) -> StoredHistory:
    """A step's two hashes share `known_outcome`, and the recurring messages go into a last step that has no turn."""
    steps = [replace(step, known_outcome=f"{step.known_outcome} {step.known_error}".strip()) for step in history.steps]
    stored = convert(replace(history, steps=tuple(steps)), StoredHistory, from_attributes=True)
    repeats = StoredStep(StoredCall("", "", ""), False, _NO_TURN, known_outcome=json.encode(history.repeats).decode())
    return replace(stored, steps=(*stored.steps, repeats))


def from_stored(stored: StoredHistory) -> RemoteHistory:
    steps = tuple(
        Step(
            call=convert(step.call, ToolCall, from_attributes=True),
            result=None,
            failed=step.failed,
            turn=step.turn,
            person_spoke=step.person_spoke,
            known_outcome=step.known_outcome.partition(" ")[0],
            known_error=step.known_outcome.rpartition(" ")[2] if step.failed else "",
        )
        for step in stored.steps
        if step.turn != _NO_TURN
    )
    packed = next((step.known_outcome for step in stored.steps if step.turn == _NO_TURN), None)
    repeats = json.decode(packed, type=Repeats) if packed else Repeats()
    calls = convert(stored.calls, tuple[ToolCall, ...], from_attributes=True)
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
