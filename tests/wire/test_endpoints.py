"""Where a call goes: its path at the upstream, also when the proxy changes its model."""

import pytest

from checkrein.wire import APIS
from checkrein.wire.api import Fields
from checkrein.wire.endpoint import Endpoint
from checkrein.wire.request import Request

VERTEX = "/projects/p/locations/eu/publishers/google"
DEPLOYMENT = "/openai/deployments/prod/chat/completions"
FLASH = "/models/flash:generateContent"


def endpoint(api, url):
    path, _, query = url.partition("?")
    return APIS[api].match(path.split("/")[1:], query)


@pytest.mark.parametrize(
    ("api", "base", "path", "expected"),
    [
        ("chat", "/v1/", "/chat/completions", "/v1/chat/completions"),
        ("chat", "", DEPLOYMENT, DEPLOYMENT),
        ("chat", "/openai", DEPLOYMENT, DEPLOYMENT),
        ("chat", "/openai/v1", DEPLOYMENT, DEPLOYMENT),
        ("chat", "/openai/deployments/prod", DEPLOYMENT, DEPLOYMENT),
        ("responses", "/openai/v1", "/openai/v1/responses", "/openai/v1/responses"),
        ("responses", "/team", "/openai/v1/responses", "/team/openai/v1/responses"),
        ("chat", "/v1/account/gateway", "/groq/chat/completions", "/v1/account/gateway/groq/chat/completions"),
        ("chat", "/chat", "/chat/completions", "/chat/chat/completions"),
        ("chat", "/v1beta/openai", "/v1beta/openai/chat/completions", "/v1beta/openai/chat/completions"),
        ("gemini", "/v1beta", f"/v1{FLASH}", f"/v1{FLASH}"),
        ("gemini", "/gateway/v1", f"/v1beta{FLASH}", f"/gateway/v1beta{FLASH}"),
        ("gemini", "/v1", f"/v1beta1{VERTEX}{FLASH}", f"/v1beta1{VERTEX}{FLASH}"),
        ("gemini", "/v1", FLASH, f"/v1{FLASH}"),
        ("gemini", "", FLASH, f"/v1beta{FLASH}"),
        ("gemini", "/v1/projects/p/locations/eu", FLASH, f"/v1{VERTEX}{FLASH}"),
        ("gemini", f"/v1{VERTEX}", f"/v1beta1/publishers/google{FLASH}", f"/v1beta1{VERTEX}{FLASH}"),
    ],
)
def test_a_path_is_joined_to_the_upstreams_with_nothing_said_twice(api, base, path, expected):
    assert APIS[api].upstream_path(base, path) == expected


@pytest.mark.parametrize(
    ("url", "model", "stream", "expected"),
    [
        (f"/v1{FLASH}?a=%20", "flash", False, f"/v1{FLASH}?a=%20"),
        (f"/v1{VERTEX}{FLASH}", "lite", False, f"/v1{VERTEX}/models/lite:generateContent?"),
        ("/v1/models/flash:streamGenerateContent?alt=sse&key=k", "flash", False, f"/v1{FLASH}?key=k"),
        ("/v1/tunedModels/mine:generateContent", "flash", False, f"/v1{FLASH}?"),
        ("/v1/projects/p/locations/eu/endpoints/7:generateContent", "flash", False, f"/v1{VERTEX}{FLASH}?"),
        (f"/v1{FLASH}", "tunedModels/mine", False, "/v1/tunedModels/mine:generateContent?"),
        (f"/v1{FLASH}", "../x?y", False, "/v1/models/..%2Fx%3Fy:generateContent?"),
        ("", "models/flash", True, "/models/flash:streamGenerateContent?alt=sse"),
    ],
)
def test_geminis_model_and_stream_flag_are_changed_in_the_url(url, model, stream, expected):
    fields = Fields(contents=b"[]")
    found = APIS["gemini"].address(endpoint("gemini", url) if url else Endpoint(), fields, model, stream=stream)
    assert (f"{found.path}?{found.query}", fields) == (expected, {"contents": b"[]"})


def test_an_azure_deployment_is_the_model_whatever_the_body_says():
    chat, deployed = APIS["chat"], endpoint("chat", f"{DEPLOYMENT}?api-version=1")
    request = Request(chat, b'{"model":"gpt-4o-mini","messages":[]}', endpoint=deployed)
    fields = Fields(request.fields)
    assert (request.model, chat.address(deployed, fields, "prod", stream=False)) == ("prod", deployed)
    assert fields == request.fields
    moved = chat.address(deployed, fields, "cheap", stream=False)
    assert (moved.path, moved.query) == (DEPLOYMENT.replace("prod", "cheap"), "api-version=1")
    assert chat.address(Endpoint(), fields, "prod", stream=False).path == "/chat/completions"
    assert fields["model"] == b'"prod"'


@pytest.mark.parametrize(
    ("api", "path", "header"),
    [
        ("chat", DEPLOYMENT, "api-key"),
        ("responses", "/openai/responses", "api-key"),
        ("chat", "/openai/v1/chat/completions", "Authorization"),
        ("gemini", FLASH, "x-goog-api-key"),
    ],
)
def test_a_key_goes_in_the_header_that_the_route_reads(api, path, header):
    assert APIS[api].credential("key", path)[0] == header


def test_printing_an_endpoint_shows_no_key():
    assert "secret" not in repr(endpoint("gemini", f"{FLASH}?key=secret"))
