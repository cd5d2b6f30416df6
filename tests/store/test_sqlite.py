"""The SQLite file: whose it is, who shares it, and what becomes of it when it is locked or full."""

import asyncio
import contextlib
import os
import sqlite3
import subprocess
import sys

import pytest

from checkrein.errors import SetupError, StoreError
from checkrein.store import open_store, sqlite
from checkrein.store.base import FORMAT
from tests.faults.outages import locked
from tests.store.work import Tally, add_one, put, read
from tests.support.proxy import checkrein

MEGABYTE = 1 << 20

_WRITER = """
import asyncio, os, sys
from checkrein.store import open_store
from tests.store.work import add_one, put

async def main(url, log, name):
    store, longest = await open_store(url), 0
    for turn in range(600):
        await asyncio.gather(store.transact(add_one("shared")), store.transact(put(name, text=str(turn % 10) * 40_000)))
        longest = max(longest, os.stat(log).st_size)
    await store.close()
    print(longest)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


async def refusal(path):
    with pytest.raises(SetupError) as refused:
        await open_store(f"sqlite://{path}")
    assert str(path) in str(refused.value)
    assert "\n" not in str(refused.value)
    return str(refused.value)


@pytest.mark.slow
async def test_two_processes_make_and_share_one_file_and_its_log_stays_short(path, opened, pytestconfig):
    command = [sys.executable, "-c", _WRITER, f"sqlite://{path}", f"{path}-wal"]
    writers = [subprocess.Popen([*command, name], cwd=pytestconfig.rootpath, stdout=subprocess.PIPE) for name in "ab"]
    longest = [writer.communicate()[0] for writer in writers]
    assert [writer.returncode for writer in writers] == [0, 0]
    assert max(map(int, longest)) < 16 * MEGABYTE  # of more than 48 that were written
    assert await read(await opened(f"sqlite://{path}"), "shared") == Tally(1_200)
    assert execute(path, "PRAGMA integrity_check") == [("ok",)]


async def test_a_long_reader_holds_up_no_write_and_the_log_shrinks_after_it(path, opened):
    store = await opened(f"sqlite://{path}")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM records").fetchall()
        for turn in range(40):
            await store.transact(put("large", text=str(turn % 10) * (MEGABYTE // 2)))
        assert os.stat(f"{path}-wal").st_size > 16 * MEGABYTE
    for _ in range(40):
        await store.transact(add_one("small"))
    assert os.stat(f"{path}-wal").st_size <= 8 * MEGABYTE


async def test_a_lock_is_waited_for_off_the_event_loop_and_then_reported(path, opened, monkeypatch):
    store = await opened(f"sqlite://{path}")
    with locked(path):
        waiting = store.transact(add_one("shared"))
        await asyncio.sleep(0.05)
        assert not waiting.done()
    assert await waiting == 1
    monkeypatch.setattr(sqlite, "_LOCK_SECONDS", 0.05)
    with locked(path), pytest.raises(StoreError, match="locked"):
        await store.transact(add_one("shared"))
    assert await store.transact(add_one("shared")) == 2


async def test_a_batch_that_does_not_fit_leaves_nothing_and_the_store_goes_on(path, opened):
    store = await opened(f"sqlite://{path}")
    store._writer.execute("PRAGMA max_page_count = 50")
    batch = [store.transact(add_one("shared")), store.transact(put("large", text="x" * MEGABYTE))]
    assert ["full" in str(error) for error in await asyncio.gather(*batch, return_exceptions=True)] == [True, True]
    assert await store.transact(add_one("shared")) == 1


async def test_a_cancelled_sweep_does_not_disturb_the_next_commit(path, opened):
    store = await opened(f"sqlite://{path}")
    await asyncio.gather(*(store.transact(put(str(n), text="x" * 9_000, expires=1)) for n in range(1_000)))
    for turn in range(1, 11):
        sweeping = asyncio.create_task(store.sweep())
        await asyncio.sleep(0.001)
        sweeping.cancel()
        assert await store.transact(add_one("shared")) == turn


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
async def test_only_its_owner_can_read_it(path, opened):
    await (await opened(f"sqlite://{path}")).transact(put("pin"))
    assert {file.stat().st_mode & 0o777 for file in path.parent.glob("state.db*")} == {0o600}


async def test_a_newer_format_is_refused_and_left_as_it_is(path):
    await (await open_store(f"sqlite://{path}")).close()
    execute(path, f"PRAGMA user_version = {FORMAT + 1}")
    before = path.read_bytes()
    assert "Upgrade checkrein" in await refusal(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("statement", ["CREATE TABLE records (name)", "PRAGMA application_id = 7"])
async def test_another_programs_database_is_refused_and_left_as_it_is(path, statement):
    execute(path, statement)
    before = path.read_bytes()
    assert "another program's database" in await refusal(path)
    assert path.read_bytes() == before


async def test_a_file_that_is_no_database_is_refused_and_left_as_it_is(path):
    path.write_text("policies: []\n" * 50)
    assert "not a database" in await refusal(path)
    assert path.read_text() == "policies: []\n" * 50


async def test_a_folder_is_refused(tmp_path):
    assert "--store" in await refusal(tmp_path)


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() == 0, reason="root can write to any file")
async def test_a_read_only_file_is_refused(path):
    await (await open_store(f"sqlite://{path}")).close()
    path.chmod(0o400)
    assert "writable" in await refusal(path)


def test_serve_says_in_one_line_that_it_cannot_write_its_store(tmp_path):
    (tmp_path / "file").touch()
    flags = ["--listen", "127.0.0.1:0", "--upstream", "http://127.0.0.1:1/v1"]
    ended = checkrein(tmp_path, "serve", *flags, "--store", f"sqlite://{tmp_path}/file/state.db")
    assert ended.returncode == 2
    (line,) = ended.stderr.splitlines()
    assert "Name a writable one with --store" in line


async def test_under_load_other_work_passes_durable_work_that_waits_for_its_sync(path, opened):
    store = await opened(f"sqlite://{path}")
    store.sync_seconds = 3_600
    assert await store.transact(add_one("shared"), durable=True) == 1
    assert await store.transact(add_one("shared"), durable=True) == 2  # A lone caller never waits.
    waiting = [store.transact(add_one("shared"), durable=True) for _ in range(2)]
    assert await store.transact(add_one("shared")) == 3
    assert not any(each.done() for each in waiting)
    full_batch = [store.transact(add_one("other"), durable=True) for _ in range(126)]
    assert await asyncio.gather(*waiting, full_batch[-1]) == [4, 5, 126]


@pytest.mark.parametrize("durable", [False, True])
async def test_a_group_is_committed_as_soon_as_every_request_has_joined_it(path, opened, monkeypatch, durable):
    monkeypatch.setattr("checkrein.store.group_commit.GATHER_SECONDS", 3_600)
    store, in_flight = await opened(f"sqlite://{path}"), 3
    store.sync_seconds, store.queue.count_requests = 3_600, lambda: in_flight
    await asyncio.gather(*(store.transact(add_one("shared"), durable=True) for _ in range(3)))
    in_flight = 2  # The third has had its answer, and may be back.
    waiting = [store.transact(add_one("shared"), durable=durable) for _ in range(2)]
    done, _ = await asyncio.wait(waiting, timeout=0.05)
    waiting.append(store.transact(add_one("shared"), durable=durable))
    assert (done, await asyncio.gather(*waiting)) == (set(), [4, 5, 6])


async def test_a_group_does_not_wait_past_its_time_for_a_request_that_stays_away(path, opened):
    store = await opened(f"sqlite://{path}")
    store.queue.count_requests = lambda: 3
    for expected in ([1, 2], [3, 4]):
        assert await asyncio.gather(*(store.transact(add_one("shared"), durable=True) for _ in range(2))) == expected
