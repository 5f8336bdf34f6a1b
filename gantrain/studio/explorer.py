"""Pictures from the runs' checkpoints, and the commands that repeat them."""

import base64
import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gantrain.errors import GantrainError, UsageError
from gantrain.evaluation.evaluator import Evaluator, open_evaluator
from gantrain.inference.latent_file import encode_latent
from gantrain.inference.model import Model, Picture
from gantrain.inference.outputs import as_text, output_names
from gantrain.inference.pictures import png
from gantrain.inference.request import MAX_SEED, PictureRequest
from gantrain.inference.selection import Selection
from gantrain.recipes.registry import RecipeChoice, find_recipe
from gantrain.runs import checkpoint
from gantrain.studio.files import modified
from gantrain.studio.jobs import File
from gantrain.studio.queries import CommandQuery, ModelQuery, PictureQuery
from gantrain.studio.runs import Runs
from gantrain.studio.saved import SavedFiles

T = TypeVar("T")

_CACHED_MODELS = 2  # enough to compare two runs
_CACHED_TILE_BATCHES = 8
_MAX_TILE_BATCH = 8
_TILE_BATCH_PIXELS = 8 * 128**2  # A slider may have to wait for one batch.
_DIRECTION_SLIDERS = 8


class Explorer:
    """`recipe` locates a recipe that is not installed. `backbone` guides projection."""

    def __init__(
        self, runs: Runs, recipe: RecipeChoice | None, device: str, backbone: str | None
    ) -> None:
        self.runs, self._recipe, self._device, self.backbone = runs, recipe, device, backbone
        self._recipe_name = find_recipe(recipe).name if recipe else None
        self._models: dict[tuple[Path, int], Model] = {}  # the most recently used last
        self._weights: dict[tuple[Path, int], str] = {}  # of every model that has been loaded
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
            model = Model(loaded, self._device, recipe=self._recipe_of(loaded.checkpoint.header))
        self._models = dict([*self._models.items(), (key, model)][-_CACHED_MODELS:])
        self._weights[key] = model.metadata["weights"]
        if query.weights not in (None, self._weights[key]):
            raise UsageError(f"Checkpoint {query.checkpoint} has been replaced. Reload the page.")
        return model

    def weights(self, query: ModelQuery) -> str:
        """The hash of the checkpoint's generator."""
        path = self.runs.folder(query.run).checkpoints.path(query.checkpoint)
        return self._weights.get((path, modified(path))) or self.model(query).metadata["weights"]

    def _recipe_of(self, header: checkpoint.Header) -> RecipeChoice | None:
        return self._recipe if header.settings.get("recipe") == self._recipe_name else None

    def describe(self, query: ModelQuery) -> dict[str, Any]:
        model = self.model(query)
        return appearance(model) | {
            "weights": model.metadata["weights"],
            "v": str(modified(model.path)),
            "classes": list(map(as_text, model.classes)),
            "guided": model.guided,
            "num_ws": model.generator.num_ws,
        }

    def direction_count(self, query: ModelQuery) -> int:
        return min(_DIRECTION_SLIDERS, self.with_model(query, lambda model: len(model.directions)))

    def request(self, query: PictureQuery, header: checkpoint.Header) -> PictureRequest:
        latent = query.latent and self.saved(query.run).latent_path(query.latent)
        sources: dict[str, Any] = {"seeds": query.seed, "latents": latent}
        if query.variation is not None:
            around = latent or query.seed
            sources = {"around": around, "seeds": query.variation, "spread": query.spread}
        return PictureRequest.parse(
            **sources,
            class_=chosen_class(header, query),
            trunc_psi=query.truncation,
            edit=query.edit,
            mix_seeds=query.mix,
            mix_from=query.mix_from,
        )

    def _select(self, model: Model, query: PictureQuery) -> Picture:
        return Selection(model, self.request(query, model.header))[0]

    def picture(self, query: PictureQuery) -> File:
        def generate(model: Model) -> File:
            picture = self._select(model, query)
            (pixels,) = model.pictures([picture])
            name = file_stem(picture.name, model.class_of(picture))
            return File(f"{name}.png", png(pixels, model.picture_metadata(picture)))

        return self.with_model(query, generate)

    def class_of(self, query: PictureQuery) -> str | None:
        name = self.with_model(query, lambda model: model.class_of(self._select(model, query)))
        return name and as_text(name)

    def tile(self, query: PictureQuery) -> bytes:
        """A grid's picture. Its neighbours are generated along, at a third of the cost each."""

        def generate(model: Model) -> bytes:
            request, seed = self.request(query, model.header), query.seed
            if seed is None or not query.is_plain_seed:
                raise UsageError("A grid holds plain seeds.")
            area = model.generator.width * model.generator.height
            size = max(1, min(_MAX_TILE_BATCH, _TILE_BATCH_PIXELS // area))
            first = seed - seed % size
            request = replace(request, seeds=(range(first, min(first + size, MAX_SEED + 1)),))
            key = model.path, modified(model.path), request
            if key not in self._tiles:
                batch = Selection(model, request)
                tiles = list(map(png, batch.pictures(), map(model.picture_metadata, batch)))
                self._tiles = dict([*self._tiles.items(), (key, tiles)][-_CACHED_TILE_BATCHES:])
            return self._tiles[key][seed - first]

        return self.with_model(query, generate)

    def command(self, query: CommandQuery) -> str:
        header = self.model(query).header
        request = self.request(query, header)
        if query.count and query.seed is not None:
            request = replace(request, seeds=(range(query.seed, query.seed + query.count),))
        sheet = bool(request.mix_seeds) or None  # Unlike a table of mixes, it has no headings.
        return self.command_on(query, header, "generate", **request.flags, sheet=sheet)

    def command_on(
        self, query: ModelQuery, header: checkpoint.Header, verb: str, /, **flags: Any
    ) -> str:
        name, recipe = self.runs.location(query.run).name, self._recipe_of(header)
        return self.runs.command(
            verb, name=name, load_from=query.checkpoint, recipe=recipe, **flags
        )

    def saved(self, run: str) -> SavedFiles:
        return SavedFiles(run, self.runs.samples(run))

    def save(self, query: PictureQuery, purpose: str) -> str:
        """Write the picture, and its latent with all the changes in it. Returns the files' stem."""

        def save(model: Model) -> str:
            identity = query.model_dump_json(exclude={"run"}) + model.metadata["weights"] + purpose
            label = "picture" if query.seed is None else f"seed_{query.seed}"
            stem = f"{label}-{_short_hash(identity.encode())}"
            content = encode_latent(model.latent(self._select(model, query)), model.metadata)
            self.saved(query.run).write_latent(stem, content)
            return stem

        stem = self.with_model(query, save)
        self.saved(query.run).write_picture(stem, self.picture(query).content)
        return stem

    def nearest_real(self, query: PictureQuery) -> dict[str, Any]:
        def generate(model: Model) -> tuple[checkpoint.Header, np.ndarray]:
            return model.header, next(model.pictures([self._select(model, query)]))

        header, picture = self.with_model(query, generate)
        # The first search reads the whole data set, and the sliders must not wait for that.
        search = self._searching.submit(lambda: self._evaluator_for(header).nearest(picture))
        try:
            found = search.result()
        except GantrainError as error:  # Its cures name settings that the studio does not have.
            raise UsageError(
                f"{error.message.splitlines()[0]}\nThis search needs the run's training pictures "
                "where they were, and the extractor that `gantrain fetch` downloads."
            ) from None
        return {"picture": data_url(found.picture), "name": found.name, "is_copy": found.is_copy}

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


def file_stem(name: str, class_name: str | None) -> str:
    if not class_name:
        return name
    label = as_text(class_name)[:60].replace("/", "_").lstrip(".")
    return output_names([f"{label}_{name}.png"])[0]


def chosen_class(header: checkpoint.Header, query: ModelQuery) -> str | None:
    if query.class_index is None:
        return None
    if query.class_index >= len(header.classes):
        raise UsageError(f"This model has no class {query.class_index}. Choose another.")
    return header.classes[query.class_index]


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


def data_url(picture: np.ndarray) -> str:
    return f"data:image/png;base64,{base64.b64encode(png(picture)).decode()}"
