"""`fast`: a light generator, trained against a frozen pretrained backbone as in Projected GAN."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from gantrain.config import flags
from gantrain.config import settings as core
from gantrain.config.data import Size
from gantrain.config.flags import MODEL, Overrides, choice, flag
from gantrain.config.method import DEFAULT_BACKBONE
from gantrain.errors import UsageError
from gantrain.recipes.base import Architecture, Recipe
from gantrain.runs import checkpoint
from gantrain.runtime import console

if TYPE_CHECKING:
    from gantrain.networks.backbone.features import Backbone
    from gantrain.networks.base import Discriminator, Generator, Network
    from gantrain.networks.transfer import Change, Weights
    from gantrain.training.regularizers import Penalty
    from gantrain.training.trainer import Trainer

STARTER = Path(__file__).with_name("starter") / "fast.safetensors"

# The larger presets follow Projected GAN's published settings (Sauer et al., 2021).
_PROJECTED_GAN = {
    "backbone": "tf_efficientnet_lite0.in1k",
    "learning_rate": 2e-4,
    "ttur_mult": 1.0,
    "aug_prob": 1.0,
    "aug_types": ("color", "translation", "cutout"),
}
PRESETS: dict[str, dict[str, Any]] = {
    "laptop": {},
    "gpu": {**_PROJECTED_GAN, "network_capacity": 32, "fmap_max": 1024, "batch_size": 32},
    "quality": {**_PROJECTED_GAN, "network_capacity": 64, "fmap_max": 2048, "batch_size": 64},
}
_LARGE_GPU_BYTES = {"quality": 38e9, "gpu": 11e9}

# Where on the learning rate's decay a run starts. Trained weights start at a lower rate.
_FIRST_STEP = {"random": 10, "pretrained": 40, "resized": 400}
_CODE_DIM = 24
_AUG_TYPES = ("color", "translation")


@dataclass(frozen=True, kw_only=True)
class FastSettings(core.Settings):
    preset: str = flag(
        "laptop",
        choice(*PRESETS),
        "fast: defaults for a laptop, a gpu, or the best quality.",
        MODEL,
    )
    backbone: str = flag(
        "none", flags.path, "fast: the frozen network. A timm name, a weights file or none.", MODEL
    )


class Fast(Recipe):
    name = "fast"
    capturable = True
    Settings = FastSettings
    settings: FastSettings
    defaults: ClassVar[dict[str, Any]] = {
        "backbone": DEFAULT_BACKBONE,
        "network_capacity": 8,
        "fmap_max": 256,
        "learning_rate": 4e-3,
        "ttur_mult": 1.5,
        "aug_types": _AUG_TYPES,
    }

    @classmethod
    def defaults_for(cls, chosen: Overrides) -> Mapping[str, Any]:
        defaults = cls.defaults | PRESETS[chosen.get("preset", "laptop")]
        # These types help even on large data sets. Others can leak, so they are left to ADA.
        if set({**defaults, **chosen}.get("aug_types", ())) == set(_AUG_TYPES):
            defaults.setdefault("aug_prob", 1.0)
        return defaults

    @classmethod
    def widths(cls, settings: core.Settings, levels: int) -> list[int]:
        """Counted from the first map, so that weights carry over between sizes."""
        capacity = settings.network_capacity
        return [
            min(max(32 * capacity >> n, 2 * capacity), settings.fmap_max) for n in range(levels)
        ]

    def new_architecture(self) -> Architecture:
        settings, capacity = self.settings, self.settings.network_capacity
        base, backbone = super().new_architecture(), self.backbone
        architecture: Architecture = base | {
            "generator": {
                "kind": "fast",
                **base["generator"],
                **self.geometry(),
                "latent_dim": 64 if settings.preset == "laptop" else 256,
            },
            "discriminator": {
                "kind": "fast",
                **base["discriminator"],
                # With no backbone, the pixel head is the whole discriminator.
                "pixel_width": (2 if backbone else 4) * capacity,
                "most_pixel_width": min(16 * capacity, settings.fmap_max),
                "patch_widths": [min(n * capacity, settings.fmap_max, 512) for n in (8, 8, 16, 32)],
                "position_grid": 0 if settings.tileable else 7,
            },
            "backbone": backbone and {"sha256": backbone.sha256, "input_size": backbone.input_size},
            "loss": "hinge",
            # The heads overfit small data sets quickly, so ADA ramps fast.
            "ada": {"target": 0.6, "every": 4, "ramp_images": 10_000},
        }
        if settings.preset != "laptop":
            return architecture
        architecture["generator"]["class_gain"] = 0.5
        architecture["discriminator"]["code_dim"] = _CODE_DIM
        if backbone:
            architecture["backbone"]["int8"] = True
        if backbone and self.classes > 1:
            architecture["discriminator"]["has_classifier"] = True
            architecture["class_weight"] = 0.5
        return self._with_starter(
            architecture
            | {
                # Backbone features barely depend on colour, so the pixel head counts extra.
                "pixel_weight": 2,
                "pairing": {"codes": _CODE_DIM, "noise": 0.3},
                "weight_schedule": {
                    "rms": 0.1,
                    "rate_factors": {"generator": 7.5, "discriminator": 5.0},
                    "first_step": _FIRST_STEP["random"],
                    "last_step": 20_000,
                    "orthogonalized": ["generator"],
                },
                "average": {"half_life_steps": 500, "ramp": 0.05},
            }
        )

    def generator(self) -> Generator:
        from gantrain.networks.build import build_generator

        return build_generator(self.architecture)

    def discriminator(self) -> Discriminator:
        from gantrain.networks.build import build_discriminator

        return build_discriminator(self.architecture, self.backbone)

    def penalties(self) -> dict[str, Penalty]:
        from gantrain.training.pairing import Pairing

        if not (pairing := self.architecture.get("pairing")):
            return {}
        channels = [shape[0] for shape in self.backbone.shapes] if self.backbone else []
        grid = 1 if self.settings.tileable else 2  # Tiles are shifted at random.
        return {
            "pairing": Pairing(
                feature_channels=channels, classes=self.classes, grid=grid, **pairing
            )
        }

    # The backbone.

    @cached_property
    def backbone(self) -> Backbone | None:
        from gantrain.networks.backbone.features import Backbone
        from gantrain.networks.backbone.pretrained import load_pretrained
        from gantrain.runtime.seeding import seeded

        if self.settings.backbone == "none":
            return None
        pinned = getattr(self, "architecture", {}).get("backbone")
        input_size = pinned["input_size"] if pinned else self._backbone_input_size()
        int8 = pinned.get("int8", False) if pinned else self.settings.preset == "laptop"
        upsampling = "nearest-exact" if self.settings.pixel_art else "bilinear"
        with seeded("unused initial weights"):
            return Backbone(*load_pretrained(self.settings.backbone), input_size, upsampling, int8)

    def _backbone_input_size(self) -> int | str:
        """Small pictures are upsampled. That costs time, but each step then teaches more."""
        size = self.settings.size
        side = math.sqrt(size.area)
        wanted = 64 if side <= 32 else 1.75 * side if side <= 64 else min(max(side, 112), 224)
        if self.settings.preset != "laptop":
            wanted = 224
        elif size.width != size.height and 64 < side < 112:
            wanted = side  # so that a wide picture costs in proportion to its area
        return Size(*(max(32, 16 * round(length * wanted / side / 16)) for length in size)).stored

    def prepare(self) -> None:
        pinned = self.architecture["backbone"]
        if self.backbone and self.backbone.sha256 != pinned["sha256"]:
            raise UsageError(
                f"This run was trained with a --backbone of hash {pinned['sha256'][:12]}, and "
                f"{self.settings.backbone} holds other weights (hash {self.backbone.sha256[:12]})."
                "\nPass the original weights, or start over with --new."
            )

    # Starting from trained weights.

    def _with_starter(self, architecture: Architecture) -> Architecture:
        """Marks `architecture` as one that starts from the shipped weights, if they fit it."""
        if self.settings.init_from or type(self).generator is not Fast.generator:
            return architecture
        starter, generator = checkpoint.read_header(STARTER).architecture, architecture["generator"]
        levels = len(starter["generator"]["widths"])
        fits = (architecture["backbone"] or {}).get("sha256") == starter["backbone"][
            "sha256"
        ] and self.widths(self.settings, levels) == starter["generator"]["widths"]
        if not fits:
            return architecture
        return architecture | {
            "starter": True,
            "generator": generator
            | {"coarse_outputs": [levels - 1] * (len(generator["widths"]) > levels)},
            "weight_schedule": architecture["weight_schedule"]
            | {"first_step": _FIRST_STEP["pretrained"]},
        }

    def start(self, trainer: Trainer) -> None:
        from gantrain.training.memory import total_memory_bytes

        if self.architecture.get("starter"):
            console.info(
                "Starting from gantrain's pretrained weights. For random ones: --init-from none"
            )
            self.load_weights(trainer, checkpoint.read(STARTER), [None] * self.classes)
        elif self.settings.init_from != "none":
            console.info(
                "Starting from random weights: the pretrained ones are for other networks."
            )
        memory = total_memory_bytes(trainer.device) if trainer.device.type == "cuda" else 0
        larger = next((name for name, least in _LARGE_GPU_BYTES.items() if memory >= least), None)
        if larger and self.settings.preset == "laptop":
            console.info(
                f"These defaults suit a laptop. This GPU has room to try --preset {larger}."
            )

    def inherited_architecture(self, source: Architecture) -> Architecture:
        from gantrain.networks.transfer import pyramid_of, resized_description

        architecture, old = self.architecture, source["generator"]
        generator = resized_description(old, self.settings.size) | self.image_spec
        generator["resize"] = generator.get("resize", False) or self.settings.tileable
        outputs = [*old.get("coarse_outputs", ()), len(old["widths"]) - 1]
        generator["coarse_outputs"] = [n for n in outputs if n < len(generator["widths"]) - 1]
        if not old["classes"]:
            generator["class_gain"] = architecture["generator"].get("class_gain", 1 / 8)
        inherited = {"generator": generator}
        if pinned := source.get("backbone"):
            inherited["backbone"] = architecture["backbone"] | {"sha256": pinned["sha256"]}
        is_resized = pyramid_of(old).image != self.settings.size
        if schedule := architecture.get("weight_schedule"):
            first_step = _FIRST_STEP["resized" if is_resized else "pretrained"]
            inherited["weight_schedule"] = schedule | {"first_step": first_step}
        # A resized model's pictures are good already, so its EMA has nothing to forget.
        inherited["average"] = architecture["average"] | {
            "min_half_life_steps": 100 if is_resized else 10
        }
        return architecture | inherited

    def adapt_weights(self, network: Network, weights: Weights, change: Change) -> Weights:
        from gantrain.networks.fast import transfer
        from gantrain.networks.fast.discriminator import FastDiscriminator
        from gantrain.networks.fast.generator import FastGenerator

        if isinstance(network, FastGenerator):
            return transfer.generator_weights(weights, network, change)
        if isinstance(network, FastDiscriminator):
            return transfer.discriminator_weights(weights, network, change)
        return weights
