import itertools
from contextlib import ExitStack

import pytest

from tests.support.agent import WAYS
from tests.support.hosted import HostedProxy
from tests.support.model import ScriptedModel


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def host(tmp_path, model, caplog):
    """Starts a proxy in front of `model`, with these settings."""
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            HostedProxy(tmp_path / f"proxy{next(numbers)}", model.url, **settings)
        )
    assert "internal_error" not in [record.message for record in caplog.get_records("call")]


@pytest.fixture(params=WAYS, ids=lambda way: way[0] + ("-streamed" if way[1] else ""))
def way(request):
    """An API, and whether it streams."""
    return request.param
