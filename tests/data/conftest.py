import pytest

from gantrain.errors import as_flags, spelled


@pytest.fixture(autouse=True)
def _messages_as_on_the_command_line():
    with spelled(as_flags):
        yield
