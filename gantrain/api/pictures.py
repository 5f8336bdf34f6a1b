"""Using a model from Python: `load_generator`, and the object that it returns."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from gantrain.config import flags
from gantrain.config.flags import flags_of, parse_values
from gantrain.config.location import RunLocation
from gantrain.errors import UsageError, renaming, setting, short_list
from gantrain.evaluation import selection as picking
from gantrain.importers.run import import_run
from gantrain.inference import sheets
from gantrain.inference.arrangement import Layout, Timing
from gantrain.inference.blend import blended
from gantrain.inference.blend_request import BlendRequest
from gantrain.inference.export import export
from gantrain.inference.generate import write_pictures
from gantrain.inference.interpolate import Interpolation
from gantrain.inference.model import Model, check_shape
from gantrain.inference.outputs import refuse_existing
from gantrain.inference.pictures import to_image
from gantrain.inference.project import Location, Projection, Projector, project
from gantrain.inference.request import PictureRequest
from gantrain.inference.sampler import postprocess
from gantrain.inference.selection import Selection
from gantrain.inference.time_lapse import write_time_lapse
from gantrain.recipes.stylegan2 import StyleGAN2
from gantrain.runs import hub
from gantrain.runs.checkpoints import Checkpoints, LoadedCheckpoint, run_names
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.files import unused_path

Seed = int | Projection | Location  # a path names a latent file
Seeds = Seed | Iterable[Seed]

# Where a method's keyword is not its command's flag.
_FLAGS = {
    "truncation": "trunc_psi",
    "class_name": "class_",
    "guide": "guides",
    "mix_seed": "mix_seeds",
    "steps": "interpolation_num_steps",
}
_KEYWORDS = {flag: keyword for keyword, flag in _FLAGS.items()}
_MAX_CANDIDATES = 100_000  # of `pick`, whose features are all held in memory
_MIN_SAMPLES_A_LINE = 250


def load_generator(
    path: Location,
    device: str | torch.device = "cpu",
    *,
    recipe: str | type | None = None,
    raw: bool = False,
) -> "TrainedGenerator":
    """The generator of a checkpoint, an exported file, a run's folder or `hf://user/repo`.

    A folder, such as `checkpoints/default`, gives its newest valid checkpoint. `raw` takes the
    generator as trained, and not its EMA.
    """
    return TrainedGenerator(Model(_load_checkpoint(path), recipe=recipe, raw=raw)).to(device)


def _load_checkpoint(location: Location) -> LoadedCheckpoint:
    path = hub.local_path(os.fspath(location)).expanduser()
    if not path.exists() and (run := Path(RunLocation.models_dir, path)).is_dir():
        raise UsageError(f"There is no {path}. Give that run's folder: {run}.")
    if not path.is_dir():
        return Checkpoints(path.parent).load(str(path.absolute()))
    if Checkpoints(path).numbers():
        return Checkpoints(path).load()
    runs = short_list([path / name for name in run_names(path)])
    raise UsageError(
        f"There is no checkpoint in {path}. Give a checkpoint's path, or a run's folder: "
        f"{runs or 'checkpoints/<name>'}."
    )


def time_lapse(
    out: Location,
    name: str = RunLocation.name,
    *,
    fps: float = 20,
    seconds: float | None = None,
    models_dir: Location | None = None,
    results_dir: Location | None = None,
) -> Path:
    """Write a run's previews as a video, and return its path."""
    location = RunLocation.parse(name=name, models_dir=models_dir, results_dir=results_dir)
    path = Path(out).expanduser()
    write_time_lapse(RunFolder(location), path, Timing.parse(fps=fps, seconds=seconds))
    return path


