"""Projecting an uploaded photograph."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gantrain.errors import UsageError
from gantrain.inference.latent_file import encode_latent
from gantrain.inference.pictures import png, to_array
from gantrain.inference.project import project
from gantrain.inference.reading import read_picture
from gantrain.studio.explorer import Explorer, chosen_class, data_url
from gantrain.studio.jobs import Job
from gantrain.studio.queries import PhotoQuery

_STEPS = 400


class PhotoProjection:
    """A wrong file is refused when this is made, and not when its turn comes."""

    def __init__(self, explorer: Explorer, query: PhotoQuery, photo: bytes) -> None:
        self._explorer, self._query, self._photo = explorer, query, photo
        self._model = explorer.model(query)
        with as_file(self._photo, query.name) as path:
            read_picture(path, self._model.preprocessing)

    def run(self, job: Job) -> None:
        def progress(step: int, steps: int, best: np.ndarray) -> None:
            job.report(done=step, total=steps, preview=data_url(best))

        query = self._query
        with as_file(self._photo, query.name) as path:
            projection = project(
                self._model,
                path,
                steps=_STEPS,
                class_name=chosen_class(self._model.header, query),
                backbone=self._explorer.backbone,
                progress=progress,
            )
        stem, saved = f"photo-{projection.latent.digest[:8]}", self._explorer.saved(query.run)
        metadata = {**projection.metadata, "picture": query.name}
        saved.write_picture(stem, png(to_array(projection.target)))
        saved.write_latent(stem, encode_latent(projection.latent.latent, metadata))
        job.report(spec={"run": query.run, "checkpoint": query.checkpoint, "latent": stem})


@contextmanager
def as_file(upload: bytes, name: str) -> Iterator[Path]:
    """A temporary file, which errors call by `name`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "photo")
        path.write_bytes(upload)
        try:
            yield path
        except UsageError as error:
            raise UsageError(error.message.replace(str(path), name)) from None
