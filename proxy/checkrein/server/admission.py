"""Bounds the bytes of large requests that are in memory at once.

A request takes about four times its size while it is served. So large ones wait for room, in the order that they came,
before their body is read: until then it stays in the client's socket. Small ones never wait.
"""

import asyncio
import collections

from checkrein.errors import ProxyError

SMALL_BYTES = 2 << 20


class RoomForBodies:
    """The room for large bodies. One that is larger than all of it goes alone."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.taken = 0
        self._waiting: collections.deque[tuple[int, asyncio.Future[None]]] = collections.deque()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def take(self, size: int, timeout: float) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((size, turn))
        self.give_back(0)
        try:
            async with asyncio.timeout(timeout):
                await asyncio.shield(turn)
        except (TimeoutError, asyncio.CancelledError) as error:
            if not turn.done():
                self._waiting.remove((size, turn))
            self.give_back(size if turn.done() else 0)
            if isinstance(error, asyncio.CancelledError):
                raise
            message = "Too many large requests are in flight. Try again, or raise `large_requests_mb`."
            raise ProxyError(503, "overloaded", message, retry=True) from None

    def give_back(self, size: int) -> None:
        self.taken -= size
        while self._waiting and (not self.taken or self.taken + self._waiting[0][0] <= self.capacity):
            wanted, turn = self._waiting.popleft()
            self.taken += wanted
            turn.set_result(None)


class Admission:
    """One request's part of the room. It waits once at most, so no two requests can wait for each other."""

    def __init__(self, room: RoomForBodies, timeout: float) -> None:
        self._room = room
        self._timeout = timeout
        self._size = 0

    async def wait_for(self, size: int) -> None:
        """`size` is the most that the body can come to."""
        if size > SMALL_BYTES and not self._size:
            await self._room.take(size, self._timeout)
            self._size = size

    def keep_only(self, size: int) -> None:
        if size < self._size:
            self._room.give_back(self._size - size)
            self._size = size
