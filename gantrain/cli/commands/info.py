"""`gantrain info`."""

import json
from dataclasses import dataclass

from gantrain import console, flags
from gantrain.cli.options import ModelOptions
from gantrain.flags import flag
from gantrain.reporting.summary import in_words, summary
from gantrain.resolve import Given
from gantrain.runs.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    json: bool = flag(False, flags.switch, "Print JSON, for programs.")


def run(given: Given) -> None:
    options = Options(**given)
    facts = summary(RunFolder(options).checkpoints, options.load_from)
    console.say(json.dumps(facts, indent=2) if options.json else in_words(facts))
