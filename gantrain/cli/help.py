"""Help pages, which fire lays out from the flags' declarations."""

import re
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any

from fire import helptext, trace

from gantrain.cli.commands import COMMANDS, flags_of_command, positional_names, trains
from gantrain.config.flags import KINDS, Flag, flag_name, flags_of, format_value
from gantrain.recipes.base import Recipe
from gantrain.recipes.registry import RECIPES, RecipeChoice, find_recipe

# Terminal styles, and what fire offers but we refuse: one-letter flags and undeclared flags.
_UNWANTED = re.compile(r"\x1b\[[0-9;]*m|-\w, (?=--)|\n *Additional undocumented flags.*")


def help_text(name: str, recipe: RecipeChoice | None = None) -> str:
    declared = flags_of_command(name, recipe)
    docstring = [COMMANDS[name], ""]
    recipes: list[type[Recipe]] = []
    if trains(name):
        recipes = [find_recipe(recipe)] if recipe else list(RECIPES.values())
        docstring += ["Defaults are in [brackets], and each flag ends with its kind:"]
        docstring += [f"  ({kind}) {meaning}" for kind, meaning in KINDS.items()]
        declared = dict(sorted(declared.items(), key=lambda item: [*KINDS].index(item[1].kind)))
    docstring += [
        f":key {flag_name(field)[2:]}: {_describe(field, flag, recipes)}"
        for field, flag in declared.items()
    ]
    page = _render(_documented("\n".join(docstring), positional_names(name)), name)
    if name != "train":
        return page
    overview = {other: _documented(summary) for other, summary in COMMANDS.items()}
    return (
        f"{page}\n\n{_render(overview)}\n\n"
        "Each command has its own --help. To start: gantrain --data ./images"
    )


def _describe(field: str, flag: Flag, recipes: Sequence[type[Recipe]]) -> str:
    """A flag's help and default. If the command trains, also its kind."""
    users = [recipe for recipe in recipes if field in flags_of(recipe.Settings)]
    defaults = {r.name: format_value(r.defaults.get(field, flag.default)) for r in users}
    if len(set(defaults.values())) > 1:
        default = "; ".join(f"{name}: {value}" for name, value in defaults.items())
    else:
        default = next(iter(defaults.values()), format_value(flag.default))
    is_unset = default.lower() in ("none", "false", "")
    return flag.help + ("" if is_unset else f" [{default}]") + (f" ({flag.kind})" if users else "")


def _documented(docstring: str, positional: Sequence[str] = ()) -> Callable[..., None]:
    def stub() -> None: ...

    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in positional]
    parameters.append(Parameter("flags", Parameter.VAR_KEYWORD))
    vars(stub)["__signature__"], stub.__doc__ = Signature(parameters), docstring
    return stub


def _render(component: Any, *subcommand: str) -> str:
    path = trace.FireTrace(component, name="gantrain")
    path.AddAccessedProperty(component, None, subcommand, None, None)
    return _UNWANTED.sub("", helptext.HelpText(component, path))
