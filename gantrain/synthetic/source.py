"""A checkpoint with the pictures that it was trained on: where synthetic data comes from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gantrain.data.labels.classes import DIGESTS
from gantrain.errors import UsageError, setting
from gantrain.evaluation.evaluator import Evaluator, load_sampler, open_evaluator
from gantrain.evaluation.options import EvaluatorOptions
from gantrain.evaluation.results import Labels
from gantrain.inference.sampler import Sampler
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runtime import console


class Source(NamedTuple):
    loaded: LoadedCheckpoint
    evaluator: Evaluator
    sampler: Sampler
    labels: Labels | None

    @property
    def trained_on(self) -> np.ndarray:
        """The digests of the training pictures, as the checkpoint recorded them."""
        return self.loaded.checkpoint.arrays.get(DIGESTS, self.evaluator.catalog.digests)

    def real_positions(self) -> list[np.ndarray]:
        """For each class, its distinct pictures in the catalog."""
        positions = self.evaluator.reals.positions
        if self.labels is None:
            return [positions]
        numbers = self.labels.numbers[positions]
        return [positions[numbers == label] for label in range(len(self.labels.names))]


@contextmanager
def open_source(options: EvaluatorOptions, loaded: LoadedCheckpoint) -> Iterator[Source]:
    with open_evaluator(
        loaded.checkpoint.header,
        options.device,
        extractor=options.extractor,
        **options.data_overrides,
    ) as evaluator:
        sampler = load_sampler(loaded, evaluator.reals.extractor.device, options.recipe)
        source = Source(loaded, evaluator, sampler, evaluator.labels_of(loaded.checkpoint))
        if sampler.generator.classes and source.labels is None:
            raise UsageError(
                "The data does not have this model's classes, so its samples cannot be checked. "
                f"Give its training pictures as {setting('data')}."
            )
        if missing := len(np.setdiff1d(source.trained_on, evaluator.catalog.digests)):
            console.warn(
                f"The data lacks {console.pluralize(missing, 'picture')} that this model was "
                "trained on, so copies of those cannot be found."
            )
        yield source
