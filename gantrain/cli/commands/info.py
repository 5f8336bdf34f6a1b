"""`gantrain info`."""

import json
from dataclasses import dataclass

from gantrain.cli.options import ModelOptions
from gantrain.config import flags
from gantrain.config.flags import Overrides, flag
from gantrain.recipes.registry import builtin_flags
from gantrain.reporting.info import in_words, summary
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    json: bool = flag(False, flags.switch, "Print JSON, for programs.")


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    facts = summary(RunFolder(options).checkpoints, options.load_from)
    # Programs may read any built-in flag, whichever recipe the run has.
    defaults = {name: flag.default for name, flag in builtin_flags().items()}
    for_programs = facts | {"settings": defaults | facts["settings"]}
    console.info(json.dumps(for_programs, indent=2) if options.json else in_words(facts))
