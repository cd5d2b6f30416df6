"""Streams through a real proxy: odd framing, broken endings, hang-ups, and what is held back."""

import asyncio
import itertools
import json
import socket
import threading

import pytest
from aiohttp import web
from yarl import URL

from checkrein.pipeline import client_reply
from tests.support.model import Turn
from tests.support.proxy import wait_until
from tests.wire.inprocess import Canned, offline
from tests.wire.traffic import (
    ONE_ANSWER,
    each_api,
    error_code,
    events,
    parsed,
    question,
    raw_stream,
    shared_line,
    streamed_or_not,
    tool,
    up_to_text,
)

held_or_not = pytest.mark.parametrize("held", [False, True], ids=["relayed", "held"])
FRAMINGS = {
    "crlf": lambda stream: [stream.replace(b"data: ", b"data:").replace(b"\n", b"\r\n")],
    "cr": lambda stream: [stream.replace(b"\n", b"\r")],
    "comments": lambda stream: [b"\xef\xbb\xbf: hello\n\n", stream.replace(b"\n\n", b"\n: within\n\n\n: between\n\n")],
    "several_data_lines": lambda stream: [stream.replace(b'data: {"', b'data: {\ndata: "')],
    "one_byte_a_chunk": lambda stream: [stream[at : at + 1] for at in range(len(stream))],
    "no_last_blank_line": lambda stream: [stream.rstrip()],
}


@pytest.fixture
def line(request):
    return shared_line(request)


def streaming(api, held=False, **fields):
    """With a finishing tool on offer, `final_answer` may have to withdraw the reply."""
    usage = {"stream_options": {"include_usage": True}} if api == "chat" else {}
    return question(api, stream=True, **usage, **({"tools": [tool(api)]} if held else {}), **fields)


@each_api
@held_or_not
@pytest.mark.parametrize("framing", FRAMINGS)
def test_any_framing_is_relayed_byte_for_byte_and_counted(line, api, held, framing):
    chunks = FRAMINGS[framing](b"".join(events(api, calls=ONE_ANSWER, chunks=1)).replace(b"\r", b""))
    line.model.script = raw_stream(chunks)
    assert line.post(api, streaming(api, held)).content == b"".join(chunks)
    assert line.charged() == (30, 12)


