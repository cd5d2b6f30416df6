"""Searching and sorting cover all sessions, however many slices and pages they take."""

import asyncio

import pytest

from checkrein.admin import search
from checkrein.admin.operations import Operations
from checkrein.admin.search import Filters
from checkrein.errors import ProxyError
from checkrein.store.journal import put_session
from checkrein.store.records import DAY, Charge, Session


@pytest.fixture
async def listed(store, monkeypatch):
    """Of 40 sessions, the oldest have spent the most, and many share each figure."""
    monkeypatch.setattr(search, "_SLICE", 7)
    now = store.clock()
    sessions = [
        Session(f"run-{n:02}", now + n // 4, now + n % 5, DAY, spent=Charge(output=n % 3, picos=(40 - n) // 2))
        for n in range(40)
    ]
    sessions[1].key, sessions[2].team, sessions[3].tags = "Nightly", "STRASSE", {"project": "Straße 100%"}
    await asyncio.gather(*(store.transact(lambda transaction, s=s: put_session(transaction, s)) for s in sessions))

    async def all_pages(**filters):
        found, cursor = [], ""
        while cursor is not None:
            page = await Operations(store).sessions(Filters(**filters), cursor, 6)
            found, cursor = found + [int(session["id"][4:]) for session in page["sessions"]], page["next"]
            assert len(page["sessions"]) == 6 or cursor is None
        return found

    return all_pages


async def test_text_is_found_in_ids_keys_teams_and_tags_in_any_case(listed):
    assert await listed(q="N-0") == list(range(9, -1, -1))
    assert await listed(q="nightLY") == [1]
    assert await listed(q="straße") == [3, 2]
    assert await listed(q="project=str") == await listed(q="%") == [3]
    assert await listed(q="straße", team="STRASSE") == [2]
    assert await listed(q="retention") == await listed(q="*") == []


async def test_each_order_runs_through_all_sessions_once(listed):
    orders = {
        "created": lambda n: n,
        "updated": lambda n: n % 5,
        "tokens": lambda n: n % 3,
        "usd": lambda n: (40 - n) // 2,
    }
    for sort, value in orders.items():
        assert await listed(sort=sort) == sorted(range(40), key=lambda n, value=value: (value(n), n), reverse=True)
    with pytest.raises(ProxyError, match="created, updated, usd, tokens"):
        await listed(sort="cost")
