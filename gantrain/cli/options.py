"""Flags that several commands share."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gantrain.config.flags import Overrides, flag, flag_name
from gantrain.config.location import RunLocation, checkpoint_choice
from gantrain.config.method import recipe_choice
from gantrain.errors import UsageError
from gantrain.recipes.registry import generator_factory
from gantrain.runs.checkpoints import LoadedCheckpoint

if TYPE_CHECKING:
    from gantrain.inference.model import Model

_MAX_SEED = 2**32 - 1


def seed_ranges(value: Any) -> tuple[range, ...]:
    ranges = []
    for part in str(value).strip("[]()").split(","):
        match = re.fullmatch(r"\s*([0-9]{1,10})(?:\s*-\s*([0-9]{1,10}))?\s*", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= _MAX_SEED:
            raise ValueError(f"seeds and rising ranges up to {_MAX_SEED}, such as 1,5,10-20")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(ranges)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(RunLocation):
    load_from: int | str | None = flag(
        None,
        checkpoint_choice,
        "A checkpoint's number or path, best, or hf://user/repo. Default: the newest.",
    )
    recipe: str | type | None = flag(
        None, recipe_choice, "module:Class, for a run whose recipe is not installed."
    )

    def model(self, loaded: LoadedCheckpoint, device: str = "cpu", *, raw: bool = False) -> "Model":
        from gantrain.inference.model import Model

        return Model(loaded, generator_factory(self.recipe), device, raw=raw)


def refuse_unused(overrides: Overrides, reason: str, *names: str) -> None:
    """No flag is accepted and then ignored."""
    for name in names:
        if overrides.get(name) not in (None, ()) and overrides[name] is not False:
            raise UsageError(f"{reason} has no use for {flag_name(name)}. Drop it.")
