"""A run's settings: defaults < the recipe's defaults < what the run inherits < what was given."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gantrain.config.data import DataSettings
from gantrain.config.flags import MODEL, TRAINING, Flag, flags_of
from gantrain.config.guides import WORDS
from gantrain.config.machine import Machine
from gantrain.config.method import SMALLEST_MICRO_BATCH
from gantrain.config.settings import Settings
from gantrain.errors import UsageError, command, format_value, setting
from gantrain.loop.request import TrainRequest
from gantrain.recipes import registry
from gantrain.recipes.base import Recipe
from gantrain.runs.checkpoint import Header

Values = Mapping[str, Any]
Resolved = tuple[type[Recipe], Settings]

_DEFAULT_DATA = "data"  # as in stylegan2_pytorch
_NEW_RUN_MICRO_BATCH = 8  # Below this, communication dominates and batch statistics are noisy.
_ROUNDS = 5  # One default may follow from another: the preset, then its batch, then a rate.


def new_recipe(machine: Machine | None = None, /, **keywords: Any) -> Recipe:
    """The recipe of a new run with these settings, for use outside any run."""
    request = TrainRequest.parse(**{"data": "unused"} | keywords)
    recipe, settings = for_new_run(request, machine or Machine())
    return recipe(settings)


def for_new_run(request: TrainRequest, machine: Machine) -> Resolved:
    default = "stylegan2" if flag_selecting_stylegan2(request) else "fast"
    recipe = registry.find_recipe(request.given.get("recipe", default))
    settings = _with_defaults(recipe, {}, _usable(request, recipe), machine)
    recipe.check_new_run(settings)
    return recipe, settings


def for_resumed_run(request: TrainRequest, machine: Machine, stored: Values) -> Resolved:
    recipe = registry.stored_recipe(stored, request.given.get("recipe"))
    before, given = (
        registry.stored_settings(recipe, stored),
        _usable(request, recipe, stored.get("guides")),
    )
    inherited = before.of_kind(MODEL, TRAINING)
    now, was = given.get("guides", before.guides), before.guides
    if now != was and (not was or now in WORDS or was in WORDS):
        how = f"with {setting('guides', was)}" if was else f"without {setting('guides')}"
        raise UsageError(
            f"This run was started {how}, and must go on so.\n"
            + registry.drop_or_start_anew("guides")
        )
    if name := _changed_model_flag(recipe, given, inherited):
        error = registry.model_change_error(name, inherited[name], given[name])
        if flags_of(recipe.Settings)[name].adaptable:
            keep = _command_keeping_weights(request, before, name)
            raise UsageError(f"{error.message}\nTo keep what it has learnt: `{keep}`")
        raise error
    return recipe, _settings(recipe, {}, inherited, given, machine.ranks)


def for_fine_tuning(request: TrainRequest, machine: Machine, source: Header, path: str) -> Resolved:
    """For a new run that starts from trained weights."""
    misfit = f"The weights in {path} do not fit"
    try:
        recipe = registry.stored_recipe(source.settings, request.given.get("recipe"))
    except UsageError as error:
        raise UsageError(f"{misfit}. {error.message}") from None
    flags, given = flags_of(recipe.Settings), _usable(request, recipe)
    inherited = registry.parse_stored(recipe, source.settings)
    fixed = {name: value for name, value in inherited.items() if not flags[name].adaptable}
    if name := _changed_model_flag(recipe, given, fixed):
        raise UsageError(
            f"{misfit}: they have {setting(name, fixed[name])}, not {format_value(given[name])}.\n"
            f"Drop {setting(name)}, which then comes from the file."
        )
    is_guided = source.architecture["generator"].get("guided", False)
    if bool(is_guided) != bool({**inherited, **given}.get("guides")):
        how = "with guide maps. Pass" if is_guided else "without guide maps. Drop"
        raise UsageError(f"{misfit}: they were trained {how} {setting('guides')}.")
    return recipe, _with_defaults(recipe, inherited, given, machine)


def flag_selecting_stylegan2(request: TrainRequest) -> str | None:
    """A flag that makes a new run a `stylegan2` one, when no recipe is named."""
    given = {} if "recipe" in request.given else request.given
    own = (name for name in registry.own_flags(registry.RECIPES["stylegan2"]) if name in given)
    return next((n for n in own if given[n] not in ((), "auto") and given[n] is not False), None)


def _usable(
    request: TrainRequest, recipe: type[Recipe], stored_guides: str | None = None
) -> Values:
    """What was given, less other recipes' flags, which are accepted at their defaults."""
    declared = flags_of(recipe.Settings)
    for name in sorted(request.given.keys() - declared.keys()):
        owner = next(r for r in registry.RECIPES.values() if name in flags_of(r.Settings))
        if request.given[name] != flags_of(owner.Settings)[name].default:
            raise UsageError(
                f"The {recipe.name} recipe has no use for {setting(name)}. "
                f"Drop it, or pass {setting('recipe', owner.name)}."
            )
    given = {name: value for name, value in request.given.items() if name in declared}
    if (word := given.get("guides")) in WORDS and word != stored_guides and Path(word).exists():
        given["guides"] = str(Path(word).absolute())  # A folder may well be called "edges".
    return given | {"recipe": recipe.name}


