"""A store that lasts as long as its process."""

import heapq
from collections.abc import Sequence

from checkrein.store.base import Job, R, Row, Store, decode


class MemoryStore(Store):
    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[str, Row] = {}
        self._ranked: dict[str, dict[str, float]] = {}
        self._events: dict[str, list[bytes]] = {}
        self._contents: dict[str, dict[str, bytes]] = {}
        self._swept = 0.0

    def _read(self, name: str) -> bytes | None:
        row = self._rows.get(name)
        return row.value if row else None

    async def _commit(self, batch: Sequence[Job]) -> None:
        writes = self._run(batch, self._read)
        for name, row in writes.rows.items():
            self._write(name, row)
        for session, _, event in writes.events:
            self._events.setdefault(session, []).append(event)
        for session, digest, content in writes.contents:
            self._contents.setdefault(session, {})[digest] = content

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

    async def ranked(self, kind: type[R], below: tuple[float, str] | None, limit: int) -> list[tuple[float, str, R]]:
        places = ((rank, key) for key, rank in self._ranked.get(kind.kind, {}).items())
        page = heapq.nlargest(limit, (place for place in places if below is None or place < below))
        return [(rank, key, decode(kind, self._rows[f"{kind.kind}:{key}"].value)) for rank, key in page]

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
        for name in [name for name, row in self._rows.items() if row.expires <= now]:
            self._write(name, None)
            if name.startswith("session:"):
                self._events.pop(name.removeprefix("session:"), None)
                self._contents.pop(name.removeprefix("session:"), None)
