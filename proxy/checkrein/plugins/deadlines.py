"""Ends a hook that runs past its deadline, whether it awaits or blocks."""

import asyncio
import contextlib
import contextvars
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

_CHECK_SECONDS = 0.25
_running: contextvars.ContextVar[asyncio.Timeout | None] = contextvars.ContextVar("deadline", default=None)


class HookTimeout(BaseException):
    """A hook ran past its deadline. It is no `Exception`, so that the hook's own `except` can't swallow it."""


class _Watchdog:
    """Interrupts a plain function that blocks the main thread, as Ctrl-C would."""

    def __init__(self) -> None:
        self.deadline: float | None = None

    def start(self) -> None:
        if threading.current_thread() is threading.main_thread() and hasattr(signal, "pthread_kill"):
            signal.signal(signal.SIGALRM, self._interrupt)
            threading.Thread(target=self._watch, args=[threading.get_ident()], name="hooks", daemon=True).start()

    def _is_overdue(self) -> bool:
        deadline = self.deadline
        return deadline is not None and time.monotonic() > deadline

    def _watch(self, main_thread: int) -> None:
        while True:
            time.sleep(_CHECK_SECONDS)
            if self._is_overdue():
                signal.pthread_kill(main_thread, signal.SIGALRM)

    def _interrupt(self, *_: object) -> None:
        if self._is_overdue():
            self.deadline = None
            raise HookTimeout


_watchdog = _Watchdog()
start_watchdog = _watchdog.start
"""For a process that serves from its main thread. Without it, a blocking hook is judged only when it returns."""


def call_within(seconds: float, hook: Callable[..., T], *arguments: object) -> T:
    deadline = _watchdog.deadline = time.monotonic() + seconds
    try:
        result = hook(*arguments)
    finally:
        _watchdog.deadline = None
    if time.monotonic() > deadline:
        raise HookTimeout
    return result


async def await_within(seconds: float, result: Awaitable[T]) -> T:
    timeout = asyncio.timeout(seconds)
    token = _running.set(timeout)
    try:
        async with timeout:
            return await result
    except TimeoutError:
        if timeout.expired():
            raise HookTimeout from None
        raise
    finally:
        _running.reset(token)


@contextlib.contextmanager
def deadline_paused() -> Iterator[None]:
    """For a wait that is the proxy's own and has its own timeout, such as a policy's `ask`."""
    timeout = _running.get()
    when = timeout.when() if timeout and not timeout.expired() else None
    if timeout is None or when is None:
        yield
        return
    clock = asyncio.get_running_loop().time
    left = when - clock()
    timeout.reschedule(None)
    try:
        yield
    finally:
        with contextlib.suppress(RuntimeError):  # The hook has ended, and this ran in a task of its own.
            timeout.reschedule(clock() + left)
