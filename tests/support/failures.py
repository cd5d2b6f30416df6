"""The ways in which a provider fails before it has billed anything, as scripts for `ScriptedModel`."""

import socket
from contextlib import contextmanager

from aiohttp import web

from tests.support.model import Turn
from tests.support.model_formats import FORMATS, Event


async def error_event(request):
    """A 200, and a stream whose first event is an error."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request.http)
    error = FORMATS[request.api].error(529)
    await response.write_eof(Event({"type": "error", **error} if request.api == "responses" else error).encode())
    return response


def error_body(request):
    """A 200 whose body is an error, as from a gateway that sends its headers early."""
    return web.json_response(FORMATS[request.api].error(502))


FAILURES = {
    "408": Turn(status=408),
    "429": Turn(status=429),
    "500": Turn(status=500),
    "529": Turn(status=529),
    "error_event": error_event,
    "error_body": error_body,
}


@contextmanager
def refusing_url():
    """A port of our own that is bound and not listening, so every connection to it is refused."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}/v1"
