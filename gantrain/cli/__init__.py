"""The `gantrain` command. Help and usage errors never import torch."""

import os
import signal
import sys
from collections.abc import Sequence

from gantrain.cli.arguments import dispatch
from gantrain.errors import GantrainError, Stopped
from gantrain.runtime import console


def run(words: Sequence[str]) -> int:
    """Obey a command line, and return its exit status."""
    try:
        dispatch(list(words))
    except GantrainError as error:
        console.error(str(error))
        return error.exit_status
    except (Stopped, KeyboardInterrupt) as interruption:
        stop = interruption if isinstance(interruption, Stopped) else Stopped(signal.SIGINT)
        console.info(str(stop))
        return stop.exit_status
    return 0


def main() -> None:
    status = run(sys.argv[1:])
    if status and "torch.distributed" in sys.modules:
        # All is saved and said. Tearing down a group of processes that has failed can hang or
        # abort, which would cost the status.
        os._exit(status)
    sys.exit(status)
