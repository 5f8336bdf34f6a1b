"""Goes once run.py calls `start_run`."""

from typing import Any

from gantrain.loop.start import start_run


def set_up(request: Any, group: Any, caller: Any) -> Any:
    return start_run(request, group)
