"""The index from replies to their sessions, by which a request with no id is placed.

Each reply is filed twice: under the request that it answered, and under its own most telling mark, for a client that
drops or re-renders old turns.
"""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from checkrein.digests import digest
from checkrein.sessions.fingerprint import Fingerprint
from checkrein.store.base import Transaction
from checkrein.store.records import DAY, Link, ReplyIndex, Thread

_PAGE = 8
_MOST_PAGES = 256
_RECENT = 3_600
_KEPT = 7 * DAY


class Match(Struct):
    session: str
    thread: Thread
    seen: int
    """How many of the request's messages the thread has met."""
    branch: bool = False
    """Whether the thread has gone another way since."""


def thread_key(session: str, number: int) -> str:
    return f"{number}:{session}"


def file_reply(transaction: Transaction, scope: str, link: Link, retention: float, names: Sequence[str]) -> None:
    expires = transaction.now + min(retention, _KEPT)
    for name in names:
        key = digest(scope, name)
        newest = transaction.get(ReplyIndex, key) or ReplyIndex()
        if len(newest.links) >= _PAGE:
            transaction.put(f"{key}:{newest.pages % _MOST_PAGES}", ReplyIndex(newest.links), expires)
            newest = ReplyIndex([], newest.pages + 1)
        newest.links.append(link)
        transaction.put(key, newest, expires)


def _pages(transaction: Transaction, key: str) -> Iterator[list[Link]]:
    newest = transaction.get(ReplyIndex, key)
    if newest is None:
        return
    yield newest.links
    older = [f"{key}:{page % _MOST_PAGES}" for page in range(newest.pages)[: -_MOST_PAGES - 1 : -1]]
    for at, name in enumerate(older):
        if at & (at - 1) == 0:
            transaction.prefetch(ReplyIndex, older[at : 2 * at + 1])
        if (page := transaction.get(ReplyIndex, name)) is None:
            return
        yield page.links


def _candidates(transaction: Transaction, key: str, fits: Callable[[Link], object]) -> Iterator[tuple[Link, Thread]]:
    """Newest first."""
    for page in _pages(transaction, key):
        links = [link for link in reversed(page) if fits(link)]
        transaction.prefetch(Thread, [thread_key(link.session, link.thread) for link in links])
        for link in links:
            if thread := transaction.get(Thread, thread_key(link.session, link.thread)):
                yield link, thread


def find_thread(transaction: Transaction, scope: str, request: Fingerprint) -> Match | None:
    for length in request.suffixes():
        for link, thread in _candidates(transaction, digest(scope, request.at(length)), lambda link: True):
            if thread.updated < transaction.now - _RECENT:
                break
            if thread.head == link.request or (thread.head == request.head and thread.unanswered):
                return Match(link.session, thread, length)
    for place in request.replies():
        if match := _find_by_reply(transaction, scope, request, place):
            return match
    return None


def _find_by_reply(transaction: Transaction, scope: str, request: Fingerprint, place: range) -> Match | None:
    marks, start = request.marks(place), place.start
    task, before = request.context(start)

    def score(link: Link) -> int:
        return sum(mark in marks for mark in link.marks)

    def is_distinct(link: Link) -> bool:
        # A bare "OK" could be anybody's.
        same_action = link.context[0] == task != "" and any(mark in link.marks for mark in marks if mark[0] in "ia")
        return score(link) + (same_action or link.context[1] == before != "") >= 2

    best: tuple[tuple[int, int, int], Match] | None = None
    for name in (request.at(start), *marks[:3]):
        # After a near match, only a call's id is telling enough to find a better one.
        if best and not name.startswith("i"):
            break
        for link, thread in _candidates(transaction, digest(scope, name), is_distinct if name in marks else score):
            repeat = thread.head == request.head
            is_open = thread.head == link.request or (repeat and thread.unanswered)
            rank = (score(link), link.context[0] == task, 2 if is_open else int(repeat))
            if best is None or rank > best[0]:
                best = rank, Match(link.session, thread, start, branch=not (is_open or repeat))
            if is_open and rank[1] and rank[0] == min(len(marks), len(link.marks)):
                return best[1]
    return best[1] if best else None
