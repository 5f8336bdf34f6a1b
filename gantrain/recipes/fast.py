"""`fast`: a light generator, trained against a frozen pretrained backbone as in Projected GAN."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from gantrain.config import flags
from gantrain.config.flags import MODEL, flag
from gantrain.config.method import DEFAULT_BACKBONE
from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.recipes.base import Architecture, Recipe

if TYPE_CHECKING:
    from gantrain.networks.backbone.features import Backbone
    from gantrain.networks.base import Discriminator, Generator


@dataclass(frozen=True, kw_only=True)
class FastSettings(Settings):
    backbone: str = flag(
        "none", flags.path, "fast: the frozen network. A timm name, a weights file or none.", MODEL
    )


class Fast(Recipe):
    name = "fast"
    Settings = FastSettings
    settings: FastSettings
    defaults: ClassVar[dict[str, Any]] = {
        "backbone": DEFAULT_BACKBONE,
        "network_capacity": 8,
        "fmap_max": 256,
        "learning_rate": 4e-3,
        "ttur_mult": 1.5,
        "aug_types": ("color", "translation"),
    }

    def new_architecture(self) -> Architecture:
        settings, capacity = self.settings, self.settings.network_capacity
        shared = {"kind": "fast", **self.image_spec}
        del shared["image_size"]
        return super().new_architecture() | {
            "generator": {**shared, "widths": self.widths(), "latent_dim": 64},
            "discriminator": {
                **shared,
                "image_size": settings.image_size,
                # With no backbone, the pixel head is the whole discriminator.
                "pixel_width": (4 if settings.backbone == "none" else 2) * capacity,
                "most_pixel_width": min(16 * capacity, settings.fmap_max),
                "patch_widths": [min(n * capacity, settings.fmap_max) for n in (8, 8, 16, 32)],
            },
            "backbone": self.backbone
            and {"sha256": self.backbone.sha256, "input_size": self.backbone.input_size},
            "loss": "hinge",
            # Backbone features barely depend on colour, so the pixel head needs the extra weight.
            "pixel_weight": 8,
            # The heads overfit small data sets quickly, so ADA ramps fast.
            "ada": {"target": 0.6, "every": 4, "ramp_images": 10_000},
            "average": {"half_life_steps": 500, "ramp": 0.05},
        }

    def prepare(self) -> None:
        pinned = self.architecture["backbone"]
        if self.backbone and self.backbone.sha256 != pinned["sha256"]:
            raise UsageError(
                f"This run was trained with a --backbone of hash {pinned['sha256'][:12]}, and "
                f"{self.settings.backbone} holds other weights (hash {self.backbone.sha256[:12]})."
                "\nPass the original weights, or start over with --new."
            )

    @cached_property
    def backbone(self) -> Backbone | None:
        from gantrain.networks.backbone.features import Backbone
        from gantrain.networks.backbone.pretrained import load_pretrained
        from gantrain.runtime.seeding import seeded

        if self.settings.backbone == "none":
            return None
        # Upsampling small pictures costs time, but each step then teaches more.
        input_size = {32: 64, 64: 112, 128: 128}.get(self.settings.image_size, 224)
        if pinned := getattr(self, "architecture", {}).get("backbone"):
            input_size = pinned["input_size"]
        with seeded("unused initial weights"):
            return Backbone(*load_pretrained(self.settings.backbone), input_size)

    def generator(self) -> Generator:
        from gantrain.networks.build import build_generator

        return build_generator(self.architecture)

    def discriminator(self) -> Discriminator:
        from gantrain.networks.build import build_discriminator

        return build_discriminator(self.architecture, self.backbone)
