"""Finding a recipe by its name, or that of a checkpoint."""

import pkgutil
import sys
import traceback
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from gantrain.config.flags import Flag, flags_of, parse_values
from gantrain.config.settings import Settings
from gantrain.errors import UsageError, format_value, setting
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
            f"{setting('recipe')} must be one of {', '.join(names)} or module:Class, "
            f"not {choice!r}."
        )
    if not (isinstance(found, type) and issubclass(found, Recipe)):
        raise UsageError(f"{setting('recipe', choice)} is not a subclass of gantrain.Recipe.")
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
            f"Cannot import {setting('recipe', reference)} ({error}).\n"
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
            f"Say where it is, with {setting('recipe', 'module:Class')}."
        )
    if recipe.name != name:
        raise model_change_error("recipe", name, recipe.name)
    return recipe


def model_change_error(name: str, stored: Any, wanted: Any) -> UsageError:
    return UsageError(
        f"This run has {setting(name, stored)}, and cannot change to {format_value(wanted)}.\n"
        + drop_or_start_anew(name)
    )


def drop_or_start_anew(name: str) -> str:
    return (
        f"Drop {setting(name)} to continue it, or start another run with {setting('name')} or "
        f"{setting('new', True)}."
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


def parse_stored(recipe: type[Recipe], stored: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's settings. Those that its recipe does not declare are dropped."""
    flags = flags_of(recipe.Settings)
    return parse_values(flags, {name: value for name, value in stored.items() if name in flags})


def stored_settings(recipe: type[Recipe], stored: Mapping[str, Any]) -> Settings:
    """With the recipe's defaults for those that the checkpoint lacks."""
    return recipe.Settings(**{**recipe.defaults, **parse_stored(recipe, stored)})


def build_generator(header: Header, choice: RecipeChoice | None = None) -> "Generator":
    """The generator that a checkpoint describes. `choice` locates a recipe of one's own."""
    recipe = stored_recipe(header.settings, choice)
    return recipe(stored_settings(recipe, header.settings), header.architecture).generator()
