import pytest

from tests.training.test_step import make_trainer  # noqa: F401


@pytest.fixture(params=["fast", "stylegan2"])
def kind(request):
    return request.param
