"""One set of samples compared with real pictures: its score, and its nearest real pictures."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from gantrain.evaluation.distances import COPY_RATIO, Comparison, compare
from gantrain.evaluation.picture_sets import PictureSet, to_rgb
from gantrain.evaluation.real_features import RealFeatures
from gantrain.evaluation.variety import variety
from gantrain.inference.pictures import png
from gantrain.runs.folder import RunFolder
from gantrain.runs.scores import QUICK_SAMPLES, RUNOFF_SAMPLES, Score
from gantrain.runtime.files import write_atomically

QUICK_COUNTS = (QUICK_SAMPLES, RUNOFF_SAMPLES)  # of the scores that are taken while training
_PAIRS = 12
_MAX_PAIR_SIDE = 192
_PIXEL_ART_PAIR_SIDE = 96


@dataclass
class Evaluation:
    """All `fakes` against the first `real_count` of `reals`, computed on first use."""

    reals: RealFeatures
    real_count: int
    fakes: PictureSet
    protocol: str | None = None
    class_frequencies: bool = False
    pixel_art: bool = False

    def __post_init__(self) -> None:
        self.real_count = min(self.real_count, self.reals.pictures.size)

    @cached_property
    def score(self) -> Score:
        return self._score(self._comparison, self.real_count)

    def record(self, folder: RunFolder, number: int, step: int) -> list[Score]:
        """Store the scores and the nearest pairs as those of the run's checkpoint `number`."""
        scores = [*self._nested_quick_scores(), self.score]
        for score in scores:
            folder.checkpoints.scores.add(number, step, score)
        self.write_nearest_pairs(folder.history.nearest_path(number))
        return scores

    def _nested_quick_scores(self) -> Iterator[Score]:
        """They cost almost nothing, and rank this checkpoint among those that have no other."""
        for count in () if self.protocol else QUICK_COUNTS:
            real_count = min(count, self.reals.pictures.size)
            is_subset = count <= self.fakes.size and real_count <= self.real_count
            if is_subset and (count, real_count) != (self.fakes.size, self.real_count):
                yield self._score(self._compare(real_count, count), real_count)

    def write_nearest_pairs(self, path: Path) -> None:
        """A row of the samples that are nearest to a real picture, above a row of those."""
        nearest = self._comparison.nearest
        order = nearest.ratios.argsort(stable=True).numpy()
        # A real picture is shown a second time only after all the others.
        _, firsts = np.unique(nearest.indices.numpy()[order], return_index=True)
        chosen = np.concatenate([order[np.sort(firsts)], np.delete(order, firsts)])[:_PAIRS]
        reals = list(self.reals.pictures.take(nearest.indices[chosen].tolist()))
        size = self._tile_size(*reals[0].shape[1::-1])
        resample = Image.Resampling.NEAREST if self.pixel_art else Image.Resampling.BICUBIC
        gap = ((0, 0), (0, min(size) // 16), (0, 0))
        rows = []
        for pictures in (self.fakes.take(chosen.tolist()), reals):
            tiles = (to_rgb(picture).resize(size, resample).convert("RGBA") for picture in pictures)
            rows.append(np.hstack([np.pad(np.asarray(tile), gap) for tile in tiles]))
        write_atomically(path, png(np.vstack(rows)), durable=False)

    def _tile_size(self, width: int, height: int) -> tuple[int, int]:
        longest = max(width, height)
        if self.pixel_art:
            scale: float = max(1, _PIXEL_ART_PAIR_SIDE // longest)
        else:
            scale = min(1, _MAX_PAIR_SIDE / longest)
        return max(1, round(width * scale)), max(1, round(height * scale))

    @cached_property
    def _comparison(self) -> Comparison:
        return self._compare(self.real_count, self.fakes.size)

    def _compare(self, real_count: int, fake_count: int) -> Comparison:
        reals = self.reals.first(real_count)
        return compare(reals, self._fake_features[:fake_count].to(reals.device))

    @cached_property
    def _fake_features(self) -> Tensor:
        return self.reals.extractor.all_features(self.fakes.first(self.fakes.size), self.fakes.size)

    @cached_property
    def _variety(self) -> float | None:
        return variety(self.reals.pictures, self.fakes)

    def _score(self, comparison: Comparison, real_count: int) -> Score:
        ratios = comparison.nearest.ratios
        return Score(
            **comparison.metrics,
            copies=float((ratios < COPY_RATIO).double().mean()),
            variety=self._variety,
            extractor=self.reals.extractor.name,
            is_fid=self.reals.extractor.is_standard_inception,
            real_count=real_count,
            fake_count=len(ratios),
            data=self.reals.fingerprint(real_count),
            protocol=self.protocol,
            class_frequencies=self.class_frequencies,
            real_against_real=self.reals.against_each_other(real_count, len(ratios)),
        )
