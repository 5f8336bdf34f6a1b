"""`gantrain info`."""

import json
from dataclasses import dataclass

from gantrain.cli.options import ModelOptions
from gantrain.config.flags import flag
from gantrain.recipes.registry import builtin_flags, stored_recipe
from gantrain.reporting.info import format_info, run_info
from gantrain.runtime import console


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    json: bool = flag(False, help="Print JSON, for programs.")


def run(options: Options) -> None:
    info = run_info(options)
    if options.recipe:  # As in every command, another recipe than the run's is refused.
        stored_recipe(info["settings"], options.recipe)
    # Scripts may read any built-in flag, whichever recipe the run has.
    defaults = {name: flag.default for name, flag in builtin_flags().items()}
    complete = info | {"settings": defaults | info["settings"]}
    console.info(json.dumps(complete, indent=2) if options.json else format_info(info))
