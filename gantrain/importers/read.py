"""From a file of any known format to its networks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gantrain.config.flags import MODEL, TRAINING
from gantrain.errors import UsageError
from gantrain.importers import containers, lucidrains, native, nvidia, rosinality
from gantrain.importers.containers import Unsupported
from gantrain.importers.model import NotFinite
from gantrain.recipes.registry import RecipeChoice, stored_recipe, stored_settings
from gantrain.runs import checkpoint, hub
from gantrain.runs.checkpoint import Checkpoint
from gantrain.runs.checkpoints import Checkpoints
from gantrain.runtime import console

# Each format is recognised by a key of its outermost dictionary.
FORMATS = {"G_ema": nvidia, "g_ema": rosinality, "GAN": lucidrains}


def weights_file(location: str) -> Path:
    """The file that `location` names: itself, a run's newest checkpoint, or a download."""
    path = hub.local_path(location)
    return Checkpoints(path).load().path if path.is_dir() else path


def read_weights(
    path: Path, choice: RecipeChoice | None = None, lr_mlp: float | None = None
) -> Checkpoint:
    """`read_model`, with the recipe's defaults for the settings that the file does not give."""
    model = read_model(path, lr_mlp)
    recipe = stored_recipe(model.header.settings, choice)
    try:
        settings = stored_settings(recipe, model.header.settings).of_kind(MODEL, TRAINING)
    except UsageError as error:
        raise UsageError(
            f"{path} describes a model that gantrain cannot build: {error.message}"
        ) from None
    del settings["data"]
    if "discriminator" not in model.header.architecture:
        settings.pop("backbone", None)  # The new discriminator may have any.
    return replace(model, header=replace(model.header, settings=settings))


def read_model(path: Path, lr_mlp: float | None = None) -> Checkpoint:
    """The networks in `path`, checked, as a checkpoint at step 0 that has seen no data."""
    try:
        if native.is_safetensors(path):
            return native.convert(checkpoint.read(path))
        return _convert(containers.load(path), path, lr_mlp)
    except Unsupported as reason:
        raise UsageError(f"{path} {reason}") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _convert(content: Any, path: Path, lr_mlp: float | None) -> Checkpoint:
    keys = FORMATS.keys() & content.keys() if isinstance(content, dict) else ()
    importer = next((importer for key, importer in FORMATS.items() if key in keys), None)
    if importer is None:
        raise Unsupported(
            "is not a model that gantrain knows.\nIt reads NVIDIA's .pkl, rosinality's .pt, "
            "stylegan2_pytorch's model_N.pt and its own .safetensors."
        )
    beside = (path, lr_mlp) if importer is lucidrains else ()  # for its config file

    def convert(*, with_discriminator: bool) -> Checkpoint:
        try:
            return importer.convert(content, with_discriminator, *beside)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            detail = f"it lacks {error.args[0]}" if isinstance(error, KeyError) else str(error)
            detail = detail.partition("\n")[0][:200]
            raise Unsupported(f"is not laid out as {importer.NAME} files are: {detail}.") from None

    try:
        return convert(with_discriminator=True)
    except NotFinite:
        raise
    except Unsupported as reason:
        model = convert(with_discriminator=False)  # If this works, that was the only fault.
        console.warn(f"Leaving out the discriminator, because {path} {reason}")
        return model


def describe(model: Checkpoint) -> str:
    header = model.header
    # An export says only that it was imported, and not from where.
    origin = header.architecture.get("imported")
    text = f"a model of {header.settings['image_size']} px"
    if isinstance(origin, str):
        text += f" in {origin}'s format"
    classes = header.architecture["generator"].get("classes")
    text += f", with {console.pluralize(classes, 'class', 'classes')}." if classes else "."
    if not model.part("discriminator"):
        text += (
            "\nIt has no discriminator. It generates as before, but training starts a new "
            "discriminator, and the pictures get worse until that has caught up."
        )
    return text
