"""What holds for any bytes, any request and any reply."""

import asyncio
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkrein.errors import ProxyError
from checkrein.wire import APIS, nesting, sse
from checkrein.wire.api import EventKind
from checkrein.wire.draft import Draft
from checkrein.wire.request import Request
from tests.support.data import records
from tests.wire.inprocess import Canned, sender
from tests.wire.mutations import as_stream, examples, mutated, rich_reply, rich_request, values
from tests.wire.traffic import HISTORY, each_api, question, step, worded

STREAMS = st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"\n\n", b"data:", b"data: ", b" ", b"x", b":"])).map(
    b"".join
)
SETTINGS = {
    "policies": [{"use": "defaults"}, {"use": "budget", "tokens": 3_000}],
    "journal": {"content": True},
}


def data_by_the_standard(stream):
    """WHATWG HTML, "Interpreting an event stream"."""
    found, data = [], []
    for line in re.split(rb"\r\n|\n|\r", stream)[:-1]:
        name, _, value = line.partition(b":")
        if not line:
            found, data = [*found, b"\n".join(data)], []
        elif name == b"data":
            data.append(value.removeprefix(b" "))
    return [value for value in found if value]


@examples(100)
@given(STREAMS, st.sets(st.integers(0, 60)))
def test_a_stream_cut_anywhere_gives_the_same_events_and_all_its_bytes(stream, cuts):
    stream += b"\n\nx"
    splitter, edges = sse.Splitter(), [0, *sorted(cuts), None]
    events = [event for at, start in enumerate(edges[:-1]) for event in splitter.feed(stream[start : edges[at + 1]])]
    assert b"".join(events) + splitter.rest == stream
    assert list(filter(None, map(sse.event_data, events))) == data_by_the_standard(stream)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])  # Gemini's reader has no fast path.
@examples(50)
@given(st.data())
def test_the_short_cut_for_text_reads_what_the_long_way_reads(api, data):
    listed = [event.data for event in worded(api, chunks=4).events()]
    first = next(at for at, event in enumerate(worded(api, chunks=4).events()) if event.is_text)
    following = listed[first + 1 : first + 1 + data.draw(st.integers(1, 5))]
    following = data.draw(st.just(following) | mutated(following).filter(lambda new: isinstance(new, list)))
    name = "" if api == "chat" else f"event: {listed[first]['type']}\n"
    chunk = "".join(f"{name}data: {json.dumps(event)}\n\n" for event in following).encode()
    short, long = APIS[api].reader(), APIS[api].reader()
    for event in listed[: first + 1]:
        short.take(event)
        long.take(event)
    if short.take_text(chunk):
        assert {long.take(event) for event in following} <= {EventKind.TEXT, EventKind.OPENING}
    else:
        assert repr(following) != repr([listed[first + 1]]), "plain text must take the short cut"
    assert (short.parsed(), short.finished) == (long.parsed(), long.finished)


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(value, dict | list) else 0


_TRICKY = st.text('[]{},"\\x', max_size=6)
_NESTED = st.recursive(
    _TRICKY | st.just(0),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TRICKY, inner, max_size=3),
    max_leaves=8,
)


@examples(50)
@given(st.lists(_NESTED, min_size=2, max_size=5), st.integers(1, 40))
def test_depth_and_length_are_measured_exactly_wherever_the_slices_end(array, size):
    raw = json.dumps(array, separators=(",", ":")).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nesting, "_SLICE", size)
        nesting.check_depth(raw, 200 - depth(array))
        with pytest.raises(ProxyError):
            nesting.check_depth(raw, 201 - depth(array))
        assert (nesting.is_longer(raw, len(array) - 1), nesting.is_longer(raw, len(array))) == (True, False)


def spelt(raw):
    """JSON with its keys in order and its numbers as they are written."""
    return json.loads(raw, object_pairs_hook=list, parse_int=lambda n: ("n", n), parse_float=lambda n: ("n", n))


