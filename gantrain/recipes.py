"""A recipe is data: default settings, and the names and numbers of an architecture.

A run stores its architecture, so changing a number here never changes a run that exists.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from gantrain.config import Settings


class Recipe(NamedTuple):
    defaults: Mapping[str, Any]
    architecture: Callable[["Settings", int], dict[str, Any]]  # for so many classes, or 0
    own_settings: tuple[str, ...]  # which select it, and which other recipes refuse


def widths(settings: "Settings") -> list[int]:
    """Channels at 4, 8, 16, ... pixels: twice the capacity at full size, doubling downwards."""
    levels = settings.image_size.bit_length() - 2
    full_size = 2 * settings.network_capacity
    return [min(full_size << level, settings.fmap_max) for level in reversed(range(levels))]


def backbone_input_size(image_size: int) -> int:
    """Small pictures are enlarged: that costs time, and gains more in what each step teaches."""
    return {32: 64, 64: 112, 128: 128}.get(image_size, 224)


def _of_both_networks(settings: "Settings", classes: int) -> dict[str, Any]:
    return {
        "kind": settings.recipe,
        "channels": settings.channels,
        "classes": classes,
        "guided": settings.attn_data is not None,
    }


def _fast(settings: "Settings", classes: int) -> dict[str, Any]:
    shared, capacity = _of_both_networks(settings, classes), settings.network_capacity
    return {
        "generator": {**shared, "widths": widths(settings), "latent_dim": 64},
        "discriminator": {
            **shared,
            "image_size": settings.image_size,
            # With no backbone, the pixel head is all there is.
            "pixel_width": (4 if settings.backbone == "none" else 2) * capacity,
            "most_pixel_width": min(16 * capacity, settings.fmap_max),
            "patch_widths": [min(n * capacity, settings.fmap_max) for n in (8, 8, 16, 32)],
        },
        "loss": "hinge",
        # A backbone cares little for colour, and its gradients would drown those of the pixels.
        "pixel_weight": 8,
        "regularizers": [],
        "betas": [0.0, 0.99],
        # Small heads memorise a small set in minutes, so augmentation must be quick to answer.
        "ada": {"target": 0.6, "every": 4, "ramp_images": 10_000},
        "average": {"half_life_steps": 500, "ramp": 0.05},
    }


def _stylegan2(settings: "Settings", classes: int) -> dict[str, Any]:
    shared = _of_both_networks(settings, classes) | {
        "widths": widths(settings),
        "attention_layers": list(settings.attn_layers),
        "clamp": 256,
    }
    style_dim = min(512, settings.fmap_max)
    return {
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
        "loss": "logistic",
        "pixel_weight": 1,
        "regularizers": [
            {"kind": "r1", "every": 16, "gamma_scale": 0.0002},
            {"kind": "path_length", "every": 4, "weight": 2.0, "rate": 0.01},
        ],
        "betas": [0.0, 0.99],
        "ada": {"target": 0.6, "every": 4, "ramp_images": 500_000},
        "average": {"half_life_steps": 312.5, "ramp": 0.05},
    }


RECIPES = {
    "fast": Recipe(
        {
            "backbone": "resnet18.a1_in1k",
            "network_capacity": 8,
            "fmap_max": 256,
            "learning_rate": 4e-3,
            "ttur_mult": 1.5,
            "aug_types": ("color", "translation"),
        },
        _fast,
        ("backbone",),
    ),
    "stylegan2": Recipe(
        {"learning_rate": 2.5e-3, "aug_types": ("blit", "geometry", "recolor")},
        _stylegan2,
        (
            *("r1_gamma", "no_pl_reg", "mixed_prob", "lr_mlp", "no_const", "cl_reg"),
            *("attn_layers", "fq_layers", "fq_dict_size"),
        ),
    ),
}
