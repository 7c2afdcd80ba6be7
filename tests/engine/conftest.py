import pytest


@pytest.fixture(params=["pooled", "classic"])
def scheme(request):
    return request.param
