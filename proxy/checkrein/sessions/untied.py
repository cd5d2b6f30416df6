"""Notices a client whose calls can't be tied together, so that no session's budget can ever stop it.

Such a client opens one session after another, and never goes on with any. Runs that start side by side are not taken
for that: a new session counts only if the client has had a reply since the last one that counted.
"""

import time
from collections.abc import Mapping

from msgspec import Struct

from checkrein.cache import Cache
from checkrein.conversation.builder import Conversation
from checkrein.digests import digest
from checkrein.sessions.ids import Caller

_IN_A_ROW = 8
_FORGOTTEN_SECONDS = 3_600
_WARNING_SECONDS = 3_600
_QUIET_SECONDS = 60
_NO_DIGITS = str.maketrans("", "", "0123456789")


class Client(Struct, frozen=True):
    """As much as tells one program from another."""

    key: str | None
    agent: str
    model: str
    prompt: str


def client_of(caller: Caller, headers: Mapping[str, str], model: str, conversation: Conversation) -> Client:
    opening = conversation.first_text("system")[:80].partition("\n")[0].translate(_NO_DIGITS)
    prompt = digest(opening, *sorted(conversation.toolset.names))
    return Client(caller.key, headers.get("user-agent", "")[:100], model[:100], prompt)


class _Streak(Struct):
    last: float
    sessions: int = 0
    was_answered: bool = True
    warned: float | None = None


class UntiedClients:
    """Each client's streak of one-call sessions, as far as this process has seen it."""

    def __init__(self) -> None:
        self.clock = time.monotonic
        self._streaks: Cache[Client, _Streak] = Cache(1 << 20)
        self._warned: float | None = None

    def note_request(self, client: Client, *, is_joined: bool) -> bool:
        """Says whether the request's session is one of a streak."""
        now, streak = self.clock(), self._streaks.get(client)
        if streak is None:
            self._streaks.put(client, streak := _Streak(now), 400)
        if is_joined or now > streak.last + _FORGOTTEN_SECONDS:
            streak.sessions, streak.was_answered = 0, True
        streak.last = now
        if is_joined:
            return False
        streak.sessions += streak.was_answered
        streak.was_answered = False
        return streak.sessions >= _IN_A_ROW

    def take_warning(self, client: Client) -> bool:
        """True once an hour for a client, and once a minute for all."""
        now, streak = self.clock(), self._streaks.get(client)
        if not (streak and _has_passed(streak.warned, _WARNING_SECONDS, now)):
            return False
        if not _has_passed(self._warned, _QUIET_SECONDS, now):
            return False
        streak.warned = self._warned = now
        return True

    def note_reply(self, client: Client) -> None:
        if streak := self._streaks.get(client):
            streak.was_answered = True


def _has_passed(since: float | None, seconds: float, now: float) -> bool:
    return since is None or now >= since + seconds
