"""Scoring samples against real pictures, and looking for copies among them."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from gantrain.evaluation.distances import FEWEST, Comparison, compare
from gantrain.evaluation.picture_sets import PictureSet, in_colour
from gantrain.evaluation.real_features import RealFeatures
from gantrain.evaluation.variety import variety
from gantrain.runs.folder import RunFolder
from gantrain.runs.history import History
from gantrain.runs.scores import Score
from gantrain.runtime import console
from gantrain.runtime.files import write_atomically

# What the score after a save may compare, on either side.
QUICK_COUNTS = (64, 256, 1000)
# A faithful sample is about as near to its nearest real as the next real is: a closeness of 1.
_COPY_CLOSENESS = 0.8
_PAIRS_SHOWN = 12
_LARGEST_PAIR_SIDE = 192


@dataclass
class Assessment:
    """Of all `fakes` against the first `real_count` of `reals`."""

    reals: RealFeatures
    real_count: int
    fakes: PictureSet

    def __post_init__(self) -> None:
        self.real_count = min(self.real_count, self.reals.pictures.size)

    @cached_property
    def score(self) -> Score:
        return self._score(self._comparison, self.real_count)

    def record(self, folder: RunFolder, number: int, step: int) -> list[Score]:
        """Keep what was found among a run's files, as that of its checkpoint `number`."""
        scores = list(self._scores())
        for score in scores:
            folder.checkpoints.scores.add(number, step, score)
        self.write_nearest_pairs(History(folder.samples).nearest_path(number))
        return scores

    def _scores(self) -> Iterator[Score]:
        """The quick scores that lie within this one, and then itself.

        They come almost free, and let this checkpoint be ranked among those that have no other.
        """
        for count in QUICK_COUNTS:
            real_count = min(count, self.reals.pictures.size)
            is_within = count <= self.fakes.size and real_count <= self.real_count
            if is_within and (count, real_count) != (self.fakes.size, self.real_count):
                yield self._score(self._compare(real_count, count), real_count)
        yield self.score

    def scale(self) -> dict[str, float] | None:
        """What real pictures score against other real pictures: the best to hope for."""
        held_out = min(self.fakes.size, self.real_count // 2)
        if held_out < FEWEST:
            return None
        features = self.reals.first(self.real_count).to(self.reals.extractor.device)
        counts = {"real_count": self.real_count - held_out, "fake_count": held_out}
        return compare(features[held_out:], features[:held_out]).numbers | counts

    def write_nearest_pairs(self, path: Path) -> None:
        """The samples that come nearest to a real picture, in a row, with those beneath them."""
        _, nearest, closeness = self._comparison
        order = closeness.argsort(stable=True).numpy()
        # A real picture comes a second time only after all the others.
        _, firsts = np.unique(nearest.numpy()[order], return_index=True)
        chosen = np.concatenate([order[np.sort(firsts)], np.delete(order, firsts)])[:_PAIRS_SHOWN]
        rows = []
        for side, numbers in ((self.fakes, chosen), (self.reals.pictures, nearest[chosen])):
            tiles = [in_colour(picture) for picture in side.take(numbers.tolist())]
            for tile in tiles:
                tile.thumbnail((_LARGEST_PAIR_SIDE, _LARGEST_PAIR_SIDE))
            gap = ((0, 0), (0, tiles[0].width // 16), (0, 0))
            rows.append(np.hstack([np.pad(np.asarray(t.convert("RGBA")), gap) for t in tiles]))
        content = io.BytesIO()
        Image.fromarray(np.vstack(rows)).save(content, "PNG", compress_level=3)
        write_atomically(path, content.getvalue(), durable=False)

    @cached_property
    def _comparison(self) -> Comparison:
        return self._compare(self.real_count, self.fakes.size)

    def _compare(self, real_count: int, fake_count: int) -> Comparison:
        sides = self.reals.first(real_count), self._fake_features[:fake_count]
        return compare(*(side.to(self.reals.extractor.device) for side in sides))

    @cached_property
    def _fake_features(self) -> torch.Tensor:
        count, done = self.fakes.size, 0
        features = torch.empty(count, self.reals.first(1).shape[1])
        with console.progress_bar("Samples", count, " pictures", delay=1, leave=False) as bar:
            for batch in self.reals.extractor.features(self.fakes.first(count)):
                features[done : done + len(batch)] = batch
                done += len(batch)
                bar.update(len(batch))
        return features

    @cached_property
    def _variety(self) -> float | None:
        return variety(self.reals.pictures, self.fakes)

    def _score(self, comparison: Comparison, real_count: int) -> Score:
        return Score(
            **comparison.numbers,
            copies=float((comparison.closeness < _COPY_CLOSENESS).double().mean()),
            variety=self._variety,
            extractor=self.reals.extractor.name,
            is_fid=self.reals.extractor.gives_fid,
            real_count=real_count,
            fake_count=len(comparison.closeness),
            data=self.reals.fingerprint(real_count),
        )
