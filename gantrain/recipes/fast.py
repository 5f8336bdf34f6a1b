"""`fast`: a light generator, trained against a frozen pretrained backbone as in Projected GAN."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from gantrain.config import flags
from gantrain.config import settings as core
from gantrain.config.flags import MODEL, flag
from gantrain.config.location import names_a_file
from gantrain.config.machine import Machine
from gantrain.config.method import DETAIL_RATIO
from gantrain.config.size import Size
from gantrain.errors import UsageError, setting
from gantrain.recipes import starter
from gantrain.recipes.base import Architecture, Recipe, unless_overridden
from gantrain.recipes.presets import PRESETS, preset_for
from gantrain.runtime import console

if TYPE_CHECKING:
    from gantrain.data.loader import Batch
    from gantrain.networks.backbone.features import Backbone
    from gantrain.networks.base import Discriminator, Generator, Network
    from gantrain.networks.transfer import Change, Weights
    from gantrain.training.pairing import Pairing
    from gantrain.training.trainer import Trainer

# Where on the learning rate's decay a run starts. Trained weights start at a lower rate.
_FIRST_STEP = {"random": 10, "pretrained": 40, "resized": 400}
# Levels are counted from the first map. In a square picture, level 4 has 64 px.
_PIXEL_HEAD_LEVEL, _FIRST_TRAINED_LEVEL = 4, 5
_FIRST_GROWTH_STEP, _STEPS_A_LEVEL = 400, 200
_PAIRING = {
    "codes": 48,
    "thumbnail": 16,
    "noise": 0.3,
    "components": 64,
    "pixel_weight": 4,
    "pixel_side": 16,
}
_GUIDED_PAIRING = {"codes": 12, "thumbnail": 4, "noise": 0.3, "components": 8, "pixel_weight": 8}
_WARM_UP = {"pictures": 1024, "epochs": 4}
_ALIGNED = 0.5  # Emoji have 0.55, and flowers 0.16. At the motorbikes' 0.48, a warm-up breaks even.
_AUG_TYPES = ("color", "translation")


@dataclass(frozen=True, kw_only=True)
class FastSettings(core.Settings):
    preset: Literal["laptop", "gpu", "quality"] = flag(
        "laptop",
        help="fast: the size of the method. A new run chooses it from its device.",
        kind=MODEL,
        exported=True,
    )
    backbone: str = flag(
        "none",
        flags.path,
        "fast: the frozen networks. timm names joined by +, a weights file, or none.",
        MODEL,
        is_path=names_a_file,
    )


class Fast(Recipe):
    name = "fast"
    capturable = True
    Settings = FastSettings
    settings: FastSettings
    defaults: ClassVar[dict[str, Any]] = {
        **PRESETS["laptop"].defaults(),
        "learning_rate": 4e-3,
        "ttur_mult": 1.5,
        "aug_types": _AUG_TYPES,
    }

    @classmethod
    def new_run_defaults(cls, settings: FastSettings, machine: Machine) -> Mapping[str, Any]:
        is_cuda = machine.device_type == "cuda"
        sized = PRESETS[settings.preset].defaults(gpus=machine.ranks if is_cuda else 1)
        sized["preset"] = preset_for(machine.memory_bytes if is_cuda else 0)
        # These types help even on large data sets. Others can leak, so they are left to ADA.
        sized["aug_prob"] = 1.0 if set(settings.aug_types) == set(_AUG_TYPES) else "auto"
        return unless_overridden(sized, cls, Fast)

    @classmethod
    def widths(cls, settings: core.Settings, levels: int) -> list[int]:
        """Counted from the first map, so that weights carry over between sizes."""
        capacity = settings.network_capacity
        return [
            min(max(32 * capacity >> n, 2 * capacity), settings.fmap_max) for n in range(levels)
        ]

    def new_architecture(self) -> Architecture:
        settings, capacity = self.settings, self.settings.network_capacity
        base, backbone, geometry = super().new_architecture(), self.backbone, self.geometry()
        stages, maps = (backbone.stages, len(backbone.shapes)) if backbone else (0, 0)
        patch_widths = [8, 8, 16, 32][:stages] + [16] * (maps - stages)
        has_starter = not settings.init_from and not self._overrides("generator")
        has_classifier = bool(backbone) and self.classes > 1
        widths, pairing = geometry["widths"], self._new_pairing()
        halvings = max(0, len(widths) - 1 - _PIXEL_HEAD_LEVEL)
        sees_crops = backbone and min(settings.size) >= DETAIL_RATIO * min(backbone.input_shape)
        encoded = widths[: _FIRST_TRAINED_LEVEL + 1] if self.guided else []
        return base | {
            "starter": has_starter,
            "generator": {
                "kind": "fast",
                **base["generator"],
                **geometry,
                "latent_dim": 64,
                "mapping_width": widths[0],
                "residual_levels": 3,
                "class_gain": 0.5,
                "coarse_outputs": list(range(_PIXEL_HEAD_LEVEL, len(widths) - 1)),
                "prior": {name: pairing[name] for name in ("components", "codes")},
                "encoder_widths": [min(width, widths[1]) for width in encoded],
                "keeps_luma": settings.guides == "grey" and not settings.transparent,
            },
            "discriminator": {
                "kind": "fast",
                **base["discriminator"],
                # With no backbone, the pixel head is the whole discriminator.
                "pixel_width": (2 if backbone else 4) * capacity,
                "most_pixel_width": min(16 * capacity, settings.fmap_max),
                "patch_widths": [min(n * capacity, settings.fmap_max, 512) for n in patch_widths],
                "position_grid": 0 if settings.tileable else 7,
                "code_dim": pairing["codes"],
                "has_classifier": has_classifier,
                "halvings": halvings,
                "detail_maps": min(stages, 3) if sees_crops else 0,
            },
            "backbone": backbone and {"sha256": backbone.sha256, **self._new_backbone()},
            "loss": "hinge",
            # Frozen features barely depend on colour, so the pixel head keeps a third of the loss.
            "pixel_weight": max(maps / 2, 1),
            "class_weight": float(has_classifier),
            "pairing": pairing,
            "growth": self._growth(len(widths) - 1 - _FIRST_TRAINED_LEVEL, _FIRST_GROWTH_STEP),
            "weight_schedule": {
                "rms": 0.1,
                "rate_factors": {"generator": 7.5, "discriminator": 5.0},
                "first_step": _FIRST_STEP["pretrained" if has_starter else "random"],
                "last_step": 20_000,
                "orthogonalized": ["generator"],
            },
            # The heads overfit small data sets quickly, so ADA ramps fast.
            "ada": {"target": 0.6, "every": 4, "ramp_images": 10_000},
            "average": {"half_life_steps": 500, "ramp": 0.15},
        }

    def suit_data(self, read: Callable[[range], Batch], epoch_length: int) -> None:
        from gantrain.training.warm_up import alignment

        if not (self._is_built_in and (self.guided or alignment(read, epoch_length) > _ALIGNED)):
            return
        architecture, schedule = self.architecture, self.architecture["weight_schedule"]
        architecture["warm_up"] = _WARM_UP | {"first_step": schedule["first_step"]}
        if self.guided:
            return
        # Large steps and constant shifting would wash out the layout that the warm-up has learnt.
        schedule["first_step"] += 120
        if architecture["pairing"]:
            architecture["pairing"]["pixel_weight"] = 10
        if self.settings.aug_prob == 1 and "aug_prob" not in self.settings.given:
            self.settings = replace(self.settings, aug_prob="auto")

    def _new_pairing(self) -> dict[str, Any]:
        if not self.guided:
            return dict(_PAIRING)
        # A tile's fakes are shifted, so their features do not line up with the reals'.
        has_features = self.backbone and not self._overrides("discriminator")
        feature_weight = 1.5 if has_features and not self.settings.tileable else 0
        return _GUIDED_PAIRING | {"guided": self.guided, "feature_weight": feature_weight}

    def _growth(self, new_levels: int, first_step: int) -> list[int]:
        return [first_step + n * _STEPS_A_LEVEL for n in range(new_levels * self._is_built_in)]

    @property
    def _is_built_in(self) -> bool:
        """A subclass's own networks and penalties count on seeing every step, at the full size."""
        return not self._overrides("generator", "discriminator", "penalties", "regularizers")

    def _overrides(self, *methods: str) -> bool:
        return any(getattr(type(self), name) is not getattr(Fast, name) for name in methods)

    def generator(self) -> Generator:
        from gantrain.networks.build import build_generator

        return build_generator(self.architecture)

    def discriminator(self) -> Discriminator:
        from gantrain.networks.build import build_discriminator

        return build_discriminator(self.architecture, self.backbone)

    def pairing(self) -> Pairing | None:
        from gantrain.training.pairing import Pairing

        if not (pairing := self.architecture["pairing"]):
            return None
        stages = self.backbone.shapes[: self.backbone.stages] if self.backbone else []
        # A guide says what is shown, so its code holds colours alone.
        channels = [] if pairing.get("guided") else [shape[0] for shape in stages]
        return Pairing(feature_channels=channels, classes=self.classes, **pairing)

    # The backbone.

    @cached_property
    def backbone(self) -> Backbone | None:
        from gantrain.networks.backbone.features import Backbone
        from gantrain.networks.backbone.pretrained import load_pretrained
        from gantrain.runtime.seeding import seeded

        if self.settings.backbone == "none":
            return None
        pinned = getattr(self, "architecture", {}).get("backbone") or self._new_backbone()
        options = {name: value for name, value in pinned.items() if name != "sha256"}
        with seeded("unused initial weights"):
            return Backbone(*load_pretrained(self.settings.backbone), **options)

    def _new_backbone(self) -> dict[str, Any]:
        """Small pictures are upsampled. That costs time, but each step then teaches more."""
        size = self.settings.size
        side, most = math.sqrt(size.area), PRESETS[self.settings.preset].backbone_side
        wanted = 64 if side <= 32 else 1.75 * side if side <= 64 else min(max(side, 112), most)
        if size.width != size.height and 64 < side < 112:
            wanted = side  # so that a wide picture costs in proportion to its area
        lengths = (max(32, 16 * round(length * wanted / side / 16)) for length in size)
        return {"input_size": Size(*lengths).stored, "int8": True}

    def prepare(self) -> None:
        pinned = self.architecture["backbone"]
        if self.backbone and self.backbone.sha256 != pinned["sha256"]:
            raise UsageError(
                f"{setting('backbone', self.settings.backbone)} holds other weights than this run "
                f"was trained with.\nPass the original ones, or start over: {setting('new', True)}"
            )

    # Starting from trained weights.

    def start(self, trainer: Trainer) -> None:
        settings = self.settings
        if "preset" not in settings.given:
            console.info(f"Using the {settings.preset} preset, which suits this device.")
        if self.architecture["starter"]:
            console.info(
                "Starting from gantrain's pretrained weights. "
                f"For random ones: {setting('init_from', 'none')}"
            )
            self.load_weights(trainer, starter.read(self.backbone), [None] * self.classes)
        if steps := self.architecture["growth"]:
            console.info(
                f"Training starts at {settings.size.halved(len(steps))} px, and reaches "
                f"{settings.size} px at step {steps[-1]}."
            )

    def inherited_architecture(self, source: Architecture) -> Architecture:
        from gantrain.networks.transfer import pyramid_of, resized_description

        architecture, old = self.architecture, source["generator"]
        generator = resized_description(old, self.settings.size) | self.image_spec
        generator["resize"] = generator["resize"] or self.settings.tileable
        was, last = len(old["widths"]) - 1, len(generator["widths"]) - 1
        outputs = [*old["coarse_outputs"], *range(was, last)]
        generator["coarse_outputs"] = [n for n in outputs if n < last]
        pairing = architecture["pairing"]
        if source.get("pairing"):  # Codes of the same form can be aligned to those that it learnt.
            pairing = pairing | {name: source["pairing"][name] for name in ("codes", "thumbnail")}
        generator["prior"] = {name: pairing[name] for name in ("components", "codes")}
        generator["keeps_luma"] = architecture["generator"]["keeps_luma"]
        if not old["classes"]:
            generator["class_gain"] = architecture["generator"]["class_gain"]
        later = last - max(was + 1, _FIRST_TRAINED_LEVEL)  # The first new level trains at once.
        growth = self._growth(later, _STEPS_A_LEVEL)
        inherited = {"generator": generator, "growth": growth, "pairing": pairing}
        inherited["discriminator"] = architecture["discriminator"] | {"code_dim": pairing["codes"]}
        if pinned := source.get("backbone"):
            inherited["backbone"] = architecture["backbone"] | {"sha256": pinned["sha256"]}
        is_resized = pyramid_of(old).image != self.settings.size
        first_step = _FIRST_STEP["resized" if is_resized else "pretrained"]
        inherited["weight_schedule"] = architecture["weight_schedule"] | {"first_step": first_step}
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
