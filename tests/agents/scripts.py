"""What the scripted model says to each framework."""

import json
from dataclasses import replace

from tests.support.model import Turn
from tests.support.model_formats import declared_tools


def look_up(request, city):
    """One more action, in the form that this agent takes."""
    tools, code = declared_tools(request.body), f"print(lookup(city={city!r}))"
    if "lookup" in tools:
        return Turn(calls=[("lookup", {"city": city})])
    if "bash" in tools:
        return Turn(calls=[("bash", {"command": f"echo sunny in {city}"})])
    if "mswea_bash_command" in request.text:
        return Turn(f"THOUGHT: Next.\n\n```mswea_bash_command\necho sunny in {city}\n```")
    if "[[ ## next_tool_name ## ]]" in request.text:
        fields = {"next_thought": f"I need {city}.", "next_tool_name": "lookup", "next_tool_args": {"city": city}}
        if "response_format" in request.body:
            return Turn(json.dumps(fields))
        fields |= {"next_tool_args": json.dumps({"city": city}), "completed": ""}
        return Turn("\n\n".join(f"[[ ## {name} ## ]]\n{value}" for name, value in fields.items()))
    if "Action Input:" in request.text:
        return Turn(f"Thought: Next.\nAction: lookup\nAction Input: {json.dumps({'city': city})}")
    if "<end_plan>" in request.body.get("stop", []):
        return Turn(f"1. Look up the weather in {city}.\n2. Go on to the next city.")
    if "response_format" in request.body:
        return Turn(json.dumps({"thought": "Next.", "code": code}))
    opening, closing = ("<code>", "</code>") if "<code>" in request.text else ("```python", "```")
    return Turn(f"Thought: Next.\n{opening}\n{code}\n{closing}")


def never_finish(request):
    """A new city every time, so that only a budget can end the run."""
    return look_up(request, f"Town{request.number}")


def use_up(model, limit, calls, act=never_finish):
    """Acts without end, and bills so that call number `calls` leaves ten tokens: too few for another."""

    def script(request):
        turn = act(request)
        if len(model.calls) < calls:
            return turn
        spent = sum(map(sum, model.billed))
        return replace(turn, input=limit - spent - 60, output=50)

    return script


def overrun(model, limit, calls, act=never_finish):
    """Acts without end, and at call number `calls` wants to write twice the budget, so that its action is cut."""
    return lambda request: act(request) if len(model.calls) < calls else replace(act(request), output=2 * limit)


def answer(request, text):
    """The reply that ends this agent with `text`."""
    if "final_answer" in declared_tools(request.body):
        return Turn(calls=[("final_answer", {"answer": text})])
    if "using code blobs" in request.text:
        return Turn(f"Thought: Done.\n<code>\nfinal_answer({text!r})\n</code>")
    return Turn(text)
