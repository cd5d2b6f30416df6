"""Large requests wait for room, and small ones pass."""

import asyncio
import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agent import Agent
from tests.support.model import Turn
from tests.support.proxy import wait_until

LARGE = json.dumps(
    {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi."}], "pad": "x" * (3 << 20)}
).encode()
SENDINGS = {
    "with its length": lambda: {"content": LARGE},
    "in chunks": lambda: {"content": iter([LARGE])},
    "compressed": lambda: {"content": gzip.compress(LARGE), "headers": {"Content-Encoding": "gzip"}},
}


@pytest.fixture
def released(model):
    """The model answers large requests only once this is set."""
    event = threading.Event()

    async def script(request):
        while "pad" in request.body and not event.is_set():
            await asyncio.sleep(0.01)
        return Turn("Hello.")

    model.script = script
    yield event
    event.set()


def post(proxy, sending="with its length"):
    return proxy.http.post(f"{proxy.base_url()}/chat/completions", **SENDINGS[sending]())


@pytest.mark.parametrize("sending", SENDINGS)
def test_a_large_request_waits_its_turn_while_a_small_one_passes(host, model, released, sending):
    proxy = host(large_requests_mb=4)
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(post, proxy, sending) for _ in range(3)]
        wait_until(lambda: proxy.metric("large_requests_waiting") == 2 and model.calls)
        assert Agent(proxy.base_url()).hear("Hi.").call().text == "Hello." and len(model.calls) == 2
        released.set()
    assert [reply.result().status_code for reply in replies] == [200] * 3
    assert [call.raw for call in model.calls if "pad" in call.body] == [LARGE] * 3


def test_a_client_that_leaves_the_queue_or_its_upload_gives_its_room_back(host, model):
    proxy = host(large_requests_mb=4)
    address = ("127.0.0.1", int(proxy.url.rpartition(":")[2]))
    with socket.create_connection(address) as first, socket.create_connection(address) as second:
        for connection in (first, second):
            connection.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: 3000000\r\n\r\n{")
        wait_until(lambda: proxy.metric("large_requests_waiting") == 1)
    assert post(proxy).status_code == 200
