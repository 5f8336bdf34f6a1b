"""The `gantrain` command. Help and usage errors never import torch."""

import os
import signal
import sys
from collections.abc import Sequence

from gantrain.cli.arguments import dispatch
from gantrain.errors import GantrainError, Stopped, as_flags, spell, spelled
from gantrain.runtime import console


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    try:
        with spelled(as_flags):
            dispatch(list(arguments))
    except GantrainError as error:
        console.error(spell(error.message, as_flags))
        return error.exit_status
    except (Stopped, KeyboardInterrupt) as interruption:
        stop = interruption if isinstance(interruption, Stopped) else Stopped(signal.SIGINT)
        console.info(str(stop))
        return stop.exit_status
    return 0


def main() -> None:
    _open_closed_streams()
    status = run(sys.argv[1:])
    if console.stdout_error:
        console.error(f"Cannot write to standard output: {console.stdout_error.strerror}.")
        os._exit(status or 1)
    if status and "torch.distributed" in sys.modules:
        # Everything is saved. Tearing down a failed process group can hang or abort.
        os._exit(status)
    sys.exit(status)


def _open_closed_streams() -> None:
    """After `>&-`, the next file opened would become stdout, and receive libraries' output."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)  # the lowest free one
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w"))
