"""What `blend` is asked for. It imports no torch."""

from dataclasses import dataclass

from pydantic import PositiveInt

from gantrain.config.flags import Flags, Probability, flag, path
from gantrain.config.method import recipe_choice


@dataclass(frozen=True, kw_only=True)
class BlendRequest(Flags):
    first: str | None = flag(
        None, path, "A run's folder, a checkpoint, an export or hf://user/repo."
    )
    second: str | None = flag(None, path, "The same, of a model that was fine-tuned from it.")
    weight: Probability | None = flag(None, help="The second's share. [0.5; with --fine-from, 1]")
    fine_from: PositiveInt | None = flag(
        None, help="Only layers of this many pixels or more take from the second."
    )
    out: str | None = flag(None, path, "A .safetensors file. Default: samples/blend.safetensors.")
    recipe: str | type | None = flag(
        None, recipe_choice, "module:Class, for models whose recipe is not installed."
    )
