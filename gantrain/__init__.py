"""Train a GAN on a folder of pictures, on any machine, and resume it exactly."""

from gantrain.api import TrainingResult, load_generator, train
from gantrain.errors import GantrainError, UsageError

__version__ = "0.1.0"
__all__ = ["GantrainError", "TrainingResult", "UsageError", "load_generator", "train"]
