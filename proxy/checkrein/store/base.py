"""The interface of a store, and of its transactions."""

import asyncio
import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import msgspec

from checkrein.errors import StoreError
from checkrein.store.counters import CounterRow, Counts, Guard, GuardError, added, check_counters
from checkrein.store.group_commit import CommitQueue, Job

FORMAT = 2
"""The version of what is stored. A change that older records can't be read under needs a migration and a new number."""

T = TypeVar("T")
R = TypeVar("R", bound="Record")
Read = Callable[[str], bytes | None]
Prefetch = Callable[[list[str]], None]
ReadCounters = Callable[[CounterRow, bool], Counts]
"""Takes a row, and whether its values must be fresh."""
Position = tuple[float, str]
"""A record's place in the listing of its kind: its rank, then its key."""


class Record(msgspec.Struct, omit_defaults=True):
    """Stored as JSON under `kind:key`. A new field needs a default, so that older records still open."""

    kind: ClassVar[str]


_encode = msgspec.json.Encoder().encode
_decoder: Callable[[type], Any] = functools.cache(msgspec.json.Decoder)


def decode(kind: type[T], raw: bytes | str) -> T:
    try:
        return _decoder(kind).decode(raw)  # type: ignore[no-any-return]
    except ValueError as error:
        raise StoreError(f"A stored {getattr(kind, '__name__', 'event')} can't be read: {error}.") from None


