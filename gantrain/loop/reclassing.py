"""Carrying a conditional model's weights over to data with other classes, or with none."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from gantrain.networks.build import build_discriminator
from gantrain.networks.stylegan2.discriminator import ResidualDiscriminator
from gantrain.runs.checkpoint import Arrays, Checkpoint
from gantrain.runtime.seeding import seeded


def class_order(known: Sequence[str], found: Sequence[str]) -> list[str]:
    """The data's classes, as the new model will number them.

    Where there are as many as before, those with new names take the places of those that are gone.
    """
    if len(found) != len(known):
        return list(found)
    newcomers = (name for name in found if name not in known)
    return [name if name in found else next(newcomers) for name in known]


def for_classes(source: Checkpoint, classes: Sequence[str], fresh: Arrays) -> dict[str, np.ndarray]:
    """A class that keeps its name keeps its weights, and the others take theirs from `fresh`."""
    known, arrays = source.header.classes, dict(source.arrays)
    kept = [name for name in classes if name in known]
    for name, old in source.arrays.items():
        if name not in fresh or fresh[name].shape == old.shape:
            continue
        # The classes lie at the end of the one axis that has changed, after any shared entries.
        new = np.array(fresh[name])
        axis = np.flatnonzero(np.subtract(new.shape, old.shape))[0]
        shared = old.shape[axis] - len(known)
        there, here = (
            [*range(shared), *(shared + order.index(label) for label in kept)]
            for order in (known, classes)
        )
        # An equalised layer divides by the root of its count of inputs.
        gain = math.sqrt(len(classes) / len(known)) if name.endswith("embed.weight") else 1
        new.swapaxes(0, axis)[here] = gain * old.swapaxes(0, axis)[there]
        arrays[name] = new
    return arrays


def merged(source: Checkpoint, fresh: Arrays) -> dict[str, np.ndarray]:
    """Unconditional networks, shaped as in `fresh`.

    StyleGAN2's are exactly those of the first class. The fast ones keep what all classes share.
    """
    arrays, architecture = dict(source.arrays), source.header.architecture
    if architecture["generator"]["kind"] == "stylegan2":
        for part in ("generator", "generator_ema"):
            _fold_first_class(arrays, f"{part}.mapping", architecture["generator"]["latent_dim"])
        if source.part("discriminator"):
            projection = _first_projection(source)
            for name in ("discriminator.b4.out.weight", "discriminator.b4.out.bias"):
                arrays[name] = projection @ arrays[name]
    # What is shared comes first along each axis.
    return {
        name: np.array(array[tuple(map(slice, fresh[name].shape))])
        for name, array in arrays.items()
        if name in fresh
    }


def _fold_first_class(arrays: dict[str, np.ndarray], mapping: str, latent_dim: int) -> None:
    """A constant input to the mapping's first layer is a part of its bias."""
    table, weight = arrays[f"{mapping}.embed.weight"], arrays[f"{mapping}.fc0.weight"]
    embedded = table[:, 0] / math.sqrt(table.shape[1]) + arrays[f"{mapping}.embed.bias"]
    embedded /= np.sqrt(np.square(embedded).mean() + 1e-8)
    weight = weight / math.sqrt(weight.shape[1])
    arrays[f"{mapping}.fc0.weight"] = weight[:, :latent_dim] * math.sqrt(latent_dim)
    arrays[f"{mapping}.fc0.bias"] = (
        arrays[f"{mapping}.fc0.bias"] + weight[:, latent_dim:] @ embedded
    )


@torch.no_grad()
def _first_projection(source: Checkpoint) -> np.ndarray:
    with seeded("weights that are replaced at once"):
        judge = build_discriminator(source.header.architecture, None)
    assert isinstance(judge, ResidualDiscriminator)
    weights = {
        name: torch.from_numpy(array) for name, array in source.part("discriminator").items()
    }
    judge.load_state_dict(weights, strict=False)  # It may have had the head of --cl-reg.
    return judge.projection(torch.eye(1, len(source.header.classes))).numpy()