def import_model(
    file: Location,
    name: str = RunLocation.name,
    *,
    lr_mlp: float | None = None,
    models_dir: Location | None = None,
    results_dir: Location | None = None,
) -> dict[str, str]:
    """Make a run from another trainer's model. Returns its checkpoint, grid and description.

    `lr_mlp` is for a model of stylegan2_pytorch whose .config.json is lost.
    """
    rate = parse_values(StyleGAN2.Settings, {"lr_mlp": lr_mlp}, skip_none=True).get("lr_mlp")
    location = RunLocation.parse(name=name, models_dir=models_dir, results_dir=results_dir)
    return import_run(Path(file).expanduser(), RunFolder(location), rate)


def blend(
    first: Location,
    second: Location,
    out: Location | None = None,
    *,
    weight: float | None = None,
    fine_from: int | None = None,
    recipe: str | type | None = None,
) -> Path:
    """Mix a model with one that was fine-tuned from it, and return the path of that export.

    `weight` is the second's share: by default 0.5. With `fine_from`, only layers of that many
    pixels or more take from the second, and by default wholly.
    """
    asked = BlendRequest.parse(out=out, weight=weight, fine_from=fine_from, recipe=recipe)
    path = Path(asked.out or unused_path(Path(RunLocation.results_dir, "blend.safetensors")))
    if path.suffix.lower() != ".safetensors":
        raise UsageError(
            f"{setting('out')} must end in .safetensors. Export that for any other form."
        )
    refuse_existing(path)
    model = blended(_load_checkpoint(first), _load_checkpoint(second), asked)
    export(model, path, None, PictureRequest())
    return path


def pick_seeds(
    candidates: Selection, count: int, data: tuple[str, ...], extractor: str | None
) -> list[int]:
    """The seeds of the `count` best and most varied pictures, the best first."""
    model, seeds = candidates.model, candidates.sources
    if candidates.latents or len(candidates) != len(seeds):
        raise UsageError("Only seeds can be picked, on one guide map and with one seed to mix.")
    if not 1 <= count <= len(seeds) <= _MAX_CANDIDATES:
        raise UsageError(
            f"Cannot pick {count:,} out of {len(seeds):,}. "
            f"Give more {setting('seeds')} than you pick, and at most {_MAX_CANDIDATES:,}."
        )
    console.info(f"Picking the best {count:,} of {console.pluralize(len(seeds), 'sample')}.")
    positions, copies = picking.pick_best(
        model.header,
        _reported(model.pictures(candidates), len(seeds)),
        count,
        device=str(model.sampler.device),
        data=data,
        extractor=extractor,
    )
    if copies is not None:
        dropped = console.pluralize(copies, "near copy", "near copies")
        console.info(f"Dropped {dropped} of training pictures.")
    if len(positions) < count:
        console.warn(f"That leaves {len(positions):,}. Try more seeds, or an earlier checkpoint.")
    return [seeds[position] for position in positions]


