"""The last step of every importer: checking weights against our networks, and adding a header."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gantrain.config.size import MAX_ASPECT, MAX_SIDE, MIN_SIDE, image_size
from gantrain.importers.containers import Unsupported
from gantrain.networks.base import Inputs
from gantrain.networks.build import build_discriminator, build_generator
from gantrain.runs.checkpoint import Arrays, Checkpoint, Header
from gantrain.runtime.seeding import seeded

Weights = dict[str, Tensor]

_MEAN_STYLE = "mapping.w_avg"
_MEAN_STYLE_LATENTS = 10_000


class Networks(NamedTuple):
    ema: Weights
    generator: Weights | None
    discriminator: Weights | None


class NotFinite(Unsupported):
    """The weights are of a known design, from a run that diverged."""


def renamed(weights: Mapping[str, Tensor], rules: Iterable[tuple[str, str]]) -> Weights:
    """Rewrite each name by every rule in turn. A name that becomes empty is dropped."""
    result = dict(weights)
    for pattern, replacement in rules:
        result = {re.sub(pattern, replacement, name): tensor for name, tensor in result.items()}
    result.pop("", None)
    return result


def count_of(pattern: str, weights: Weights) -> int:
    return sum(bool(re.fullmatch(pattern, name)) for name in weights)


def assemble(
    format_name: str, architecture: dict[str, Any], flags: dict[str, Any], networks: Networks
) -> Checkpoint:
    """`flags` are those that differ from the stylegan2 recipe's, apart from size and channels."""
    description = architecture["generator"]
    settings = _settings(description, flags)
    architecture = architecture | {"backbone": None, "imported": format_name}
    parts = {}
    for part, weights in (("generator_ema", networks.ema), ("generator", networks.generator)):
        weights = weights or networks.ema
        with seeded("noise that a file lacks"):
            network = build_generator(architecture).eval()
            _load(network, weights, "generator")
            if _MEAN_STYLE not in weights:
                with torch.no_grad():
                    network.calibrate([Inputs(network.random_latents(_MEAN_STYLE_LATENTS))])
        parts[part] = network.state_dict()
    if networks.discriminator:
        with seeded("unused initial weights"):
            built = build_discriminator(architecture, None)
        _load(built, networks.discriminator, "discriminator")
        parts["discriminator"] = built.state_dict()
    arrays = {
        f"{part}.{name}": tensor.numpy()
        for part, tensors in parts.items()
        for name, tensor in tensors.items()
    }
    classes = [str(number) for number in range(description.get("classes", 0))]
    return initial_checkpoint(settings, architecture, classes, arrays)


def initial_checkpoint(
    settings: Mapping[str, Any], architecture: dict[str, Any], classes: list[str], arrays: Arrays
) -> Checkpoint:
    header = Header(
        step=0,
        images_seen=0,
        seconds=0.0,
        rollbacks=0,
        micro_batch_limit=None,
        parent=None,
        settings={name: value for name, value in settings.items() if name != "data"},
        architecture={"weight_schedule": None, "class_weight": 0.0} | architecture,
        classes=classes,
        data_fingerprint={"pictures": 0},
        events=[],
        applied_once={"flags": {}, "job": []},
    )
    return Checkpoint(header, arrays)


def _settings(generator: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    size, channels = (
        generator.get("image_size", 2 << len(generator["widths"])),
        generator["channels"],
    )
    try:
        is_supported = channels <= 4 and image_size(size)
    except ValueError:
        is_supported = False
    if not is_supported:
        raise Unsupported(
            f"generates {channels} channels at {size} px. gantrain takes up to 4 channels, and "
            f"sides of {MIN_SIDE} to {MAX_SIDE} px that are at most {MAX_ASPECT} to 1."
        )
    values = {
        "recipe": "stylegan2",
        "image_size": size,
        "greyscale": channels < 3,
        "transparent": channels in (2, 4),
        "lr_mlp": generator["mapping_rate"],
    }
    return {**values, **flags}


def _load(network: nn.Module, weights: Weights, what: str) -> None:
    """Like `load_state_dict`, but axes of size 1 are ignored, and noise may be missing."""
    own = network.state_dict()
    if unknown := sorted(weights.keys() - own.keys()):
        raise Unsupported(f"holds a {what} of another design: gantrain's has no {unknown[0]}.")
    for name, tensor in own.items():
        if name not in weights:
            if name != _MEAN_STYLE and not name.endswith("noise_const"):
                raise Unsupported(f"holds a {what} of another design: it has no {name}.")
        elif weights[name].squeeze().shape != tensor.squeeze().shape:
            raise Unsupported(
                f"holds a {what} of another design: its {name} has shape "
                f"{list(weights[name].shape)}, not {list(tensor.shape)}."
            )
        elif not tensor.copy_(weights[name].detach().reshape(tensor.shape)).isfinite().all():
            raise NotFinite(
                f"holds a {what} whose {name} is NaN or infinite.\nChoose an earlier checkpoint."
            )
