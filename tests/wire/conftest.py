import pytest

from tests.wire.traffic import shared_line


@pytest.fixture
def line(request):
    return shared_line(request)
