"""The object that `gantrain.load_generator` returns."""

import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypedDict, TypeGuard, Unpack

import torch
from PIL import Image
from torch import Tensor, nn

from gantrain.config.keywords import errors_name_keywords
from gantrain.errors import GantrainError, UsageError
from gantrain.inference import sheets
from gantrain.inference.export import export
from gantrain.inference.interpolate import Loop
from gantrain.inference.latent_file import read_latent, read_latents, require_same_model
from gantrain.inference.model import Model
from gantrain.inference.pick import Picker, pick_seeds
from gantrain.inference.pictures import to_image
from gantrain.inference.project import Location, Projection, project
from gantrain.inference.reading import read_picture
from gantrain.inference.sampler import from_uint8, postprocess
from gantrain.inference.search import Progress
from gantrain.inference.spec import DEFAULT_SPREAD, PictureSpec, Source
from gantrain.inference.video import VideoWriter

Seed = int | Projection | Location  # a path names a latent file
Seeds = Seed | Iterable[Seed]

# Where a method's keyword is not its command's flag.
_KEYWORDS = {
    "--trunc-psi": "--truncation",
    "--class": "--class-name",
    "--attn-data": "--guide",
    "--mix-seeds": "--mix-seed",
}


@contextmanager
def _keyword_errors() -> Iterator[None]:
    with errors_name_keywords():
        try:
            yield
        except GantrainError as error:
            error.args = (re.sub(r"--[\w-]+", lambda m: _KEYWORDS.get(m[0], m[0]), str(error)),)
            raise


class PictureOptions(TypedDict, total=False):
    """The keywords of `TrainedGenerator.pictures` that the methods built on it share."""

    truncation: float
    class_name: str | None
    guide: Location | Tensor | None
    around: Seed | None
    spread: float
    edit: Mapping[int, float] | None
    mix_seed: int | None
    mix_from: int | None


