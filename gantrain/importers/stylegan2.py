"""From tensors with NVIDIA's names to the networks that their shapes describe."""

from typing import Any, NamedTuple

from gantrain.config.size import Size
from gantrain.importers.model import Networks, Weights, assemble, count_of
from gantrain.runs.checkpoint import Checkpoint


class Details(NamedTuple):
    """What the shapes do not show."""

    mapping_rate: float
    clamp: float | None
    discriminator_clamp: float | None = None
    deviation_group: int = 4
    label_rate: float = 0.01


def from_nvidia_names(format_name: str, details: Details, networks: Networks) -> Checkpoint:
    description = _generator(networks.ema, details)
    architecture = {"generator": description}
    if networks.discriminator:
        architecture["discriminator"] = _discriminator(networks.discriminator, description, details)
    flags = {
        # The nearest flags. The widths themselves are stored, and are what counts.
        "network_capacity": max(1, description["widths"][-1] // 2),
        "fmap_max": max(description["widths"]),
        "conditional": description["classes"] > 0,
    }
    return assemble(format_name, architecture, flags, networks)


def _generator(weights: Weights, details: Details) -> dict[str, Any]:
    sizes = [4 << level for level in range(count_of(r"synthesis\.b\d+\.conv1\.weight", weights))]
    style_dim, inputs = weights["mapping.fc0.weight"].shape
    classes = weights["mapping.embed.weight"].shape[1] if "mapping.embed.weight" in weights else 0
    return {
        "kind": "stylegan2",
        "channels": len(weights["synthesis.b4.torgb.weight"]),
        "classes": classes,
        "widths": [len(weights[f"synthesis.b{size}.conv1.weight"]) for size in sizes],
        "clamp": details.clamp,
        "latent_dim": inputs - style_dim if classes else inputs,
        "style_dim": style_dim,
        "mapping_layers": count_of(r"mapping\.fc\d+\.weight", weights),
        "mapping_rate": details.mapping_rate,
        "guided": False,
        "tileable": False,
        "palette": None,
        **_shape(weights, len(sizes)),
    }


def _shape(weights: Weights, levels: int) -> dict[str, Any]:
    """Forks for pictures that are not square start from a map other than 4x4."""
    height, width = weights["synthesis.b4.const"].shape[-2:]
    size = Size(width << levels - 1, height << levels - 1)
    return {"image_size": size.stored, "first_map": [width, height], "resize": False}


def _discriminator(weights: Weights, generator: dict[str, Any], details: Details) -> dict[str, Any]:
    sizes = [4 << level for level in range(1, len(generator["widths"]))]
    first_layers = ["b4.conv", *(f"b{size}.conv0" for size in sizes)]
    return {
        "kind": "stylegan2",
        "channels": generator["channels"],
        "classes": generator["classes"],
        "widths": [len(weights[f"{layer}.weight"]) for layer in first_layers],
        "clamp": details.discriminator_clamp,
        "deviation_group": details.deviation_group,
        "residual": "b8.skip.weight" in weights,
        "label_dim": len(weights["b4.out.weight"]),
        "label_layers": count_of(r"mapping\.fc\d+\.weight", weights),
        "label_rate": details.label_rate,
        **{name: generator[name] for name in ("image_size", "first_map", "resize")},
    }
