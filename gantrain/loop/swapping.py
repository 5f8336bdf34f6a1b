"""--disc-load-from: another checkpoint's discriminator, with its optimiser and augmentation."""

import numpy as np

from gantrain.config.flags import MODEL
from gantrain.errors import UsageError
from gantrain.loop.origin import is_import, model_difference
from gantrain.recipes.base import Recipe
from gantrain.runs.checkpoint import Arrays, Checkpoint
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.training.trainer import DISCRIMINATOR_PARTS, Trainer


def copy_discriminator_state(trainer: Trainer) -> Arrays:
    arrays = trainer.state.arrays().items()
    return {name: np.array(a) for name, a in arrays if name.split(".")[0] in DISCRIMINATOR_PARTS}


def swap_discriminator(
    trainer: Trainer, recipe: Recipe, donor: LoadedCheckpoint, initial: Arrays
) -> None:
    """An imported donor has no optimiser or augmentation state, so `initial` supplies them."""
    arrays = donor.checkpoint.arrays
    if is_import(donor.checkpoint):
        arrays = {**initial, **arrays}
    mismatch = _architecture_difference(recipe, donor.checkpoint)
    if mismatch := mismatch or trainer.state.find_mismatch(arrays, DISCRIMINATOR_PARTS):
        raise UsageError(
            f"The discriminator of {donor.path} does not fit this run: {mismatch}.\n"
            "Choose a checkpoint of a run with the same model flags."
        )
    trainer.state.load(arrays, DISCRIMINATOR_PARTS)


def _architecture_difference(recipe: Recipe, donor: Checkpoint) -> str | None:
    ours, theirs = recipe.architecture, donor.header.architecture
    if all(ours[part] == theirs[part] for part in ("discriminator", "backbone")):
        return None
    if difference := model_difference(donor.header.settings, recipe.settings.of_kind(MODEL)):
        return difference
    if ours["backbone"] != theirs["backbone"]:
        return "its backbone has other weights"
    if ours["discriminator"].get("kind") != theirs["discriminator"].get("kind"):
        return "it is a different kind of discriminator"
    return None
