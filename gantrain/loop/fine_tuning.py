"""Starting a run from trained networks: those of --init-from, or those that were imported."""

from collections.abc import Sequence
from dataclasses import replace

from gantrain.config.flags import MODEL, Overrides, flag_name, format_value
from gantrain.config.resolve import CHANGEABLE_WITH_INIT_FROM, changed_model_flag, parse_stored
from gantrain.config.settings import Settings
from gantrain.data.loader import Loader
from gantrain.errors import UsageError, short_list
from gantrain.importers.read import describe
from gantrain.recipes.base import Recipe
from gantrain.recipes.registry import choose_recipe, resolve, training_flags
from gantrain.runs.checkpoint import Checkpoint, Header
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runtime import console
from gantrain.training.trainer import Trainer

# Inherited along with the model's flags, because they suit the networks, whatever the data.
_INHERITED = ("learning_rate", "ttur_mult", "r1_gamma")
_CHOSEN_FROM_THE_DATA = ("palette", "value_range", "labels", "label_column", "cut", "video_fps")


def with_inherited_settings(found: LoadedCheckpoint) -> LoadedCheckpoint:
    """With only the settings that a new run inherits."""
    header, declared = found.checkpoint.header, training_flags()
    settings = {
        name: value
        for name, value in header.settings.items()
        if name not in declared or declared[name].kind == MODEL or name in _INHERITED
        if name not in _CHOSEN_FROM_THE_DATA
    }
    start = replace(found.checkpoint, header=replace(header, settings=settings))
    return found._replace(checkpoint=start)


def settings_from(source: Header, path: str, overrides: Overrides, world_size: int) -> Settings:
    try:
        recipe = choose_recipe(overrides, source.settings)
    except UsageError as error:
        raise UsageError(f"The weights in {path} do not fit. {error}") from None
    inherited = parse_stored(recipe.Settings, source.settings)
    changeable = (*CHANGEABLE_WITH_INIT_FROM, "cl_reg", "palette_size", "attn_data")
    inherited |= {name: overrides[name] for name in changeable if name in overrides}
    if name := changed_model_flag(recipe.Settings, {**overrides, "recipe": recipe.name}, inherited):
        raise UsageError(
            f"The weights in {path} do not fit: they have {flag_name(name)} "
            f"{format_value(inherited[name])}, not {format_value(overrides[name])}.\n"
            f"Drop {flag_name(name)}, which then comes from the file."
        )
    is_guided = source.architecture["generator"].get("guided", False)
    if is_guided != bool(inherited.get("attn_data")):
        raise UsageError(
            f"The weights in {path} do not fit: they were trained "
            + ("with guide maps. Pass" if is_guided else "without guide maps. Drop")
            + " --attn-data."
        )
    return resolve(overrides, inherited, world_size)


def recipe_from(kind: type[Recipe], settings: Settings, source: Header, loader: Loader) -> Recipe:
    """The recipe of a run that starts from `source`. This also numbers the loader's classes."""
    loader.use_classes(_class_order(source.classes, loader.classes))
    from_scratch = kind(settings, classes=len(loader.classes) * settings.conditional)
    return kind(settings, from_scratch.inherited_architecture(source.architecture))


def _class_order(known: Sequence[str], found: Sequence[str]) -> list[str]:
    """With as many classes as before, new names take the places of those that are gone."""
    if len(found) != len(known):
        return list(found)
    newcomers = (name for name in found if name not in known)
    return [name if name in found else next(newcomers) for name in known]


def load_networks(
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
