"""The calls of this process that wait for room under one limit, first come, first served.

Only the first in line asks the store, and only it has a `Waiter` there, which keeps other replicas' calls behind it.
"""

import asyncio
import time
from collections import deque

_POLL_SECONDS = 0.1


class WaitQueue:
    """The line for one limit or rate."""

    def __init__(self) -> None:
        self.moved = time.monotonic()
        """When a call under its limit last began or ended."""
        self._progress = -1
        self._line: deque[asyncio.Event] = deque()

    def __len__(self) -> int:
        return len(self._line)

    def join(self) -> asyncio.Event:
        """Returns a place in the line, which is set when its call should try again."""
        self._line.append(place := asyncio.Event())
        return place

    def leave(self, place: asyncio.Event) -> None:
        self._line.remove(place)
        self.wake()

    def wake(self) -> None:
        if self._line:
            self._line[0].set()

    def note_progress(self, settled_calls: int) -> None:
        if settled_calls != self._progress:
            self._progress, self.moved = settled_calls, time.monotonic()

    async def wait(self, place: asyncio.Event, seconds: float) -> bool:
        """Returns whether it is this call's turn. The first in line polls, since other replicas settle calls too."""
        try:
            async with asyncio.timeout(min(seconds, _POLL_SECONDS) if self._line[0] is place else seconds):
                await place.wait()
        except TimeoutError:
            pass
        place.clear()
        return self._line[0] is place
