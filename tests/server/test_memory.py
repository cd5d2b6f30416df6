"""A request's body is freed when it has been answered, and not only when the garbage collector next runs."""

import gc

import pytest

from checkrein.pipeline.context import ClientRequest
from tests.support.proxy import wait_until


def requests_in_memory():
    return [each for each in gc.get_objects() if type(each) is ClientRequest]


def bodies_in_memory():
    return [request for request in requests_in_memory() if b"free me" in request.body]


@pytest.mark.parametrize(
    ("fields", "status"), [({}, 200), ({"stream": True}, 200), ({"messages": "free me"}, 400)], ids=str
)
def test_an_answered_request_is_not_kept(host, fields, status):
    proxy = host()
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "free me"}], **fields}
    gc.disable()
    try:
        for _ in range(3):
            assert proxy.http.post(f"{proxy.base_url()}/chat/completions", json=body).status_code == status
        wait_until(lambda: not bodies_in_memory())
    finally:
        gc.enable()


def test_a_request_whose_body_could_not_be_read_is_not_kept(host):
    proxy, headers = host(), {"Content-Encoding": "gzip", "x-note": "free me"}
    gc.disable()
    try:
        reply = proxy.http.post(f"{proxy.base_url()}/chat/completions", content=b"not gzip", headers=headers)
        assert reply.status_code == 400
        wait_until(lambda: not any("x-note" in request.headers for request in requests_in_memory()), 5)
    finally:
        gc.enable()
