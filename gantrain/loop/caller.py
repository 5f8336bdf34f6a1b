"""Goes once run.py and spawn.py take a `TrainRequest`."""

from typing import Any


class Caller:
    is_python = False

    def how_to_resume(self, request: Any) -> str:
        return request.how_to_resume()


COMMAND_LINE = Caller()
