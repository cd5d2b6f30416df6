"""The embedded store: one SQLite file, which several processes can share.

Statements run on the event loop, where they take microseconds. Whatever can wait, on the disk or on another process's
lock, runs in a thread.
"""

import asyncio
import json
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from checkrein.errors import SetupError, StoreError
from checkrein.store.base import FORMAT, Position, Record, Row, Store, T, Writes, decode, encode
from checkrein.store.counters import CounterRow, Counts, added
from checkrein.store.group_commit import Job
from checkrein.store.migration import IN_USE, NOT_STARTED, PROGRESS

APPLICATION_ID = 0x636B726E
_LOCK_SECONDS = 5.0
_CACHE_BYTES = 2 << 20
_SWEEP_ROWS = 200
_LARGE_WRITE = 1 << 18
_LOG_BYTES = 8 << 20
_COMMITS_BETWEEN_LOG_CHECKS = 16

# The statements that take the tables from each format to the next. `migration.py` then converts what is in them.
_SCHEMA_CHANGES: list[list[str]] = [
    [
        "CREATE TABLE records (name TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL, kind TEXT, rank REAL)",
        "CREATE INDEX records_by_expiry ON records (expires)",
        "CREATE INDEX records_by_rank ON records (kind, rank, name) WHERE rank IS NOT NULL",
        # With a rowid, so that events are appended, which writes half as many pages. A file begun in format 1 has none.
        "CREATE TABLE events (session TEXT, number INTEGER, event BLOB NOT NULL, PRIMARY KEY (session, number))",
        "CREATE TABLE contents (session TEXT, digest TEXT, content BLOB NOT NULL, PRIMARY KEY (session, digest))",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ],
    [
        # This also fences off a process of format 1 that has the file open: its reads and writes name the old column.
        "ALTER TABLE records RENAME COLUMN value TO json",
        "CREATE TABLE counter_groups (name TEXT PRIMARY KEY, expires REAL NOT NULL) WITHOUT ROWID",
        "CREATE INDEX counter_groups_by_expiry ON counter_groups (expires)",
        # As JSON, since SQLite's integers end at 2^63.
        "CREATE TABLE counters (name TEXT, key TEXT, json TEXT NOT NULL, PRIMARY KEY (name, key)) WITHOUT ROWID",
    ],
]


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def _retry_while_locked(action: Callable[[], T]) -> T:
    """SQLite's own waiting backs off to a tenth of a second, and a busy process would starve this one."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            return action()
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.002)


class SqliteStore(Store):
    """The default store. A commit holds the write lock, so all that it reads is current."""

    sync_seconds = 0.03

    def __init__(self, path: Path, *, for_proxy: bool = True) -> None:
        super().__init__()
        self._path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            if not for_proxy:
                self._refuse_if_old_and_in_use()
            self._writer = self._connect()
            try:
                _retry_while_locked(self._set_up)
            except (sqlite3.Error, SetupError):
                self._writer.close()
                raise
            self._reader = self._connect()
            self._cursor = self._writer.cursor()  # Making one for each statement would cost as much as running it.
            self._log_file = f"{path.resolve()}-wal"
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise SetupError(f"Can't use the store at {path}: {cause}. Name a writable one with --store.") from None
        self._writing = ThreadPoolExecutor(1, "sqlite-writer")
        self._reading = ThreadPoolExecutor(1, "sqlite-reader")
        self._durable: bool | None = None
        self._lock = asyncio.Lock()
        self._clear_cache()
        self._commits = 0
        self._checkpoint_is_due = self._checkpoint_fails = False

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)

    def _refuse_if_old_and_in_use(self) -> None:
        def lock_if_old() -> None:
            with closing(self._connect()) as connection:
                if 0 < connection.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
                    # This can be had only while no other connection is open, even an idle one.
                    connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")

        try:
            _retry_while_locked(lock_if_old)
        except sqlite3.OperationalError as error:
            if _is_busy(error):
                raise SetupError(f"{self._path} {IN_USE}") from None
            raise

    def _set_up(self) -> None:
        execute = self._writer.execute
        # One statement, so that another process's first start is seen whole or not at all.
        owner, tables = execute("SELECT * FROM pragma_application_id, (SELECT count(*) FROM sqlite_master)").fetchone()
        if (owner or tables) and owner != APPLICATION_ID:
            raise SetupError(f"{self._path} is another program's database. Name a different file with --store.")
        execute("PRAGMA journal_mode = WAL")
        # See `_checkpoint`. The log is cut back to its limit whenever it starts over, so a longer file is a full log.
        execute("PRAGMA wal_autocheckpoint = 0")
        execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
        # Expired pins and contents are overwritten where that costs no extra write.
        execute("PRAGMA secure_delete = FAST")
        execute("BEGIN IMMEDIATE")
        with self._writer:
            (version,) = execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise SetupError(
                    f"{self._path} has format {version}, and this release reads {FORMAT}. Upgrade checkrein."
                )
            for statements in _SCHEMA_CHANGES[version:]:
                for statement in statements:
                    execute(statement)
            if 0 < version < FORMAT:
                execute("INSERT INTO records (name, json) VALUES (?, ?)", (PROGRESS, NOT_STARTED))
            execute(f"PRAGMA user_version = {FORMAT}")

    def _failure(self, error: sqlite3.Error) -> StoreError:
        return StoreError(f"The SQLite store failed: {error}.")

    def _read(self, name: str) -> bytes | None:
        if cached := self._cache.get(name):
            return cached.value
        try:
            row = self._cursor.execute("SELECT json FROM records WHERE name = ?", (name,)).fetchone()
        except sqlite3.Error as error:
            raise self._failure(error) from None
        return row[0] if row else None

    def _read_counters(self, row: CounterRow, fresh: bool = True) -> Counts:
        try:
            found = self._cursor.execute("SELECT json FROM counters WHERE name = ? AND key = ?", row).fetchone()
        except sqlite3.Error as error:
            raise self._failure(error) from None
        return decode(Counts, found[0]) if found else {}

    async def _commit(self, batch: Sequence[Job]) -> None:
        durable = any(job.durable for job in batch)
        async with self._lock:
            try:
                await self._open_transaction(durable)
                version = self._cursor.execute("PRAGMA data_version").fetchone()  # Another process's writes change it.
                if version != self._version or self._cache_bytes > _CACHE_BYTES:
                    self._clear_cache(version)
                writes = self._run(batch, self._read, self._read_counters)
                if not self._writer.in_transaction:
                    # SQLite may roll back when a read fails. Each write would then be committed by itself.
                    raise sqlite3.OperationalError("a read failed, and the transaction was rolled back")
                if sum(len(content) for _, _, content in writes.contents) > _LARGE_WRITE:
                    await self._in_thread(lambda: self._write(writes))
                else:
                    self._write(writes)
                if durable:
                    await self._in_thread(self._writer.commit)
                else:
                    self._writer.commit()
            except sqlite3.Error as error:
                self._clear_cache()
                # On a full disk, a log that starts over has room.
                self._checkpoint_is_due |= not _is_busy(error)
                raise self._failure(error) from None
            finally:
                if self._writer.in_transaction:
                    self._clear_cache()
                    self._writer.rollback()

    def _clear_cache(self, version: object = None) -> None:
        self._version = version
        self._cache: dict[str, Row] = {}
        """The rows that this connection wrote last."""
        self._cache_bytes = 0

    def _in_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._writing, work)

    async def _open_transaction(self, durable: bool) -> None:
        self._commits += 1
        if self._checkpoint_is_due or (self._commits % _COMMITS_BETWEEN_LOG_CHECKS == 0 and self._log_is_full()):
            await self._checkpoint()
        try:
            self._begin(durable)
        except sqlite3.OperationalError as error:
            if not _is_busy(error):
                raise
            await self._in_thread(lambda: _retry_while_locked(lambda: self._begin(durable)))

    def _begin(self, durable: bool) -> None:
        if durable is not self._durable:
            # Either kind of commit survives the death of the process. A durable one survives that of the machine.
            self._cursor.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self._cursor.execute("BEGIN IMMEDIATE")

    def _log_is_full(self) -> bool:
        try:
            return os.stat(self._log_file).st_size > _LOG_BYTES
        except OSError as error:
            raise sqlite3.OperationalError(f"{self._log_file}: {error.strerror}") from None

    async def _checkpoint(self) -> None:
        """Copies the log into the database, on one connection, while the other keeps every writer out.

        SQLite's automatic checkpoint lets other processes write meanwhile. Then it never catches up, and the log grows
        without end; and before SQLite 3.51.3 that race can corrupt the file (the "WAL-reset bug").
        """
        await self._in_thread(lambda: _retry_while_locked(lambda: self._begin(False)))
        self._checkpoint_is_due = False
        try:
            await self._query("PRAGMA wal_checkpoint(PASSIVE)")
            self._checkpoint_fails = False
        except StoreError as error:
            # Nothing is lost, and commits go on for as long as the log can grow.
            if not self._checkpoint_fails:
                logging.getLogger(__name__).warning("checkpoint_failed", extra={"fields": {"cause": error.message}})
            self._checkpoint_fails = True
        finally:
            self._writer.rollback()

    def _write(self, writes: Writes) -> None:
        many, cache, now = self._cursor.executemany, self._cache, self.clock()
        # The driver is slow to bind `bytes` or None. So it gets a bytearray, and "" which `nullif` makes NULL.
        gone, changed, placed = [], [], []
        for name, row in writes.rows.items():
            if row is None:
                gone.append((name,))
                cache.pop(name, None)
                continue
            old = cache.get(name)
            # Moving a row in the indexes costs more than writing it, and isn't worth a thousandth of its life.
            if old and old.rank == row.rank and 0 <= row.expires - old.expires <= (old.expires - now) / 1000:
                changed.append((bytearray(row.value), name))
                row = Row(row.value, old.expires, old.rank)
            else:
                kind, rank = ("", "") if row.rank is None else (name.partition(":")[0], row.rank)
                placed.append((name, bytearray(row.value), row.expires, kind, rank))
            cache[name] = row
            self._cache_bytes += len(row.value)
        if gone:
            many("DELETE FROM records WHERE name = ?", gone)
        if changed:
            many("UPDATE records SET json = ? WHERE name = ?", changed)
        if placed:
            many(
                "INSERT INTO records VALUES (?, ?, ?, nullif(?, ''), nullif(?, '')) ON CONFLICT (name) DO UPDATE"
                " SET json = excluded.json, expires = excluded.expires, kind = excluded.kind, rank = excluded.rank",
                placed,
            )
        if writes.events:
            events = [(session, number, bytearray(event)) for session, number, event in writes.events]
            many("INSERT INTO events VALUES (?, ?, ?)", events)
        if writes.contents:
            many("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", writes.contents)
        if writes.additions:
            sums = [
                (*row, encode(added(self._read_counters(row), amounts)).decode())
                for row, amounts in writes.additions.items()
            ]
            many(
                "INSERT INTO counters VALUES (?, ?, ?) ON CONFLICT (name, key) DO UPDATE SET json = excluded.json", sums
            )
            many(
                "INSERT INTO counter_groups VALUES (?, ?) ON CONFLICT (name) DO UPDATE"
                " SET expires = excluded.expires WHERE excluded.expires > expires",
                writes.counter_expiries.items(),
            )

    async def _query(self, statement: str, *values: object) -> list[Any]:
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._reading, _retry_while_locked, lambda: self._reader.execute(statement, values).fetchall()
            )
        except sqlite3.Error as error:
            raise self._failure(error) from None

    async def ranked_json(
        self, kind: type[Record], below: Position | None, limit: int
    ) -> list[tuple[float, str, bytes]]:
        rank, key = below or (float("inf"), "")
        rows = await self._query(
            "SELECT rank, name, json FROM records"
            " WHERE kind = ? AND rank IS NOT NULL AND (rank, name) < (?, ?) ORDER BY rank DESC, name DESC LIMIT ?",
            *(kind.kind, rank, f"{kind.kind}:{key}", limit),
        )
        return [(rank, name.partition(":")[2], raw) for rank, name, raw in rows]

    async def counter_groups(self, names: Sequence[str]) -> set[str]:
        statement = "SELECT name FROM counter_groups WHERE name IN (SELECT value FROM json_each(?))"
        return {name for (name,) in await self._query(statement, json.dumps(names))}

    async def counter_rows(self, group: str) -> dict[str, str]:
        return dict(await self._query("SELECT key, json FROM counters WHERE name = ?", group))

    async def events(self, session: str, after: int, limit: int) -> list[bytes]:
        statement = "SELECT event FROM events WHERE session = ? AND number > ? ORDER BY number LIMIT ?"
        return [event for (event,) in await self._query(statement, session, after, limit)]

    async def contents(self, session: str, digests: Sequence[str]) -> dict[str, bytes]:
        statement = (
            "SELECT digest, content FROM contents WHERE session = ? AND digest IN (SELECT value FROM json_each(?))"
        )
        return dict(await self._query(statement, session, json.dumps(digests)))

    async def sweep(self) -> None:
        now = self.clock()
        expired = "SELECT 1 FROM records WHERE expires <= ? UNION ALL SELECT 1 FROM counter_groups WHERE expires <= ?"
        while await self._query(f"{expired} LIMIT 1", now, now):
            # If this is cancelled, the slice must keep the lock for as long as its thread has the connection.
            await asyncio.shield(self._sweep_slice(now))

    async def _sweep_slice(self, now: float) -> None:
        async with self._lock:
            try:
                await self._open_transaction(False)
                await self._in_thread(lambda: self._drop_expired(now))
            except sqlite3.Error as error:
                raise self._failure(error) from None

    def _drop_expired(self, now: float) -> None:
        self._clear_cache()
        with self._writer as writer:
            names = writer.execute("SELECT name FROM records WHERE expires <= ? LIMIT ?", (now, _SWEEP_ROWS)).fetchall()
            writer.executemany("DELETE FROM records WHERE name = ?", names)
            sessions = [(name.removeprefix("session:"),) for (name,) in names if name.startswith("session:")]
            writer.executemany("DELETE FROM events WHERE session = ?", sessions)
            writer.executemany("DELETE FROM contents WHERE session = ?", sessions)
            statement = "SELECT name FROM counter_groups WHERE expires <= ? LIMIT ?"
            groups = writer.execute(statement, (now, _SWEEP_ROWS)).fetchall()
            writer.executemany("DELETE FROM counter_groups WHERE name = ?", groups)
            writer.executemany("DELETE FROM counters WHERE name = ?", groups)

    async def close(self) -> None:
        await super().close()
        async with self._lock:
            self._reading.shutdown()
            self._writing.shutdown()
            self._reader.close()
            self._writer.close()
