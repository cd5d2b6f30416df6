"""Stops a run that repeats itself and makes no progress."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from pydantic import Field

from checkrein import Call, History, Note, Policy, Step, Stop
from checkrein_policies.deliberate_repeats import Purpose, purpose_of
from checkrein_policies.last_error import last_error
from checkrein_policies.progress import HORIZON
from checkrein_policies.repeated_steps import Loop, ends_in_a_new_action, find_loop, since_progress
from checkrein_policies.repeated_text import ends_inside_an_action, repeated_phrase

_MOST_NAMES = 6


class Loops(Policy):
    """Notice an agent that repeats its steps and gets nothing new: a note, and then a stop.

    A new action, a new result or a new image between two repeats is progress, and starts the count again.
    """

    reasons = ("loop_detected",)

    nudge_after: int = Field(default=3, ge=2)
    """Rounds with no progress after which the model gets a note. There is none if this is not below `stop_after`."""
    stop_after: int = Field(default=5, ge=2)
    """Rounds with no progress after which the run is stopped. Waiting gets 20 times as many steps, up to 120.
    Tests that pass get 5 times as many rounds, and a command that times out with a new timeout twice as many."""
    ignore_tools: list[str] = []
    """Globs for tools whose calls are not counted."""
    repeated_tokens: int = Field(default=3_000, ge=500)
    """Tokens of one short phrase, over and over, after which a streamed reply is cut and the run is stopped."""

    def during_call(self, call: Call, text: str, reasoning: str) -> Stop | None:
        where, phrase = "reasoning", repeated_phrase(reasoning, self.repeated_tokens)
        if phrase is None:
            where, phrase = "reply", repeated_phrase(text, self.repeated_tokens)
            if phrase is None or (not call.tools and ends_inside_an_action(text)):
                return None
        detail = f"the model's {where} repeated one phrase for over {self.repeated_tokens:,} tokens"
        return Stop("loop_detected", f"{detail}.\nThe phrase: {phrase[:100]!r}", holds=True)

    def before_call(self, call: Call) -> Note | Stop | None:
        unattended = call.history.unattended
        if not unattended or (not self.ignore_tools and ends_in_a_new_action(unattended)):
            return None
        steps = self._recent(call.history)
        turns = since_progress(steps)
        if len(turns) < 2:
            return None
        stuck = find_loop(turns, steps, self.stop_after)
        loop = stuck or find_loop(turns, steps, self.nudge_after)
        if loop is None:
            return None
        purpose = None if loop.waits else purpose_of(loop.steps, steps)
        if stuck and purpose:
            stuck = find_loop(turns, steps, purpose.factor * self.stop_after)
        if stuck:
            return _stop(stuck)
        return _note(call, loop, turns, purpose) if self.nudge_after < self.stop_after else None

    def _recent(self, history: History) -> list[Step]:
        # A call that has no result, here or at the provider, was never run.
        steps = [
            step
            for step in history.unattended[-max(HORIZON, 12 * self.stop_after) :]
            if step.result or step.known_outcome
        ]
        if not self.ignore_tools:
            return steps
        tools = {step.tool for step in steps}
        ignored = {tool for tool in tools if any(fnmatchcase(tool, glob) for glob in self.ignore_tools)}
        return [step for step in steps if step.tool not in ignored]


def _describe(loop: Loop) -> str:
    names = dict.fromkeys(" ".join(step.tool.split())[:64] for step in reversed(loop.steps) if step.tool)
    tools = f" ({', '.join(list(names)[:_MOST_NAMES])})" if names else ""
    if len(loop.steps) == 1:
        return f"the same action{tools} gave the same result {loop.rounds} times"
    return f"the same {len(loop.steps)} actions{tools} gave the same results for {loop.length} steps"


def _stop(loop: Loop) -> Stop:
    failure = next((step.result for step in loop.steps if step.failed and step.result), None)
    error = last_error(failure) if failure else ""
    return Stop("loop_detected", _describe(loop) + (f".\nThe last error: {error}" if error else ""), holds=True)


def _note(call: Call, loop: Loop, turns: Sequence[Sequence[Step]], purpose: Purpose | None) -> Note | None:
    """One note for each stretch without progress. Its key is its turn and an action of the loop."""
    actions = {step.action for turn in turns for step in turn}
    for key in call.notes:
        turn, _, action = key.partition(" ")
        if action in actions and int(turn) > turns[0][0].turn:
            return None
    if purpose:
        advice = purpose.advice
    elif loop.waits:
        advice = "Check that what you are waiting for can still happen."
    else:
        advice = "Doing it again will change nothing. Take another approach, or give your answer with what you have."
    last = turns[-1][-1]
    text = f"You are in a loop: {_describe(loop)}. {advice} If it goes on, the run is stopped."
    return Note(text, key=f"{last.turn} {last.action}")