class TrainedGenerator(nn.Module):
    """The EMA generator, frozen, with its stored noise. Gradients do reach its inputs.

    Truncation is 1 by default here, and 0.75 in `gantrain generate`.
    """

    latent_dim: int
    width: int
    height: int
    image_size: int | tuple[int, int]  # a square's side, or else (width, height)
    channels: int
    classes: list[str]  # empty unless it was trained with --conditional
    guided: bool  # trained with --attn-data

    def __init__(self, model: Model, picker: Picker | None = None) -> None:
        super().__init__()
        self._model, self._picker = model, picker
        self._generator = generator = model.generator
        self.latent_dim, self.channels = generator.latent_dim, generator.channels
        self.width, self.height = generator.width, generator.height
        self.image_size = generator.image_size
        self.classes, self.guided = model.classes, model.guided
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Stays in evaluation mode, even as a part of a module that is being trained."""
        return super().train(False)

    def forward(
        self,
        z: Tensor,
        labels: Tensor | str | Sequence[str] | None = None,
        guides: Tensor | None = None,
        truncation: float = 1.0,
    ) -> Tensor:
        """Latents [N, latent_dim] to images [N, channels, height, width] in [-1, 1].

        `labels` are a class's name, N names, N indices, or weights [N, classes]. `guides` are grey
        maps [N, 1, height, width] in [-1, 1]. Where the model needs either and gets none, row i has
        those of seed i.
        """
        _check_shape("z", z, self.latent_dim)
        sampler, seeds = self._model.sampler, range(len(z))
        weights = sampler.labels(seeds) if labels is None else self._label_weights(labels, z)
        guides = sampler.guides(seeds) if guides is None else self._checked_guides(guides)
        return postprocess(self._generator(z, weights, guides, truncation)).contiguous()

    def latents(self, seeds: Iterable[int]) -> Tensor:
        """The `z` of these seeds, [N, latent_dim]."""
        return self._model.sampler.latents(map(_checked_seed, seeds))

    @torch.no_grad()
    @_keyword_errors()
    def pictures(
        self,
        seeds: Seeds,
        *,
        truncation: float = 1.0,
        class_name: str | None = None,
        guide: Location | Tensor | None = None,
        around: Seed | None = None,
        spread: float = DEFAULT_SPREAD,
        edit: Mapping[int, float] | None = None,
        mix_seed: int | None = None,
        mix_from: int | None = None,
        scale: int = 1,
    ) -> list[Image.Image]:
        """The pictures of `gantrain generate` at this truncation, whose default there is 0.75.

        seeds: seeds, results of `project`, or paths of latent files.
        guide: one map for them all: a picture's path, or [1, height, width] in [-1, 1].
        around: makes the pictures variations of this one, which `seeds` then number.
        spread: how far variations go, from 0 (the same) to 1 (unrelated).
        edit: standard deviations along `directions`, such as {0: 2, 3: -1}.
        mix_seed: gives the fine styles, from the style `mix_from` on.
        scale: enlarges this many times.
        """
        specs = self._specs(
            seeds, truncation, class_name, guide, around, spread, edit, mix_seed, mix_from
        )
        return list(map(to_image, self._model.pictures(specs, scale)))

    @_keyword_errors()
    def grid(
        self,
        seeds: Seeds,
        *,
        captions: bool = False,
        scale: int = 1,
        **options: Unpack[PictureOptions],
    ) -> Image.Image:
        """`pictures` in one image. `captions` writes each seed under its tile."""
        specs = self._specs(seeds, **options)
        return to_image(sheets.picture_grid(self._model, specs, scale=scale, captions=captions))

    @_keyword_errors()
    def sprite_sheet(
        self,
        seeds: Seeds,
        *,
        image_name: str = "sprites.png",
        scale: int = 1,
        **options: Unpack[PictureOptions],
    ) -> tuple[Image.Image, dict[str, Any]]:
        """A grid with no gaps, and its JSON atlas for Phaser and PixiJS."""
        specs = self._specs(seeds, **options)
        sheet, atlas = sheets.sprite_sheet(self._model, specs, image_name, scale)
        return to_image(sheet), atlas

    def directions(self) -> Tensor:
        """What `edit` moves along: [count, style_dim], the strongest first."""
        return self._model.directions.clone()

    @_keyword_errors()
    def direction_sheet(
        self, seed: Seed = 0, *, count: int = 8, **options: Unpack[PictureOptions]
    ) -> Image.Image:
        """The labelled sheet of `gantrain directions`."""
        spec = self._specs([seed], **options)[0]
        return to_image(sheets.direction_sheet(self._model, spec, count))

    @_keyword_errors()
    def pick(
        self,
        count: int,
        seeds: Iterable[int] = range(1000),
        *,
        data: Location | None = None,
        extractor: Location | None = None,
        **options: Unpack[PictureOptions],
    ) -> list[int]:
        """The seeds of the best and most varied pictures, without near copies of the data.

        `data` and `extractor` are those of the run by default.
        """
        assert self._picker, "load_generator supplies it"
        specs = self._specs(list(map(_checked_seed, seeds)), **options)
        sources = (os.fspath(data),) if data else ()
        weights = os.fspath(extractor) if extractor else None
        return pick_seeds(self._model, specs, count, self._picker, sources, weights)

    @_keyword_errors()
    def project(
        self,
        picture: Location | Image.Image,
        *,
        steps: int = 400,
        class_name: str | None = None,
        guide: Location | Tensor | None = None,
        backbone: Location | None = None,
        progress: Progress | None = None,
    ) -> Projection:
        """Find the latent whose picture is most like this one.

        `progress(step, steps, pixels)` gets the best picture so far, and may raise to cancel.
        """
        return project(
            self._model,
            picture,
            steps=steps,
            class_name=class_name,
            guide=self._guide(guide) if isinstance(guide, Tensor) else guide,
            backbone=backbone,
            progress=progress,
        )

    @_keyword_errors()
    def frames(
        self,
        seeds: Seeds,
        *,
        steps: int | None = None,
        scale: int = 1,
        **options: Unpack[PictureOptions],
    ) -> Iterator[Image.Image]:
        """A loop through these pictures, in `steps` frames: by default, 25 for each."""
        return map(
            to_image, Loop(self._model, self._specs(seeds, **options), steps, scale).frames()
        )

    @_keyword_errors()
    def video(
        self,
        seeds: Seeds,
        out: Location,
        *,
        steps: int | None = None,
        fps: float = 20,
        scale: int = 1,
        **options: Unpack[PictureOptions],
    ) -> Path:
        """Write `frames` as a .gif, .webp or .mp4 file, or into a folder."""
        loop = Loop(self._model, self._specs(seeds, **options), steps, scale)
        loop.write(VideoWriter(Path(out), fps=fps), self._model.metadata)
        return Path(out)

    @_keyword_errors()
    def export(
        self,
        out: Location,
        format: str | None = None,
        *,
        truncation: float | None = None,
        class_name: str | None = None,
    ) -> Path:
        """As `gantrain export`: a .safetensors or .onnx file, or a "hub" or "web" folder."""
        export(self._model, Path(out), format, truncation=truncation, class_name=class_name)
        return Path(out)

    def _specs(
        self,
        seeds: Seeds,
        truncation: float = 1.0,
        class_name: str | None = None,
        guide: Location | Tensor | None = None,
        around: Seed | None = None,
        spread: float = DEFAULT_SPREAD,
        edit: Mapping[int, float] | None = None,
        mix_seed: int | None = None,
        mix_from: int | None = None,
    ) -> list[PictureSpec]:
        template = PictureSpec(
            source=0,
            class_name=None if class_name is None else str(class_name),
            truncation=truncation,
            spread=spread,
            mix_seed=None if mix_seed is None else _checked_seed(mix_seed),
            mix_from=mix_from,
            edits=tuple((edit or {}).items()),
            guide=None if guide is None else self._guide(guide),
        )
        each = seeds if isinstance(seeds, Iterable) and not isinstance(seeds, str) else [seeds]
        if around is None:
            return [replace(template, source=s) for seed in each for s in self._sources(seed)]
        if _is_path(around):
            centre: Source = read_latent(Path(around), self._model)
        else:
            (centre,) = self._sources(around)
        return [replace(template, source=centre, variation=_checked_seed(seed)) for seed in each]

    def _sources(self, seed: Seed) -> Sequence[Source]:
        if isinstance(seed, Projection):
            require_same_model("This projection", seed.metadata, self._model)
            return [seed.latent]
        return read_latents([Path(seed)], self._model) if _is_path(seed) else [_checked_seed(seed)]

    @_keyword_errors()
    def _label_weights(self, labels: Tensor | str | Sequence[str], z: Tensor) -> Tensor | None:
        if not self.classes:
            raise UsageError("This model has no classes, so it takes no labels.")
        if isinstance(labels, Tensor) and labels.ndim == 2:
            _check_shape("labels", labels, len(self.classes))
            return labels.to(z)
        each = [labels] * len(z) if isinstance(labels, str) else labels
        indices = [int(self._model.class_index(x) or 0 if isinstance(x, str) else x) for x in each]
        if len(indices) != len(z) or not all(0 <= index < len(self.classes) for index in indices):
            raise UsageError(
                f"labels must be {len(z)} names, or indices from 0 to {len(self.classes) - 1}."
            )
        return self._model.sampler.labels(indices)

    def _guide(self, guide: Location | Tensor) -> Tensor:
        model = self._model
        model.require_guided()
        if not isinstance(guide, Tensor):
            pixels = read_picture(Path(guide), model.preprocessing.of_guides())
            guide = from_uint8(pixels, model.sampler.device)
        return self._checked_guides(guide[None])[0].to(model.sampler.device)

    def _checked_guides(self, guides: Tensor) -> Tensor:
        if not self.guided:
            raise UsageError("This model was trained without guide maps, so it takes none.")
        _check_shape("guides", guides, 1, self.height, self.width)
        return guides


def _is_path(seed: object) -> TypeGuard[Location]:
    """Text such as "5" is a mistyped seed."""
    return isinstance(seed, os.PathLike) or (isinstance(seed, str) and bool(Path(seed).suffix))


def _check_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape[1:] != shape:
        wanted = ", ".join(map(str, shape))
        raise UsageError(f"{name} must have the shape [N, {wanted}], not {list(tensor.shape)}.")


def _checked_seed(seed: Any) -> int:
    if not hasattr(seed, "__index__") or not 0 <= operator.index(seed) < 2**32:
        raise UsageError(f"A seed is a whole number from 0 to {2**32 - 1}, not {seed!r}.")
    return operator.index(seed)
