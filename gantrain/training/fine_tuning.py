"""Beginning a run from trained networks: those of --init-from, or those that were imported."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gantrain import console
from gantrain.checkpoint import Header
from gantrain.config import MODEL, Settings, names_of_kind
from gantrain.errors import UsageError
from gantrain.flags import parse_values, shown, spelled
from gantrain.importers.read import in_words
from gantrain.resolve import Given, other_model_flag, resolve
from gantrain.runs.checkpoints import Found
from gantrain.training import reclassing
from gantrain.training.trainer import Trainer

# Besides the model's flags, these suit the networks, whatever the data. The rest start afresh.
_OF_THE_NETWORKS = ("learning_rate", "ttur_mult", "r1_gamma")
# A discriminator that has learnt to see memorises new data at once (Karras et al., 2020).
_ADA_RAMP_IMAGES = 100_000
# With no ramp, the old pictures fade only at this rate, and a fast run is over in minutes.
_HALF_LIFE_STEPS = {"fast": 50}
_NORM_REFINEMENTS = 15  # for the spectral norms of layers that have changed their shape


def as_start(found: Found) -> Found:
    """With only the settings that a run inherits from its first weights."""
    header, kept = found.checkpoint.header, (*names_of_kind(MODEL), *_OF_THE_NETWORKS)
    settings = {name: value for name, value in header.settings.items() if name in kept}
    start = replace(found.checkpoint, header=replace(header, settings=settings))
    return found._replace(checkpoint=start)


def settings_from(source: Header, path: str, given: Given, world_size: int) -> Settings:
    inherited = parse_values(Settings, source.settings)
    # A head can be added or left behind, and classes can be left behind.
    inherited |= {name: given[name] for name in ("cl_reg", "attn_data") if name in given}
    if given.get("conditional") is False:
        inherited["conditional"] = False
    if name := other_model_flag(given, inherited):
        raise UsageError(
            f"The weights in {path} do not fit: they have {spelled(name)} "
            f"{shown(inherited[name])}, not {shown(given[name])}.\n"
            f"Drop {spelled(name)}. The model's flags come from the file."
        )
    is_guided = source.architecture["generator"].get("guided", False)
    if is_guided != bool(inherited.get("attn_data")):
        raise UsageError(
            f"The weights in {path} do not fit: they were trained "
            + ("with guide maps. Pass" if is_guided else "without guide maps. Drop")
            + " --attn-data."
        )
    return resolve(given, inherited, world_size)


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
        fresh["generator"]["kind"], fresh["average"]["half_life_steps"]
    )
    return architecture | {
        "ada": ada | {"ramp_images": min(ada["ramp_images"], _ADA_RAMP_IMAGES)},
        # There is no random start to forget, and a ramp this steep is over at the first step.
        "average": {"half_life_steps": half_life, "ramp": half_life},
    }


def load_networks(trainer: Trainer, start: Found, classes: list[str]) -> None:
    """Optimisers, counters and whatever else the file lacks stay as in a new run."""
    source, fresh = start.checkpoint, trainer.state.arrays()
    console.say(f"Starting from the weights in {start.path}: {in_words(source)}")
    arrays = dict(source.arrays)
    before, now = (
        side["generator"].get("classes", 0)
        for side in (source.header.architecture, trainer.architecture)
    )
    if now and now != before:
        arrays = reclassing.for_classes(source, classes, fresh)
    elif before and not now:
        arrays = reclassing.merged(source, fresh)
    if before and source.header.classes != classes[:now]:
        console.say(f"Its classes give way to the data's: {shown(classes[:now])}.")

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
