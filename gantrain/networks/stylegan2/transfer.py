"""Carrying StyleGAN2's weights into networks of another size, colour mode or class count.

An equalised layer divides by the root of its fan-in, so weights are rescaled when that changes.
"""

import math

import torch

from gantrain.networks.ops.layers import unit_rms
from gantrain.networks.stylegan2.mapping import Mapping
from gantrain.networks.transfer import Change, Weights, resized_maps, with_length


def generator_weights(old: Weights, fresh: Weights, change: Change) -> Weights:
    """Weights that give the old pictures, as nearly as the new shape allows."""
    (before, now), weights = change.pyramids, dict(old)
    maps = before.first_map, now.first_map
    for name, tensor in old.items():
        if name.endswith(("torgb.weight", "torgb.bias")):
            weights[name] = change.output_channels(tensor)
        elif name.endswith("b4.const"):
            weights[name] = resized_maps(tensor.flatten(1), *maps).view_as(fresh[name])
        elif ".b4.start." in name:
            by_position = tensor.unflatten(0, (-1, maps[0].area)).transpose(1, -1)
            weights[name] = resized_maps(by_position, *maps).transpose(1, -1).flatten(0, 1)
    for level in range(before.levels, now.levels):  # New blocks start by adding nothing.
        for name in (f"synthesis.b{4 << level}.torgb.{part}" for part in ("weight", "bias")):
            weights[name] = torch.zeros_like(fresh[name], device="cpu")
    last_bias = f"synthesis.b{4 << now.levels - 1}.torgb.bias"
    weights[last_bias] = weights[last_bias] + change.opaque_bias

    had, has = change.classes
    first_layer, latent_dim = old["mapping.fc0.weight"], change.old["latent_dim"]
    if had and has:
        weights["mapping.embed.weight"] = _embedding(old, fresh, change)
    elif has:  # The labels' columns start at zero.
        inputs = fresh["mapping.fc0.weight"].shape[1]
        weights["mapping.fc0.weight"] = with_length(first_layer, 1, inputs) * math.sqrt(
            inputs / latent_dim
        )
    elif had:  # The first class becomes a constant input, which is a part of the bias.
        embedded = old["mapping.embed.weight"][:, 0] / math.sqrt(had) + old["mapping.embed.bias"]
        first_layer = first_layer / math.sqrt(first_layer.shape[1])
        weights["mapping.fc0.weight"] = first_layer[:, :latent_dim] * math.sqrt(latent_dim)
        weights["mapping.fc0.bias"] = (
            old["mapping.fc0.bias"] + first_layer[:, latent_dim:] @ unit_rms(embedded[None])[0]
        )
    return weights


def discriminator_weights(old: Weights, fresh: Weights, change: Change) -> Weights:
    (before, now), weights = change.pyramids, dict(old)
    old_top, top = (f"b{4 << pyramid.levels - 1}" for pyramid in (before, now))
    from_image = change.input_channels(old[f"{old_top}.fromrgb.weight"])
    gain = math.sqrt(from_image.shape[1] / old[f"{old_top}.fromrgb.weight"].shape[1])
    if now.levels >= before.levels:
        weights[f"{top}.fromrgb.weight"] = gain * from_image
        weights[f"{top}.fromrgb.bias"] = old[f"{old_top}.fromrgb.bias"]
    for level in range(before.levels, now.levels):  # New blocks start by only downsampling.
        if (skip := f"b{4 << level}.skip.weight") in fresh:
            width = len(fresh[skip])
            weights[skip] = math.sqrt(2 * width) * torch.eye(width)[:, :, None, None]
            weights[f"b{4 << level}.conv1.weight"] = torch.zeros(width, width, 3, 3)
    maps = before.first_map, now.first_map
    by_position = old["b4.fc.weight"].unflatten(1, (-1, maps[0].area))
    weights["b4.fc.weight"] = resized_maps(by_position, *maps).flatten(1) * math.sqrt(
        maps[0].area / maps[1].area
    )

    had, has = change.classes
    if had and has:
        weights["mapping.embed.weight"] = _embedding(old, fresh, change)
    elif had:
        projection = _first_class_projection(old, change)
        weights |= {name: projection @ old[name] for name in ("b4.out.weight", "b4.out.bias")}
    return weights


def _embedding(old: Weights, fresh: Weights, change: Change) -> torch.Tensor:
    had, has = change.classes
    name = "mapping.embed.weight"
    return change.by_class(old[name] * math.sqrt(has / had), fresh[name], 1)


@torch.no_grad()
def _first_class_projection(old: Weights, change: Change) -> torch.Tensor:
    classes, width = change.classes[0], len(old["b4.out.weight"])
    layers, rate = change.old.get("label_layers", 8), change.old.get("label_rate", 0.01)
    mapping = Mapping(0, classes, width, layers, rate)
    mapping.load_state_dict({name: old[f"mapping.{name}"] for name in mapping.state_dict()})
    return mapping(None, torch.eye(1, classes)) / math.sqrt(width)
