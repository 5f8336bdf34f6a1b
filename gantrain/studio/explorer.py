"""Pictures from the runs' checkpoints, and the commands that repeat them."""

import base64
import hashlib
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gantrain.errors import GantrainError, UsageError
from gantrain.evaluation.evaluator import Evaluator, open_evaluator
from gantrain.inference.latent_file import encode_latent, read_latent
from gantrain.inference.model import Model
from gantrain.inference.outputs import as_text
from gantrain.inference.pictures import png, to_array
from gantrain.inference.project import project
from gantrain.inference.spec import DEFAULT_SPREAD, PictureSpec
from gantrain.recipes.registry import RecipeChoice, find_recipe, generator_factory
from gantrain.runs import checkpoint
from gantrain.studio.jobs import File, Job
from gantrain.studio.queries import CommandQuery, ModelQuery, PictureQuery
from gantrain.studio.runs import Runs, modified
from gantrain.studio.saved import SavedFiles

T = TypeVar("T")

_CACHED_MODELS = 2  # enough to compare two runs
_CACHED_TILE_BATCHES = 8
_MAX_TILE_BATCH = 8
_TILE_BATCH_PIXELS = 8 * 128**2  # A slider may have to wait for one batch.
_DIRECTION_SLIDERS = 8
_PROJECTION_STEPS = 400


