"""Beginning a run from trained networks: those of --init-from, or those that were imported."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gantrain.config.flags import MODEL, Overrides, flag_name, format_value
from gantrain.config.resolve import changed_model_flag, parse_stored
from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.importers.read import in_words
from gantrain.loop import reclassing
from gantrain.recipes.registry import choose_recipe, resolve, training_flags
from gantrain.runs.checkpoint import Header
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runtime import console
from gantrain.training.trainer import Trainer

# Besides the model's flags, these suit the networks, whatever the data. The rest start afresh.
_OF_THE_NETWORKS = ("learning_rate", "ttur_mult", "r1_gamma")
# A discriminator that has learnt to see memorises new data at once (Karras et al., 2020).
_ADA_RAMP_IMAGES = 100_000
# With no ramp, the old pictures fade only at this rate, and a fast run is over in minutes.
_HALF_LIFE_STEPS = {"fast": 50}
_NORM_REFINEMENTS = 15  # for the spectral norms of layers that have changed their shape


def as_start(found: LoadedCheckpoint) -> LoadedCheckpoint:
    """With only the settings that a run inherits from its first weights."""
    header, declared = found.checkpoint.header, training_flags()
    settings = {
        name: value
        for name, value in header.settings.items()
        if name not in declared or declared[name].kind == MODEL or name in _OF_THE_NETWORKS
    }
    start = replace(found.checkpoint, header=replace(header, settings=settings))
    return found._replace(checkpoint=start)


def settings_from(source: Header, path: str, overrides: Overrides, world_size: int) -> Settings:
    options = choose_recipe(overrides, source.settings).Settings
    inherited = parse_stored(options, source.settings)
    # A head can be added or left behind, and classes can be left behind.
    inherited |= {name: overrides[name] for name in ("cl_reg", "attn_data") if name in overrides}
    if overrides.get("conditional") is False:
        inherited["conditional"] = False
    if name := changed_model_flag(options, {**overrides, "recipe": inherited["recipe"]}, inherited):
        raise UsageError(
            f"The weights in {path} do not fit: they have {flag_name(name)} "
            f"{format_value(inherited[name])}, not {format_value(overrides[name])}.\n"
            f"Drop {flag_name(name)}. The model's flags come from the file."
        )
    is_guided = source.architecture["generator"].get("guided", False)
    if is_guided != bool(inherited.get("attn_data")):
        raise UsageError(
            f"The weights in {path} do not fit: they were trained "
            + ("with guide maps. Pass" if is_guided else "without guide maps. Drop")
            + " --attn-data."
        )
    return resolve(overrides, inherited, world_size)


def architecture_from(source: Header, fresh: Mapping[str, Any]) -> dict[str, Any]:
    """`fresh` is what the run would have from scratch, and supplies whatever the file lacks."""
    architecture = {**fresh, **source.architecture}
    if "discriminator" not in source.architecture:
        architecture["backbone"] = fresh["backbone"]
    if source.architecture["generator"].get("classes"):
        for network in ("generator", "discriminator"):
            architecture[network] = architecture[network] | {"classes": fresh[network]["classes"]}
    ada = architecture["ada"]
    half_life = _HALF_LIFE_STEPS.get(
        fresh["generator"].get("kind"), fresh["average"]["half_life_steps"]
    )
    return architecture | {
        "ada": ada | {"ramp_images": min(ada["ramp_images"], _ADA_RAMP_IMAGES)},
        # There is no random start to forget, and a ramp this steep is over at the first step.
        "average": {"half_life_steps": half_life, "ramp": half_life},
    }


def load_networks(
    trainer: Trainer, architecture: Mapping[str, Any], start: LoadedCheckpoint, classes: list[str]
) -> None:
    """Optimisers, counters and whatever else the file lacks stay as in a new run."""
    source, fresh = start.checkpoint, trainer.state.arrays()
    console.info(f"Starting from the weights in {start.path}: {in_words(source)}")
    arrays = dict(source.arrays)
    before, now = (
        side["generator"].get("classes", 0) for side in (source.header.architecture, architecture)
    )
    if now and now != before:
        arrays = reclassing.for_classes(source, classes, fresh)
    elif before and not now:
        arrays = reclassing.merged(source, fresh)
    if before and source.header.classes != classes[:now]:
        console.info(f"Its classes give way to the data's: {format_value(classes[:now])}.")

    needed = (
        "generator.",
        "generator_ema.",
        *["discriminator."] * bool(source.part("discriminator")),
    )
    for name, array in fresh.items():
        may_be_missing = not name.startswith(needed) or ".contrast_head." in name
        if (may_be_missing and name not in arrays) or name.endswith(".example_guides"):
            arrays[name] = array
    if misfit := trainer.state.misfit(arrays):
        raise UsageError(f"{start.path} does not fit the model that it describes: {misfit}.")
    trainer.state.load(arrays)
    if now != before:
        for _ in range(_NORM_REFINEMENTS):
            trainer.discriminator.after_update()
