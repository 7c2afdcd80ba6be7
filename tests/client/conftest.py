import pytest

import abcboard
from tests.support.user import connected, isolated_environment  # noqa: F401


@pytest.fixture
def client(connected):  # noqa: F811
    with abcboard.Client() as client:
        yield client