def _reported(pictures: Iterable[np.ndarray], count: int) -> Iterator[np.ndarray]:
    """Under a bar, which starts with the first picture. A log gets a few lines instead."""
    every = max(_MIN_SAMPLES_A_LINE, count // 10)
    for done, picture in enumerate(
        console.progress_bar("Comparing", count, " samples", iterable=pictures)
    ):
        if done and done % every == 0 and not console.is_interactive():
            console.info(f"Compared {done:,} of {count:,}.")
        yield picture


class TrainedGenerator(nn.Module):
    """The EMA generator, frozen, with its stored noise. Gradients do reach its inputs.

    Where a method takes `**options`, they are the keywords of `pictures`.
    """

    latent_dim: int
    width: int
    height: int
    image_size: int | tuple[int, int]  # a square's side, or else (width, height)
    channels: int
    classes: list[str]  # empty unless it was trained with `conditional`
    guided: bool  # trained with `guides`

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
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
        check_shape("z", z, self.latent_dim)
        sampler, seeds = self._model.sampler, range(len(z))
        weights = sampler.labels(seeds) if labels is None else self._label_weights(labels, z)
        if guides is None:
            self._model.warn_of_drawn_maps()
            guides = sampler.guides(seeds)
        elif self.guided:
            check_shape("guides", guides, self._generator.guided, self.height, self.width)
        else:
            raise UsageError("This model was trained without guide maps, so it takes none.")
        return postprocess(self._generator(z, weights, guides, truncation)).contiguous()

    def latents(self, seeds: Iterable[int]) -> Tensor:
        """The `z` of these seeds, [N, latent_dim]."""
        with renaming(mix_seeds="seeds"):  # That field takes seeds alone, and no latents.
            ranges = PictureRequest.parse(mix_seeds=seeds).mix_seeds
        return self._model.sampler.latents(itertools.chain(*ranges))

    @torch.no_grad()
    @renaming(**_KEYWORDS)
    def pictures(
        self,
        seeds: Seeds,
        *,
        truncation: float = 1.0,
        class_name: str | None = None,
        guide: Location | Tensor | None = None,
        around: Seed | None = None,
        spread: float = PictureRequest.spread,
        edit: Mapping[int, float] | None = None,
        mix_seed: int | None = None,
        mix_from: int | None = None,
        scale: int = 1,
    ) -> list[Image.Image]:
        """The pictures of `gantrain generate`.

        seeds: seeds, results of `project`, or paths of latent files.
        guide: one map for them all: a picture's path, or [channels, height, width] in [-1, 1].
        around: makes the pictures variations of this one, which `seeds` then number.
        spread: how far variations go, from 0 (the same) to 1 (unrelated).
        edit: standard deviations along `directions`, such as {0: 2, 3: -1}.
        mix_seed: gives the fine styles, from the style `mix_from` on.
        scale: enlarges this many times.
        """
        options = {name: value for name, value in locals().items() if name != "self"}
        return list(map(to_image, self._select(**options).pictures()))

    @renaming(**_KEYWORDS)
    def grid(
        self,
        seeds: Seeds,
        *,
        captions: bool = False,
        columns: int | None = None,
        padding: int = 0,
        **options: Any,
    ) -> Image.Image:
        """`pictures` in one image. `captions` writes each seed under its tile."""
        layout = Layout.parse(captions=captions, columns=columns, padding=padding)
        return to_image(sheets.picture_grid(self._select(seeds, **options), layout))

    @renaming(**_KEYWORDS)
    def sprite_sheet(
        self,
        seeds: Seeds,
        *,
        image_name: str = "sprites.png",
        columns: int | None = None,
        padding: int = 0,
        **options: Any,
    ) -> tuple[Image.Image, dict[str, Any]]:
        """A grid, and its JSON atlas for Phaser and PixiJS."""
        selection = self._select(seeds, **options)
        sheet, atlas = sheets.sprite_sheet(selection, image_name, columns=columns, padding=padding)
        return to_image(sheet), atlas

    @renaming(**_KEYWORDS)
    def save(self, seeds: Seeds, out: Location, **options: Any) -> Path:
        """As `gantrain generate`: a .png, .jpg or .webp grid, or a folder of single pictures.

        It also takes `format`, `captions`, `sheet`, `columns` and `padding`.
        """
        layout = Layout.parse(**{name: options.pop(name, None) for name in flags_of(Layout)})
        return write_pictures(self._select(seeds, **options), Path(out).expanduser(), layout)

    def directions(self) -> Tensor:
        """What `edit` moves along: [count, style_dim], the strongest first."""
        return self._model.directions.clone()

    @renaming(**_KEYWORDS)
    def direction_sheet(self, seed: Seed = 0, *, count: int = 8, **options: Any) -> Image.Image:
        """The labelled sheet of `gantrain directions`."""
        return to_image(sheets.direction_sheet(self._select(seed, **options), count))

    @renaming(**_KEYWORDS)
    def pick(
        self,
        count: int,
        seeds: Iterable[int] = range(1000),
        *,
        data: Location | None = None,
        extractor: Location | None = None,
        **options: Any,
    ) -> list[int]:
        """The seeds of the best and most varied pictures, without near copies of the data.

        `data` and `extractor` are those of the run by default.
        """
        sources = (flags.path(data),) if data else ()
        weights = flags.path(extractor) if extractor else None
        return pick_seeds(self._select(seeds, **options), count, sources, weights)

    @renaming(**_KEYWORDS)
    def project(self, picture: Location | Image.Image, **options: Any) -> Projection:
        """Find the latent whose picture is most like this one.

        It takes `steps` (400), `class_name`, `guide`, `backbone` and `progress`.
        `progress(step, steps, pixels)` gets the best picture so far, and may raise to cancel.
        """
        if not isinstance(picture, Image.Image) and Path(picture).expanduser().is_dir():
            raise UsageError(f"{picture} is a folder. Give it to `project_folder`.")
        return project(self._model, picture, **options)

    @renaming(**_KEYWORDS, picture="folder")
    def project_folder(
        self, folder: Location, out: Location | None = None, **options: Any
    ) -> dict[str, Projection]:
        """`project` each picture of a folder or an archive, with its keywords. Keyed by name.

        With `out`, each is saved there as it is found, and those already there are left out.
        """
        found = Projector(self._model, **options).folder(
            Path(folder).expanduser(), Path(out).expanduser() if out else None
        )
        return {projection.latent.name: projection for projection in found}

    @renaming(**_KEYWORDS)
    def frames(self, seeds: Seeds, **options: Any) -> Iterator[Image.Image]:
        """A loop through these pictures. With `one_way=True`, it ends on the last.

        Its length is `steps` frames, or `seconds` at `fps` (20): by default, 25 frames a seed.
        """
        return map(to_image, self._interpolation(seeds, options).frames())

    @renaming(**_KEYWORDS)
    def video(self, seeds: Seeds, out: Location, **options: Any) -> Path:
        """Write `frames` as a .gif, .webp or .mp4 file, or into a folder."""
        self._interpolation(seeds, options).write(path := Path(out).expanduser())
        return path

    @renaming(**_KEYWORDS)
    def export(
        self,
        out: Location,
        format: str | None = None,
        *,
        truncation: float | None = None,
        class_name: str | None = None,
    ) -> Path:
        """As `gantrain export`: a .safetensors or .onnx file, or a "hub" or "web" folder."""
        request = PictureRequest.parse(trunc_psi=truncation, class_=class_name)
        export(self._model, path := Path(out).expanduser(), format, request)
        return path

    def _select(self, seeds: Seeds, **options: Any) -> Selection:
        if isinstance(guide := options.get("guide"), str | os.PathLike):
            # As a tensor, so that the map's name stays out of the pictures' names.
            maps = self._model.guide_maps(os.fspath(guide))
            if len(maps) > 1:
                raise UsageError(f"{setting('guide')} is one map for all the pictures. Give one.")
            options["guide"] = maps[0].tensor()
        values = {_FLAGS.get(name, name): value for name, value in options.items()}
        return Selection(self._model, PictureRequest.parse(seeds=seeds, **values))

    def _interpolation(self, seeds: Seeds, options: dict[str, Any]) -> Interpolation:
        timing = {name: options.pop(_KEYWORDS.get(name, name), None) for name in flags_of(Timing)}
        return Interpolation(self._select(seeds, **options), Timing.parse(**timing))

    def _label_weights(self, labels: Tensor | str | Sequence[str], z: Tensor) -> Tensor | None:
        if not self.classes:
            raise UsageError("This model has no classes, so it takes no labels.")
        if isinstance(labels, Tensor) and labels.ndim == 2:
            check_shape("labels", labels, len(self.classes))
            return labels.to(z)
        each = [labels] * len(z) if isinstance(labels, str) else labels
        indices = [int(self._model.class_index(x) or 0 if isinstance(x, str) else x) for x in each]
        if len(indices) != len(z) or not all(0 <= index < len(self.classes) for index in indices):
            raise UsageError(
                f"labels must be {len(z)} names, or indices from 0 to {len(self.classes) - 1}."
            )
        return self._model.sampler.labels(indices)
