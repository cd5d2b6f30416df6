"""The stated limits on a request, in a proxy whose memory and CPU time are capped."""

import json
import resource
import zlib

import pytest

from checkrein.server.bodies import zstd
from tests.support.model import ScriptedModel
from tests.support.proxy import Proxy
from tests.wire.traffic import APIS, HISTORY, PATHS, Line, each_api, question, refusal, tool

MIB = 1 << 20
MEMORY = 900 * MIB
CPU_SECONDS = 90

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can cap a running process")


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with ScriptedModel() as model, Proxy(tmp_path_factory.mktemp("capped"), model.url) as proxy:
        resource.prlimit(proxy.process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.prlimit(proxy.process.pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        yield proxy, model


@pytest.fixture
def line(capped):
    return Line(*capped)


def filled(body, value):
    return json.dumps(body).encode().replace(b'"VALUE"', value)


def of_size(api, size):
    body = question(api, padding="VALUE")
    return filled(body, b'"%b"' % (b"x" * (size - len(filled(body, b'""')))))


@pytest.mark.slow
def test_a_body_over_64_mib_is_refused_with_or_without_its_length(line):
    body = of_size("chat", 64 * MIB + 1)
    assert refusal("chat", line.post("chat", body)) == (413, "request_too_large")
    chunks = (body[at : at + MIB] for at in range(0, len(body), MIB))
    assert refusal("messages", line.post("messages", chunks)) == (413, "request_too_large")


@pytest.mark.slow
@each_api
def test_a_body_of_64_mib_passes(line, api):
    body = of_size(api, 64 * MIB)
    assert line.post(api, body).status_code == 200
    assert line.post(api, zstd.compress(body), headers={"Content-Encoding": "zstd"}).status_code == 200
    assert [call.raw == body for call in line.model.calls] == [True, True]


def bomb(encoding):
    """One frame that holds more than the proxy's memory."""
    if encoding == "zstd":
        compressor = zstd.ZstdCompressor(1)
        return b"".join(compressor.compress(bytes(MIB)) for _ in range(1024)) + compressor.flush()
    compressor = zlib.compressobj(wbits=31)
    first, again = (compressor.compress(bytes(MIB)) + compressor.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + again * 4096


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_a_compression_bomb_is_refused(line, encoding):
    body = bomb(encoding)
    for api in APIS:
        reply = line.post(api, body, headers={"Content-Encoding": encoding})
        assert refusal(api, reply) == (413, "request_too_large")


def many(api, count):
    turns = [{"role": "user" if n % 2 else "assistant", "content": f"turn {n}, [of many]"} for n in range(count)]
    return {**question(api), HISTORY[api]: turns}


def test_more_than_100_000_messages_are_refused(line):
    turns = json.dumps(many("chat", 100_001)["messages"]).encode()
    for api in APIS:
        reply = line.post(api, filled({**question(api), HISTORY[api]: "VALUE"}, turns))
        assert refusal(api, reply) == (400, "too_many_messages")


@pytest.mark.slow
def test_100_000_messages_pass(line):
    body = json.dumps(many("messages", 100_000)).encode()
    assert line.post("messages", body).status_code == 200
    assert line.model.calls[0].raw == body


@pytest.mark.slow
@pytest.mark.parametrize("element", [b"0", b"{}", b'""'])
def test_millions_of_tiny_messages_are_refused_without_being_read(line, element):
    turns = b"[%b%b]" % ((element + b",") * (60 * MIB // (len(element) + 1)), element)
    reply = line.post("chat", filled({"model": "scripted", "messages": "VALUE"}, turns))
    assert refusal("chat", reply) == (400, "too_many_messages")


@pytest.mark.slow
@pytest.mark.parametrize("element", [b"[]", b'[""]'])
def test_millions_of_tiny_values_in_an_unknown_field_pass(line, element):
    values = b"[%b0]" % ((element + b",") * (10 * MIB // (len(element) + 1)))
    assert line.post("chat", filled(question("chat", padding="VALUE", model="x"), values)).status_code == 200


def places(api):
    """Bodies with a place for a value, and how many levels lie above it."""
    yield question(api, unknown="VALUE"), 1
    yield question(api, history=[{"role": "user", "content": "Hi", "unknown": "VALUE"}]), 3
    yield question(api, tools=[{**tool(api), "unknown": "VALUE"}]), 3
    yield question(api, tools=[tool(api)], functions="VALUE"), 1
    yield question(api, tools=[], functions="VALUE"), 1
    yield question(api, system=[{"type": "text", "text": "Be brief.", "unknown": "VALUE"}]), 3


@each_api
def test_200_levels_pass_and_201_are_refused_anywhere_in_the_body(line, api):
    def nested(levels):
        return b"[" * (levels - 1) + rb'{"a": "[[[ \"{{{ \\"}' + b"]" * (levels - 1)

    for body, above in places(api):
        assert line.post(api, filled(body, nested(200 - above))).status_code == 200
        for levels in (201 - above, 100_000):
            assert refusal(api, line.post(api, filled(body, nested(levels)))) == (400, "nested_too_deeply")


@each_api
@pytest.mark.parametrize("header", [None, "x-checkrein-session", "x-session-id"])
def test_a_session_id_may_have_200_characters(line, api, header):
    def post(name):
        url = line.proxy.base_url(None if header else name) + PATHS[api]
        return line.proxy.http.post(url, json=question(api), headers={header: name} if header else {})

    assert post("s" * 200).headers["x-checkrein-session"] == "s" * 200
    assert refusal(api, post("s" * 201)) == (400, "invalid_session_id")
