"""Reading a body from where an earlier one ended gives what reading it whole gives."""

import json
import random
from types import SimpleNamespace

import pytest

from checkrein.conversation.clients.table import ClientTable
from checkrein.conversation.reader import ConversationReader
from checkrein.errors import ProxyError
from checkrein.testing import step, user
from checkrein.wire import APIS, prefixes
from checkrein.wire.api import Fields
from checkrein.wire.items import ItemsInBody

TABLE = ClientTable()


def read(conversation_reader, body, api="chat"):
    try:
        request = conversation_reader.request(APIS[api], body)
        seen = conversation_reader.conversation(request)
    except ProxyError as error:
        return None, error.message
    return request, (
        request.fields,
        list(request.items),
        seen.messages,
        seen.steps,
        seen.chain,
        seen.tokens,
        seen.tokens_by_part,
    )


@pytest.mark.parametrize("layout", [{}, {"separators": (",", ":")}, {"indent": 2}])
def test_a_growing_history_reads_as_if_it_were_new(layout):
    chance, conversation_reader, messages, shortened = (
        random.Random(1),
        ConversationReader(TABLE),
        [user("Go. " * 3_000)],
        0,
    )
    for turn in range(40):
        body = json.dumps({"model": "m", "messages": messages, "n": turn + 1}, **layout).encode()
        tail = body.rindex(b"]")
        odd = [body[:tail] + ending for ending in (b'], "messages": []}', b"7]}", b",]}", b"]", b", 5]}")]
        for sent in (body, chance.choice(odd), body):
            request, seen = read(conversation_reader, sent)
            assert seen == read(ConversationReader(TABLE), sent)[1]
        shortened += request.prefix is not None
        messages = [*messages, *step("search", {"page": turn}, "Nothing. " * chance.randrange(900))]
        if chance.random() < 0.2:
            del messages[1:3]
    assert shortened == 40


def after_a_known_history(*messages):
    conversation_reader, history = ConversationReader(TABLE), [user("Go. " * 3_000)]
    read(conversation_reader, json.dumps({"model": "m", "messages": history, "n": 1}).encode())
    sent = {"model": "m", "messages": [*history, *messages], "n": 1, "seed": 7}
    request = conversation_reader.request(APIS["chat"], json.dumps(sent).encode())
    assert request.prefix
    return sent, request


def test_new_parameters_keep_a_known_history_in_its_place():
    sent, request = after_a_known_history(user("Go on."))
    assert request.body_with(Fields(request.parameters)) is request.body
    body = request.body_with(Fields(model=b'"other"', seed=b"7", stream=b"true"))
    expected = [("model", "other"), ("messages", sent["messages"]), ("seed", 7), ("stream", True)]
    assert list(json.loads(body).items()) == expected


def test_audio_after_a_known_history_is_billed_as_audio():
    audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    assert after_a_known_history({"role": "user", "content": [audio]})[1].billing.audio_input
    assert not after_a_known_history(user("What is input_audio?"))[1].billing.audio_input


def test_a_history_whose_cache_marks_move_is_still_read_from_where_it_ended():
    def body(turns):
        messages = [
            {"role": role, "content": f"{role} {n}. " * 500} for n in range(turns) for role in ("user", "assistant")
        ][:-1]
        for marked in messages[-3::2]:
            marked["content"] = [{"type": "text", "text": marked["content"], "cache_control": {"type": "ephemeral"}}]
        return json.dumps({"model": "m", "messages": messages, "system": "Be brief."}).encode()

    conversation_reader = ConversationReader(TABLE)
    for turns in range(3, 12):
        request, seen = read(conversation_reader, body(turns), "messages")
        assert seen == read(ConversationReader(TABLE), body(turns), "messages")[1]
        assert turns == 3 or len(request.prefix.spans) == 2 * turns - 6


