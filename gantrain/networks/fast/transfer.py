"""Carrying the `fast` networks' weights over to another size, width, colour mode or class count."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.build import build_generator
from gantrain.networks.fast.discriminator import FastDiscriminator
from gantrain.networks.fast.generator import FastGenerator
from gantrain.networks.fast.layers import POOLED_SIDE
from gantrain.networks.ops.shapes import resized
from gantrain.networks.transfer import Change, Weights, load_matching, resized_maps, with_length
from gantrain.runtime.seeding import seeded

_LATENTS_TO_FIT = 16


def generator_weights(old: Weights, generator: FastGenerator, change: Change) -> Weights:
    """Weights with which `generator` gives the old pictures, as nearly as its shape allows."""
    fresh = {name: tensor.cpu() for name, tensor in generator.state_dict().items()}
    (before, now), weights = change.pyramids, dict(old)
    stem = old["stem.weight"].unflatten(0, (before.first_map.area, -1)).permute(1, 2, 0)
    stem = resized_maps(stem, before.first_map, now.first_map)  # [channels, latent, positions]
    weights["stem.weight"] = stem.permute(2, 0, 1).flatten(0, 1)
    for name in old:
        if "to_image" in name:
            weights[name] = change.output_channels(old[name])
    if now.levels != before.levels:  # New levels start by adding nothing to the upsampled image.
        for part in ("weight", "bias"):
            weights[f"coarse_to_image.{before.levels - 1}.{part}"] = weights[f"to_image.{part}"]
            blank = torch.zeros_like(fresh[f"to_image.{part}"])
            weights[f"to_image.{part}"] = weights.get(
                f"coarse_to_image.{now.levels - 1}.{part}", blank
            )
    weights["to_image.bias"] = weights["to_image.bias"] + change.opaque_bias
    if all(change.classes):
        weights["embedding"] = change.by_class(old["embedding"], fresh["embedding"], 0)
    if list(change.class_map) != list(range(change.classes[0])):
        weights.pop("prior.class_counts", None)
    for name in fresh.keys() - old.keys():
        if "class_shift" in name:  # Zero, so that labels have no effect at first.
            weights[name] = torch.zeros_like(fresh[name])
    for name in weights.keys() & fresh.keys():
        if weights[name].shape != fresh[name].shape and not name.endswith(".noise"):
            groups = _channel_groups(name, now.first_map.area)
            weights[name] = _with_width(weights[name], fresh[name], *groups)
    widths = zip(change.old["widths"], change.new["widths"], strict=False)
    is_narrower = any(new < was for was, new in widths)
    if now.levels < before.levels or (now.levels == before.levels and is_narrower):
        weights |= _fitted_output(old, weights, generator, change)
    return weights


def _channel_groups(name: str, positions: int) -> tuple[int, int]:
    """How many runs of a layer's channels lie along its tensor's first axis, and its second."""
    if name == "stem.weight":
        return 2 * positions, 1
    if name.endswith("squeeze.weight"):
        return 1, POOLED_SIDE**2
    return 2 if name.startswith(("blocks.", "stem_", "encoder.")) else 1, 1  # values, then gates


def _with_width(
    old: Tensor, fresh: Tensor, output_groups: int = 1, input_groups: int = 1
) -> Tensor:
    """`old` in the shape of `fresh`, without its last channels or with more.

    The old outputs ignore the new inputs, so a widened network computes what it did before.
    """
    was, now = (
        x.reshape(output_groups, len(x) // output_groups, input_groups, -1, x[0].shape[1:].numel())
        if x.ndim > 1
        else x.reshape(output_groups, -1, 1, 1, 1)
        for x in (old, fresh.clone())
    )
    if fresh.ndim > 1 and fresh.any():
        now *= old.std() / fresh.std()
    outputs, inputs = (min(was.shape[axis], now.shape[axis]) for axis in (1, 3))
    now[:, :outputs] = 0
    now[:, :outputs, :, :inputs] = was[:, :outputs, :, :inputs]
    return now.reshape(fresh.shape)


@torch.no_grad()
def _fitted_output(
    old: Weights, weights: Weights, generator: FastGenerator, change: Change
) -> Weights:
    """The output layer that comes closest to the old pictures, by least squares."""
    with seeded("fitting an output layer"):
        teacher = build_generator({"generator": change.old})
        student = copy.deepcopy(generator).cpu()
        load_matching(teacher, old)
        load_matching(student, weights)
        z = teacher.random_latents(_LATENTS_TO_FIT)
        teacher_ws, student_ws = (
            net.styles(z, torch.eye(net.classes)[[0] * len(z)] if net.classes else None)
            for net in (teacher, student)
        )
        guides = student.example_guides
        canvas = student.pyramid.shape_at(student.pyramid.levels - 1)
        theirs = None if guides is None else resized(guides, (teacher.height, teacher.width))
        wanted = resized(teacher.render(teacher_ws, theirs), canvas)
        wanted = change.output_channels(wanted.transpose(0, 1)).transpose(0, 1)
        wanted = wanted + change.opaque_bias[:, None, None]
        residual = wanted - resized(student.render(student_ws, guides), canvas)
        on_canvas = (
            None if guides is None else student.pyramid.to_canvas(guides, resize=student.resize)
        )
        features = student.feature_maps(student_ws, on_canvas, student.pyramid.levels)[-1]
    stride = max(1, min(canvas) // 32)  # A sample of the pixels is enough.
    patches = F.unfold(features, 3, padding=1, stride=stride).transpose(1, 2).flatten(0, 1)
    patches = F.pad(patches, (0, 1), value=1)  # [pixels, 9 x channels + 1]
    targets = residual[:, :, ::stride, ::stride].permute(0, 2, 3, 1).flatten(0, 2)
    gram = patches.T @ patches
    gram.diagonal().add_(1e-2 * gram.diagonal().mean())
    solution = torch.linalg.solve(gram, patches.T @ targets)
    return {
        "to_image.weight": weights["to_image.weight"] + solution[:-1].T.unflatten(1, (-1, 3, 3)),
        "to_image.bias": weights["to_image.bias"] + solution[-1],
    }


def discriminator_weights(
    old: Weights, discriminator: FastDiscriminator, change: Change
) -> Weights:
    fresh = {name: tensor.cpu() for name, tensor in discriminator.state_dict().items()}
    for name in [name for name in fresh if name.startswith("detail_") and name not in old]:
        if (whole := name.removeprefix("detail_")) in old:  # A head for crops starts as its twin.
            old = old | {name: old[whole]}
    # The standardisers have been fitted to the new data, and the pairing to what they give.
    weights = old | {name: x for name, x in fresh.items() if name.startswith("standardizers.")}
    old_shared, shared = (1 + side.get("code_dim", 0) for side in (change.old, change.new))
    for prefix, head in discriminator.named_modules():
        if not isinstance(head, torch.nn.ModuleDict):
            continue
        *hidden, last = (f"{prefix}.{name}" for name in head)
        if (first := f"{hidden[0]}.weight") not in old:
            continue
        if prefix.endswith(".0"):
            weights[first] = change.input_channels(old[first])
        for name in (f"{layer}.{part}" for layer in (*hidden, last) for part in ("weight", "bias")):
            # In a pixel head of another depth, another kind of layer is in this place.
            weight = name.replace(".bias", ".weight")
            if weight not in old or old[weight].shape[2:] != fresh[weight].shape[2:]:
                weights.pop(name, None)
                continue
            if name.startswith(f"{last}."):
                common, by_class = old[name].tensor_split([old_shared])
                rows = torch.cat([with_length(common, 0, shared), by_class])
                blank = rows.new_zeros(len(fresh[name]), *rows.shape[1:])
                weights[name] = change.by_class(rows, blank, 0, shared)
            weights[name] = _with_width(weights[name], fresh[name])
    if "classifier" in old and "classifier" in fresh:
        weights["classifier"] = change.by_class(old["classifier"], fresh["classifier"], 0)
    return weights
