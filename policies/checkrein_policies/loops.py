from pydantic import Field

from checkrein import Call, Note, Policy, Stop


class Loops(Policy):
    """Notice an agent that repeats one action with one result, or a short cycle of them: a note, and then a stop."""

    reasons = ("loop_detected",)

    nudge_after: int = Field(default=3, ge=2)
    """Rounds that earn a note."""
    stop_after: int = Field(default=5, ge=2)
    """Rounds that earn a stop."""

    def before_call(self, call: Call) -> Note | Stop | None:
        recent = call.history.unattended[-2 * self.stop_after :]
        if not recent:
            return None
        last = recent[-1]
        rounds = sum(step.call.digest == last.call.digest and step.outcome == last.outcome for step in recent)
        if rounds >= self.stop_after:
            return Stop("loop_detected", f"the same action gave the same result {rounds} times", holds=True)
        if rounds >= self.nudge_after:
            return Note(f"The same action gave the same result {rounds} times. Try another.", key=last.call.digest)
        return None
