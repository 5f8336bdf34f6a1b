"""Trained weights from any supported file, with the settings that a run inherits from them."""

from dataclasses import replace
from pathlib import Path

from gantrain.config.flags import MODEL, TRAINING
from gantrain.errors import UsageError
from gantrain.importers.read import read_model
from gantrain.recipes.registry import RecipeChoice, stored_recipe, stored_settings
from gantrain.runs import hub
from gantrain.runs.checkpoint import Checkpoint
from gantrain.runs.checkpoints import Checkpoints


def weights_file(location: str) -> Path:
    """The file that `location` names: itself, a run's newest checkpoint, or a download."""
    path = hub.local_path(location)
    return Checkpoints(path).load().path if path.is_dir() else path


def read_weights(path: Path, choice: RecipeChoice | None = None) -> Checkpoint:
    """A checkpoint at step 0. The recipe's defaults fill in what the file does not say."""
    model = read_model(path)
    recipe = stored_recipe(model.header.settings, choice)
    try:
        settings = stored_settings(recipe, model.header.settings).of_kind(MODEL, TRAINING)
    except UsageError as error:
        raise UsageError(f"{path} describes a model that gantrain cannot build: {error}") from None
    del settings["data"]
    if "discriminator" not in model.header.architecture:
        settings.pop("backbone", None)  # The new discriminator may have any.
    return replace(model, header=replace(model.header, settings=settings))
