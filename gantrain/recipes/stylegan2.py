"""`stylegan2`: StyleGAN2-ADA (Karras et al., 2020). It also trains imported models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from gantrain.config.flags import MODEL, Probability, flag
from gantrain.config.machine import Machine
from gantrain.config.method import doublings
from gantrain.config.settings import Settings
from gantrain.config.size import Size
from gantrain.config.values import validate
from gantrain.errors import UsageError, setting
from gantrain.recipes.base import Architecture, Recipe, unless_overridden

if TYPE_CHECKING:
    from gantrain.networks.base import Discriminator, Generator, Network
    from gantrain.networks.transfer import Change, Weights
    from gantrain.training.regularizers import Regularizer


# Small pictures are trained for thousands of steps, not millions. Narrow networks take more steps
# in that time, and bear a higher rate. From this size on, the published values hold.
PUBLISHED_SIZE = Size(256, 256)
R1Gamma = NonNegativeFloat | Literal["auto"]


def shrinkage(size: Size) -> int:
    """By which factor `size` is below the published one: 1, 2, 4, or 8 from 32 px down."""
    return 2 ** min(3, max(0, doublings(PUBLISHED_SIZE) - doublings(size)))


def rate_factor(images_per_step: int) -> float:
    """A batch below 16 has noisier gradients, and so gets a lower rate."""
    return min(1, images_per_step / 16) ** 0.5


def layer_numbers(value: Any) -> tuple[int, ...]:
    return tuple(sorted(set(validate(tuple[Annotated[int, Field(ge=1, le=9)], ...], value))))


@dataclass(frozen=True, kw_only=True)
class StyleGAN2Settings(Settings):
    attn_layers: tuple[int, ...] = flag(
        (), layer_numbers, "stylegan2: blocks with attention, 1 being the largest.", MODEL
    )
    fq_layers: tuple[int, ...] = flag(
        (), layer_numbers, "stylegan2: the discriminator's blocks to quantise after.", MODEL
    )
    fq_dict_size: Annotated[int, Field(ge=2, le=65536)] = flag(
        256, help="stylegan2: entries of a codebook.", kind=MODEL, needs="fq_layers"
    )
    no_const: bool = flag(False, help="stylegan2: start from w, not from a constant.", kind=MODEL)
    lr_mlp: PositiveFloat = flag(
        0.01, help="stylegan2: the mapping's learning rate multiplier.", kind=MODEL
    )
    cl_reg: bool = flag(
        False, help="stylegan2: contrastive regularisation.", kind=MODEL, adaptable=True
    )
    r1_gamma: R1Gamma = flag(
        "auto",
        help="stylegan2, r3gan: the gradient penalty's weight. Raise it if the discriminator wins.",
        inherited=True,
    )
    no_pl_reg: bool = flag(False, help="stylegan2: no path length penalty.")
    mixed_prob: Probability = flag(0.9, help="stylegan2: how often styles are mixed.")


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
    def new_run_defaults(cls, settings: StyleGAN2Settings, machine: Machine) -> Mapping[str, Any]:
        shrink = shrinkage(settings.size)
        rate = 2.5e-3 * shrink ** (2 / 3) * rate_factor(settings.images_per_step)
        scaled = {
            "network_capacity": 16 if shrink <= 2 else 8,
            "fmap_max": 512 // shrink,
            "learning_rate": float(f"{rate:.2g}"),
        }
        # The geometric augmentations resample, which would blur pixel art.
        crisp = {"aug_types": ("blit", "recolor")} if settings.pixel_art else {}
        return unless_overridden(scaled, cls, StyleGAN2) | crisp

    @classmethod
    def check_new_run(cls, settings: StyleGAN2Settings) -> None:
        blocks = doublings(settings.size)
        for name in ("attn_layers", "fq_layers"):
            if (last := max(getattr(settings, name), default=0)) > blocks:
                raise UsageError(
                    f"{setting(name)} names layer {last}, and at {settings.image_size} px the "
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
                {"kind": "r1", "every": 16, "gamma_scale": 0.0002, "min_area": PUBLISHED_SIZE.area},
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
        regularizers = {
            "r1": R1(every=r1["every"], gamma=self._gamma(**r1)),
            "path_length": PathLength(
                every=path["every"], weight=path["weight"], rate=path["rate"]
            ),
        }
        # Disabled and not dropped: its running mean stays in the checkpoints, for later.
        regularizers["path_length"].enabled = not settings.no_pl_reg
        return regularizers | (
            {"contrastive": Contrastive("discriminator", every=1)} if settings.cl_reg else {}
        )

    def _gamma(self, gamma_scale: float, min_area: int = 0, **_: Any) -> float:
        """NVIDIA's rule of thumb. Under a higher rate, small pictures need the weight of larger."""
        settings = self.settings
        if not isinstance(settings.r1_gamma, str):
            return settings.r1_gamma
        return gamma_scale * max(settings.size.area, min_area) / settings.images_per_step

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
                "no classes, tiling or palette.\n"
                f"Drop those settings, or drop {setting('init_from')}."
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
