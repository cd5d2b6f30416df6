"""Group commit: chooses which of the waiting transactions go into the next commit.

The transactions of one commit share its sync to disk, or its round trip. So under load they wait for each other:

| Transaction | Waits |
|---|---|
| One that comes alone, after a commit that had no other | Not at all |
| Any other | Up to `GATHER_SECONDS` |
| A durable one | Also until the store's next sync to disk is due. Other work may pass it meanwhile. |

Either wait ends as soon as every request in flight has a transaction in the group, since no more can be expected.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct

GATHER_SECONDS = 0.01
_LARGEST_BATCH = 128


class Job(Struct):
    """A transaction that waits for its commit."""

    work: Callable[[Any], Any]
    durable: bool
    is_urgent: bool
    done: asyncio.Future[Any]
    result: object = None
    error: Exception | None = None

    @property
    def keeps_its_place(self) -> bool:
        """Durable work may be passed only while it is awaited, so that nothing which follows it can miss it."""
        return self.durable and (self.is_urgent or self.done.done())


class CommitQueue:
    """The transactions that wait for a commit, in the order that they came."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.count_requests: Callable[[], int] = lambda: _LARGEST_BATCH
        """The number of requests in flight, where that is known."""
        self.next_sync = 0.0
        self._requests_at_last_commit = 0
        self._is_under_load = False
        self._gathered: asyncio.Future[None] | None = None

    def add(self, job: Job) -> None:
        self.jobs.append(job)
        if self._gathered and len(self.jobs) >= self._expected_jobs():
            self._gathered.set_result(None)
            self._gathered = None

    def _expected_jobs(self) -> int:
        """A client that has just had its answer may soon be back, so the requests of the last commit count too."""
        return min(max(self.count_requests(), self._requests_at_last_commit), _LARGEST_BATCH)

    async def next_batch(self, sync_seconds: float) -> list[Job]:
        """Waits as the table says, and takes the jobs for one commit. The queue must not be empty."""
        batch: list[Job] = []
        while not batch:
            if self._is_under_load and len(self.jobs) < self._expected_jobs():
                self._gathered = asyncio.get_running_loop().create_future()
                await asyncio.wait([self._gathered], timeout=GATHER_SECONDS)
                self._gathered = None
            self._is_under_load = len(self.jobs) > 1
            batch = self._take_due(sync_seconds)
        self._requests_at_last_commit = self.count_requests()
        return batch

    def _take_due(self, sync_seconds: float) -> list[Job]:
        now, jobs = time.monotonic(), self.jobs
        durable = [job for job in jobs if job.durable]
        is_early = now < self.next_sync and 1 < len(jobs) < _LARGEST_BATCH and len(durable) < self._expected_jobs()
        if is_early and not any(job.keeps_its_place for job in durable):
            self.jobs = durable
            return [job for job in jobs if not job.durable]
        batch, self.jobs = jobs[:_LARGEST_BATCH], jobs[_LARGEST_BATCH:]
        if any(job.durable for job in batch):
            self.next_sync = now + sync_seconds
        return batch

    def take_all(self) -> list[Job]:
        jobs, self.jobs = self.jobs, []
        return jobs
