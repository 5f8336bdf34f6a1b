"""What a recipe gives the trainer."""

from dataclasses import dataclass
from typing import Protocol

from gantrain.networks.base import Discriminator, Generator
from gantrain.training.augment import Augmentation
from gantrain.training.ema import EmaSchedule
from gantrain.training.losses import AdversarialLoss
from gantrain.training.pairing import Pairing
from gantrain.training.regularizers import Penalty, Regularizer
from gantrain.training.schedule import Growth, WeightSchedule
from gantrain.training.warm_up import WarmUp


@dataclass(kw_only=True)
class Method:
    generator: Generator
    discriminator: Discriminator
    loss: AdversarialLoss
    class_weight: float  # of the auxiliary classifier's cross-entropy, in the generator's loss
    pairing: Pairing | None
    penalties: dict[str, Penalty]
    regularizers: dict[str, Regularizer]
    augmentation: Augmentation
    learning_rates: dict[str, float]  # for "generator" and "discriminator"
    betas: tuple[float, float]
    weight_schedule: WeightSchedule | None
    growth: Growth
    warm_up: WarmUp | None
    ema: EmaSchedule
    capturable: bool  # as a CUDA graph

    def __post_init__(self) -> None:
        for name, regularizer in self.regularizers.items():
            regularizer.name = name


class BuildsMethod(Protocol):
    """A recipe, as far as the trainer knows it."""

    def build(self) -> Method: ...
