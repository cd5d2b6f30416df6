"""Stops a run that repeats itself and makes no progress.

A step is progress if its action, or that action's result, has not been seen before. Only the turns since the latest
progress can be a loop, so nothing that alternates with new work ever is one. With a letter for each distinct step:

    a b a b a b a b a b    `b` came five times with nothing new in between: a stop
    a t b t c t d t e t    `t` came five times, but each time after new work: the run goes on

An agent can also wander among old steps in no fixed order, so that none of them soon comes five times. That
is a loop once the stretch is long, keeps returning to one step, and is more than a second look at what went well.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pydantic import Field

from checkrein import Call, History, Note, Policy, Step, Stop
from checkrein_policies.last_error import last_error
from checkrein_policies.progress import HORIZON, by_turn, waiting_limit
from checkrein_policies.repeated_text import ends_inside_an_action, repeated_phrase

_MOST_NAMES = 6
_ACKNOWLEDGEMENT = 80
_INPUT_TO_A_SCREEN = re.compile(r"(?i)(?<![a-z])(?:press|keypress|hotkey|send_?keys|scroll|swipe)|\bkey$")
_LOOKS_PER_WAIT = 2

Mark = tuple[str, str]
"""A step's action and outcome."""


@dataclass(frozen=True)
class _Loop:
    """The latest turns of a run, in which steps repeat."""

    rounds: int
    steps: Sequence[Step]
    """Each distinct step once, the newest first."""
    length: int
    """The number of steps, with their repeats."""
    waits: bool


class Loops(Policy):
    """Notice an agent that repeats its steps and gets nothing new: a note, and then a stop.

    A new action, a new result or a new image between two repeats is progress, and starts the count again.
    """

    reasons = ("loop_detected",)

    nudge_after: int = Field(default=3, ge=2)
    """Rounds with no progress after which the model gets a note. There is none if this is not below `stop_after`."""
    stop_after: int = Field(default=5, ge=2)
    """Rounds with no progress after which the run is stopped. Waiting gets 20 times as many steps, up to 120."""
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
        steps = self._recent(call.history)
        turns = _since_progress(steps)
        if len(turns) < 2:
            return None
        if loop := _repetition(turns, self.stop_after) or _wandering(turns, steps, self.stop_after):
            return _stop(loop)
        if loop := _repetition(turns, self.nudge_after) or _wandering(turns, steps, self.nudge_after):
            return _note(call, loop, turns)
        return None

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


def _since_progress(steps: Sequence[Step]) -> list[list[Step]]:
    """The latest turn that had a new step, and all after it. Results are hashed only where actions repeat."""
    by_action: dict[str, list[Step]] = {}
    for step in steps:
        by_action.setdefault(step.action, []).append(step)
    first_turns: dict[str, dict[str, int]] = {}

    def is_new(step: Step) -> bool:
        action = step.action
        if by_action[action][0].turn == step.turn:
            return True
        if action not in first_turns:
            first_turns[action] = {other.outcome: other.turn for other in reversed(by_action[action])}
        return first_turns[action][step.outcome] == step.turn

    start = next((step.turn for step in reversed(steps) if is_new(step)), 0)
    return by_turn(step for step in steps if step.turn >= start)


def _repetition(turns: Sequence[Sequence[Step]], rounds: int) -> _Loop | None:
    """The shortest ending of these turns that has gone round this often."""
    if len(turns) < rounds:
        return None
    latest = {_mark(step) for step in turns[-1]}
    counts: Counter[Mark] = Counter()
    distinct: dict[Mark, Step] = {}
    waiting: set[Mark] = set()
    length = 0
    for turn in reversed(turns):
        length += len(turn)
        for mark, step in {_mark(step): step for step in turn}.items():
            counts[mark] += 1
            if distinct.setdefault(mark, step) is step and (step.waits or _moves_unseen(step)):
                waiting.add(mark)
        most = max(counts[mark] for mark in latest)
        # A second pass over old items, with one step between each two, repeats that step but is not yet a loop.
        if most < rounds or 2 * counts.total() < rounds * len(counts):
            continue
        waits = bool(waiting) and _only_look([step for mark, step in distinct.items() if mark not in waiting])
        # The first round's other steps came before the latest progress, so they are not among these turns.
        if not waits or length + len(counts) - 1 >= waiting_limit(rounds):
            return _Loop(rounds=most, steps=list(distinct.values()), length=length, waits=waits)
    return None


