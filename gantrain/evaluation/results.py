"""One set of samples compared with real pictures: its score, and its nearest real pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from gantrain.evaluation.copies import CopyCheck, Examined, Matches
from gantrain.evaluation.distances import compare
from gantrain.evaluation.per_class import Labelled, class_scores
from gantrain.evaluation.picture_sets import PictureSet, to_rgb
from gantrain.evaluation.real_features import RealFeatures
from gantrain.evaluation.variety import variety
from gantrain.inference.pictures import png
from gantrain.runs import scores
from gantrain.runs.folder import RunFolder
from gantrain.runs.scores import Score
from gantrain.runtime.files import write_atomically

_PAIRS = 12
_MAX_PAIR_SIDE = 192
_PIXEL_ART_PAIR_SIDE = 96


class Labels(NamedTuple):
    """A model's classes, and which of them each picture of a catalog has (-1 for none)."""

    names: Sequence[str]
    numbers: np.ndarray


@dataclass
class Evaluation:
    """All `fakes` against the first `real_count` of `reals`, computed on first use."""

    reals: RealFeatures
    copies: CopyCheck
    real_count: int
    fakes: PictureSet
    protocol: str | None = None
    labels: Labels | None = None
    class_frequencies: bool = False
    pixel_art: bool = False
    targets: np.ndarray | None = None  # the real pictures of the first fakes' guides

    def __post_init__(self) -> None:
        self.real_count = min(self.real_count, self.reals.pictures.size)

    @cached_property
    def brief_score(self) -> Score:
        """Enough to rank by."""
        return self._score(self.real_count, self.fakes.size)

    @cached_property
    def score(self) -> Score:
        return replace(self._with_yardstick(self.brief_score), classes=self._class_scores())

    def record(self, folder: RunFolder, number: int, step: int) -> None:
        """Store the scores and the nearest pairs as those of the run's checkpoint `number`."""
        for score in [*self._nested_scores(), self.score]:
            folder.checkpoints.scores.add(number, step, score)
        self.write_nearest_pairs(folder.history.nearest_path(number))

    def _nested_scores(self) -> Iterator[Score]:
        """They cost almost nothing, and rank this checkpoint among those that training scored."""
        for count in () if self.protocol else (scores.QUICK_SAMPLES, scores.RUNOFF_SAMPLES):
            real_count = min(count, self.reals.pictures.size)
            is_subset = count <= self.fakes.size and real_count <= self.real_count
            if is_subset and (count, real_count) != (self.fakes.size, self.real_count):
                yield self._with_yardstick(self._score(real_count, count))

    def write_nearest_pairs(self, path: Path) -> None:
        """A row of the samples that are nearest to a real picture, above a row of those."""
        order = self._matches.ratios.argsort(stable=True).numpy()
        # A real picture is shown a second time only after all the others.
        _, firsts = np.unique(self._matches.rows.numpy()[order], return_index=True)
        chosen = np.concatenate([order[np.sort(firsts)], np.delete(order, firsts)])[:_PAIRS]
        reals = [self.copies.picture(self._matches, sample) for sample in chosen.tolist()]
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
    def _samples(self) -> Examined:
        return self.copies.examine(self.fakes.first(self.fakes.size), self.fakes.size)

    @cached_property
    def _matches(self) -> Matches:
        return self.copies.match(self._samples, self.real_count)

    @cached_property
    def _variety(self) -> float | None:
        return variety(self.reals.pictures, self.fakes)

    @cached_property
    def _following(self) -> float | None:
        """1 - each result's distance from its own target, over that from the other targets."""
        if self.targets is None or (count := min(len(self.targets), self.fakes.size)) < 2:
            return None
        targets = self.reals.extractor.all_features(self.targets[:count]).cpu()
        distances = torch.cdist(self._samples.features[:count].cpu().double(), targets.double())
        others = (distances.sum() - distances.trace()) / (count - 1)
        return float(1 - distances.trace() / others.clamp(min=1e-12))

    def _score(self, real_count: int, fake_count: int) -> Score:
        reals, samples = self.reals.first(real_count), self._samples.first(fake_count)
        return Score(
            **compare(reals, samples.features.to(reals.device)),  # type: ignore[arg-type]
            copies=float(self.copies.match(samples, real_count).is_copy.double().mean()),
            variety=self._variety,
            following=self._following,
            extractor=self.reals.extractor.name,
            is_fid=self.reals.extractor.is_standard_inception,
            real_count=real_count,
            fake_count=fake_count,
            data=self.reals.fingerprint(real_count),
            protocol=self.protocol,
            class_frequencies=self.class_frequencies,
            held_out_copies=self.copies.held_out_copies(real_count),
        )

    def _with_yardstick(self, score: Score) -> Score:
        real = self.reals.against_each_other(score.real_count, score.fake_count)
        return replace(score, real_against_real=real)

    def _class_scores(self) -> list[dict[str, Any]]:
        if self.labels is None:
            return []
        features = self.reals.first(self.real_count).cpu()
        labels = self.labels.numbers[self.reals.positions[: self.real_count]]
        reals = Labelled(features, torch.from_numpy(labels).long())
        fakes = Labelled(self._samples.features, torch.tensor(self.fakes.classes))
        return class_scores(self.labels.names, reals, fakes, self._matches.is_copy)
