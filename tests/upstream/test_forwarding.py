"""What of a client's headers and query a provider gets."""

import logging

import pytest

from checkrein.upstream.http import HttpUpstream
from checkrein.upstream.interface import UpstreamRequest
from tests.upstream.sockets import exchanges, listening

HELD, OWN, ISSUED = "sk-held-0123456789abcdef", "own+key/0123456789=", "ckr_0123456789abcdef"


async def sent(headers=(), query="", key=None, api="chat", **options):
    """The request's target and headers, as the provider reads them."""
    heads = []

    async def serve(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    async with listening(serve) as address:
        upstream = HttpUpstream("test", f"http://{address}/v1", key, 30, {OWN}, **options)
        await exchanges(upstream, UpstreamRequest(api, "/x", b"", "", headers, "GET", query))
    first, *lines = heads[0].decode().strip().split("\r\n")
    received = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    del received["host"], received["accept-encoding"]
    return first.split()[1], received


CHOOSING = [
    *("anthropic-workspace-id", "OpenAI-Organization", "openai-project", "x-goog-user-project", "Cookie"),
    *("x-http-method-override", "helicone-target-url", "x-invented-next-year", "x-api-key"),
]
HARMLESS = {"anthropic-beta": "a,b", "anthropic-version": "2023-06-01", "user-agent": "é", "x-stainless-lang": "js"}


async def test_with_a_held_key_only_headers_known_to_be_harmless_pass(caplog):
    caplog.set_level(logging.INFO, "checkrein")
    _, received = await sent([*((name, "theirs") for name in CHOOSING), *HARMLESS.items()], key=HELD)
    assert received == HARMLESS | {"authorization": f"Bearer {HELD}"}
    dropped = [record.fields for record in caplog.records if record.message == "header_dropped"]
    assert [fields["header"] for fields in dropped] == [name.lower() for name in CHOOSING[:-1]]
    assert "theirs" not in str(dropped)


async def test_forward_headers_lets_more_pass_but_never_a_credential():
    headers = [("X-Team", "a"), ("Other", "b"), ("X-Api-Key", "theirs"), ("X-Note", ISSUED)]
    _, received = await sent(headers, key=HELD, api="messages", forward_headers=["X-*"])
    assert received == {"x-team": "a", "x-api-key": HELD}


async def test_with_its_own_key_a_client_sends_what_it_likes_and_nothing_is_added():
    target, received = await sent([(name, "theirs") for name in CHOOSING], "key=theirs&b=%2f+")
    assert (target, received) == ("/v1/x?key=theirs&b=%2f+", {name.lower(): "theirs" for name in CHOOSING})


@pytest.mark.parametrize("name", ["key", "KEY", "%6Bey", "api-key", "access_token", "%24userProject", "$httpHeaders"])
async def test_with_a_held_key_the_query_cant_choose_the_account(name):
    target, _ = await sent(query=f"alt=sse&{name}=theirs&api-version=1&%24alt=json", key=HELD)
    assert target == "/v1/x?alt=sse&api-version=1&%24alt=json"


@pytest.mark.parametrize("key", [None, HELD])
@pytest.mark.parametrize(("own", "encoded"), [(OWN, "own%2Bkey%2F0123456789%3D"), (ISSUED, "%63" + ISSUED[1:])])
async def test_the_proxys_own_keys_never_go_out(key, own, encoded):
    headers = [("Authorization", f"Bearer {own}"), ("x-goog-api-key", own), ("User-Agent", f"agent {own} 1.0")]
    target, received = await sent(headers, f"a={own}&kept=1&b={encoded}", key)
    assert (target, received) == ("/v1/x?kept=1", {"authorization": f"Bearer {HELD}"} if key else {})


async def test_a_header_in_latin_1_keeps_its_text():
    _, received = await sent([("X-Title", b"caf\xe9".decode(errors="surrogateescape"))])
    assert received == {"x-title": "café"}