def test_a_client_of_http_1_0_gets_a_stream_with_no_chunk_marks(line):
    """nginx speaks that version to what it stands in front of, unless told otherwise."""
    stream, body = events("chat", chunks=4), json.dumps(streaming("chat"))
    line.model.script = raw_stream(stream, gap=0.01)
    url = URL(line.url)
    with socket.create_connection((url.host, url.port)) as client:
        client.sendall(
            f"POST {url.path}/chat/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        assert client.makefile("rb").read().partition(b"\r\n\r\n")[2] == b"".join(stream)


@each_api
def test_an_event_of_2_mb_is_relayed_and_counted(line, api):
    stream = events(api, " ".join(f"w{number}" for number in range(270_000)), chunks=1)
    line.model.script = raw_stream(stream)
    assert line.post(api, streaming(api)).content == b"".join(stream)
    assert line.charged() == (30, 12)


@each_api
@held_or_not
@pytest.mark.parametrize("then", ["end", "drop"])
@pytest.mark.parametrize("half_an_event", [b"", b'data: {"id": "ha'])
def test_a_stream_that_breaks_off_ends_in_an_error(line, api, held, then, half_an_event):
    beginning = b"".join(up_to_text(api, 2))
    line.model.script = raw_stream([beginning + half_an_event], then=then, gap=0.01)
    body = line.post(api, streaming(api, held)).content
    assert body.startswith(beginning)
    assert list(map(error_code, parsed(body.removeprefix(beginning)))) == ["upstream_broke"]
    assert b"[DONE]" not in body
    assert min(line.charged()) > 0


def test_a_stream_that_breaks_off_before_its_second_choice_has_ended_ends_in_an_error(line):
    choices = [{"index": 1, "delta": {"content": "Ly"}}, {"index": 0, "delta": {}, "finish_reason": "stop"}]
    chunks = [b"data: %b\n\n" % json.dumps({"id": "c", "choices": [choice]}).encode() for choice in choices]
    line.model.script = raw_stream([*up_to_text("chat", 3), *chunks])
    assert parsed(line.post("chat", streaming("chat", n=2)).content)[-1]["error"]["code"] == "upstream_broke"


@each_api
@held_or_not
@pytest.mark.parametrize("data", [b'{"type": "error", "error": {"message": "Overloaded"}}', b"Overloaded"])
def test_an_error_event_passes_and_nothing_follows_it(line, api, held, data):
    stream = [*up_to_text(api, 2), b"event: error\ndata: %b\n\n" % data]
    line.model.script = raw_stream(stream)
    assert line.post(api, streaming(api, held)).content == b"".join(stream)
    assert [event["result"] for event in line.proxy.events(line.session, "usage")] == ["provider_error"]


@each_api
@held_or_not
@pytest.mark.parametrize("then", ["end", "drop"])
def test_a_finished_reply_needs_no_closing_event(line, api, held, then):
    stream = [event for event in events(api) if b"[DONE]" not in event and b"message_stop" not in event]
    line.model.script = raw_stream([b"".join(stream)], then=then, gap=0.01)
    assert line.post(api, streaming(api, held)).content == b"".join(stream)
    assert [event["result"] for event in line.proxy.events(line.session, "usage")] == ["ok"]
    assert line.charged() == (30, 12)


def test_a_server_that_pings_on_after_its_last_event_does_not_hold_up_the_reply(line):
    stream = events("chat")
    line.model.script = raw_stream([b"".join(stream), *[b": ping\n\n"] * 1_000], gap=0.1)
    assert line.post("chat", streaming("chat")).content.startswith(b"".join(stream))
    wait_until(lambda: line.model.hangups == 1)


def call_delta(index, call_id, name, arguments):
    function = {"name": name, "arguments": arguments}
    call = {"index": index, "id": call_id, "function": {k: v for k, v in function.items() if v is not None}}
    choice = {"index": 0, "delta": {"tool_calls": [{k: v for k, v in call.items() if v is not None}]}}
    return b"data: %b\n\n" % json.dumps({"id": "c", "choices": [choice]}).encode()


@pytest.mark.parametrize("indexes", [(0, 1), (0, 0), (None, None)], ids=str)
@pytest.mark.parametrize("ids", [("a", "b"), (None, None)], ids=str)
@pytest.mark.parametrize("continued", ["bare", "empty", "repeated"])
def test_tool_call_deltas_make_the_calls_that_were_meant(line, indexes, ids, continued):
    stream = []
    for index, call_id, answer in zip(indexes, ids, ("one", "two"), strict=True):
        again = {"bare": (None, None), "empty": ("", ""), "repeated": (call_id, "final_answer")}[continued]
        stream.append(call_delta(index, call_id, "final_answer", ""))
        stream += [call_delta(index, *again, part) for part in ('{"answer": "{}', "{}", f'{answer}"}}', "")]
    line.model.script = [raw_stream([*stream, b"data: [DONE]\n\n"]), Turn(calls=ONE_ANSWER)]
    line.post("chat", streaming("chat", held=True))
    quoted = [row for row in line.model.calls[-1].text.splitlines() if row.startswith("- ")]
    assert quoted == ['- final_answer({"answer": "{}{}one"})', '- final_answer({"answer": "{}{}two"})']


@each_api
@held_or_not
def test_a_client_that_hangs_up_closes_the_call_and_is_charged_what_it_saw(line, api, held):
    beginning = b"".join(up_to_text(api, 200, " word" * 400, chunks=400))
    line.model.script = raw_stream([beginning], then="wait")
    with line.stream(api, streaming(api, held, model=line.session)) as reply:
        received, chunks = b"", reply.iter_raw()
        while received != beginning:
            received += next(chunks)
    wait_until(lambda: line.model.hangups == 1)
    charged_input, output = line.charged()
    assert charged_input > 0
    assert 200 <= output <= 260  # An unknown model's count is scaled up to be safe.
    assert [event["result"] for event in line.proxy.events(line.session, "usage")] == ["abandoned"]


@each_api
@held_or_not
def test_text_arrives_before_the_upstream_has_finished_and_in_its_own_bytes(line, api, held):
    stream, gate = events(api, calls=ONE_ANSWER), threading.Event()
    early = len(up_to_text(api, 1))

    async def script(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request.http)
        await response.write(b"".join(stream[:early]))
        while not gate.is_set():
            await asyncio.sleep(0.005)
        await response.write_eof(b"".join(stream[early:]))
        return response

    line.model.script = script
    with line.stream(api, streaming(api, held)) as reply:
        received, chunks = b"", reply.iter_raw()
        while received != b"".join(stream[:early]):
            received += next(chunks)
        gate.set()
        assert received + b"".join(chunks) == b"".join(stream)


def test_a_stream_flows_while_a_request_of_2_mb_is_read(line):
    *opening, delta = up_to_text("chat", 1)
    line.model.script = [raw_stream(itertools.chain(opening, itertools.repeat(delta)), gap=0.002), Turn()]
    large = question("chat", " ".join(f"{number:x}" for number in range(360_000)))
    with line.stream("chat", question("chat")) as reply:
        chunks = reply.iter_raw()
        next(chunks)
        sender = threading.Thread(target=line.post, args=("chat", json.dumps(large).encode()))
        sender.start()
        # A proxy that stood still while it counted would send all that had piled up in a chunk or two.
        meanwhile = 0
        while len(line.model.calls) < 2:
            meanwhile += bool(next(chunks))
        sender.join()
    assert meanwhile > 10


@each_api
async def test_keep_alives_keep_the_client_waiting_while_a_reply_is_held(api, monkeypatch):
    monkeypatch.setattr(client_reply, "KEEP_ALIVE_SECONDS", 0.005)
    stream = events(api, "", ONE_ANSWER)
    async with offline(Canned(stream, gap=0.01)) as send:
        reply = await send(api, streaming(api, held=True))
    keep_alive = b"\n\n" if api == "gemini" else b": keep-alive\n\n"
    assert reply.body.startswith(keep_alive)
    assert reply.body.replace(keep_alive, b"") == b"".join(stream)


@pytest.mark.parametrize("asked", [False, True])
def test_the_usage_chunk_goes_only_to_a_client_that_asked(line, asked):
    options = {"include_usage": asked, "include_obfuscation": False}
    body = line.post("chat", question("chat", stream=True, stream_options=options)).content
    assert line.model.calls[0].body["stream_options"] == {**options, "include_usage": True}
    assert any(event.get("usage") for event in parsed(body)) == asked
    assert [line.charged()] == line.model.billed


def refusing(field, message):
    return Canned(
        lambda body: (
            (400, json.dumps({"error": {"message": message}}).encode())
            if field in body
            else (200, b"".join(events("chat")[:-2]))
        )
    )


async def test_a_server_that_refuses_the_usage_option_is_asked_without_it_from_then_on():
    model = refusing("stream_options", "Unrecognized request argument supplied: stream_options")
    async with offline(model) as send:
        replies = [await send("chat", question("chat", stream=True)) for _ in range(2)]
    assert [(reply.status, reply.session.spent.calls) for reply in replies] == [(200, 1), (200, 1)]
    assert replies[0].session.spent.estimated
    assert ["stream_options" in body for body in model.bodies] == [True, False, False]


async def test_a_refusal_of_the_clients_own_usage_option_passes_through():
    model = refusing("stream_options", "Unrecognized request argument supplied: stream_options")
    async with offline(model) as send:
        assert (await send("chat", streaming("chat"))).status == 400
    assert len(model.bodies) == 1


@streamed_or_not
@pytest.mark.parametrize(
    ("name", "refused", "message"),
    [
        ("gpt-4o", "max_completion_tokens", "Extra inputs are not permitted: max_completion_tokens"),
        ("unknown", "max_tokens", "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        ("unknown", "max_tokens", "Unknown parameter: 'max_tokens'."),
    ],
)
async def test_a_server_that_refuses_one_name_of_the_output_limit_gets_the_other(stream, name, refused, message):
    model = refusing(refused, message)
    async with offline(model, policies=[{"use": "budget", "tokens": 500}]) as send:
        statuses = [(await send("chat", question("chat", model=name, stream=stream))).status for _ in range(2)]
    (other,) = {"max_tokens", "max_completion_tokens"} - {refused}
    assert statuses == [200, 200]
    assert [0 < body.get(other, 0) < 500 for body in model.bodies] == [False, True, True]
