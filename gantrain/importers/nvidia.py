"""The .pkl of NVIDIA's stylegan2-ada-pytorch, and the StyleGAN2 ones of its stylegan3."""

import re
from typing import Any

import torch

from gantrain.importers.containers import Unsupported, train_instead
from gantrain.importers.model import Networks, Weights
from gantrain.importers.stylegan2 import Details, from_nvidia_names
from gantrain.networks.ops import resample
from gantrain.runs.checkpoint import Checkpoint

NAME = "NVIDIA"

Module = dict[str, Any]  # the attributes of one of its modules


def convert(content: dict[str, Any], with_discriminator: bool) -> Checkpoint:
    ema, discriminator = content["G_ema"], content.get("D") if with_discriminator else None
    if "input" in _child(ema, "synthesis")["_modules"]:
        raise Unsupported(
            "holds a StyleGAN3 (alias-free) generator, and gantrain imports only StyleGAN2. "
            f"Generate from it with gen_images.py of NVIDIA's stylegan3.\n{train_instead()}"
        )
    ema = _with_usual_block_names(ema)
    first_block = _child(ema, "synthesis.b4")
    if (layout := first_block.get("architecture", "skip")) != "skip":
        raise Unsupported(f"holds a generator of the {layout!r} layout, and gantrain's is 'skip'.")
    details = Details(mapping_rate=_mapping_rate(ema), clamp=_clamp(_child(first_block, "conv1")))
    if discriminator:
        discriminator = _with_usual_block_names(discriminator)
        details = details._replace(
            discriminator_clamp=_clamp(_child(discriminator, "b4.conv")),
            # None stands for the whole batch.
            deviation_group=int(_child(discriminator, "b4.mbstd")["group_size"] or 4096),
            label_rate=_mapping_rate(discriminator),
        )
    generator = _weights(_with_usual_block_names(content["G"])) if content.get("G") else None
    networks = Networks(
        _weights(ema), generator, _weights(discriminator) if discriminator else None
    )
    return from_nvidia_names(NAME, details, networks)


def _with_usual_block_names(module: Module) -> Module:
    """Blocks as b4, b8, ... A fork with another first map may name them by its own sizes."""
    children = dict(module["_modules"])
    if "synthesis" in children:
        children["synthesis"] = _with_usual_block_names(children["synthesis"])
    sizes = sorted(int(name[1:]) for name in children if re.fullmatch(r"b[0-9]+", name))
    blocks = {f"b{4 << level}": children.pop(f"b{size}") for level, size in enumerate(sizes)}
    return {**module, "_modules": children | blocks}


def _child(module: Module, path: str) -> Module:
    for name in path.split("."):
        module = module["_modules"][name]
    return module


def _mapping_rate(network: Module) -> float:
    layers = (network["_modules"].get("mapping") or {}).get("_modules", {})
    return float(layers["fc0"]["bias_gain"]) if "fc0" in layers else 0.01


def _clamp(layer: Module) -> float | None:
    return None if layer.get("conv_clamp") is None else float(layer["conv_clamp"])


def _weights(module: Module, prefix: str = "") -> Weights:
    """The state dict. Layers that were frozen keep their weights among the buffers."""
    if module.get("activation", "linear") not in ("linear", "lrelu"):
        raise Unsupported(
            f"uses the activation {module['activation']}, which gantrain's networks do not."
        )
    own = {**module["_parameters"], **module["_buffers"]}
    taps = own.pop("resample_filter", None)
    if taps is not None and taps.tolist() != torch.tensor(resample.SMOOTH).tolist():
        raise Unsupported("resamples with another filter than StyleGAN2's 1, 3, 3, 1.")
    weights = {prefix + name: tensor for name, tensor in own.items() if tensor is not None}
    for name, child in module["_modules"].items():
        if child is not None:
            weights |= _weights(child, f"{prefix}{name}.")
    return weights
