"""A store that lasts as long as its process."""

import heapq
from collections.abc import Sequence

from checkrein.store.base import Position, Record, Row, Store, encode
from checkrein.store.counters import CounterRow, Counts, added
from checkrein.store.group_commit import Job


class MemoryStore(Store):
    """Keeps everything in dictionaries, for trials and replays."""

    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[str, Row] = {}
        self._ranked: dict[str, dict[str, float]] = {}
        self._events: dict[str, list[bytes]] = {}
        self._contents: dict[str, dict[str, bytes]] = {}
        self._counters: dict[str, dict[str, Counts]] = {}
        self._counter_expiries: dict[str, float] = {}
        self._swept = 0.0

    def _read(self, name: str) -> bytes | None:
        row = self._rows.get(name)
        return row.value if row else None

    def _read_counters(self, row: CounterRow, fresh: bool) -> Counts:
        return self._counters.get(row[0], {}).get(row[1], {})

    async def _commit(self, batch: Sequence[Job]) -> None:
        writes = self._run(batch, self._read, self._read_counters)
        for name, row in writes.rows.items():
            self._write(name, row)
        for session, _, event in writes.events:
            self._events.setdefault(session, []).append(event)
        for session, digest, content in writes.contents:
            self._contents.setdefault(session, {})[digest] = content
        for (group, key), amounts in writes.additions.items():
            rows = self._counters.setdefault(group, {})
            rows[key] = added(rows.get(key, {}), amounts)
        for group, expires in writes.counter_expiries.items():
            self._counter_expiries[group] = max(expires, self._counter_expiries.get(group, expires))

    def _write(self, name: str, row: Row | None) -> None:
        kind, _, key = name.partition(":")
        if row is None:
            self._rows.pop(name, None)
        else:
            self._rows[name] = row
        if row is None or row.rank is None:
            self._ranked.get(kind, {}).pop(key, None)
        else:
            self._ranked.setdefault(kind, {})[key] = row.rank

    async def ranked_json(
        self, kind: type[Record], below: Position | None, limit: int
    ) -> list[tuple[float, str, bytes]]:
        places = ((rank, key) for key, rank in self._ranked.get(kind.kind, {}).items())
        page = heapq.nlargest(limit, (place for place in places if below is None or place < below))
        return [(rank, key, self._rows[f"{kind.kind}:{key}"].value) for rank, key in page]

    async def counter_groups(self, names: Sequence[str]) -> set[str]:
        return self._counters.keys() & names

    async def counter_rows(self, group: str) -> dict[str, str]:
        return {key: encode(counts).decode() for key, counts in self._counters.get(group, {}).items()}

    async def events(self, session: str, after: int, limit: int) -> list[bytes]:
        return self._events.get(session, [])[after : after + limit]

    async def contents(self, session: str, digests: Sequence[str]) -> dict[str, bytes]:
        kept = self._contents.get(session, {})
        return {digest: kept[digest] for digest in digests if digest in kept}

    async def sweep(self) -> None:
        now = self.clock()
        # A sweep reads every row, so a large store is swept less often.
        if now - self._swept < len(self._rows) / 10_000:
            return
        self._swept = now
        for group in [group for group, expires in self._counter_expiries.items() if expires <= now]:
            del self._counters[group], self._counter_expiries[group]
        for name in [name for name, row in self._rows.items() if row.expires <= now]:
            self._write(name, None)
            if name.startswith("session:"):
                self._events.pop(name.removeprefix("session:"), None)
                self._contents.pop(name.removeprefix("session:"), None)
