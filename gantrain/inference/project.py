"""Projection: finding the latent whose picture is most like a given one."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from gantrain.config.method import DEFAULT_BACKBONE
from gantrain.data.conditions import UNPAIRED, pair
from gantrain.errors import UsageError, setting
from gantrain.inference.latent_file import encode_latent
from gantrain.inference.model import Model, NamedLatent
from gantrain.inference.outputs import Metadata, as_text, output_names, write_new
from gantrain.inference.perceptual import PerceptualLoss, psnr
from gantrain.inference.pictures import grid, png, to_array, to_image
from gantrain.inference.reading import read_picture
from gantrain.inference.sampler import from_uint8
from gantrain.inference.search import Progress, search
from gantrain.networks.backbone.features import Backbone
from gantrain.networks.backbone.pretrained import load_pretrained
from gantrain.runtime import console
from gantrain.runtime.seeding import seeded

Location = str | os.PathLike[str]

# Below this range the backbone's last maps are 1x1, and above it only the cost grows.
_BACKBONE_SIZES = (64, 224)


@dataclass(frozen=True)
class Projection:
    """A projected picture. A generator's methods take it wherever they take a seed."""

    latent: NamedLatent
    target: Image.Image  # the given picture, at the model's size
    picture: Image.Image  # what the latent generates
    psnr: float  # between the two, in dB
    metadata: Metadata

    def save(self, path: Location) -> None:
        """Write the latent as a .safetensors file for `latents`. It never replaces a file."""
        write_new(Path(path), encode_latent(self.latent.latent, self.metadata))

    def _repr_png_(self) -> bytes:
        return self.comparison_png()

    def comparison_png(self) -> bytes:
        """The target and the picture, side by side."""
        return png(grid([to_array(self.target), to_array(self.picture)], 2), self.metadata)


def project(
    model: Model,
    picture: Location | Image.Image,
    *,
    steps: int = 400,
    class_name: str | None = None,
    guide: Location | Tensor | None = None,
    backbone: Location | None = None,
    progress: Progress | None = None,
) -> Projection:
    """`progress` is called after every step. An exception from it cancels the search."""
    if not isinstance(steps, int) or steps < 1:
        raise UsageError(f"{setting('steps')} must be a whole number of 1 or more, not {steps!r}.")
    path, target = _read_target(picture, model)
    class_index, guide = model.class_index(class_name), _guide_for(path, guide, model)
    loss = PerceptualLoss(from_uint8(target, model.sampler.device), _backbone(backbone, model))
    with console.progress_bar("Projecting", steps, " steps", leave=False) as bar:

        def report(step: int, total: int, best: np.ndarray) -> None:
            bar.update(step - bar.n)
            if progress:
                progress(step, total, best)

        latent = search(model.sampler, loss, steps, class_index, guide, report)
    (generated,) = model.synthesize([latent])
    match = psnr(target, generated)
    metadata = {**model.metadata, "picture": as_text(path.name), "psnr": f"{match:.2f}"}
    named = NamedLatent(output_names([path.name])[0], latent)
    return Projection(named, to_image(target), to_image(generated), match, metadata)


def _read_target(picture: Location | Image.Image, model: Model) -> tuple[Path, np.ndarray]:
    if not isinstance(picture, Image.Image):
        return Path(picture), read_picture(Path(picture), model.preprocessing)
    # Through a file, so that it is converted exactly as training pictures are. TIFF holds any mode,
    # but not a transparent palette entry.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "projected.tiff")
        (picture.convert("RGBA") if picture.has_transparency_data else picture).save(path)
        return path, read_picture(path, model.preprocessing)


def _guide_for(picture: Path, guide: Location | Tensor | None, model: Model) -> Tensor | None:
    maps, index = model.guide_maps(os.fspath(guide) if isinstance(guide, os.PathLike) else guide), 0
    if len(maps) > 1:
        (index,) = pair([picture.absolute().as_posix()], [each.path for each in maps])
    if index == UNPAIRED:
        raise UsageError(
            f"No single map in {guide} has the name of {picture}. Give that map's file."
        )
    return maps[index].tensor().to(model.sampler.device) if maps else None


def _backbone(name: Location | None, model: Model) -> Backbone | None:
    if name is None:
        # A run that was trained from a weights file is likely to be on an offline machine.
        own = str(model.header.settings.get("backbone"))
        name = own if os.path.isfile(own) else DEFAULT_BACKBONE  # noqa: PTH113
    if name == "none":
        return None
    smallest, largest = _BACKBONE_SIZES
    side = round((model.generator.width * model.generator.height) ** 0.5)
    with seeded("unused initial weights"):
        backbone = Backbone(*load_pretrained(os.fspath(name)), min(max(smallest, side), largest))
    return backbone.to(model.sampler.device)
