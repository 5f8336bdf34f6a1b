"""The first weights of an invocation: resumed, pretrained or new, and a swapped discriminator."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gantrain.config.flags import MODEL
from gantrain.config.settings import Settings
from gantrain.data.loader import Loader
from gantrain.errors import UsageError, short_list
from gantrain.importers.read import describe
from gantrain.loop.checkpointer import Checkpointer
from gantrain.loop.plan import StartPlan, is_import
from gantrain.loop.resolve import model_difference
from gantrain.recipes.base import Recipe
from gantrain.runs.checkpoint import Arrays, Checkpoint
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runtime import console
from gantrain.training.trainer import DISCRIMINATOR_PARTS, Trainer
from gantrain.training.warm_up import warm_up

_CALIBRATION_IMAGES = 256
_CALIBRATION_PIXELS = 256 * 256**2  # Fewer large images give enough patches, in less memory.


def build_recipe(plan: StartPlan, settings: Settings, loader: Loader) -> Recipe:
    """With the architecture that the weights need. This also numbers the loader's classes."""
    if plan.resumed:
        saved = plan.resumed.checkpoint
        loader.use_classes(saved.header.classes, saved.arrays)
        return plan.recipe(settings, saved.header.architecture)
    recipe = plan.recipe(settings, classes=len(loader.classes) * settings.conditional)
    if plan.pretrained:
        source = plan.pretrained.checkpoint.header
        loader.use_classes(_class_order(source.classes, loader.classes))
        return plan.recipe(settings, recipe.inherited_architecture(source.architecture))
    recipe.suit_data(partial(loader.batch, read_ahead=False), loader.epoch_length)
    return recipe


def load_weights(plan: StartPlan, checkpointer: Checkpointer) -> None:
    recipe, trainer, loader = checkpointer.recipe, checkpointer.trainer, checkpointer.loader
    # An imported donor has no optimiser or augmentation state, so it gets that of a new run.
    initial = (
        _discriminator_state(trainer) if plan.donor and is_import(plan.donor.checkpoint) else {}
    )
    if plan.resumed:
        checkpointer.load(plan.resumed)
        if plan.resumed.checkpoint.header.settings["batch_size"] != recipe.settings.batch_size:
            trainer.progress.micro_batch_limit = None  # The machine may be a larger one, too.
    else:
        count = min(_CALIBRATION_IMAGES, _CALIBRATION_PIXELS // recipe.settings.size.area)
        trainer.calibrate(loader.batch(range(count), read_ahead=False))
        if plan.pretrained:
            _load_networks(trainer, recipe, plan.pretrained, loader.classes)
        else:
            recipe.start(trainer)
        warm_up(trainer, partial(loader.batch, read_ahead=False), loader.epoch_length)
    if plan.donor:
        _swap_discriminator(trainer, recipe, plan.donor, initial)


def _class_order(known: Sequence[str], found: Sequence[str]) -> list[str]:
    """With as many classes as before, new names take the places of those that are gone."""
    if len(found) != len(known):
        return list(found)
    newcomers = (name for name in found if name not in known)
    return [name if name in found else next(newcomers) for name in known]


def _load_networks(
    trainer: Trainer, recipe: Recipe, start: LoadedCheckpoint, classes: list[str]
) -> None:
    """Optimisers, counters and whatever else the file lacks stay as in a new run."""
    source = start.checkpoint
    console.info(f"Starting from the weights in {start.path}: {describe(source)}")
    known = source.header.classes[: source.header.architecture["generator"].get("classes", 0)]
    classes = classes[: recipe.classes]
    class_map = [known.index(name) if name in known else None for name in classes]
    if len(classes) == len(known):
        class_map = list(range(len(classes)))
    try:
        fresh = recipe.load_weights(trainer, source, class_map)
        _require_intact(source, recipe, fresh)
    except KeyError as missing:
        raise UsageError(
            f"{start.path} does not fit the model that it describes: it lacks {missing.args[0]}."
        ) from None
    _report(trainer, fresh)
    if known and known != classes:
        console.info(f"Its classes are replaced by the data's: {short_list(classes) or 'none'}.")
    if known and (
        new := [name for name, old in zip(classes, class_map, strict=True) if old is None]
    ):
        console.info(f"These classes start untrained: {short_list(new)}.")


def _require_intact(source: Checkpoint, recipe: Recipe, fresh: dict[str, list[str]]) -> None:
    """A file that describes the very same network must hold all of its tensors."""
    for part, names in fresh.items():
        network = part.removesuffix("_ema")
        is_same = source.header.architecture.get(network) == recipe.architecture[network]
        missing = [name for name in names if not name.startswith("contrast_head.")]
        if is_same and source.part(part) and missing:
            raise KeyError(f"{part}.{missing[0]}")


def _report(trainer: Trainer, fresh: dict[str, list[str]]) -> None:
    kept = []
    for part in ("generator", "discriminator"):
        sizes = {name: weight.numel() for name, weight in getattr(trainer, part).named_parameters()}
        share = 1 - sum(sizes.get(name, 0) for name in fresh[part]) / sum(sizes.values())
        kept.append(f"{'all' if share == 1 else f'{min(share, 0.99):.0%}'} of the {part}")
    generator = trainer.generator
    colors = ("grey", "grey with alpha", "colour", "colour with alpha")[generator.channels - 1]
    console.info(
        f"Kept {' and '.join(kept)}, for {generator.width}x{generator.height} px in {colors}."
    )


def _discriminator_state(trainer: Trainer) -> Arrays:
    arrays = trainer.state.arrays().items()
    return {name: np.array(a) for name, a in arrays if name.split(".")[0] in DISCRIMINATOR_PARTS}


def _swap_discriminator(
    trainer: Trainer, recipe: Recipe, donor: LoadedCheckpoint, initial: Arrays
) -> None:
    arrays = {**initial, **donor.checkpoint.arrays}
    mismatch = _architecture_difference(recipe, donor.checkpoint)
    if mismatch := mismatch or trainer.state.find_mismatch(arrays, DISCRIMINATOR_PARTS):
        raise UsageError(
            f"The discriminator of {donor.path} does not fit this run: {mismatch}.\n"
            "Choose a checkpoint of a run with the same model settings."
        )
    trainer.state.load(arrays, DISCRIMINATOR_PARTS)
    console.info(f"Swapped in the discriminator of {donor.path}.")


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
