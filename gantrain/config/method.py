"""The settings of the training method that every recipe shares."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, NonNegativeInt, PositiveFloat

from gantrain.config import flags
from gantrain.config.flags import MODEL, Probability, flag
from gantrain.config.size import Size
from gantrain.errors import command, setting

DETAIL_RATIO = 1.4  # A picture so many times the backbone's input is also seen in crops.
DEFAULT_BACKBONE = "resnet18.a1_in1k"
SMALLEST_MICRO_BATCH = 2  # Batch statistics need more than one image.
AugmentationType = Literal[
    "color", "brightness", "saturation", "contrast", "translation", "cutout",
    "lightcolor", "lightbrightness", "lightsaturation", "lightcontrast",
    "offset", "offset_h", "offset_v", "blit", "geometry", "recolor", "filter", "noise",
]  # fmt: skip
AUGMENTATION_TYPES = get_args(AugmentationType)


def backbone_download_hints(model: str) -> str:
    """What a user can do when `model` cannot be downloaded."""
    return (
        f"  on another machine, run `{command('fetch', backbone=model, out='FILE')}`, "
        f"copy FILE here, and pass {setting('backbone', 'FILE')};\n"
        f"  pass {setting('backbone', 'none')}, which needs no download but learns more slowly."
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
        "fast",
        recipe_choice,
        "fast (learns soonest), stylegan2, r3gan, or module:Class.",
        MODEL,
        exported=True,
    )
    network_capacity: Annotated[int, Field(ge=1, le=1024)] = flag(
        16,
        help="C: the generator has 2C or more channels at full size.",
        kind=MODEL,
        exported=True,
    )
    fmap_max: Annotated[int, Field(ge=2, le=8192)] = flag(
        512, help="The most channels that a layer has.", kind=MODEL, exported=True
    )
    tileable: bool = flag(
        False,
        help="Make pictures that wrap in both directions.",
        kind=MODEL,
        adaptable=True,
        exported=True,
    )

    seed: NonNegativeInt = flag(42, help="Seeds everything that is random.")
    batch_size: Annotated[int, Field(ge=1, le=65536)] = flag(
        16, help="Images at a time, over all processes."
    )
    gradient_accumulate_every: Annotated[int, Field(ge=1, le=4096)] = flag(
        1, help="Batches in a step."
    )
    # The rates are inherited because they suit the networks, whatever the data.
    learning_rate: PositiveFloat = flag(
        1e-3, help="The generator's learning rate.", inherited=True, instead_of=("lr",)
    )
    ttur_mult: PositiveFloat = flag(
        1.0, help="The discriminator's learning rate, over the generator's.", inherited=True
    )
    rel_disc_loss: bool = flag(False, help="Use the relativistic average discriminator loss.")
    dual_contrast_loss: bool = flag(False, help="Use the dual contrastive loss.")
    top_k_training: bool = flag(False, help="Learn only from the best fakes.")
    generator_top_k_gamma: Probability = flag(
        0.99, help="Top-k: the share kept shrinks by this factor an epoch.", needs="top_k_training"
    )
    generator_top_k_frac: Annotated[float, Field(gt=0, le=1)] = flag(
        0.5, help="Top-k: the minimum fraction of fakes kept.", needs="top_k_training"
    )
    freeze_d: NonNegativeInt = flag(0, help="Freeze the discriminator's first layers.")
    aug_prob: Probability | Literal["auto"] = flag(
        "auto",
        help="The probability of each augmentation; auto is ADA.",
    )
    aug_types: tuple[AugmentationType, ...] = flag(
        (), help=f"Any of {', '.join(AUGMENTATION_TYPES)}; or none."
    )

    @property
    def images_per_step(self) -> int:
        return self.batch_size * self.gradient_accumulate_every
