from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import groupby

from pydantic import Field

from checkrein import Call, History, Note, Policy, Step, Stop
from checkrein_policies.last_error import last_error

_LONGEST_CYCLE = 6
_PATIENCE = 20
# Where the history lives at the provider, only the latest 128 steps are known.
_MOST_WAITS = 120
_LEAST_HORIZON = 512

Turn = list[Step]


@dataclass(frozen=True)
class _Loop:
    rounds: int
    steps: Sequence[Step]
    """One round."""
    first_turn: int
    waits: bool = False


class Loops(Policy):
    """Notice an agent that repeats one action with one result, or a short cycle of them: a note, and then a stop.

    Results that differ only in timings, addresses and ids are the same. Polling whose result changes is no loop.
    """

    reasons = ("loop_detected",)

    nudge_after: int = Field(default=3, ge=2)
    """Rounds that earn a note. There is none if this is not below `stop_after`."""
    stop_after: int = Field(default=5, ge=2)
    """Rounds that earn a stop. An agent that only waits gets 20 times as many steps, up to 120."""
    ignore_tools: list[str] = []
    """Globs for tools whose calls are not counted."""

    def before_call(self, call: Call) -> Note | Stop | None:
        least = min(self.nudge_after, self.stop_after)
        steps = self._recent(call.history)
        if not _ends_in_a_repeat(steps, least):
            return None
        turns = [sorted(turn, key=lambda step: step.call.digest) for _, turn in groupby(steps, lambda step: step.turn)]
        window = steps[-2 * self.stop_after :]
        loops = [*_cycles(turns, least), *_repeats(window, least)]
        stretch = steps[-4 * self.stop_after :]
        if (far_apart := _repeats(stretch, self.stop_after)) and _is_barren(stretch, steps[-8 * self.stop_after :]):
            loops += far_apart
        for loop in loops:
            if _reaches(loop, self.stop_after):
                return _stop(loop)
        young = next((loop for loop in loops if _reaches(loop, self.nudge_after)), None)
        return _note(call, young, window, since=steps[0].turn) if young else None

    def _recent(self, history: History) -> list[Step]:
        horizon = max(_LEAST_HORIZON, 2 * _LONGEST_CYCLE * self.stop_after)
        # A call that has no result, here or at the provider, was never run.
        steps = [step for step in history.unattended[-horizon:] if step.result or step.known_outcome]
        if not self.ignore_tools:
            return steps
        tools = {step.tool for step in steps}
        ignored = {tool for tool in tools if any(fnmatchcase(tool, glob) for glob in self.ignore_tools)}
        return [step for step in steps if step.tool not in ignored]


def _ends_in_a_repeat(steps: Sequence[Step], least: int) -> bool:
    """Whether an action of the latest turn was made this often. Most calls get no further than this."""
    digests = [step.call.digest for step in steps]
    for step in reversed(steps):
        if step.turn != steps[-1].turn:
            break
        if digests.count(step.call.digest) >= least:
            return True
    return False


def _reaches(loop: _Loop, rounds: int) -> bool:
    if loop.rounds < rounds:
        return False
    return not loop.waits or loop.rounds * len(loop.steps) >= min(_PATIENCE * rounds, _MOST_WAITS)


