"""Finding sessions: filters, a search in their names, and an order over all of them.

The store lists sessions by when they were created. Any other order, and any search, reads through that listing. Of each
session it decodes only a few fields, so that 100,000 take about a second, and no index has to be kept up on each call.
"""

import asyncio
import heapq
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from msgspec import Struct

from checkrein.admin.pauses import is_paused
from checkrein.errors import bad_request
from checkrein.store.base import Position, Store, decode
from checkrein.store.records import Charge, Paused, Session

_SLICE = 1_000


class _Stop(Struct, gc=False):
    """Only whether there is one matters here."""


class _Summary(Struct, gc=False):
    """The fields of a stored `Session` that filters and orders use."""

    id: str
    created: float
    updated: float
    key: str | None = None
    team: str | None = None
    tags: dict[str, str] = {}
    spent: Charge | None = None
    operator_stop: _Stop | None = None
    budget_stop: _Stop | None = None
    thread_stop: _Stop | None = None
    pauses: dict[str, Paused] = {}
    stopped_by: tuple[str, ...] = ()
    edited_by: tuple[str, ...] = ()

    @property
    def state(self) -> str:
        if self.pauses and is_paused(self.pauses, time.time()):
            return "paused"
        return "stopped" if self.operator_stop or self.budget_stop or self.thread_stop else "active"

    def mentions(self, folded: str) -> bool:
        names = "\0".join([self.id, self.key or "", self.team or "", *map("=".join, self.tags.items())])
        return folded in names.casefold()


SORTS: dict[str, Callable[[_Summary], float]] = {
    "created": attrgetter("created"),
    "updated": attrgetter("updated"),
    "usd": lambda session: float(session.spent.picos if session.spent else 0),
    "tokens": lambda session: float(session.spent.tokens if session.spent else 0),
}


@dataclass(frozen=True)
class Filters:
    """Which sessions to list, and in which order. The names are those of the admin API's parameters."""

    since: float | None = None
    state: str | None = None
    key: str | None = None
    policy: str | None = None
    team: str | None = None
    q: str | None = None
    """Text that the id, key, team or a tag (as `name=value`) holds, in any letter case."""
    sort: str | None = None
    """One of `SORTS`, highest first. By default, `created`."""

    def matches(self, session: _Summary) -> bool:
        return (
            (not self.q or session.mentions(self.q.strip().casefold()))
            and (self.since is None or session.updated >= self.since)
            and (self.state is None or self.state == session.state)
            and (self.key is None or self.key == session.key)
            and (self.team is None or self.team == session.team)
            and (self.policy is None or self.policy in session.stopped_by or self.policy in session.edited_by)
        )


def _read_cursor(cursor: str) -> Position:
    value, _, key = cursor.partition("_")
    try:
        return float(value), bytes.fromhex(key).decode()
    except ValueError:
        raise bad_request("`cursor` must be the `next` of an earlier page.") from None


async def find_sessions(
    store: Store, filters: Filters, cursor: str | None, limit: int
) -> tuple[list[Session], str | None]:
    """A page of sessions, and the cursor of the next if there is one."""
    sort = filters.sort or "created"
    if sort not in SORTS:
        raise bad_request(f"`sort` must be one of {', '.join(SORTS)}.")
    value_of, in_listed_order = SORTS[sort], sort == "created"
    start = _read_cursor(cursor) if cursor else None
    below = start if in_listed_order else None
    size = limit + 1 if filters in (Filters(), Filters(sort="created")) else _SLICE
    best: list[tuple[float, str, bytes | str]] = []
    while page := await store.ranked_json(Session, below, size):
        for _, key, raw in page:
            summary = decode(_Summary, raw)
            if filters.matches(summary) and (start is None or (value_of(summary), key) < start):
                best.append((value_of(summary), key, raw))
        best = heapq.nlargest(limit + 1, best)
        if len(page) < size or (in_listed_order and len(best) > limit):
            break
        below = page[-1][:2]
        await asyncio.sleep(0)  # A store in memory would otherwise let no request through meanwhile.
    sessions = [decode(Session, raw) for _, _, raw in best[:limit]]
    if len(best) <= limit:
        return sessions, None
    value, key, _ = best[limit - 1]
    return sessions, f"{value!r}_{key.encode().hex()}"