def _with_defaults(
    recipe: type[Recipe], inherited: Values, given: Values, machine: Machine
) -> Settings:
    chosen: Values = {}
    for _ in range(_ROUNDS):
        settings = _settings(recipe, chosen, inherited, given, machine.ranks)
        before, chosen = chosen, recipe.new_run_defaults(settings, machine)
        if chosen == before:
            return settings
    raise TypeError(f"{recipe.__name__}.new_run_defaults keeps changing its answer.")


def _settings(
    recipe: type[Recipe], chosen: Values, inherited: Values, given: Values, ranks: int
) -> Settings:
    flags, fixed = flags_of(recipe.Settings), {**inherited, **given}
    values = {name: flag.default for name, flag in flags.items()}
    values |= {**recipe.defaults, **chosen, **fixed}
    if not values["data"] and not Path(_DEFAULT_DATA).is_dir():
        raise UsageError(f"Say where the pictures are, as in: {command('train', data='./images')}")
    values["data"] = values["data"] or (_DEFAULT_DATA,)
    if "batch_size" in given:
        check_batch_is_divisible(given["batch_size"], ranks)
    elif "batch_size" not in inherited:
        values["batch_size"] = max(values["batch_size"], _NEW_RUN_MICRO_BATCH * ranks)
    values["batch_size"] = _nearest_divisible(values["batch_size"], ranks)
    values = {name: _absolute(flags[name], value) for name, value in values.items()}
    settings = recipe.Settings(**values, given=frozenset(fixed))
    settings.refuse_unmet_needs(given)
    return settings


def _absolute(flag: Flag, value: Any) -> Any:
    """Stored paths are absolute, so that a run resumes from any working folder."""
    if flag.is_path and isinstance(value, tuple):
        return tuple(_absolute(flag, item) for item in value)
    is_stored_path = (
        flag.kind in (MODEL, TRAINING) and value and flag.is_path and flag.is_path(value)
    )
    return str(Path(value).absolute()) if is_stored_path else value


def _changed_model_flag(recipe: type[Recipe], given: Values, inherited: Values) -> str | None:
    for name, flag in flags_of(recipe.Settings).items():
        if flag.kind == MODEL and name in given and name in inherited:
            values = (given[name], inherited[name])
            # A file may hold the same weights. Their hash is compared later.
            may_match = flag.is_path and "none" not in values and any(map(flag.is_path, values))
            if values[0] != values[1] and not may_match:
                return name
    return None


def _command_keeping_weights(request: TrainRequest, before: Settings, changed: str) -> str:
    about_data = {
        name: getattr(before, name)
        for name, flag in flags_of(DataSettings).items()
        if flag.kind == TRAINING and getattr(before, name) != flag.default
    }
    run = request.invocation
    suffix = request.given[changed] if changed == "image_size" else changed.replace("_", "-")
    return request.with_defaults(**about_data).how_to_resume(
        name=f"{run.name}-{suffix}", init_from=str(Path(run.models_dir, run.name))
    )


def _nearest_divisible(batch_size: int, ranks: int) -> int:
    return max(SMALLEST_MICRO_BATCH, int(batch_size / ranks + 0.5)) * ranks


def check_batch_is_divisible(batch_size: int, ranks: int) -> None:
    if (nearest := _nearest_divisible(batch_size, ranks)) != batch_size:
        raise UsageError(
            f"{setting('batch_size', batch_size)} cannot be shared among {ranks} processes: each "
            f"needs an equal share of {SMALLEST_MICRO_BATCH} or more. "
            f"Try {setting('batch_size', nearest)}."
        )


def model_difference(theirs: Values, ours: Values) -> str | None:
    """The first model flag in which two checkpoints' settings differ, as a clause."""
    for name, flag in registry.training_flags().items():
        if flag.kind == MODEL and name in theirs and name in ours:
            own = format_value(ours[name])  # Compared as text: JSON has turned tuples into lists.
            if format_value(theirs[name]) != own:
                return f"it has {setting(name, theirs[name])}, and this run has {own}"
    return None
