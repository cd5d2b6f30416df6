"""A request's body is freed when it has been answered, and not only when the garbage collector next runs."""

import gc

import pytest

from checkrein.pipeline.context import ClientRequest
from tests.support.proxy import wait_until


def bodies_in_memory():
    return [each for each in gc.get_objects() if type(each) is ClientRequest and b"free me" in each.body]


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
