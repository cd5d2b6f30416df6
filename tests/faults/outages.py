"""Replicas, and real faults of their processes and their store. Each lasts for a `with` block."""

import contextlib
import resource
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.support.proxy import Proxy

needs_prlimit = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process")


@contextlib.contextmanager
def replicas(folder, model, count, **settings):
    """Proxies that start at the same time, as those of a deployment do."""
    with contextlib.ExitStack() as stack:
        proxies = [Proxy(folder / str(place), model.url, **settings) for place in range(count)]
        with ThreadPoolExecutor() as pool:
            started = list(pool.map(stack.enter_context, proxies))
        # Each loads its vocabulary just after it starts, and would otherwise be late for a race among them.
        time.sleep(0.3)
        assert all(proxy.http.get(f"{proxy.admin_url}/readyz").status_code == 200 for proxy in started)
        yield started


@contextlib.contextmanager
def killed(proxy):
    proxy.kill()
    yield
    proxy.restart(kill=True)


@contextlib.contextmanager
def frozen(server):
    """A proxy, or Redis. What is sent to it meanwhile is acted on afterwards, though its sender may have given up."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def files_cannot_grow(*proxies):
    """No file can be written past the little that their logs need."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    for proxy in proxies:
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (len(proxy.log) + 8_192, before[1]))
    try:
        yield
    finally:
        for proxy in proxies:
            resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def redis_full(server):
    with redis.Redis.from_url(server.url) as client:
        client.config_set("maxmemory", 1)
        try:
            yield
        finally:
            client.config_set("maxmemory", 0)


@contextlib.contextmanager
def redis_killed(server):
    server.kill()
    try:
        yield
    finally:
        server.start()
