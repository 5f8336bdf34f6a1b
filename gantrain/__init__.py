"""Train a GAN on a folder of pictures, on any machine, and resume it exactly."""

import importlib
from typing import TYPE_CHECKING, Any

from gantrain.errors import GantrainError, UsageError
from gantrain.runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from gantrain.api import fetch
    from gantrain.api.dataset import dataset
    from gantrain.api.pictures import (
        TrainedGenerator,
        blend,
        import_model,
        load_generator,
        time_lapse,
    )
    from gantrain.api.scores import info, report, score
    from gantrain.config.flags import flag
    from gantrain.config.settings import Settings
    from gantrain.doctor import diagnose
    from gantrain.inference.project import Projection
    from gantrain.loop.active_run import Run
    from gantrain.loop.callbacks.base import Callback
    from gantrain.loop.train import TrainingResult, train
    from gantrain.networks.base import Discriminator, Generator
    from gantrain.recipes.base import Recipe
    from gantrain.training.losses import Loss
    from gantrain.training.regularizers import Penalty, Regularizer

__all__ = [
    "Callback",
    "Discriminator",
    "GantrainError",
    "Generator",
    "Loss",
    "Penalty",
    "Projection",
    "Recipe",
    "Regularizer",
    "Run",
    "Settings",
    "TrainedGenerator",
    "TrainingResult",
    "UsageError",
    "blend",
    "dataset",
    "diagnose",
    "fetch",
    "flag",
    "import_model",
    "info",
    "load_generator",
    "report",
    "score",
    "time_lapse",
    "train",
]

# Imported on first use, so that `gantrain --help` and the data workers never import torch.
_EXPORTS = {
    "api": ("fetch",),
    "api.dataset": ("dataset",),
    "api.pictures": ("TrainedGenerator", "blend", "import_model", "load_generator", "time_lapse"),
    "api.scores": ("info", "report", "score"),
    "config.flags": ("flag",),
    "config.settings": ("Settings",),
    "doctor": ("diagnose",),
    "inference.project": ("Projection",),
    "loop.active_run": ("Run",),
    "loop.callbacks.base": ("Callback",),
    "loop.train": ("TrainingResult", "train"),
    "networks.base": ("Discriminator", "Generator"),
    "recipes.base": ("Recipe",),
    "training.losses": ("Loss",),
    "training.regularizers": ("Penalty", "Regularizer"),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    if name == "recipes":
        return importlib.import_module(f"{__name__}.recipes")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
