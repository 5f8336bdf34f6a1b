"""Help pages, from the flags' declarations."""

from collections.abc import Mapping
from typing import Any

from gantrain.cli.commands import COMMANDS, positional_names, trains
from gantrain.config.flags import KINDS, Flag, flags_of
from gantrain.config.machine import Machine
from gantrain.errors import flag_name, format_value
from gantrain.recipes.base import Recipe
from gantrain.recipes.registry import RECIPES, find_recipe


def help_text(name: str, flags: Mapping[str, Flag], recipe: str | None = None) -> str:
    usage = " ".join([name, *map(str.upper, positional_names(name))])
    lines = [f"gantrain {usage} [flags]: {COMMANDS[name]}", ""]
    recipes = {}
    if trains(name):
        chosen = [find_recipe(recipe)] if recipe else RECIPES.values()
        recipes = {recipe.name: _defaults(recipe) for recipe in chosen}
        lines += ["Defaults are in [brackets]. A new run fits some to its GPU, size and batch."]
        lines += ["Each flag ends with its kind:"]
        lines += [*(f"    ({kind}) {meaning}" for kind, meaning in KINDS.items()), ""]
        flags = dict(sorted(flags.items(), key=lambda item: [*KINDS].index(item[1].kind)))
    lines.append("Flags:")
    for field, flag in flags.items():
        names = ", ".join(map(flag_name, filter(None, (field, flag.alias))))
        lines += [f"    {names}", f"        {_describe(field, flag, recipes)}"]
    if name == "train":
        lines += ["", "Commands:", *(f"    {other:<13}{text}" for other, text in COMMANDS.items())]
        lines += ["", "Each command has its own --help. To start: gantrain --data ./images"]
    return "\n".join(lines)


def _defaults(recipe: type[Recipe]) -> dict[str, Any]:
    """Those of a new run on a CPU."""
    declared = {name: flag.default for name, flag in flags_of(recipe.Settings).items()}
    settings = recipe.Settings(**recipe.defaults)
    return {**declared, **recipe.defaults, **recipe.new_run_defaults(settings, Machine())}


def _describe(field: str, flag: Flag, recipes: Mapping[str, Mapping[str, Any]]) -> str:
    """A flag's help and default. If the command trains, also its kind."""
    defaults = {name: format_value(own[field]) for name, own in recipes.items() if field in own}
    if len(set(defaults.values())) > 1:
        default = "; ".join(f"{name}: {value}" for name, value in defaults.items())
    else:
        default = next(iter(defaults.values()), format_value(flag.default))
    is_unset = default in ("none", "false", "")
    kind = f" ({flag.kind})" if defaults else ""
    return flag.help + ("" if is_unset else f" [{default}]") + kind
