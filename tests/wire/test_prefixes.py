"""Reading a body from where an earlier one ended gives what reading it whole gives."""

import json
import random

import pytest

from checkrein.conversation.clients.table import ClientTable
from checkrein.conversation.reader import ConversationReader
from checkrein.errors import ProxyError
from checkrein.testing import step, user
from checkrein.wire import APIS

TABLE = ClientTable()


def read(conversation_reader, body):
    try:
        request = conversation_reader.request(APIS["chat"], body)
        seen = conversation_reader.conversation(request)
    except ProxyError as error:
        return None, error.message
    return request, (request.fields, request.items, seen.messages, seen.steps, seen.chain, seen.tokens())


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
