"""Who started the run: the command line, or `gantrain.train` with its callbacks."""

from typing import Any, NamedTuple

from gantrain.config.command_line import resume_call, resume_command
from gantrain.config.flags import Overrides
from gantrain.loop.callbacks.base import Callback


class Caller(NamedTuple):
    is_python: bool
    callbacks: tuple[Callback, ...] = ()

    def how_to_resume(self, overrides: Overrides, **extra: Any) -> str:
        if not self.is_python:
            return resume_command(overrides, **extra)
        return resume_call(overrides, **extra, callbacks=... if self.callbacks else None)


COMMAND_LINE = Caller(is_python=False)
