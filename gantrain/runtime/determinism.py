"""torch's deterministic mode, in which every kernel gives the same bits each time."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# What becomes of an operation that has no deterministic kernel.
OFF, WARN, STRICT = 0, 1, 2
_COMPLAINT = r"(?s)(.*?) does not have a deterministic implementation"

current = torch.get_deterministic_debug_mode


@contextmanager
def mode(wanted: int) -> Iterator[None]:
    before = current()
    torch.set_deterministic_debug_mode(wanted)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def refused_operation(error: Exception) -> str | None:
    """The operation, if `error` is the strict mode's refusal of one."""
    match = re.match(_COMPLAINT, str(error))
    return match[1] if match else None


def silence_warnings() -> None:
    warnings.filterwarnings("ignore", _COMPLAINT)
