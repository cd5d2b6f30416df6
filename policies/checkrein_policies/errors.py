from itertools import groupby

from pydantic import Field

from checkrein import Call, History, Note, Policy, Step, Stop
from checkrein_policies.last_error import last_error


class Errors(Policy):
    """Let failed tool calls go back to the model; a streak of them earns a note, and then a stop.

    Parallel calls count once, and only if all of them failed: the model had one chance to correct itself.
    """

    reasons = ("too_many_errors",)

    nudge_after: int = Field(default=3, ge=1)
    """Failed steps in a row that earn a note. There is none if this is not below `stop_after`."""
    stop_after: int = Field(default=10, ge=1)
    """Failed steps in a row that earn a stop."""

    def before_call(self, call: Call) -> Note | Stop | None:
        steps = call.history.steps
        if not (steps and steps[-1].failed):
            return None
        streak = _streak(call.history)
        count = len(streak)
        failed = f"{count} steps in a row failed" if count > 1 else "a step failed"
        if count >= self.stop_after:
            error = last_error(streak[0].result) if streak[0].result else ""
            return Stop("too_many_errors", f"{failed}.\nThe last error: {error}" if error else failed, holds=True)
        if count < self.nudge_after:
            return None
        # Turns are numbered anew when a client drops old ones, so a streak that has its note is known by its start.
        start = f"{streak[-1].call.id} {streak[-1].call.digest} "
        if count > self.nudge_after and any(key.startswith(start) for key in call.notes):
            return None
        advice = "Read the last error and find its cause before you try again, or take another approach."
        warning = f"After {self.stop_after} in a row, the run is stopped."
        return Note(f"{failed.capitalize()}. {advice} {warning}", key=f"{start}{streak[-1].turn}")


def _streak(history: History) -> list[Step]:
    """The last step of each of the latest turns in which everything failed, newest first."""
    streak = []
    for _, turn in groupby(reversed(history.unattended), lambda step: step.turn):
        steps = list(turn)
        if not all(step.failed for step in steps):
            break
        streak.append(steps[0])
    return streak
