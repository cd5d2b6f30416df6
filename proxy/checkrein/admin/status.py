"""What a session is doing now, in one word. Its `state` says only whether its calls would be let through."""

from typing import Literal, Protocol, get_args

from checkrein.admin.pauses import is_paused
from checkrein.store.records import Amount, Paused

Status = Literal["paused", "running", "idle", "failing", "stopped", "ended"]
STATUSES: tuple[Status, ...] = get_args(Status)

# Between two calls an agent runs its tools. Few clients say that they have finished, so a long silence stands for that.
_RUNNING_SECONDS = 120
_IDLE_SECONDS = 3_600


class Activity(Protocol):
    """The fields of a `Session` that decide its status. A search decodes no more than it needs."""

    @property
    def stop(self) -> object: ...

    pauses: dict[str, Paused]
    held: Amount
    failure: str
    exit_status: int | None
    last_call: float
    updated: float


def status_of(session: Activity, now: float) -> Status:
    if session.pauses and is_paused(session.pauses, now):
        return "paused"
    if session.stop:
        return "stopped"
    if session.held.calls:
        return "running"
    if session.failure:
        return "failing"
    silence = now - (session.last_call or session.updated)
    if session.exit_status is not None or silence >= _IDLE_SECONDS:
        return "ended"
    return "running" if silence < _RUNNING_SECONDS else "idle"