def encode(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        # A lone surrogate is valid in a client's JSON, but could not be read back.
        return _encode(_without_surrogates(msgspec.to_builtins(value)))


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_without_surrogates(member) for member in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


class Row(msgspec.Struct, frozen=True, gc=False):
    """An encoded record, as a store is given it."""

    value: bytes
    expires: float
    rank: float | None
    """Its place in the listing of its kind, if it is listed."""


class Writes(msgspec.Struct):
    """All that one commit changes."""

    rows: dict[str, Row | None] = {}
    events: list[tuple[str, int, bytes]] = []
    """Session, number, event. A session's events and contents go when its record expires."""
    contents: list[tuple[str, str, bytes]] = []
    """Session, digest, bytes."""
    additions: dict[CounterRow, Counts] = {}
    counter_expiries: dict[str, float] = {}
    """By group. A group's expiry is only ever moved later."""
    guards: list[Guard] = []
    """Conditions on the stored counters, before any of `additions`."""


def _storable(key: str) -> str:
    """A client's id may hold a lone surrogate, which no store can take, and which would fail the whole batch."""
    return key.encode(errors="backslashreplace").decode()


def _counter_row(group: str, key: str) -> CounterRow:
    return (group, key) if group.isascii() and key.isascii() else (_storable(group), _storable(key))


class Transaction:
    """Reads see the transaction's own writes. The work may be run again, so it must change nothing else."""

    def __init__(self, now: float, read: Read, read_counters: ReadCounters, prefetch: Prefetch | None) -> None:
        self.now = now
        self.writes = Writes()
        self._read = read
        self._read_counters = read_counters
        self._prefetch = prefetch
        self._guards: list[Guard] = []

    def get(self, kind: type[R], key: str) -> R | None:
        name, rows = f"{kind.kind}:{key if key.isascii() else _storable(key)}", self.writes.rows
        if name in rows:
            row = rows[name]
            return decode(kind, row.value) if row else None
        raw = self._read(name)
        return decode(kind, raw) if raw else None

    def prefetch(self, kind: type[Record], keys: Iterable[str]) -> None:
        """Says what will be read, so that a remote store can fetch it in one trip."""
        if self._prefetch:
            self._prefetch([f"{kind.kind}:{_storable(key)}" for key in keys])

    def put(self, key: str, record: Record, expires: float, rank: float | None = None) -> None:
        name = f"{record.kind}:{key if key.isascii() else _storable(key)}"
        self.writes.rows[name] = Row(encode(record), expires, rank)

    def delete(self, kind: type[Record], key: str) -> None:
        self.writes.rows[f"{kind.kind}:{_storable(key)}"] = None

    def add(self, group: str, amounts: Mapping[str, int], expires: float, key: str = "") -> None:
        """Adds to counters, which start at zero. The group is kept until the latest `expires` that it was given."""
        check_counters(tuple(amounts), tuple(map(type, amounts.values())))
        writes, row = self.writes, _counter_row(group, key)
        writes.additions[row] = added(writes.additions.get(row, {}), amounts)
        writes.counter_expiries[row[0]] = max(expires, writes.counter_expiries.get(row[0], expires))

    def counters(self, group: str, key: str = "", *, fresh: bool = False) -> Counts:
        """The counters that are not zero. Reading them never makes the commit conflict.

        On Redis they may lack what other replicas added in the last second. `fresh` asks the server, which costs a
        round trip and another run of the work.
        """
        row = _counter_row(group, key)
        return added(self._read_counters(row, fresh), self.writes.additions.get(row, {}))

    def guard(self, group: str, fields: Iterable[str], at_most: int, key: str = "") -> None:
        """Commits only if these counters, with all that this work adds, come to `at_most` or less together.

        Otherwise the work runs again on fresh values. If it breaks its guard on those too, it gets `GuardError`.
        """
        self._guards.append(Guard(_counter_row(group, key), tuple(fields), int(at_most)))

    def run(self, work: Callable[["Transaction"], T]) -> T:
        """Runs one piece of work on top of the earlier ones. If it raises, it leaves no writes."""
        writes = self.writes
        before = writes.rows.copy(), writes.additions.copy(), writes.counter_expiries.copy()
        events, contents = len(writes.events), len(writes.contents)
        try:
            result = work(self)
            if self._guards:
                writes.guards += [self._checked(guard) for guard in self._guards]
                self._guards.clear()
        except BaseException:
            writes.rows, writes.additions, writes.counter_expiries = before
            del writes.events[events:], writes.contents[contents:], self._guards[:]
            raise
        return result

    def _checked(self, guard: Guard) -> Guard:
        """Restates a guard as a condition on the stored values, so that later work in the batch can't affect it."""
        room = guard.at_most - guard.total(self.writes.additions.get(guard.row, {}))
        if all(guard.total(self._read_counters(guard.row, fresh)) > room for fresh in (False, True)):
            raise GuardError(f"{' + '.join(guard.fields)} of {guard.row[0]} would pass {guard.at_most}.")
        return Guard(guard.row, guard.fields, room)


class NotFetched(BaseException):
    """Raised through the work by a remote store, which fetches these records and counters and runs the work again."""

    def __init__(self, names: list[str], counters: list[CounterRow]) -> None:
        self.names = names
        self.counters = counters


class Store(ABC):
    """Runs transactions atomically, by group commit: those that arrive together share one sync or round trip."""

    sync_seconds = 0.0
    """Under load, how long durable work waits for more after the last sync. Other work may pass it meanwhile."""

    def __init__(self) -> None:
        self.clock: Callable[[], float] = time.time
        self.warnings: list[str] = []
        """Settings under which a crash of the store itself would lose recorded spend."""
        self.on_failure: Callable[[StoreError], None] = lambda error: None
        """Called for each transaction that the store fails."""
        self.on_run: Callable[[int, bool], None] = lambda count, is_repeat: None
        """Called for each run of a batch, with the number of its transactions."""
        self.queue = CommitQueue()
        self._has_run = False
        self._worker: asyncio.Task[None] | None = None

    def transact(
        self, work: Callable[[Transaction], T], *, durable: bool = False, is_urgent: bool = False
    ) -> asyncio.Future[T]:
        """Runs the work atomically, even if the caller is cancelled. `durable` also waits for the disk.

        Under load, later work may pass durable work that waits for the next sync, unless that `is_urgent`.
        """
        # Asking asyncio for the loop costs a system call.
        loop = self._worker.get_loop() if self._worker else asyncio.get_running_loop()
        job = Job(work=work, durable=durable, is_urgent=is_urgent, done=loop.create_future())
        self.queue.add(job)
        if self._worker is None:
            self._worker = loop.create_task(self._work())
        return job.done

    async def _work(self) -> None:
        try:
            while self.queue.jobs:
                batch = await self.queue.next_batch(self.sync_seconds)
                self._has_run = False
                try:
                    await self._commit(batch)
                except Exception as error:
                    for job in batch:
                        job.error = error
                    if isinstance(error, StoreError):
                        # Those that queued behind a time-out would each wait for their own. They were never sent.
                        for job in self.queue.take_all():
                            job.error = StoreError(error.message)
                            batch.append(job)
                self._answer(batch)
        finally:
            self._worker = None

    def _answer(self, batch: Sequence[Job]) -> None:
        for job in batch:
            if isinstance(job.error, StoreError):
                self.on_failure(job.error)
            if job.done.done():
                continue  # Its caller has left, or given up.
            if job.error is None:
                job.done.set_result(job.result)
            else:
                job.done.set_exception(job.error)

    def _run(
        self, batch: Sequence[Job], read: Read, read_counters: ReadCounters, prefetch: Prefetch | None = None
    ) -> Writes:
        """Runs each job on top of those before it. One that raises leaves no writes."""
        transaction = Transaction(self.clock(), read, read_counters, prefetch)
        self.on_run(len(batch), self._has_run)
        self._has_run = True
        needed = NotFetched([], [])
        for job in batch:
            try:
                job.result, job.error = transaction.run(job.work), None
            except NotFetched as missing:
                needed.names += missing.names
                needed.counters += missing.counters
            except Exception as error:
                job.error = error
        if needed.names or needed.counters:
            raise needed
        return transaction.writes

    @abstractmethod
    async def _commit(self, batch: Sequence[Job]) -> None:
        """Calls `_run` and stores its writes, all or none. Raises `StoreError`."""

    async def ranked(self, kind: type[R], below: Position | None, limit: int) -> list[tuple[float, str, R]]:
        """Lists records by rank and then key, highest first, starting under `below`."""
        return [(rank, key, decode(kind, raw)) for rank, key, raw in await self.ranked_json(kind, below, limit)]

    @abstractmethod
    async def ranked_json(
        self, kind: type[Record], below: Position | None, limit: int
    ) -> Sequence[tuple[float, str, bytes | str]]:
        """The same, not decoded, for a reader who needs little of each record."""

    @abstractmethod
    async def counter_groups(self, names: Sequence[str]) -> set[str]:
        """Those of these groups that exist."""

    @abstractmethod
    async def counter_rows(self, group: str) -> dict[str, str]:
        """A group's rows by key, each as JSON, as they were at one moment."""

    @abstractmethod
    async def events(self, session: str, after: int, limit: int) -> list[bytes]:
        """A session's events are numbered from 1."""

    @abstractmethod
    async def contents(self, session: str, digests: Sequence[str]) -> dict[str, bytes]: ...

    @abstractmethod
    async def sweep(self) -> None:
        """Drops what has expired."""

    async def close(self) -> None:
        if self._worker is not None:
            await self._worker
