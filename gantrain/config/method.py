"""The settings of the training method that every recipe shares."""

import math
from dataclasses import dataclass
from typing import Any

from gantrain.config import flags
from gantrain.config.data import Size
from gantrain.config.flags import (
    MODEL,
    TRAINING,
    choice,
    flag,
    integer,
    positive,
    probability,
    switch,
)

BACKBONE_FLAG = "--backbone"
DEFAULT_BACKBONE = "resnet18.a1_in1k"
SMALLEST_MICRO_BATCH = 2  # Batch statistics need more than one image.
AUGMENTATION_TYPES = (
    *("color", "brightness", "saturation", "contrast", "translation", "cutout"),
    *("lightcolor", "lightbrightness", "lightsaturation", "lightcontrast"),
    *("offset", "offset_h", "offset_v", "blit", "geometry", "recolor", "filter", "noise"),
)


def backbone_download_hints(model: str) -> str:
    """What a user can do when `model` cannot be downloaded."""
    return (
        f"  on another machine, run `gantrain fetch --backbone {model} --out FILE`, "
        "copy FILE here, and pass --backbone FILE;\n"
        "  pass --backbone none, which needs no download but learns more slowly."
    )


def doublings(size: Size) -> int:
    """How often a network doubles its first map, of about 16 positions, to reach `size`."""
    return math.floor(math.log2(size.area / 16) / 2 + 0.5)


def recipe_choice(value: Any) -> str | type:
    """A recipe's name, `module:Class`, or from Python the class itself."""
    return value if isinstance(value, type) else flags.text(value).strip()


@dataclass(frozen=True, kw_only=True)
class MethodSettings:
    recipe: str = flag(
        "fast", recipe_choice, "fast (learns soonest), stylegan2, r3gan, or module:Class.", MODEL
    )
    network_capacity: int = flag(
        16, integer(1, 1024), "C: the generator has at least 2C channels at full size.", MODEL
    )
    fmap_max: int = flag(512, integer(2, 8192), "The most channels that a layer has.", MODEL)
    tileable: bool = flag(False, switch, "Make pictures that wrap in both directions.", MODEL)

    seed: int = flag(42, integer(0), "Seeds everything that is random.", TRAINING)
    batch_size: int = flag(16, integer(1, 65536), "Images at a time, over all processes.", TRAINING)
    gradient_accumulate_every: int = flag(1, integer(1, 4096), "Batches in a step.", TRAINING)
    learning_rate: float = flag(1e-3, positive, "The generator's learning rate.", TRAINING)
    ttur_mult: float = flag(
        1.0, positive, "The discriminator's learning rate, over the generator's.", TRAINING
    )
    rel_disc_loss: bool = flag(
        False, switch, "Use the relativistic average discriminator loss.", TRAINING
    )
    dual_contrast_loss: bool = flag(False, switch, "Use the dual contrastive loss.", TRAINING)
    top_k_training: bool = flag(False, switch, "Learn only from the best fakes.", TRAINING)
    generator_top_k_gamma: float = flag(
        0.99, probability, "Top-k: the share kept shrinks by this factor an epoch.", TRAINING
    )
    generator_top_k_frac: float = flag(
        0.5,
        flags.number("a number above 0, up to 1", lambda value: 0 < value <= 1),
        "Top-k: the minimum fraction of fakes kept.",
        TRAINING,
    )
    freeze_d: int = flag(0, integer(0), "Freeze the discriminator's first layers.", TRAINING)
    aug_prob: float | str = flag(
        "auto",
        flags.or_word("auto", probability),
        "The probability of each augmentation; auto is ADA. 1 with the default types of fast.",
        TRAINING,
    )
    aug_types: tuple[str, ...] = flag(
        (),
        flags.several(choice(*AUGMENTATION_TYPES)),
        f"Any of {', '.join(AUGMENTATION_TYPES)}; or none.",
        TRAINING,
    )

    @property
    def images_per_step(self) -> int:
        return self.batch_size * self.gradient_accumulate_every
