from pydantic import Field

from checkrein import Call, Note, Policy, Step, Stop


class Errors(Policy):
    """Let failed tool calls go back to the model; a streak of them earns a note, and then a stop."""

    reasons = ("too_many_errors",)

    nudge_after: int = Field(default=3, ge=1)
    """Failed steps in a row that earn a note."""
    stop_after: int = Field(default=10, ge=1)
    """Failed steps in a row that earn a stop."""

    def before_call(self, call: Call) -> Note | Stop | None:
        streak: list[Step] = []
        for step in reversed(call.history.unattended):
            if not step.failed:
                break
            streak.append(step)
        if len(streak) >= self.stop_after:
            last = streak[0].result.original[-500:] if streak[0].result else ""
            return Stop("too_many_errors", f"{len(streak)} steps in a row failed.\nThe last error: {last}", holds=True)
        if len(streak) >= self.nudge_after:
            return Note(f"Your last {len(streak)} steps failed. Try another approach.", key=str(streak[-1].turn))
        return None
