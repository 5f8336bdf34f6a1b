"""`stylegan2`: StyleGAN2-ADA (Karras et al., 2020). It also trains imported models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from gantrain.config import flags
from gantrain.config.flags import (
    MODEL,
    TRAINING,
    Overrides,
    flag,
    flag_name,
    integer,
    positive,
    probability,
    switch,
)
from gantrain.config.method import doublings
from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.recipes.base import Architecture, Recipe

if TYPE_CHECKING:
    from gantrain.networks.base import Discriminator, Generator, Network
    from gantrain.networks.transfer import Change, Weights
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
    no_const: bool = flag(False, switch, "stylegan2: start from w, not from a constant.", MODEL)
    lr_mlp: float = flag(
        0.01, positive, "stylegan2: the mapping's learning rate multiplier.", MODEL
    )
    cl_reg: bool = flag(False, switch, "stylegan2: contrastive regularisation.", MODEL)
    r1_gamma: float | str = flag(
        "auto",
        flags.or_word("auto", flags.not_negative),
        "stylegan2, r3gan: the gradient penalty's weight. Raise it if the discriminator wins.",
        TRAINING,
    )
    no_pl_reg: bool = flag(False, switch, "stylegan2: no path length penalty.", TRAINING)
    mixed_prob: float = flag(0.9, probability, "stylegan2: how often styles are mixed.", TRAINING)


class StyleGAN2(Recipe):
    name = "stylegan2"
    capturable = True
    Settings = StyleGAN2Settings
    settings: StyleGAN2Settings
    defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 2.5e-3,
        "aug_types": ("blit", "geometry", "recolor"),
    }

    activations_per_feature = 20

    @classmethod
    def defaults_for(cls, chosen: Overrides) -> Mapping[str, Any]:
        # The geometric augmentations resample, which would blur pixel art.
        return cls.defaults | (
            {"aug_types": ("blit", "recolor")} if chosen.get("pixel_art") else {}
        )

    @classmethod
    def check_new_run(cls, settings: StyleGAN2Settings) -> None:
        blocks = doublings(settings.size)
        for name in ("attn_layers", "fq_layers"):
            if (last := max(getattr(settings, name), default=0)) > blocks:
                raise UsageError(
                    f"{flag_name(name)} names layer {last}, and at {settings.image_size} px the "
                    f"layers are 1 to {blocks}. Choose among those."
                )

    def new_architecture(self) -> Architecture:
        settings, style_dim = self.settings, min(512, self.settings.fmap_max)
        base = super().new_architecture()
        shared = {
            "kind": "stylegan2",
            **self.geometry(),
            "attention_layers": list(settings.attn_layers),
            "clamp": 256,
        }
        return base | {
            "generator": {
                **base["generator"],
                **shared,
                "latent_dim": style_dim,
                "style_dim": style_dim,
                "mapping_layers": 2,
                "mapping_rate": settings.lr_mlp,
                "learned_constant": not settings.no_const,
            },
            "discriminator": {
                **base["discriminator"],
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
        return regularizers | (
            {"contrastive": Contrastive("discriminator", every=1)} if settings.cl_reg else {}
        )

    def inherited_architecture(self, source: Architecture) -> Architecture:
        # An imported model also keeps its own loss, betas and penalties.
        fine_tuning = super().inherited_architecture(source)
        architecture = (
            fine_tuning | source | {name: fine_tuning[name] for name in ("ada", "average")}
        )
        for network in ("generator", "discriminator"):
            old = (self.architecture | source)[network]
            architecture[network] = self._inherited(old, network)
        return architecture

    def _inherited(self, old: Architecture, network: str) -> Architecture:
        from gantrain.networks.transfer import resized_description

        spec = {
            name: value
            for name, value in self.image_spec.items()
            if name in self.architecture[network]
        }
        if old["kind"] != "stylegan2":
            self._refuse_changes(old, network)
            return old
        new = resized_description(old, self.settings.size) | spec
        new["resize"] = new.get("resize", False) or self.settings.tileable
        added = len(new["widths"]) - len(old["widths"])
        for name in {"attention_layers", "quantized_layers"} & old.keys():  # counted from the top
            new[name] = [layer + added for layer in old[name] if layer + added > 0]
        return new

    def _refuse_changes(self, old: Architecture, network: str) -> None:
        settings, side = self.settings, 2 << len(old["widths"])
        changed = (
            *(settings.image_size != side, settings.channels != old["channels"], self.classes),
            *(settings.tileable, settings.pixel_art),
        )
        if network == "generator" and any(changed):
            raise UsageError(
                f"A model of stylegan2_pytorch keeps its size ({side} px) and channels, and takes "
                "no classes, tiling or palette.\nDrop those flags, or drop --init-from."
            )

    def adapt_weights(self, network: Network, weights: Weights, change: Change) -> Weights:
        from gantrain.networks.stylegan2 import transfer
        from gantrain.networks.stylegan2.discriminator import ResidualDiscriminator
        from gantrain.networks.stylegan2.generator import StyleGenerator

        if isinstance(network, StyleGenerator):
            return transfer.generator_weights(weights, network.state_dict(), change)
        if isinstance(network, ResidualDiscriminator):
            return transfer.discriminator_weights(weights, network.state_dict(), change)
        return weights
