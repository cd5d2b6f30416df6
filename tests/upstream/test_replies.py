"""A provider's reply, however it is framed, packed, cut or broken."""

import asyncio
import gzip
import itertools
import random
import zlib

import pytest

from checkrein.errors import ProxyError
from checkrein.upstream.http import HttpUpstream
from checkrein.upstream.interface import UpstreamRequest
from tests.upstream.sockets import call, listening

BODY = b"".join(b"data: %d\n\n" % number for number in range(300))
ENCODINGS = {
    "identity": ("identity", bytes),
    "no compression at all": ("UTF-8", bytes),
    "gzip": ("gzip", gzip.compress),
    "gzip and a line break": ("gzip", lambda body: gzip.compress(body) + b"\r\n"),
    "gzip in two members": ("GZip", lambda body: gzip.compress(body[:99]) + gzip.compress(body[99:])),
    "deflate": ("deflate", zlib.compress),
    "deflate with no header": ("deflate", lambda body: zlib.compress(body, wbits=-15)),
}


def cut(raw, chance):
    edges = [0, *sorted(chance.sample(range(1, len(raw)), 20)), len(raw)]
    return [raw[start:end] for start, end in itertools.pairwise(edges)]


def framed(body, framing, encoding, chance):
    head = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nX-Empty:\r\nContent-Encoding: %b\r\n" % encoding.encode()
    if framing == "chunked":
        chunks = b"".join(b"%x;note=1\r\n%b\r\n" % (len(chunk), chunk) for chunk in cut(body, chance))
        return head + b"Transfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\nX-Trailer: 1\r\n\r\n"
    return head + (b"Content-Length: %d\r\n\r\n" % len(body) if framing == "length" else b"\r\n") + body


def saying(*parts):
    async def serve(reader, writer):
        await reader.readuntil(b"{}")
        for part in parts:
            writer.write(part)
            await asyncio.sleep(0.001)
        writer.close()

    return listening(serve)


@pytest.mark.parametrize("framing", ["chunked", "length", "until closed"])
@pytest.mark.parametrize("encoding", ENCODINGS)
async def test_a_body_arrives_whole_and_in_order(framing, encoding):
    chance, (name, pack), received = random.Random(framing + encoding), ENCODINGS[encoding], []

    async with saying(*cut(framed(pack(BODY), framing, name, chance), chance)) as address:
        upstream = HttpUpstream("test", f"http://{address}", None, 30, ())
        answer = await upstream.send(UpstreamRequest("chat", "/x", b"{}"))
        while chunk := await answer.read():
            received.append(chunk)
        answer.close()
        await upstream.close()
    assert (answer.status, answer.headers, b"".join(received)) == (200, [("X-Empty", "")], BODY)


OPENING = b"HTTP/1.1 200 OK\r\n"
BROKEN = {
    "nothing": b"",
    "not HTTP": b"SSH-2.0-OpenSSH\r\n",
    "cut in its headers": OPENING + b"Content-Le",
    "shorter than its length": OPENING + b"Content-Length: 9\r\n\r\n{}",
    "without its last chunk": OPENING + b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n",
    "with a wrong chunk": OPENING + b"Transfer-Encoding: chunked\r\n\r\nxyz\r\n",
    "an upgrade": b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    "megabytes of headers": OPENING + b"X-More: more\r\n" * 200_000 + b"Content-Length: 2\r\n\r\n{}",
    "cut gzip": OPENING + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(BODY)[:-20],
    "no gzip": OPENING + b"Content-Encoding: gzip\r\n\r\nplain text",
    "an encoding that nobody asked for": OPENING + b"Content-Encoding: br\r\n\r\n{}",
}


@pytest.mark.parametrize("reply", BROKEN)
async def test_a_broken_reply_is_a_502(reply):
    async with saying(BROKEN[reply]) as address:
        with pytest.raises(ProxyError) as raised:
            await call(f"http://{address}")
    assert (raised.value.status, raised.value.code) == (502, "upstream_broke")


async def test_bare_line_feeds_and_an_empty_compressed_body_are_forgiven():
    async with saying(b"HTTP/1.0 200 OK\nContent-Encoding: gzip\nContent-Length: 0\n\n") as address:
        assert await call(f"http://{address}") == b""


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_a_huge_reply_comes_in_small_pieces_to_a_reader_that_is_late(encoding):
    name, pack = ENCODINGS[encoding]
    async with saying(framed(pack(bytes(32 << 20)), "length", name, None)) as address:
        upstream = HttpUpstream("test", f"http://{address}", None, 30, ())
        answer, sizes = await upstream.send(UpstreamRequest("chat", "/x", b"{}")), []
        await asyncio.sleep(0.2)
        while chunk := await answer.read():
            sizes.append(len(chunk))
        await upstream.close()
    assert sum(sizes) == 32 << 20
    assert max(sizes) < 1 << 20


async def test_a_refusal_is_heard_from_a_provider_that_stops_reading_and_closes_its_side():
    async def serve(reader, writer):
        writer.write(b"HTTP/1.1 413 Too Large\r\n\r\nno" if await reader.read(1) else b"")
        writer.write_eof()

    async with listening(serve) as address:
        assert await call(f"http://{address}", bytes(32 << 20)) == b"no"


async def test_the_providers_key_is_redacted_also_where_chunks_split_it():
    key, received = b"sk-0123456789abcdefghij", []
    async with saying(
        OPENING + b"\r\n", b"one\n", key + b"\n", b"two " + key[:9], key[9:] + b"\n", b"end\n"
    ) as address:
        upstream = HttpUpstream("test", f"http://{address}", key.decode(), 30, ())
        answer = await upstream.send(UpstreamRequest("chat", "/x", b"{}"))
        while chunk := await answer.read():
            received.append(chunk)
        await upstream.close()
    assert b"".join(received) == b"one\n[redacted]\ntwo [redacted]\nend\n"


async def test_a_late_reader_gets_what_came_before_a_break_and_then_the_break():
    async with saying(OPENING + b"Transfer-Encoding: chunked\r\n\r\n", b"5\r\nusage\r\n") as address:
        upstream = HttpUpstream("test", f"http://{address}", None, 30, ())
        answer = await upstream.send(UpstreamRequest("chat", "/x", b"{}"))
        await asyncio.sleep(0.1)
        assert await answer.read() == b"usage"
        for _ in range(2):
            with pytest.raises(ProxyError, match="broke off"):
                await answer.read()
        await upstream.close()


async def test_the_time_that_a_reader_spends_elsewhere_is_not_the_providers_silence():
    async def serve(reader, writer):
        await reader.readuntil(b"{}")
        writer.write(OPENING + b"Content-Length: 2\r\n\r\n")
        await back.wait()
        writer.write(b"{}")

    back = asyncio.Event()
    async with listening(serve) as address:
        upstream = HttpUpstream("test", f"http://{address}", None, 1, ())
        answer = await upstream.send(UpstreamRequest("chat", "/x", b"{}"))
        await asyncio.sleep(1.1)
        back.set()
        assert await answer.read() == b"{}"
        await upstream.close()
