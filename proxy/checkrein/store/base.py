"""The interface of a store, and the batching that all of them share."""

import asyncio
import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeVar

import msgspec

from checkrein.errors import StoreError

FORMAT = 1
"""The version of what is stored. A change that older records can't be read under needs a migration and a new number."""

_LARGEST_BATCH = 128
# While transactions come in company, a batch waits this long for more. A caller that is alone never waits.
_GROUP_COMMIT_SECONDS = 0.003

T = TypeVar("T")
R = TypeVar("R", bound="Record")
Read = Callable[[str], bytes | None]
Prefetch = Callable[[list[str]], None]


class Record(msgspec.Struct, omit_defaults=True):
    """Stored as JSON under `kind:key`. A new field needs a default, so that older records still open."""

    kind: ClassVar[str]


_encode = msgspec.json.Encoder().encode
_decoder: Callable[[type], Any] = functools.cache(msgspec.json.Decoder)


def decode(kind: type[T], raw: bytes) -> T:
    try:
        return _decoder(kind).decode(raw)  # type: ignore[no-any-return]
    except ValueError as error:
        raise StoreError(f"A stored {kind.__name__} can't be read: {error}.") from None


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
    value: bytes
    expires: float
    rank: float | None
    """Its place in the listing of its kind, if it is listed."""


class Writes(msgspec.Struct):
    rows: dict[str, Row | None] = {}
    events: list[tuple[str, int, bytes]] = []
    """Session, number, event. A session's events and contents go when its record expires."""
    contents: list[tuple[str, str, bytes]] = []
    """Session, digest, bytes."""


def _name(kind: type[Record], key: str) -> str:
    # A client's id may hold a lone surrogate, which no store can take, and which would fail the whole batch.
    return f"{kind.kind}:{key if key.isascii() else key.encode(errors='backslashreplace').decode()}"


class Transaction:
    """Reads see the transaction's own writes. The work may be run again, so it must change nothing else."""

    def __init__(self, now: float, read: Read, prefetch: Prefetch | None) -> None:
        self.now = now
        self.writes = Writes()
        self._read = read
        self._prefetch = prefetch

    def get(self, kind: type[R], key: str) -> R | None:
        name, rows = _name(kind, key), self.writes.rows
        if name in rows:
            row = rows[name]
            return decode(kind, row.value) if row else None
        raw = self._read(name)
        return decode(kind, raw) if raw else None

    def prefetch(self, kind: type[Record], keys: Iterable[str]) -> None:
        """Says what will be read, so that a remote store can fetch it in one trip."""
        if self._prefetch:
            self._prefetch([_name(kind, key) for key in keys])

    def put(self, key: str, record: Record, expires: float, rank: float | None = None) -> None:
        self.writes.rows[_name(type(record), key)] = Row(encode(record), expires, rank)

    def delete(self, kind: type[Record], key: str) -> None:
        self.writes.rows[_name(kind, key)] = None


class Job(msgspec.Struct):
    work: Callable[[Transaction], Any]
    durable: bool
    done: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Unread(BaseException):
    """Raised through the work by a remote store, which fetches these names and runs the work again."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


class Store(ABC):
    """Transactions that arrive together are committed together, which shares the cost of a sync or a round trip."""

    def __init__(self) -> None:
        self.clock: Callable[[], float] = time.time
        self.warnings: list[str] = []
        """What in its set-up could make it forget spend."""
        self.on_failure: Callable[[StoreError], None] = lambda error: None
        """Hears of each transaction that the store fails."""
        self._queue: list[Job] = []
        self._is_busy = False
        self._worker: asyncio.Task[None] | None = None

    def transact(self, work: Callable[[Transaction], T], *, durable: bool = False) -> asyncio.Future[T]:
        """Runs the work atomically, even if the caller is cancelled. `durable` also waits for the disk."""
        loop = asyncio.get_running_loop()
        job = Job(work, durable, loop.create_future())
        self._queue.append(job)
        if self._worker is None:
            self._worker = loop.create_task(self._work())
        return job.done

    async def _work(self) -> None:
        try:
            while self._queue:
                if self._is_busy and len(self._queue) < _LARGEST_BATCH:
                    await asyncio.sleep(_GROUP_COMMIT_SECONDS)
                self._is_busy = len(self._queue) > 1
                batch, self._queue = self._queue[:_LARGEST_BATCH], self._queue[_LARGEST_BATCH:]
                try:
                    await self._commit(batch)
                except Exception as error:
                    for job in batch:
                        job.error = error
                    if isinstance(error, StoreError):
                        # Those that queued behind a time-out would each wait for their own. They were never sent.
                        for job in self._queue:
                            job.error = StoreError(error.message)
                        batch, self._queue = batch + self._queue, []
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

    def _run(self, batch: Sequence[Job], read: Read, prefetch: Prefetch | None = None) -> Writes:
        """Runs each job on top of those before it. One that raises leaves no writes."""
        transaction = Transaction(self.clock(), read, prefetch)
        writes = transaction.writes
        unread: list[str] = []
        for job in batch:
            rows, events, contents = writes.rows.copy(), len(writes.events), len(writes.contents)
            try:
                job.result, job.error = job.work(transaction), None
                continue
            except Unread as missing:
                unread += missing.names
            except Exception as error:
                job.error = error
            writes.rows = rows
            del writes.events[events:], writes.contents[contents:]
        if unread:
            raise Unread(unread)
        return writes

    @abstractmethod
    async def _commit(self, batch: Sequence[Job]) -> None:
        """Calls `_run` and stores its writes, all or none. Raises `StoreError`."""

    @abstractmethod
    async def ranked(self, kind: type[R], below: tuple[float, str] | None, limit: int) -> list[tuple[float, str, R]]:
        """Lists records by rank and then key, highest first, starting under `below`."""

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
