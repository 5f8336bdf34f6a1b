"""Finding a run's recipe, and resolving the settings with it."""

import pkgutil
import sys
import traceback
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from gantrain.config import resolve as resolving
from gantrain.config.flags import Flag, Overrides, flag_name, flags_of
from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.recipes.base import Recipe
from gantrain.recipes.fast import Fast
from gantrain.recipes.r3gan import R3GAN
from gantrain.recipes.stylegan2 import StyleGAN2
from gantrain.runs.checkpoint import Header

if TYPE_CHECKING:
    from gantrain.networks.base import Generator

RECIPES: dict[str, type[Recipe]] = {recipe.name: recipe for recipe in (Fast, StyleGAN2, R3GAN)}
ENTRY_POINT_GROUP = "gantrain.recipes"

RecipeChoice = str | type[Recipe]  # a name, "module:Class", or the class


def find_recipe(choice: RecipeChoice) -> type[Recipe]:
    """The recipe that the user named. `module:Class` is imported, so never pass a file's text."""
    found = _import(choice) if isinstance(choice, str) and ":" in choice else choice
    if isinstance(found, str) and not (found := _installed(found)):
        names = [*RECIPES, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]
        raise UsageError(
            f"--recipe must be one of {', '.join(names)} or module:Class, not {choice!r}."
        )
    if not (isinstance(found, type) and issubclass(found, Recipe)):
        raise UsageError(f"--recipe {choice} is not a subclass of gantrain.Recipe.")
    return found


def _import(reference: str) -> object:
    if "" not in sys.path:
        sys.path.append("")  # An installed command does not look in the working folder.
    try:
        return pkgutil.resolve_name(reference)
    except (AttributeError, ImportError, ValueError) as error:
        if _raised_by_module(error, reference.partition(":")[0]):
            raise  # A bug in the user's module needs its traceback.
        raise UsageError(
            f"Cannot import --recipe {reference} ({error}).\n"
            "Write it as module:Class, for a module that is installed or in the working folder."
        ) from None


def _raised_by_module(error: Exception, module: str) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") == module for frame, _ in frames)


def _installed(name: str) -> Any:
    if name.lower() in RECIPES:
        return RECIPES[name.lower()]
    points = entry_points(group=ENTRY_POINT_GROUP)
    return next((point.load() for point in points if name in (point.name, point.attr)), None)


def stored_recipe(stored: Mapping[str, Any], choice: RecipeChoice | None = None) -> type[Recipe]:
    """The recipe of a checkpoint's settings. Its name alone finds only an installed one."""
    name = str(stored["recipe"])
    recipe = find_recipe(choice) if choice else _installed(name)
    if recipe is None:
        raise UsageError(
            f"This run was trained with the recipe {name!r}, which is not installed.\n"
            "Say where it is, with --recipe module:Class."
        )
    if recipe.name != name:
        raise resolving.model_change_error("recipe", name, recipe.name)
    return recipe


def choose_recipe(overrides: Overrides, stored: Mapping[str, Any] | None) -> type[Recipe]:
    if stored and "recipe" in stored:
        return stored_recipe(stored, overrides.get("recipe"))
    return find_recipe(
        overrides.get("recipe", StyleGAN2 if flags_implying_stylegan2(overrides) else Fast)
    )


def own_flags(recipe: type[Recipe]) -> dict[str, Flag]:
    shared = flags_of(Settings)
    return {name: flag for name, flag in flags_of(recipe.Settings).items() if name not in shared}


def builtin_flags() -> dict[str, Flag]:
    """The built-in recipes' own flags. Each is accepted by the others at its default value."""
    recipes = reversed(RECIPES.values())
    return {name: flag for recipe in recipes for name, flag in own_flags(recipe).items()}


def training_flags(choice: RecipeChoice | None = None) -> dict[str, Flag]:
    """Every flag that a training command with this --recipe may have."""
    return (
        dict(flags_of(Settings))
        | builtin_flags()
        | (own_flags(find_recipe(choice)) if choice else {})
    )


def flags_implying_stylegan2(overrides: Overrides) -> list[str]:
    """The flags that make a new run a `stylegan2` one, when no recipe is named."""
    given = [] if "recipe" in overrides else [n for n in own_flags(StyleGAN2) if n in overrides]
    return [n for n in given if overrides[n] not in ((), "auto") and overrides[n] is not False]


def resolve(overrides: Overrides, stored: Mapping[str, Any] | None, world_size: int) -> Settings:
    """The final settings of a run, which is new if there are no `stored` ones."""
    recipe = choose_recipe(overrides, stored)
    usable = {**_usable_overrides(recipe, overrides), "recipe": recipe.name}
    defaults = recipe.defaults_for({**(stored or {}), **usable})
    settings = resolving.resolve(recipe.Settings, defaults, stored or {}, usable, world_size)
    if not stored and settings.init_from in (None, "none"):
        recipe.check_new_run(settings)
    return settings


def _usable_overrides(recipe: type[Recipe], overrides: Overrides) -> Overrides:
    declared = flags_of(recipe.Settings)
    for name in sorted(overrides.keys() - declared.keys()):
        owner = next(other for other in RECIPES.values() if name in own_flags(other))
        if overrides[name] != own_flags(owner)[name].default:
            raise UsageError(
                f"The {recipe.name} recipe has no use for {flag_name(name)}. "
                f"Drop it, or pass --recipe {owner.name}."
            )
    return {name: value for name, value in overrides.items() if name in declared}


def stored_settings(recipe: type[Recipe], stored: Mapping[str, Any]) -> Settings:
    """A checkpoint's settings, with the recipe's defaults for those that it lacks."""
    parsed = resolving.parse_stored(recipe.Settings, stored)
    return recipe.Settings(**{**recipe.defaults, **parsed})


def build_generator(header: Header, choice: RecipeChoice | None = None) -> "Generator":
    """The generator that a checkpoint describes. `choice` locates a recipe of one's own."""
    recipe = stored_recipe(header.settings, choice)
    return recipe(stored_settings(recipe, header.settings), header.architecture).generator()


def generator_factory(choice: RecipeChoice | None = None) -> Any:
    return lambda header: build_generator(header, choice)
