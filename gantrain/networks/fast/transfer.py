"""Carrying the `fast` networks' weights over to another size, colour mode or class count."""

import copy

import torch
import torch.nn.functional as F

from gantrain.networks.build import build_generator
from gantrain.networks.fast.discriminator import FastDiscriminator
from gantrain.networks.fast.generator import FastGenerator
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
            weights[f"to_image.{part}"] = torch.zeros_like(fresh[f"to_image.{part}"])
    weights["to_image.bias"] = weights["to_image.bias"] + change.opaque_bias
    if all(change.classes):
        weights["embedding"] = change.by_class(old["embedding"], fresh["embedding"], 0)
    for name in fresh.keys() - old.keys():
        if "class_shift" in name:  # Zero, so that labels have no effect at first.
            weights[name] = torch.zeros_like(fresh[name])
    if now.levels < before.levels:
        weights |= _fitted_output(old, weights, generator, change)
    return weights


@torch.no_grad()
def _fitted_output(
    old: Weights, weights: Weights, generator: FastGenerator, change: Change
) -> Weights:
    """An output layer for a level that had none, by least squares against the old pictures."""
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
        wanted = resized(teacher.render(teacher_ws, teacher.example_guides), canvas)
        wanted = change.output_channels(wanted.transpose(0, 1)).transpose(0, 1)
        wanted = wanted + change.opaque_bias[:, None, None]
        residual = wanted - resized(student.render(student_ws, guides), canvas)
        features = student.feature_maps(student_ws, guides)[-1]
    stride = max(1, min(canvas) // 32)  # A sample of the pixels is enough.
    patches = F.unfold(features, 3, padding=1, stride=stride).transpose(1, 2).flatten(0, 1)
    patches = F.pad(patches, (0, 1), value=1)  # [pixels, 9 x channels + 1]
    targets = residual[:, :, ::stride, ::stride].permute(0, 2, 3, 1).flatten(0, 2)
    gram = patches.T @ patches
    gram.diagonal().add_(1e-2 * gram.diagonal().mean())
    solution = torch.linalg.solve(gram, patches.T @ targets)
    return {
        "to_image.weight": solution[:-1].T.unflatten(1, (-1, 3, 3)),
        "to_image.bias": weights["to_image.bias"] + solution[-1],
    }


def discriminator_weights(
    old: Weights, discriminator: FastDiscriminator, change: Change
) -> Weights:
    fresh, weights = discriminator.state_dict(), dict(old)
    old_shared, shared = (1 + side.get("code_dim", 0) for side in (change.old, change.new))
    for number, head in enumerate(discriminator.heads):
        first, last = (f"heads.{number}.{n}" for n in (0, 2 * len(list(head.children())) - 2))
        weight, wanted = old[f"{first}.weight"], fresh[f"{first}.weight"].shape[1]
        weights[f"{first}.weight"] = (
            with_length(weight, 1, wanted) if number else change.input_channels(weight)
        )
        # A pixel head of another depth has no output layer in this place.
        if (
            f"{last}.weight" in old
            and old[f"{last}.weight"].shape[1:] == fresh[f"{last}.weight"].shape[1:]
        ):
            for name in (f"{last}.weight", f"{last}.bias"):
                rows = torch.cat(
                    [with_length(old[name][:old_shared], 0, shared), old[name][old_shared:]]
                )
                weights[name] = change.by_class(rows, 0 * fresh[name], 0, shared)
    if "classifier" in old and "classifier" in fresh:
        weights["classifier"] = change.by_class(old["classifier"], fresh["classifier"], 0)
    return weights
