"""Where a run's guides come from, and the kinds of guide."""

import os
from typing import Any, Final

from gantrain.config import flags

LINES: Final = "lines"
GREY: Final = "grey"
COLOUR: Final = "colour"
MASK: Final = "mask"
# In place of a path: guides that are made from the pictures, each with its kind.
MADE = {"edges": LINES, "grey": GREY}
HALVES = {"left": "right", "right": "left"}  # the guide's half of a pair, and then the picture's
WORDS = (*MADE, *HALVES)


def guide_source(value: Any) -> str:
    return GREY if value == "gray" and not os.path.lexists(value) else flags.path(value)
