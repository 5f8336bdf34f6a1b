"""Train a GAN on a folder of pictures, on any machine, and resume it exactly."""

import importlib
from typing import TYPE_CHECKING, Any

from gantrain.errors import GantrainError, UsageError
from gantrain.runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from gantrain.api import fetch, import_model, info, load_generator, report, score
    from gantrain.config.flags import flag
    from gantrain.loop.train import TrainingResult, train
    from gantrain.networks.base import Discriminator, Generator
    from gantrain.recipes.base import Recipe
    from gantrain.training.losses import Loss
    from gantrain.training.regularizers import Penalty, Regularizer

__all__ = [
    "Discriminator",
    "GantrainError",
    "Generator",
    "Loss",
    "Penalty",
    "Recipe",
    "Regularizer",
    "TrainingResult",
    "UsageError",
    "fetch",
    "flag",
    "import_model",
    "info",
    "load_generator",
    "report",
    "score",
    "train",
]

# Imported on first use, so that `gantrain --help` and the data workers never import torch.
_MODULES = {
    "Discriminator": "networks.base",
    "Generator": "networks.base",
    "Loss": "training.losses",
    "Penalty": "training.regularizers",
    "Recipe": "recipes.base",
    "Regularizer": "training.regularizers",
    "TrainingResult": "loop.train",
    "flag": "config.flags",
    "train": "loop.train",
    **dict.fromkeys(("fetch", "import_model", "info", "load_generator", "report", "score"), "api"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