_SPELLINGS = st.sampled_from(["1.0", "1.50", "1e3", "1E-07", "-0", "-0.0", "1e999", "9" * 30, "9" * 5_000, r'"\ud83d"'])
_UNKNOWN = st.dictionaries(st.sampled_from(["z", "a", "é", "cache_control"]), st.just("ODD") | st.just({"b": ["ODD"]}))


@each_api
@examples(25)
@given(st.data())
def test_an_edit_changes_its_text_and_nothing_else(api, data):
    def decorated(holder):
        return dict(data.draw(st.permutations([*holder.items(), *data.draw(_UNKNOWN).items()])))

    kind = "input_text" if api == "responses" else "text"
    parts = [
        {"type": kind, "text": "before"},
        {"type": "image", "data": "AAAA"},
        {"type": kind, "text": "an OLD\nline"},
    ]
    content = data.draw(st.sampled_from([list(map(decorated, data.draw(st.permutations(parts)))), "an OLD line"]))
    content = "an OLD line" if api == "gemini" else content
    body = decorated(question(api, history=list(map(decorated, step(api, content)))))
    raw = re.sub(
        '"ODD"', lambda _: data.draw(_SPELLINGS), json.dumps(body, indent=data.draw(st.sampled_from([None, 1])))
    )
    new = data.draw(st.sampled_from(["new", "longer\nand\nlonger", "\ud83d", '"é\\']))

    request = Request(APIS[api], raw.encode())
    draft = Draft(request)
    draft.texts[2] = {0: request.parts(request.items[2])[0].text.replace("OLD", new)}
    edited = [(name, spelt(value)) for name, value in draft.fields().items()]
    assert edited == spelt(raw.replace("OLD", json.dumps(new)[1:-1]))


@pytest.fixture(scope="module")
def exchange():
    """Sends a request to a model that gives these chunks, and checks what must hold whatever they are."""
    model = Canned([])
    runtime, send = sender(model, **SETTINGS)

    def run(api, body, chunks):
        model.reply, model.raw = chunks, []
        reply = runner.run(send(api, body if isinstance(body, dict) else json.dumps(body).encode()))
        if reply.session and not re.search(b"queued|in_progress", b"".join(chunks[-1:])):
            assert reply.session.held.tokens == 0
        if 400 <= reply.status < 500:
            assert json.loads(reply.body)["error"]["code"]
        return reply

    with asyncio.Runner() as runner:
        yield run
        runner.run(runtime.reservations.close())


def reply_to(api, body):
    stream = isinstance(body, dict) and body.get("stream") is True
    return as_stream(rich_reply(api, True)) if stream else [json.dumps(rich_reply(api, False)).encode()]


@each_api
@examples(50)
@given(st.data())
def test_any_json_gets_a_reply_or_a_clear_refusal(exchange, api, data):
    original = {**rich_request(api), "stream": data.draw(st.booleans())}
    body = data.draw(mutated(original) | st.lists(values).map(lambda items: {HISTORY[api]: items}))
    assert exchange(api, body, reply_to(api, body)).status < 500


@examples(50)
@given(st.data())
def test_any_mutation_of_a_recorded_exchange_is_survived(exchange, data):
    recorded = [record for record in records("exchanges") if len(record["response"]) < 20_000]
    record = recorded[data.draw(st.integers(0, len(recorded) - 1))]
    api, body = record["api"], data.draw(mutated(record["request"]))
    assert exchange(api, body, reply_to(api, body)).status < 500


@each_api
@examples(50)
@given(st.data())
def test_any_reply_is_passed_on_or_a_502_and_leaves_nothing_reserved(exchange, api, data):
    stream, thinking, cut = data.draw(st.tuples(st.booleans(), st.sampled_from(["", "Hm."]), st.booleans()))
    reply = data.draw(mutated(rich_reply(api, stream, thinking, cut)))
    chunks = as_stream(reply) if stream else [json.dumps(reply).encode()]
    body = {**rich_request(api), "stream": stream}
    assert exchange(api, body, chunks).status in (200, 502)
