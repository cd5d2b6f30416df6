import asyncio
import difflib
import json
import time
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NoReturn

from pydantic import Field

from checkrein import Call, KeepOrder, Policy, Remark, Reorder, Reply, Retry, Tool, ToolCall
from checkrein_policies.schemas import UnusableSchema, faults

_SECONDS = 2.0
_MOST_LINES = 20
_MOST_NAMES = 40


class ToolCalls(Policy):
    """Check each tool call's name and arguments against the request's tools, and ask the model again with the fault.

    It also puts results back into the order of their calls. A stream's tool calls are held back until the reply ends.
    """

    retries: int = Field(default=2, ge=0, le=10)
    """How often to ask again, before the last reply goes to the agent as it is."""

    def before_call(self, call: Call) -> list[Reorder]:
        orders = []
        for _, steps in groupby(call.history.steps, lambda step: step.turn):
            results = {
                step.result.index: step.result for step in steps if step.result and step.result.turn == step.turn
            }
            if list(results) != sorted(results):
                orders.append(Reorder(list(results.values())))
        return orders

    def watches(self, call: Call) -> bool:
        return bool(call.tools)

    async def after_call(self, call: Call, reply: Reply) -> list[Retry | Remark | KeepOrder] | None:
        # An action in the text has no id, and no schema. A reply that the output limit cut would be cut again.
        made = [made for made in reply.calls if made.id]
        if not made or reply.cut:
            return None
        tools = {tool.name: tool for tool in call.tools}
        may_retry = call.attempt < self.retries
        verdicts = await asyncio.to_thread(_judge, made, tools, call.all_tools_known) if may_retry else []
        return [*verdicts, KeepOrder()]


def _judge(calls: Sequence[ToolCall], tools: Mapping[str, Tool], all_known: bool) -> list[Retry | Remark]:
    deadline = time.monotonic() + _SECONDS
    verdicts: list[Retry | Remark] = []
    lines: list[str] = []
    for number, call in enumerate(calls, 1):
        found: list[str] = []
        if call.name not in tools:
            found = [_unknown(call.name[:100], list(tools))] if all_known else []
        elif (schema := tools[call.name].schema) is not None:  # With no schema, the input may be free text.
            try:
                found = _argument_faults(call.arguments, schema, deadline)
            except UnusableSchema:
                verdicts.append(Remark("schema_unusable"))
        lines += (f"- Call {number}, {call.name[:100]}: {fault}" for fault in found)
    if lines:
        advice = "Mend that, and send all the calls that you still need again."
        verdicts.append(Retry("\n".join(["What was wrong:", *lines[:_MOST_LINES], advice]), or_pass=True))
    return verdicts


def _unknown(name: str, names: list[str]) -> str:
    if len(names) <= _MOST_NAMES:
        return f"there is no such tool. The tools are: {', '.join(names)}."
    return f"there is no such tool. The nearest names are: {', '.join(difflib.get_close_matches(name, names, 5, 0))}."


def _argument_faults(arguments: str, schema: dict[str, object], deadline: float) -> list[str]:
    try:
        # Providers send no text at all for a call with no arguments.
        value = json.loads(arguments.strip() or "{}", parse_constant=_refuse)
    except ValueError as error:
        return [f"the arguments are not valid JSON: {error}"]
    except RecursionError:
        return ["the arguments are nested too deeply"]
    if not isinstance(value, dict) and "type" not in schema:
        return ["the arguments must be a JSON object"]
    return faults(schema, value, deadline)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")
