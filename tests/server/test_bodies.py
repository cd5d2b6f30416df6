"""Request bodies: their encodings, and the text that trips up JSON and token libraries."""

import gzip
import json
import random
import socket
import zlib

import pytest

from checkrein.server.bodies import zstd
from tests.wire.traffic import TRACE, each_api, question, refusal, shared_line, step

ENCODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}
each_encoding = pytest.mark.parametrize("encoding", ENCODINGS)


@pytest.fixture
def line(request):
    return shared_line(request)


@each_api
@each_encoding
def test_a_compressed_body_is_read_and_budgeted(line, api, encoding):
    def post(text):
        body = question(api, text, model="tight")
        return line.post(
            api, ENCODINGS[encoding](json.dumps(body).encode()), body, headers={"Content-Encoding": encoding}
        )

    assert post("word " * 700).headers["x-checkrein-stop"] == "token_budget_exceeded"
    assert "x-checkrein-stop" not in post("Hello?").headers
    (forwarded,) = line.model.calls
    assert (forwarded.text, forwarded.headers.get("Content-Encoding")) == ("Hello?", None)
    assert [line.charged()] == line.model.billed


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_a_body_may_come_in_many_frames_of_any_size(line, encoding):
    body = json.dumps(question("chat", padding=random.Random(1).randbytes(200_000).hex())).encode()
    frames = [body[:300_000], *(body[at : at + 50] for at in range(300_000, len(body), 50))]
    line.post("chat", b"".join(map(ENCODINGS[encoding], frames)), headers={"Content-Encoding": encoding})
    assert line.model.calls[0].raw == body


@each_api
@each_encoding
def test_a_damaged_compressed_body_is_refused(line, api, encoding):
    body = json.dumps(question(api)).encode()
    packed = ENCODINGS[encoding](body)
    for damaged in (packed[:-1], packed[: len(packed) // 2], packed + b"junk", body):
        reply = line.post(api, damaged, headers={"Content-Encoding": encoding})
        assert refusal(api, reply) == (400, "invalid_encoding")
    assert line.model.calls == []


@each_api
@pytest.mark.parametrize("encoding", ["br", "gzip, gzip"])
def test_an_unknown_encoding_is_refused(line, api, encoding):
    reply = line.post(api, question(api), headers={"Content-Encoding": encoding})
    assert refusal(api, reply) == (415, "unsupported_encoding")


@each_api
def test_a_body_that_is_not_json_is_refused(line, api):
    for body in (b"", b'{"model": "scripted", ', b'{"model": "\xff"}', json.dumps(question(api)).encode("utf-16")):
        assert refusal(api, line.post(api, body)) == (400, "invalid_json")


@each_api
def test_a_body_of_2_mb_passes_in_chunks_of_unknown_number(line, api):
    body = json.dumps(question(api, padding="x" * 2_000_000)).encode()
    assert line.post(api, (body[at : at + 50_000] for at in range(0, len(body), 50_000))).status_code == 200
    assert line.model.calls[0].raw == body


def connect(line, *headers):
    client = socket.create_connection(("127.0.0.1", int(line.proxy.url.rpartition(":")[2])), timeout=30)
    lines = [f"POST /s/{line.session}/v1/chat/completions HTTP/1.1", "Host: 127.0.0.1", *headers, "", ""]
    client.sendall("\r\n".join(lines).encode("latin-1"))
    return client


def test_a_client_that_expects_100_continue_gets_it(line):
    body = json.dumps(question("chat")).encode()
    with connect(line, "Expect: 100-continue", f"Content-Length: {len(body)}") as client:
        assert client.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(body)
        assert client.recv(4096).startswith(b"HTTP/1.1 200 ")


def test_a_header_that_is_not_utf_8_is_no_fault_of_the_proxys(line):
    body = json.dumps(question("chat")).encode()
    with connect(line, "X-Title: café", f"Content-Length: {len(body)}") as client:
        client.sendall(body)
        assert client.recv(4096).startswith(b"HTTP/1.1 200 ")


@each_api
@pytest.mark.parametrize("edited", [False, True], ids=["unchanged", "edited"])
@pytest.mark.parametrize(
    "value",
    [r'"half \ud83d"', r'{"\udc00":1}', '"<|endoftext|>"', str(2**64 + 1), "-0", "1e999", "0.10", "1E+2"],
)
def test_odd_but_valid_json_passes_as_it_came(line, api, edited, value):
    text = json.loads(value) if value.startswith('"') else "Go on."
    history = step(api, f"{text}\n{TRACE}" if edited else text)
    history[-1]["odd"] = "VALUE"
    body = json.dumps(question(api, text, history=history, odd="VALUE")).replace('"VALUE"', value).encode()
    reply = line.post(api, body)
    assert (reply.status_code, reply.headers.get("x-checkrein-applied")) == (200, "tracebacks" if edited else None)
    (forwarded,) = line.model.calls
    if edited:
        assert forwarded.raw.count(b'"odd":' + value.encode()) == 2
        assert forwarded.text.count(text) == 2
    else:
        assert forwarded.raw == body


@each_api
def test_a_million_spaces_are_counted(line, api):
    reply = line.post(api, question(api, " " * 1_000_000, model="tight"))
    assert reply.headers["x-checkrein-stop"] == "token_budget_exceeded"


@each_api
def test_the_largest_integer_is_an_output_limit_like_any_other(line, api):
    name = "max_output_tokens" if api == "responses" else "max_tokens"
    limit = {"generationConfig": {"maxOutputTokens": 2**63 - 1}} if api == "gemini" else {name: 2**63 - 1}
    assert line.post(api, question(api, model="tight", **limit)).status_code == 200
    assert line.model.calls[0].output_limit < 600
