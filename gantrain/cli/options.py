"""Flags that several commands share."""

from dataclasses import dataclass

from gantrain.config.flags import flag
from gantrain.config.location import CheckpointLocation
from gantrain.config.method import recipe_choice


@dataclass(frozen=True, kw_only=True)
class ModelOptions(CheckpointLocation):
    recipe: str | type | None = flag(
        None, recipe_choice, "module:Class, for a run whose recipe is not installed."
    )
