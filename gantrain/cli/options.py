"""Flags that several commands share."""

from dataclasses import dataclass

from gantrain.config.flags import flag
from gantrain.config.location import RunLocation, checkpoint_choice
from gantrain.config.method import recipe_choice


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
