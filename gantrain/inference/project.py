"""Projection: finding the latent whose picture is most like a given one."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from gantrain.config.method import DEFAULT_BACKBONE
from gantrain.data.labels.conditions import UNPAIRED, pair
from gantrain.errors import UsageError, setting
from gantrain.inference.latent_file import encode_latent, stored_metadata
from gantrain.inference.model import Model, NamedLatent
from gantrain.inference.outputs import (
    Metadata,
    as_text,
    output_names,
    refuse_existing,
    write_new,
    write_picture,
)
from gantrain.inference.perceptual import PerceptualLoss, psnr
from gantrain.inference.pictures import grid, png, to_array, to_image
from gantrain.inference.reading import GuideMap, list_pictures, read_picture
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
        write_new(Path(path).expanduser(), encode_latent(self.latent.latent, self.metadata))

    def _repr_png_(self) -> bytes:
        return png(self.comparison())

    def comparison(self) -> np.ndarray:
        """The target and the picture, side by side."""
        return grid([to_array(self.target), to_array(self.picture)], 2)


class Projector:
    """Projects pictures on one model, and loads the backbone and the maps only once."""

    def __init__(
        self,
        model: Model,
        *,
        steps: int = 400,
        class_name: str | None = None,
        guide: Location | Tensor | None = None,
        backbone: Location | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`progress` is called after every step. An exception from it cancels the search."""
        if not isinstance(steps, int) or steps < 1:
            raise UsageError(
                f"{setting('steps')} must be a whole number of 1 or more, not {steps!r}."
            )
        self._model, self._steps, self._progress = model, steps, progress
        self._class_index, self._backbone_name = model.class_index(class_name), backbone
        self._maps = model.guide_maps(os.fspath(guide) if isinstance(guide, os.PathLike) else guide)
        if not self._maps:
            model.warn_of_drawn_maps()

    def picture(self, picture: Location | Image.Image) -> Projection:
        path, target = _read_target(picture, self._model)
        (guide,) = self._guides([path.absolute().as_posix()])
        metadata = {**self._model.metadata, "picture": as_text(path.name)}
        return self._search(output_names([path.name])[0], target, guide, metadata)

    def folder(self, location: Location, out: Path | None = None) -> Iterator[Projection]:
        """With `out`, each is written there as it is found, and those already there are skipped."""
        pictures = list_pictures(os.fspath(location), self._model.preprocessing, "picture")
        if out and out.resolve().is_relative_to(Path(location).resolve()):
            raise UsageError(
                f"The results would join the pictures. Choose another {setting('out')}."
            )
        waiting = []
        for picture, guide in zip(pictures, self._guides([p.path for p in pictures]), strict=True):
            asked = [picture.digest, guide and guide.digest, self._steps, self._class_index]
            metadata = {
                **self._model.metadata,
                "picture": as_text(picture.path),
                "search": str(asked),
            }
            path = out and out / f"{picture.name}.safetensors"
            stored = stored_metadata(path) if path else {}
            if any(stored.get(key) != metadata[key] for key in ("weights", "search")):
                refuse_existing(*[path] if path else [])
                waiting.append((picture, guide, metadata, path))
        if done := len(pictures) - len(waiting):
            console.info(f"Skipping {console.pluralize(done, 'picture')} that {out} has already.")
        for picture, guide, metadata, path in waiting:
            projection = self._search(picture.name, picture.pixels(), guide, metadata)
            if path:
                write_projection(projection, path)
            yield projection

    def _search(
        self, name: str, target: np.ndarray, guide: GuideMap | None, metadata: Metadata
    ) -> Projection:
        model, device = self._model, self._model.sampler.device
        loss = PerceptualLoss(from_uint8(target, device), self._backbone)
        with console.progress_bar("Projecting", self._steps, " steps", leave=False) as bar:

            def report(step: int, total: int, best: np.ndarray) -> None:
                bar.update(step - bar.n)
                if self._progress:
                    self._progress(step, total, best)

            tensor = guide.tensor().to(device) if guide else None
            latent = search(model.sampler, loss, self._steps, self._class_index, tensor, report)
        (generated,) = model.synthesize([latent])
        match = psnr(target, generated)
        metadata = {**metadata, "psnr": f"{match:.2f}"}
        return Projection(
            NamedLatent(name, latent), to_image(target), to_image(generated), match, metadata
        )

    def _guides(self, paths: list[str]) -> list[GuideMap | None]:
        """One map serves all the pictures. Of several, each takes the one of its name."""
        if len(self._maps) < 2:
            return [next(iter(self._maps), None)] * len(paths)
        indices = pair(paths, [each.path for each in self._maps])
        if UNPAIRED in indices:
            raise UsageError(
                f"No single map in {setting('guides')} has the name of "
                f"{paths[indices.index(UNPAIRED)]}. Add one, or give one map's file."
            )
        return [self._maps[index] for index in indices]

    @cached_property
    def _backbone(self) -> Backbone | None:
        return _load_backbone(self._backbone_name, self._model)


def project(model: Model, picture: Location | Image.Image, **options: Any) -> Projection:
    return Projector(model, **options).picture(picture)


def comparison_path(latent: Path) -> Path:
    return latent.with_name(f"{latent.stem}_compared.png")


def write_projection(projection: Projection, path: Path) -> None:
    """The latent comes last, so that a picture which has one is done."""
    write_picture(comparison_path(path), projection.comparison(), projection.metadata)
    projection.save(path)


def _read_target(picture: Location | Image.Image, model: Model) -> tuple[Path, np.ndarray]:
    if not isinstance(picture, Image.Image):
        return (path := Path(picture).expanduser()), read_picture(path, model.preprocessing)
    # Through a file, so that it is converted exactly as training pictures are. TIFF holds any mode,
    # but not a transparent palette entry.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "projected.tiff")
        (picture.convert("RGBA") if picture.has_transparency_data else picture).save(path)
        return path, read_picture(path, model.preprocessing)


def _load_backbone(name: Location | None, model: Model) -> Backbone | None:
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
