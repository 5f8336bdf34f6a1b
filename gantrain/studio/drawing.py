"""The canvas of a guided model."""

from dataclasses import replace
from typing import Any

import numpy as np

from gantrain.config.size import Size
from gantrain.data.preprocess import Preprocessing
from gantrain.data.reading.guides import class_colours
from gantrain.errors import UsageError
from gantrain.inference.model import Model
from gantrain.inference.reading import read_picture
from gantrain.inference.request import MAX_SEED, PictureRequest
from gantrain.inference.sampler import from_uint8
from gantrain.inference.selection import Selection
from gantrain.studio.explorer import Explorer, chosen_class, data_url
from gantrain.studio.photos import as_file
from gantrain.studio.queries import DrawingQuery, ModelQuery, PhotoQuery

_CANVAS_SIDE = 512
_SEEDS = 4


def describe_canvas(explorer: Explorer, query: ModelQuery) -> dict[str, Any]:
    reading = _from_canvas(model := explorer.model(query))
    width, height = _canvas_size(model)
    return {
        "width": width,
        "height": height,
        "kind": reading.guide_kind,
        "colours": reading.map_colours,
    }


def for_canvas(explorer: Explorer, query: PhotoQuery, content: bytes) -> str:
    """A dropped file, read as a guide but at the canvas's size, so that it can be drawn on."""
    model = explorer.model(query)
    with as_file(content, query.name) as path:
        return data_url(
            read_picture(path, replace(_reading(model), image_size=_canvas_size(model)))
        )


def results(explorer: Explorer, query: DrawingQuery, drawing: bytes) -> list[str]:
    def generate(model: Model) -> list[np.ndarray]:
        with as_file(drawing, "the drawing") as path:
            guide = read_picture(path, _from_canvas(model))
        request = PictureRequest.parse(
            seeds=range(query.seed, min(query.seed + _SEEDS, MAX_SEED + 1)),
            class_=chosen_class(model.header, query),
            trunc_psi=query.truncation,
            guides=from_uint8(guide),
        )
        return list(Selection(model, request).pictures())

    return list(map(data_url, explorer.with_model(query, generate)))


def _reading(model: Model) -> Preprocessing:
    if not model.guided:
        raise UsageError("This model was trained without guides, so it has no canvas.")
    return model.preprocessing.of_guides()


def _from_canvas(model: Model) -> Preprocessing:
    """The canvas shows classes as the networks see them. Their numbers would all look black."""
    reading = _reading(model)
    if not reading.map_colours:
        return reading
    shown = class_colours(reading.map_colours, reading.guide_kind)
    return replace(reading, map_colours=tuple(f"#{bytes(colour).hex()}" for colour in shown))


def _canvas_size(model: Model) -> Size:
    size = model.preprocessing.size
    return Size(*(side * max(1, _CANVAS_SIDE // max(size)) for side in size))