def _wandering(turns: Sequence[Sequence[Step]], known: Sequence[Step], rounds: int) -> _Loop | None:
    """These turns as a whole, if they are long and keep returning to a step that has come this often in the run."""
    if len(turns) < 2 * rounds - 1:
        return None
    steps = [step for turn in turns for step in turn]
    distinct = {_mark(step): step for step in reversed(steps)}
    counts = Counter(mark for turn in turns for mark in set(map(_mark, turn)))
    if counts.total() < 2 * len(counts) and not any(step.failed for turn in turns[1:] for step in turn):
        return None
    if any(step.waits or _moves_unseen(step) for step in distinct.values()):
        return None
    recurring = {mark for mark, count in counts.items() if 2 * count >= rounds}
    actions = {action for action, _ in recurring}
    sightings = {(_mark(step), step.turn) for step in known if step.action in actions}
    most = max(Counter(mark for mark, _ in sightings if mark in recurring).values(), default=0)
    return _Loop(rounds=most, steps=list(distinct.values()), length=len(steps), waits=False) if most >= rounds else None


def _moves_unseen(step: Step) -> bool:
    """Whether it is input to a screen that its result doesn't show. Each repeat may then have moved something."""
    if step.failed or step.attachments or step.result is None or len(step.result.original) > _ACKNOWLEDGEMENT:
        return False
    arguments = step.call.input
    action = arguments.get("action") if isinstance(arguments, dict) else None
    return bool(_INPUT_TO_A_SCREEN.search(f"{step.tool} {action}"))


def _only_look(steps: Sequence[Step]) -> bool:
    """Whether the steps between two waits may be checks on what the agent is waiting for."""
    others = [step for step in steps if not (step.call.reads_file or step.call.searches)]
    return not others or len(steps) <= _LOOKS_PER_WAIT or len({step.tool for step in steps}) == 1


def _mark(step: Step) -> Mark:
    return step.action, step.outcome


def _describe(loop: _Loop) -> str:
    names = dict.fromkeys(" ".join(step.tool.split())[:64] for step in reversed(loop.steps) if step.tool)
    tools = f" ({', '.join(list(names)[:_MOST_NAMES])})" if names else ""
    if len(loop.steps) == 1:
        return f"the same action{tools} gave the same result {loop.rounds} times"
    return f"the same {len(loop.steps)} actions{tools} gave the same results for {loop.length} steps"


def _stop(loop: _Loop) -> Stop:
    failure = next((step.result for step in loop.steps if step.failed and step.result), None)
    error = last_error(failure) if failure else ""
    return Stop("loop_detected", _describe(loop) + (f".\nThe last error: {error}" if error else ""), holds=True)


def _note(call: Call, loop: _Loop, turns: Sequence[Sequence[Step]]) -> Note | None:
    """One note for each stretch without progress. Its key is its turn and an action of the loop."""
    actions = {step.action for turn in turns for step in turn}
    for key in call.notes:
        turn, _, action = key.partition(" ")
        if action in actions and int(turn) > turns[0][0].turn:
            return None
    advice = (
        "Check that what you are waiting for can still happen."
        if loop.waits
        else "Doing it again will change nothing. Take another approach, or give your answer with what you have."
    )
    last = turns[-1][-1]
    text = f"You are in a loop: {_describe(loop)}. {advice} If it goes on, the run is stopped."
    return Note(text, key=f"{last.turn} {last.action}")
