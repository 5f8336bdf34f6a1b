"""Help pages, from the flags' declarations."""

from collections.abc import Mapping, Sequence

from gantrain.cli.commands import COMMANDS, positional_names, trains
from gantrain.config.flags import KINDS, Flag, flags_of
from gantrain.errors import flag_name, format_value
from gantrain.recipes.base import Recipe
from gantrain.recipes.registry import RECIPES, find_recipe


def help_text(name: str, flags: Mapping[str, Flag], recipe: str | None = None) -> str:
    usage = " ".join([name, *map(str.upper, positional_names(name))])
    lines = [f"gantrain {usage} [flags]: {COMMANDS[name]}", ""]
    recipes: list[type[Recipe]] = []
    if trains(name):
        recipes = [find_recipe(recipe)] if recipe else list(RECIPES.values())
        lines += ["Defaults are in [brackets], and each flag ends with its kind:"]
        lines += [*(f"    ({kind}) {meaning}" for kind, meaning in KINDS.items()), ""]
        flags = dict(sorted(flags.items(), key=lambda item: [*KINDS].index(item[1].kind)))
    lines.append("Flags:")
    for field, flag in flags.items():
        lines += [f"    {flag_name(field)}", f"        {_describe(field, flag, recipes)}"]
    if name == "train":
        lines += ["", "Commands:", *(f"    {other:<13}{text}" for other, text in COMMANDS.items())]
        lines += ["", "Each command has its own --help. To start: gantrain --data ./images"]
    return "\n".join(lines)


def _describe(field: str, flag: Flag, recipes: Sequence[type[Recipe]]) -> str:
    """A flag's help and default. If the command trains, also its kind."""
    users = [recipe for recipe in recipes if field in flags_of(recipe.Settings)]
    defaults = {r.name: format_value(r.defaults.get(field, flag.default)) for r in users}
    if len(set(defaults.values())) > 1:
        default = "; ".join(f"{name}: {value}" for name, value in defaults.items())
    else:
        default = next(iter(defaults.values()), format_value(flag.default))
    is_unset = default in ("none", "false", "")
    return flag.help + ("" if is_unset else f" [{default}]") + (f" ({flag.kind})" if users else "")
