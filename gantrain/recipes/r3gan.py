"""`r3gan`: a relativistic loss with R1 and R2 in every step (Huang et al., 2024).

It overrides only public methods, so it is also a model for a recipe of your own.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from gantrain.config.flags import flag
from gantrain.config.machine import Machine
from gantrain.config.settings import Settings
from gantrain.recipes.base import Architecture, Recipe, unless_overridden
from gantrain.recipes.stylegan2 import R1Gamma, rate_factor, shrinkage

if TYPE_CHECKING:
    from gantrain.networks.base import Discriminator, Generator
    from gantrain.training.losses import Loss
    from gantrain.training.regularizers import Penalty


@dataclass(frozen=True, kw_only=True)
class R3GANSettings(Settings):
    r1_gamma: R1Gamma = flag("auto", help="The weight of R1 and R2.", inherited=True)


class R3GAN(Recipe):
    name = "r3gan"
    capturable = True
    Settings = R3GANSettings
    settings: R3GANSettings
    defaults: ClassVar[dict[str, Any]] = {
        "network_capacity": 48,
        "fmap_max": 768,
        "learning_rate": 2e-4,
        "aug_types": ("blit", "geometry", "recolor", "cutout"),
    }
    activations_per_feature = 60

    @classmethod
    def new_run_defaults(cls, settings: R3GANSettings, machine: Machine) -> Mapping[str, Any]:
        shrink = shrinkage(settings.size)
        # No learning rate is equalised here, so the rate is inverse to the width.
        rate = 2e-4 * shrink * rate_factor(settings.images_per_step)
        scaled = {
            "network_capacity": max(8, 48 // shrink),
            "fmap_max": 768 // shrink,
            "learning_rate": float(f"{rate:.2g}"),
        }
        return unless_overridden(scaled, cls, R3GAN)

    def new_architecture(self) -> Architecture:
        base = super().new_architecture()
        return base | {
            "generator": {**base["generator"], **self.geometry(), "latent_dim": 64},
            "discriminator": {**base["discriminator"], **self.geometry()},
            "loss": "relativistic",
            "betas": [0.0, 0.9],
            "gamma_per_pixel": 2 / 64**2,  # as published for 64 px
        }

    def generator(self) -> Generator:
        from gantrain.networks.r3gan import R3Generator

        return R3Generator(**self.architecture["generator"])

    def discriminator(self) -> Discriminator:
        from gantrain.networks.r3gan import R3Discriminator

        return R3Discriminator(**self.architecture["discriminator"])

    def loss(self) -> Loss:
        from torch.nn.functional import softplus

        from gantrain.training.losses import Loss

        return Loss(
            discriminator=lambda real, fake: softplus(fake - real),
            generator=lambda real, fake: softplus(real - fake),
            relativistic=True,
        )

    def penalties(self) -> dict[str, Penalty]:
        from gantrain.training.regularizers import Penalty

        gamma = self.settings.r1_gamma
        if isinstance(gamma, str):
            gamma = self.architecture["gamma_per_pixel"] * self.settings.size.area
        return {
            "r1": Penalty(
                "discriminator", lambda real, _: gamma / 2 * real.squared_grad_norm().mean()
            ),
            "r2": Penalty(
                "discriminator", lambda _, fake: gamma / 2 * fake.squared_grad_norm().mean()
            ),
        }