@pytest.mark.parametrize(
    ("wait", "idle", "is_kept"),
    [(0.1, 4, True), (0.1, 6, False), (10, 190, True), (10, 210, False), (100, 890, True), (100, 910, False)],
)
def test_a_run_is_forgotten_after_twenty_of_its_waits(monkeypatch, wait, idle, is_kept):
    conversation_reader, clock = ConversationReader(TABLE), SimpleNamespace(now=1_000.0)
    monkeypatch.setattr(prefixes, "time", SimpleNamespace(monotonic=lambda: clock.now))

    searched = step("search", {}, "Nothing.")

    def send(task, turns, after):
        clock.now += after
        messages = [user(f"{task}. " * 3_000), *searched * turns]
        return read(conversation_reader, json.dumps({"model": "m", "messages": messages}).encode())[0]

    send("Go", 0, 0)
    send("Go", 1, wait)
    send("Another", 0, idle)
    assert (send("Go", 2, 0).prefix is not None) == is_kept


def take_turns(monkeypatch, runs, rounds, room, room_for_first):
    """Returns how many runs were known in each round. The room is in runs."""
    size, conversation_reader, known = 106_000, ConversationReader(TABLE), []
    monkeypatch.setattr(prefixes, "_MOST_BYTES", room * size)
    monkeypatch.setattr(prefixes, "_MOST_FIRST_BYTES", room_for_first * size)
    monkeypatch.setattr(prefixes, "random", random.Random(1))
    monkeypatch.setattr(prefixes, "time", SimpleNamespace(monotonic=lambda: 0))
    for _ in range(rounds):
        bodies = [json.dumps({"model": "m", "messages": [user(f"{run:03}" + " word" * 20_400)]}) for run in range(runs)]
        known.append(sum(read(conversation_reader, body.encode())[0].prefix is not None for body in bodies))
    return known


def test_single_calls_get_only_their_part_of_the_room_and_runs_get_all_of_it(monkeypatch):
    known = take_turns(monkeypatch, runs=30, rounds=6, room=30, room_for_first=10)
    assert 0 < known[1] <= 10
    assert known[-1] == 30


def test_with_more_runs_than_fit_most_of_the_room_still_serves(monkeypatch):
    assert 15 <= take_turns(monkeypatch, runs=50, rounds=3, room=20, room_for_first=20)[-1] <= 20


def test_a_byte_that_is_not_utf8_is_found_after_the_known_part():
    conversation_reader, messages = ConversationReader(TABLE), [user("Gé. " * 3_000)]
    read(conversation_reader, json.dumps({"model": "m", "messages": messages}, ensure_ascii=False).encode())
    body = json.dumps({"model": "m", "messages": [*messages, user("@")]}, ensure_ascii=False).encode()
    error = read(conversation_reader, body.replace(b"@", b"\xff"))[1]
    assert error == f"The body is not UTF-8, at byte {body.index(b'@')}."


def test_items_that_stay_in_the_body_are_indexed_and_sliced_like_a_list():
    items = ItemsInBody([b"s"], b"[ab,c,de]", [slice(1, 3), slice(4, 5), slice(6, 8)], [b"x", b"y"])
    plain, bounds = [b"s", b"ab", b"c", b"de", b"x", b"y"], [None, *range(-8, 8)]
    assert [items[at] for at in range(-6, 6)] == plain * 2
    assert all(items[start:stop] == plain[start:stop] for start in bounds for stop in bounds)


def test_histories_that_differ_only_in_their_first_byte_are_told_apart():
    searched = step("search", {}, "Nothing.")

    def body(first, steps):
        messages = [user(f"{first} " + "Go. " * 4_000), *searched * steps]
        return json.dumps({"model": "m", "messages": messages}).encode()

    conversation_reader = ConversationReader(TABLE)
    for steps in range(3):
        for first in "ab":
            request, seen = read(conversation_reader, body(first, steps))
            assert seen[2][0].text[0] == first and (request.prefix is not None) == (steps > 0)


def test_what_changes_the_price_is_still_seen_when_it_lies_in_the_known_part():
    sound = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    marked = {"type": "text", "text": "Go. " * 3_000, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    conversation_reader, messages = ConversationReader(TABLE), [{"role": "user", "content": [sound, marked]}]
    for page in range(6):
        request, _ = read(conversation_reader, json.dumps({"model": "m", "messages": messages}).encode())
        assert (request.billing.audio_input, request.cache_marks) == (True, "long")
        messages += step("search", {"page": page}, "Nothing.")
    assert request.prefix is not None
