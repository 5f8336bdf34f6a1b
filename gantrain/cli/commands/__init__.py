"""One thin module for each command, and a row for it in COMMANDS.

A module has a dataclass `Options` of its flags, and `run(options)`. One that trains gets a
`TrainRequest` instead. `POSITIONAL` may name the fields that arguments without a flag fill. It
imports torch only inside `run`, so that help and usage errors stay instant.
"""

import importlib
import keyword
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from gantrain.config.flags import Flag, flags_of
from gantrain.config.settings import Settings
from gantrain.loop.request import TrainRequest
from gantrain.recipes.registry import RecipeChoice, training_flags

COMMANDS = {
    "train": "train; the same command again continues the run",
    "generate": "generate pictures from a checkpoint",
    "interpolate": "make a looping video, or a time-lapse of the run",
    "directions": "show the directions that `generate --edit` moves along",
    "project": "find the latent that generates a given picture",
    "studio": "open a local page to watch runs, explore models and collect pictures",
    "metrics": "score checkpoints, or two folders of pictures",
    "report": "write a run's report.html",
    "export": "write the generator alone, as ONNX or safetensors",
    "dataset": "write a labelled synthetic data set",
    "blend": "mix a model with one that was fine-tuned from it",
    "import": "make a run from another trainer's model",
    "info": "show a run's progress, settings and checkpoints",
    "doctor": "check that this machine can train",
    "fetch": "download the pretrained networks, for offline machines",
    "demo": "train for a minute on synthetic pictures",
}


def command(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}{'_' * keyword.iskeyword(name)}")


def trains(name: str) -> bool:
    return issubclass(command(name).Options, Settings)


def flags_of_command(name: str, recipe: RecipeChoice | None = None) -> Mapping[str, Flag]:
    """A command's flags. If it trains, they include the recipe's own."""
    return {**(training_flags(recipe) if trains(name) else {}), **flags_of(command(name).Options)}


def run_command(name: str, values: Mapping[str, Any]) -> None:
    """`values` are parsed."""
    module = command(name)
    module.run(TrainRequest(values) if trains(name) else module.Options.of(values))


def positional_names(name: str) -> tuple[str, ...]:
    return getattr(command(name), "POSITIONAL", ())
