"""`stylegan2`: StyleGAN2-ADA (Karras et al., 2020). It also trains imported models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from gantrain.config import flags
from gantrain.config.flags import (
    MODEL,
    TRAINING,
    flag,
    flag_name,
    integer,
    positive,
    probability,
    switch,
)
from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.recipes.base import Architecture, Recipe

if TYPE_CHECKING:
    from gantrain.networks.base import Discriminator, Generator
    from gantrain.training.regularizers import Regularizer


def layer_numbers(value: Any) -> tuple[int, ...]:
    return tuple(sorted(set(flags.several(integer(1, 9))(value))))


@dataclass(frozen=True, kw_only=True)
class StyleGAN2Settings(Settings):
    attn_layers: tuple[int, ...] = flag(
        (), layer_numbers, "stylegan2: blocks with attention, 1 being the largest.", MODEL
    )
    fq_layers: tuple[int, ...] = flag(
        (), layer_numbers, "stylegan2: the discriminator's blocks to quantise after.", MODEL
    )
    fq_dict_size: int = flag(256, integer(2, 65536), "stylegan2: entries of a codebook.", MODEL)
    no_const: bool = flag(False, switch, "stylegan2: start from the style, not a constant.", MODEL)
    lr_mlp: float = flag(0.01, positive, "stylegan2: the mapping's share of the rate.", MODEL)
    cl_reg: bool = flag(False, switch, "stylegan2: contrastive regularisation.", MODEL)
    r1_gamma: float | str = flag(
        "auto",
        flags.or_word("auto", flags.not_negative),
        "stylegan2: the R1 penalty's weight. Raise it if the discriminator wins.",
        TRAINING,
    )
    no_pl_reg: bool = flag(False, switch, "stylegan2: no path length penalty.", TRAINING)
    mixed_prob: float = flag(0.9, probability, "stylegan2: how often styles are mixed.", TRAINING)


class StyleGAN2(Recipe):
    name = "stylegan2"
    Settings = StyleGAN2Settings
    settings: StyleGAN2Settings
    defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 2.5e-3,
        "aug_types": ("blit", "geometry", "recolor"),
    }

    @classmethod
    def check_new_run(cls, settings: StyleGAN2Settings) -> None:
        blocks = settings.image_size.bit_length() - 3
        for name in ("attn_layers", "fq_layers"):
            if (last := max(getattr(settings, name), default=0)) > blocks:
                raise UsageError(
                    f"{flag_name(name)} names layer {last}, and at {settings.image_size} px the "
                    f"layers are 1 to {blocks}. Choose among those."
                )

    def new_architecture(self) -> Architecture:
        settings, style_dim = self.settings, min(512, self.settings.fmap_max)
        shared = {
            "kind": "stylegan2",
            **self.image_spec,
            "widths": self.widths(),
            "attention_layers": list(settings.attn_layers),
            "clamp": 256,
        }
        del shared["image_size"]
        return super().new_architecture() | {
            "generator": {
                **shared,
                "latent_dim": style_dim,
                "style_dim": style_dim,
                "mapping_layers": 2,
                "mapping_rate": settings.lr_mlp,
                "learned_constant": not settings.no_const,
            },
            "discriminator": {
                **shared,
                "deviation_group": 4,
                "quantized_layers": list(settings.fq_layers),
                "codebook_size": settings.fq_dict_size,
            },
            "regularizers": [
                {"kind": "r1", "every": 16, "gamma_scale": 0.0002},
                {"kind": "path_length", "every": 4, "weight": 2.0, "rate": 0.01},
            ],
        }

    def generator(self) -> Generator:
        from gantrain.networks.build import build_generator

        generator = build_generator(self.architecture)
        generator.mixing_prob = self.settings.mixed_prob
        return generator

    def discriminator(self) -> Discriminator:
        from gantrain.networks.build import build_discriminator
        from gantrain.training.contrastive import ContrastHead

        discriminator = build_discriminator(self.architecture, None)
        if self.settings.cl_reg:
            discriminator.contrast_head = ContrastHead(discriminator.embedding_dim)
        return discriminator

    def regularizers(self) -> dict[str, Regularizer]:
        from gantrain.training.contrastive import Contrastive
        from gantrain.training.regularizers import R1, PathLength

        settings = self.settings
        r1, path = self.architecture["regularizers"]
        gamma = settings.r1_gamma
        if isinstance(gamma, str):
            gamma = r1["gamma_scale"] * settings.size.area / settings.images_per_step
        regularizers = {
            "r1": R1(every=r1["every"], gamma=gamma),
            "path_length": PathLength(
                every=path["every"], weight=path["weight"], rate=path["rate"]
            ),
        }
        # Disabled and not dropped: its running mean stays in the checkpoints, for later.
        regularizers["path_length"].enabled = not settings.no_pl_reg
        return regularizers | ({"contrastive": Contrastive(every=1)} if settings.cl_reg else {})