class Explorer:
    """`recipe` locates a recipe that is not installed. `backbone` guides projection."""

    def __init__(
        self, runs: Runs, recipe: RecipeChoice | None, device: str, backbone: str | None
    ) -> None:
        self.runs, self._recipe, self._device, self._backbone = runs, recipe, device, backbone
        self._recipe_name = find_recipe(recipe).name if recipe else None
        self._models: dict[tuple[Path, int], Model] = {}  # the most recently used last
        self._tiles: dict[object, list[bytes]] = {}
        # One thread generates, as each thread that calls torch gets its own pool and heap.
        self._generating, self._searching = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._evaluator: tuple[str, Evaluator] | None = None
        self._open_data = ExitStack()

    def close(self) -> None:
        self._generating.shutdown(cancel_futures=True)
        # Ctrl-C must not wait for a first search, which can take minutes.
        self._searching.submit(self._open_data.close)
        self._searching.shutdown(wait=False)

    def with_model(self, query: ModelQuery, work: Callable[[Model], T]) -> T:
        return self._generating.submit(lambda: work(self._load(query))).result()

    def model(self, query: ModelQuery) -> Model:
        return self.with_model(query, lambda model: model)

    def _load(self, query: ModelQuery) -> Model:
        checkpoints = self.runs.folder(query.run).checkpoints
        path = checkpoints.path(query.checkpoint)
        key = path, modified(path)
        if not (model := self._models.pop(key, None)):
            loaded = checkpoints.load(query.checkpoint)
            recipe = self._recipe_of(loaded.checkpoint.header)
            model = Model(loaded, generator_factory(recipe), self._device)
        self._models = dict([*self._models.items(), (key, model)][-_CACHED_MODELS:])
        return model

    def _recipe_of(self, header: checkpoint.Header) -> RecipeChoice | None:
        return self._recipe if header.settings.get("recipe") == self._recipe_name else None

    def describe(self, query: ModelQuery) -> dict[str, Any]:
        model = self.model(query)
        return appearance(model) | {
            "version": str(modified(model.path)),
            "classes": list(map(as_text, model.classes)),
            "num_ws": model.generator.num_ws,
        }

    def direction_count(self, query: ModelQuery) -> int:
        return min(_DIRECTION_SLIDERS, self.with_model(query, lambda model: len(model.directions)))

    def spec(self, model: Model, query: PictureQuery) -> PictureSpec:
        source = query.seed
        return PictureSpec(
            read_latent(self.saved(query.run).latent_path(str(query.latent)), model)
            if source is None
            else source,
            class_name=_class_name(model, query),
            truncation=query.truncation,
            variation=query.variation,
            spread=DEFAULT_SPREAD if query.spread is None else query.spread,
            mix_seed=query.mix,
            mix_from=query.mix_from,
            edits=query.edits,
        )

    def picture(self, query: PictureQuery) -> File:
        def generate(model: Model) -> File:
            spec = self.spec(model, query)
            (picture,) = model.pictures([spec])
            return File(f"{spec.name}.png", png(picture, model.picture_metadata(spec)))

        return self.with_model(query, generate)

    def tile(self, query: PictureQuery) -> bytes:
        """A grid's picture. Its neighbours are generated along, at a third of the cost each."""

        def generate(model: Model) -> bytes:
            spec = self.spec(model, query)
            if not isinstance(spec.source, int):
                raise UsageError("A grid holds seeds, not latents.")
            area = model.generator.width * model.generator.height
            size = max(1, min(_MAX_TILE_BATCH, _TILE_BATCH_PIXELS // area))
            first = spec.source - spec.source % size
            key = model.path, model.metadata["weights"], replace(spec, source=first)
            if key not in self._tiles:
                seeds = range(first, min(first + size, 2**32))
                specs = [replace(spec, source=seed) for seed in seeds]
                batch = list(map(png, model.pictures(specs), map(model.picture_metadata, specs)))
                self._tiles = dict([*self._tiles.items(), (key, batch)][-_CACHED_TILE_BATCHES:])
            return self._tiles[key][spec.source - first]

        return self.with_model(query, generate)

    def command(self, query: CommandQuery) -> str:
        model = self.model(query)
        if query.count is None or query.seed is None:
            spec = self.with_model(query, lambda model: self.spec(model, query))
            return self.command_on(query, model.header, "generate", *spec.flags())
        return self.command_on(
            query,
            model.header,
            "generate",
            seeds=f"{query.seed}-{query.seed + query.count - 1}",
            class_=_class_name(model, query),
            trunc_psi=query.truncation,
        )

    def command_on(
        self, query: ModelQuery, header: checkpoint.Header, verb: str, /, *words: str, **flags: Any
    ) -> str:
        return self.runs.command(
            verb,
            *words,
            name=self.runs.location(query.run).name,
            load_from=query.checkpoint,
            recipe=self._recipe_of(header),
            **flags,
        )

    def saved(self, run: str) -> SavedFiles:
        return SavedFiles(self.runs.folder(run))

    def save_latent(self, query: PictureQuery) -> str:
        """Write the picture's latent, with all its changes in it. Returns the file's stem."""

        def save(model: Model) -> str:
            identity = query.model_dump_json(exclude={"run"}) + model.metadata["weights"]
            label = "picture" if query.seed is None else f"seed_{query.seed}"
            stem = f"{label}-{_short_hash(identity.encode())}"
            content = encode_latent(model.latent(self.spec(model, query)), model.metadata)
            self.saved(query.run).write_latent(stem, content)
            return stem

        return self.with_model(query, save)

    def project(self, query: ModelQuery, photo: bytes, job: Job) -> None:
        def progress(step: int, steps: int, best: np.ndarray) -> None:
            job.report(done=step, total=steps, preview=_data_url(best))

        model = self.model(query)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "photo")
            path.write_bytes(photo)
            try:
                projection = project(
                    model,
                    path,
                    steps=_PROJECTION_STEPS,
                    class_name=_class_name(model, query),
                    backbone=self._backbone,
                    progress=progress,
                )
            except UsageError as error:
                raise UsageError(str(error).replace(str(path), "that file")) from None
        stem, saved = f"photo-{projection.latent.digest[:8]}", self.saved(query.run)
        saved.write_picture(stem, png(to_array(projection.target)))
        saved.write_latent(stem, encode_latent(projection.latent.latent, projection.metadata))
        job.report(latent=stem)

    def nearest_real(self, query: PictureQuery) -> dict[str, Any]:
        def generate(model: Model) -> tuple[checkpoint.Header, np.ndarray]:
            return model.header, next(model.pictures([self.spec(model, query)]))

        header, picture = self.with_model(query, generate)
        # The first search reads the whole data set, and the sliders must not wait for that.
        search = self._searching.submit(lambda: self._evaluator_for(header).nearest(picture))
        try:
            found = search.result()
        except GantrainError as error:  # Its cures name flags that the studio does not have.
            raise UsageError(
                f"{str(error).splitlines()[0]}\nThis search needs the run's training pictures "
                "where they were, and the extractor that `gantrain fetch` downloads."
            ) from None
        return {"picture": _data_url(found.picture), "name": found.name, "is_copy": found.is_copy}

    def _evaluator_for(self, header: checkpoint.Header) -> Evaluator:
        key = ascii((header.settings, header.data_fingerprint))
        if not self._evaluator or self._evaluator[0] != key:
            self._evaluator = None
            self._open_data.close()
            self._evaluator = (
                key,
                self._open_data.enter_context(open_evaluator(header, self._device)),
            )
        return self._evaluator[1]


def appearance(model: Model) -> dict[str, Any]:
    """What the page needs to show this model's pictures."""
    names = ("width", "height", "tileable", "pixel_art")
    return {name: getattr(model.generator, name) for name in names}


def _class_name(model: Model, query: ModelQuery) -> str | None:
    if query.class_index is None:
        return None
    if query.class_index >= len(model.classes):
        raise UsageError(f"This model has no class {query.class_index}. Choose another.")
    return model.classes[query.class_index]


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


def _data_url(picture: np.ndarray) -> str:
    return f"data:image/png;base64,{base64.b64encode(png(picture)).decode()}"
