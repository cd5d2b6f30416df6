"""Reads output of a kind that the proxy doesn't know as a call, so that a rule can judge it.

Providers keep adding kinds of output, and a client may act on any of them. So each API lists the kinds that are known
to ask nothing of the client, and whatever is neither on that list nor a tool call is `ParsedResponse.unknown`. It stays
out of `tool_calls`: it may as well be a record that nothing will ever answer, which the guards against loops and bad
calls must not take for a step.
"""

from checkrein.wire.rawjson import Json, as_object, as_text, dumps_text
from checkrein.wire.views import RawToolCall

_NOT_ARGUMENTS = ("type", "id", "call_id", "name", "status", "execution", "caller", "created_by")


def as_call(kind: str, output: Json) -> RawToolCall:
    """Named by its `name`, or else its kind. The arguments are its `arguments` or `input`, or else its other fields."""
    arguments = output.get("arguments")
    if arguments is None:
        fields = {key: value for key, value in output.items() if key not in _NOT_ARGUMENTS and value is not None}
        # A text beside other fields may be only one of the arguments, such as a command's standard input.
        input_is_all = as_object(fields.get("input")) or fields.keys() == {"input"}
        arguments = fields["input"] if input_is_all else fields
    return RawToolCall(
        as_text(output.get("call_id") or output.get("id")),
        as_text(output.get("name")) or kind.removesuffix("_call") or "unknown",
        arguments if isinstance(arguments, str) else dumps_text(arguments),
    )


def merge_delta(so_far: Json, delta: Json) -> None:
    """Joins texts and lists, and merges objects, as clients do. A name or a type may come again whole."""
    left = [(so_far, delta)]
    while left:
        holder, more = left.pop()
        for key, value in more.items():
            known = holder.get(key)
            if isinstance(value, dict):
                holder[key] = as_object(known)
                left.append((holder[key], value))
            elif isinstance(value, str | list) and type(known) is type(value):
                holder[key] = known if key in ("name", "type") and known == value else holder[key] + value
            elif value is not None:
                holder[key] = value
