"""Conversations whose history lives at the provider, behind `previous_response_id` or `conversation`."""

from msgspec.structs import replace

from checkrein.history import Reply, Step
from checkrein.sessions.ids import Caller
from checkrein.view.conversation import Conversation, Earlier
from checkrein.wire.views import Options

_STEPS = 128
_ARGUMENTS = 2_000


def continued_key(caller: Caller, options: Options) -> str | None:
    name = options.previous or options.conversation
    return caller.own(name) if name else None


def earlier_after(conversation: Conversation, attended: int, reply: Reply) -> Earlier:
    """What the next request will need to know. Of text, only the arguments of this reply's calls are kept."""
    steps = conversation.steps[-_STEPS:]
    return Earlier(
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