def _cycles(turns: Sequence[Turn], least: int) -> list[_Loop]:
    """The shortest cycle of turns that the history ends in, if it has gone round `least` times."""
    for period in range(1, min(_LONGEST_CYCLE, len(turns) // least) + 1):
        # Results are hashed only once the actions are seen to repeat.
        if _rounds(turns, period, results=False) >= least and (rounds := _rounds(turns, period, results=True)) >= least:
            steps = [step for turn in turns[-period:] for step in turn]
            return [_Loop(rounds, steps, turns[-rounds * period][0].turn, _is_waiting(steps))]
    return []


def _rounds(turns: Sequence[Turn], period: int, *, results: bool) -> int:
    at = len(turns) - 1
    while at >= period and _alike(turns[at], turns[at - period], results):
        at -= 1
    return (len(turns) - 1 - at) // period + 1


def _alike(one: Turn, other: Turn, results: bool) -> bool:
    return len(one) == len(other) and all(
        a.call.digest == b.call.digest and (not results or a.outcome == b.outcome)
        for a, b in zip(one, other, strict=True)
    )


def _is_waiting(steps: Sequence[Step]) -> bool:
    """Whether these steps only wait, or pause between looks at one thing."""
    others = {step.call.digest for step in steps if not step.call.waits}
    return len(others) <= 1 and any(step.call.waits for step in steps)


def _repeats(window: Sequence[Step], least: int) -> list[_Loop]:
    """The actions of the latest turn that keep giving one result, whatever the agent does in between."""
    loops = []
    for last in window:
        if last.turn != window[-1].turn or last.call.waits:
            continue
        again = [step for step in window if step.call.digest == last.call.digest]
        if len(again) < least:
            continue
        turns = {step.turn for step in again if step.outcome == last.outcome}
        stretch = [step for step in window if step.turn >= min(turns)]
        if len(turns) >= least and not _is_waiting(stretch) and not _polls(stretch, len(turns) - 1):
            loops.append(_Loop(len(turns), [last], min(turns)))
    return loops


def _is_barren(stretch: Sequence[Step], known: Sequence[Step]) -> bool:
    """Whether four in five of these steps failed or brought nothing new. Then rounds count from further apart."""
    counts = Counter(step.call.digest for step in known)
    seen: set[str] = set()
    fruitful = []
    for step in known:
        mark = _mark(step) if counts[step.call.digest] > 1 else step.call.digest
        fruitful.append(not step.failed and mark not in seen)
        seen.add(mark)
    return 5 * sum(fruitful[-len(stretch) :]) <= len(stretch)


def _polls(steps: Sequence[Step], times: int) -> bool:
    """Whether one action is made this often, and mostly brings news, as in: next page, read, next page, read."""
    for digest, count in Counter(step.call.digest for step in steps if step.call.digest and not step.failed).items():
        if count >= max(times, 2) and 2 * len({step.outcome for step in steps if step.call.digest == digest}) > count:
            return True
    return False


def _describe(loop: _Loop) -> str:
    names = dict.fromkeys(" ".join(step.tool.split())[:64] for step in loop.steps if step.tool)
    tools = f" ({', '.join(list(names)[:_LONGEST_CYCLE])})" if names else ""
    if len(loop.steps) == 1:
        return f"the same action{tools} gave the same result {loop.rounds} times"
    return f"the same {len(loop.steps)} actions{tools} gave the same results {loop.rounds} times"


def _stop(loop: _Loop) -> Stop:
    failure = next((step.result for step in reversed(loop.steps) if step.failed and step.result), None)
    error = last_error(failure) if failure else ""
    return Stop("loop_detected", _describe(loop) + (f".\nThe last error: {error}" if error else ""), holds=True)


def _note(call: Call, loop: _Loop, window: Sequence[Step], since: int) -> Note | None:
    """A note's key is its turn and the loop's steps, so that a loop is known again from whichever step comes last."""
    counts = Counter(step.call.digest for step in window)
    marks = Counter(_mark(step) for step in window if counts[step.call.digest] > 1)
    own = {_mark(step) for step in loop.steps}
    for key in call.notes:
        turn, _, noted = key.partition(" ")
        shared = own.intersection(noted.split())
        if shared and int(turn) >= (since if shared == own else loop.first_turn):
            return None
    members = own | {mark for mark, count in marks.items() if count > 1}
    advice = (
        "Check that what you are waiting for can still happen."
        if loop.waits
        else "Doing it again will change nothing. Take another approach, or give your answer with what you have."
    )
    key = " ".join([str(window[-1].turn), *sorted(members)])
    return Note(f"You are in a loop: {_describe(loop)}. {advice} If it goes on, the run is stopped.", key=key)


def _mark(step: Step) -> str:
    return f"{step.call.digest[:8]}:{step.outcome[:8]}"
