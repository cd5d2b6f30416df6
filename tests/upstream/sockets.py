"""A provider that is a bare socket, and calls to it."""

import asyncio
import contextlib
import ssl

from checkrein.upstream import http
from checkrein.upstream.interface import UpstreamRequest


@contextlib.asynccontextmanager
async def listening(serve):
    writers = []

    def accept(reader, writer):
        writers.append(writer)
        return serve(reader, writer)

    async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
        try:
            yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            for writer in writers:
                if not writer.is_closing():
                    writer.transport.abort()


async def exchanges(upstream, *requests):
    try:
        found = []
        for outgoing in requests:
            answer, received = await upstream.send(outgoing), b""
            while chunk := await answer.read():
                received += chunk
            answer.close()
            found.append((answer.status, received))
        return found
    finally:
        await upstream.close()


async def call(url, body=b"{}", timeout=30, **options):
    upstream = http.HttpUpstream("test", url, None, timeout, (), **options)
    ((_, received),) = await exchanges(upstream, UpstreamRequest("chat", "/chat/completions", body))
    return received


def server_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context
