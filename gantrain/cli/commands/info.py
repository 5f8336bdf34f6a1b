"""`gantrain info`."""

import json
from dataclasses import dataclass

from gantrain.api import operations
from gantrain.cli.options import ModelOptions
from gantrain.config import flags
from gantrain.config.flags import Overrides, flag
from gantrain.recipes.registry import builtin_flags
from gantrain.reporting.info import format_info
from gantrain.runtime import console


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    json: bool = flag(False, flags.switch, "Print JSON, for programs.")


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    info = operations.info(options, options.load_from)
    # Scripts may read any built-in flag, whichever recipe the run has.
    defaults = {name: flag.default for name, flag in builtin_flags().items()}
    complete = info | {"settings": defaults | info["settings"]}
    console.info(json.dumps(complete, indent=2) if options.json else format_info(info))
