"""Flags that several commands share."""

import re
from dataclasses import dataclass
from typing import Any

from gantrain.config.flags import flag
from gantrain.config.location import RunLocation, checkpoint_choice
from gantrain.config.method import recipe_choice

_LARGEST_SEED = 2**32 - 1


def seed_ranges(value: Any) -> tuple[range, ...]:
    ranges = []
    for part in str(value).strip("[]()").split(","):
        match = re.fullmatch(r"\s*([0-9]{1,10})(?:\s*-\s*([0-9]{1,10}))?\s*", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= _LARGEST_SEED:
            raise ValueError(f"seeds and rising ranges up to {_LARGEST_SEED}, such as 1,5,10-20")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(ranges)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(RunLocation):
    load_from: int | str | None = flag(
        None, checkpoint_choice, "A checkpoint's number or path, or best. Default: the newest."
    )
    recipe: str | type | None = flag(
        None, recipe_choice, "module:Class, for a run whose recipe is not installed."
    )
