"""Projecting a picture: from its file to a latent's file, and the two pictures side by side."""

import os
from pathlib import Path

from torch import Tensor

from gantrain.config.method import DEFAULT_BACKBONE
from gantrain.data.conditions import UNPAIRED, pair
from gantrain.errors import UsageError
from gantrain.inference.latent_file import encode_latent
from gantrain.inference.model import Model
from gantrain.inference.outputs import as_note, new_file
from gantrain.inference.perceptual import PerceptualLoss, psnr
from gantrain.inference.pictures import grid, png
from gantrain.inference.reading import one_picture
from gantrain.inference.sampler import from_bytes
from gantrain.inference.search import search
from gantrain.inference.subjects import maps_for
from gantrain.networks.backbone.features import Backbone
from gantrain.networks.backbone.pretrained import load_pretrained
from gantrain.runtime.seeding import seeded

_BACKBONE_SIZES = (64, 224)  # Smaller, its last maps are one place; larger, it only costs time.


def write_projection(
    model: Model,
    picture: str,
    latent_path: Path,
    picture_path: Path,
    *,
    steps: int,
    class_name: str | None,
    maps: str | None,
    backbone: str | None,
) -> float:
    """Returns how well the latent's picture matches, in decibels."""
    target, class_index = one_picture(picture, model.preprocessing), model.class_index(class_name)
    guide = _guide_of(picture, model, maps)
    likeness = PerceptualLoss(from_bytes(target, model.sampler.device), _backbone(backbone, model))
    latent = search(model.sampler, likeness, steps, class_index, guide)

    (drawn,) = model.sampler.draw([latent])
    match = psnr(target, drawn)
    notes = {**model.notes, "picture": as_note(Path(picture).name), "psnr": f"{match:.2f}"}
    with new_file(latent_path) as file:
        file.write(encode_latent(latent, notes))
    with new_file(picture_path) as file:
        file.write(png(grid([target, drawn], 2), notes))
    return match


def _guide_of(picture: str, model: Model, location: str | None) -> Tensor | None:
    if not (maps := maps_for(model, location)):
        return None
    (place,) = (
        [0]
        if len(maps) == 1
        else pair(
            [Path(picture).absolute().as_posix()], [guide_map.entry.name for guide_map in maps]
        )
    )
    if place == UNPAIRED:
        raise UsageError(f"No one map in {location} is named as {picture}. Give that map's file.")
    return from_bytes(maps[place].pixels(), model.sampler.device)


def _backbone(name: str | None, model: Model) -> Backbone | None:
    if name is None:
        # A run that was trained from a weights file may well be on a machine that is offline.
        own = str(model.header.settings.get("backbone"))
        name = own if os.path.isfile(own) else DEFAULT_BACKBONE  # noqa: PTH113
    if name == "none":
        return None
    smallest, largest = _BACKBONE_SIZES
    size = min(max(smallest, model.generator.image_size), largest)
    with seeded("weights that are replaced at once"):
        return Backbone(*load_pretrained(name), size).to(model.sampler.device)
