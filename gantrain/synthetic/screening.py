"""Drawing samples of a class until enough of them are fit to train on."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.evaluation.classifier import Classifier, cross_validated
from gantrain.evaluation.evaluator import Evaluator
from gantrain.evaluation.options import MAX_DEFAULT_REALS
from gantrain.evaluation.per_class import Labelled
from gantrain.evaluation.results import Labels
from gantrain.inference.request import MAX_SEED
from gantrain.inference.sampler import Sampler

REASONS = {
    "copies": "near copies of training pictures",
    "duplicates": "duplicates of other samples",
    "off_class": "unlike their class",
}
_DUPLICATE_RATIO = 0.35  # of the usual distance between a real picture and its nearest
_CONFIDENCE = 0.8
_LEAST_TYPICAL = 0.05  # Samples must be more typical of their class than this share of its reals.
_NEIGHBOURS = 5
_TRIES_PER_PICTURE, _FREE_TRIES = 20, 200  # If fewer pass, those that do are likely to be flukes.
_MIN_BATCH, _MAX_BATCH = 8, 128
_ROWS_AT_ONCE = 4096


@dataclass
class Tally:
    """What became of one class's seeds."""

    generated: int = 0
    copies: int = 0
    duplicates: int = 0
    off_class: int = 0

    @property
    def tried(self) -> int:
        return self.generated + self.copies + self.duplicates + self.off_class

    @property
    def is_hopeless(self) -> bool:
        return self.tried >= _FREE_TRIES + _TRIES_PER_PICTURE * self.generated

    @property
    def dropped(self) -> str:
        counts = (f"{count:,} {why}" for n, why in REASONS.items() if (count := getattr(self, n)))
        return ", ".join(counts)


class Sample(NamedTuple):
    seed: int
    picture: np.ndarray
    distance: float  # from the nearest real picture, in features
    distance_ratio: float


class Batch(NamedTuple):
    seeds: range  # all that were tried
    kept: list[Sample]


class Screen:
    """`memory` takes the features of the samples that pass, so that they need no RAM."""

    def __init__(
        self, evaluator: Evaluator, sampler: Sampler, labels: Labels | None, memory: BinaryIO
    ) -> None:
        self._evaluator, self._sampler, self._labels = evaluator, sampler, labels
        self._memory = memory
        self._real_count = evaluator.reals.pictures.size
        if evaluator.catalog.preprocessing.crop_size:  # The pixel search covers the other crops.
            self._real_count = min(self._real_count, MAX_DEFAULT_REALS)

    def fill(
        self, label: int, tally: Tally, wanted: int, truncation: float = 1.0, *, drop: bool = True
    ) -> Iterator[Batch]:
        """Goes on from `tally`, and updates it. Each class has the seeds that default to it."""
        stride, check = self._sampler.generator.classes or 1, self._evaluator.copies
        while tally.generated < wanted and not tally.is_hopeless:
            size = min(max(2 * (wanted - tally.generated), _MIN_BATCH), _MAX_BATCH)
            if not (seeds := range(label, MAX_SEED + 1, stride)[tally.tried :][:size]):
                return
            pictures = list(self._sampler.pictures(seeds, truncation))
            samples = check.examine(pictures)
            matches = check.match(samples, self._real_count)
            reasons = self._reasons(label, samples.features, matches.is_copy) if drop else None
            kept = []
            for row, seed in enumerate(seeds):
                if tally.generated == wanted:
                    break
                outcome = reasons[row] if reasons else "generated"
                setattr(tally, outcome, getattr(tally, outcome) + 1)
                if outcome == "generated":
                    self._memory.write(samples.features[row].half().numpy().tobytes())
                    distances = float(matches.distances[row]), float(matches.ratios[row])
                    kept.append(Sample(seed, pictures[row], *distances))
            yield Batch(seeds, kept)

    def _reasons(self, label: int, features: Tensor, is_copy: Tensor) -> list[str]:
        """For each sample in turn, the field of the tally that it counts towards."""
        radius = _DUPLICATE_RATIO * self._evaluator.copies.spacing(self._real_count)
        is_like = self._likeness.accepts(features, label) if self._labels else None
        gaps, reasons = self._gaps_from_kept(features), []
        for row in range(len(features)):
            if is_copy[row]:
                reasons.append("copies")
            elif is_like is not None and not is_like[row]:
                reasons.append("off_class")
            elif gaps[row] <= radius:
                reasons.append("duplicates")
            else:
                reasons.append("generated")
                gaps = gaps.minimum((features - features[row]).norm(dim=1))
        return reasons

    def _gaps_from_kept(self, features: Tensor) -> Tensor:
        gaps, dim = torch.full((len(features),), math.inf), features.shape[1]
        self._memory.seek(0)
        while content := self._memory.read(_ROWS_AT_ONCE * dim * 2):
            kept = torch.frombuffer(bytearray(content), dtype=torch.float16).view(-1, dim)
            gaps = gaps.minimum(torch.cdist(features, kept.float()).amin(1))
        self._memory.seek(0, os.SEEK_END)
        return gaps

    @cached_property
    def _likeness(self) -> "Likeness":
        assert self._labels
        reals = self._evaluator.reals
        numbers = torch.from_numpy(self._labels.numbers[reals.positions[: self._real_count]])
        labelled = Labelled(reals.first(self._real_count), numbers.to(reals.extractor.device))
        return Likeness(labelled.where(labelled.labels >= 0), len(self._labels.names))


class Likeness:
    """Whether a sample looks like a class. The class's real pictures set the standard."""

    def __init__(self, reals: Labelled, classes: int) -> None:
        self._reals, self._classifier = reals, Classifier(*reals, classes)
        self._own = cross_validated(*reals, classes).gather(1, reals.labels[:, None])[:, 0]

    def accepts(self, features: Tensor, label: int) -> Tensor:
        is_member = self._reals.labels == label
        if not is_member.any():
            return torch.zeros(len(features), dtype=torch.bool)
        features = features.to(is_member.device)
        confidence, predicted = self._classifier.probabilities(features).max(1)
        needed = min(_CONFIDENCE, float(self._own[is_member].median()))
        is_like = (predicted == label) & (confidence >= needed)
        # A classifier is also sure of noise, so a sample must be near the class's pictures too.
        members = F.normalize(self._reals.features[is_member])
        if (count := min(_NEIGHBOURS, len(members) - 1)) > 0:
            usual = (members[:_MAX_BATCH] @ members.T).topk(count + 1).values[:, 1:].mean(1)
            own = (F.normalize(features) @ members.T).topk(count).values.mean(1)
            is_like &= own >= usual.quantile(_LEAST_TYPICAL)
        return is_like.cpu()
