"""Finding sessions: filters, a search in their names, and an order over all of them.

The store lists sessions by when they were created. Any other order, and any search, reads through that listing. Of each
session it decodes only a few fields, so that 100,000 take about a second, and no index has to be kept up on each call.
"""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from msgspec import Struct, field

from checkrein.admin.pauses import is_paused
from checkrein.admin.spend import split_tag
from checkrein.admin.status import status_of
from checkrein.api.durations import parse_moment
from checkrein.errors import bad_request
from checkrein.store.base import Position, Store, decode
from checkrein.store.records import DAY, Amount, Charge, Paused, Session, Stopped

_SLICE = 1_000
_BETWEEN_PAUSES = 100
_YEAR_9000 = 221_845_392_000.0


def parse_time(text: str) -> float:
    """As `parse_moment`, or the start of `today` or `yesterday` in UTC. The result can always be written as a date."""
    if text in ("today", "yesterday"):
        return (time.time() // DAY - (text == "yesterday")) * DAY
    return min(max(parse_moment(text), 0), _YEAR_9000)


class _Stop(Struct, gc=False):
    """Only whether there is one matters here."""


class Summary(Struct, gc=False):
    """The fields of a stored `Session` that filters and orders use."""

    id: str
    created: float
    updated: float
    key: str | None = None
    team: str | None = None
    tags: dict[str, str] = {}
    spent: Charge | None = None
    operator_stop: _Stop | None = None
    budget_stop: Stopped | None = None
    thread_stop: _Stop | None = None
    pauses: dict[str, Paused] = {}
    stopped_by: tuple[str, ...] = ()
    edited_by: tuple[str, ...] = ()
    held: Amount = field(default_factory=Amount)
    failure: str = ""
    exit_status: int | None = None
    last_call: float = 0
    stopped_threads: dict[int, str] = {}
    untied: bool = False

    @property
    def stop(self) -> _Stop | Stopped | None:
        return self.operator_stop or self.budget_stop or self.thread_stop

    @property
    def state(self) -> str:
        if self.pauses and is_paused(self.pauses, time.time()):
            return "paused"
        return "stopped" if self.stop else "active"

    def has_status(self, status: str) -> bool:
        """One whose sub-agent is stopped is listed under `stopped` too."""
        return status_of(self, time.time()) == status or (status == "stopped" and bool(self.stopped_threads))

    def mentions(self, folded: str) -> bool:
        names = "\0".join([self.id, self.key or "", self.team or "", *map("=".join, self.tags.items())])
        return folded in names.casefold()


SORTS: dict[str, Callable[[Summary], float]] = {
    "created": attrgetter("created"),
    "updated": attrgetter("updated"),
    "usd": lambda session: float(session.spent.picos if session.spent else 0),
    "tokens": lambda session: float(session.spent.tokens if session.spent else 0),
    "calls": lambda session: float(session.spent.calls if session.spent else 0),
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
    status: str | None = None
    tag: str | None = None
    """As `name=value`. Here, and for `key` and `team`, an empty value chooses the sessions that have none."""

    def __post_init__(self) -> None:
        if self.tag is not None:
            split_tag(self.tag)

    def _has_tag(self, session: Summary) -> bool:
        name, _, value = (self.tag or "").partition("=")
        return session.tags.get(name, "") == value

    def matches(self, session: Summary) -> bool:
        return (
            (not self.q or session.mentions(self.q.strip().casefold()))
            and (self.since is None or session.updated >= self.since)
            and (self.state is None or self.state == session.state)
            and (self.status is None or session.has_status(self.status))
            and (self.key is None or self.key == (session.key or ""))
            and (self.team is None or self.team == (session.team or ""))
            and (self.tag is None or self._has_tag(session))
            and (self.policy is None or self.policy in session.stopped_by or self.policy in session.edited_by)
        )


def _read_cursor(cursor: str) -> Position:
    value, _, key = cursor.partition("_")
    try:
        return float(value), bytes.fromhex(key).decode()
    except ValueError:
        raise bad_request("`cursor` must be the `next` of an earlier page.") from None


async def scan(
    store: Store, below: Position | None = None, size: int = _SLICE
) -> AsyncIterator[list[tuple[Summary, bytes | str]]]:
    """Every session with its stored form, newest first, a slice at a time."""
    page = await store.ranked_json(Session, below, size)
    yield await _summaries(page)  # A plain listing needs no more, so nothing is read ahead of this one.
    page = await store.ranked_json(Session, page[-1][:2], size) if len(page) == size else []
    while len(page) == size:
        following = store.ranked_json(Session, page[-1][:2], size)
        # The store reads the next slice while this one is decoded.
        page, summaries = await asyncio.gather(following, _summaries(page))
        yield summaries
    yield await _summaries(page)


async def _summaries(page: Sequence[tuple[float, str, bytes | str]]) -> list[tuple[Summary, bytes | str]]:
    summaries: list[tuple[Summary, bytes | str]] = []
    for start in range(0, len(page), _BETWEEN_PAUSES):
        await asyncio.sleep(0)  # Lets other requests through, and the request for the next slice out.
        summaries += [(decode(Summary, raw), raw) for _, _, raw in page[start : start + _BETWEEN_PAUSES]]
    return summaries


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
    async for page in scan(store, below, size):
        for summary, raw in page:
            if filters.matches(summary) and (start is None or (value_of(summary), summary.id) < start):
                best.append((value_of(summary), summary.id, raw))
        best = heapq.nlargest(limit + 1, best)
        if in_listed_order and len(best) > limit:
            break
    sessions = [decode(Session, raw) for _, _, raw in best[:limit]]
    if len(best) <= limit:
        return sessions, None
    value, key, _ = best[limit - 1]
    return sessions, f"{value!r}_{key.encode().hex()}"
