"""Does synthetic data help? A classifier trains with it and without, and is tested on real data."""

import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gantrain.data.catalog import Catalog
from gantrain.errors import UsageError, setting, short_list
from gantrain.evaluation.classifier import Classifier
from gantrain.evaluation.datasets import open_test_data
from gantrain.evaluation.extractors import backbone_models
from gantrain.evaluation.options import DEFAULT_SAMPLES, ScoreOptions
from gantrain.evaluation.per_class import Labelled
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.synthetic.judge import Judge
from gantrain.synthetic.screening import Screen, Tally
from gantrain.synthetic.source import Source, open_source

_Z_95 = 1.96
_MAX_TEST_PICTURES = 10_000
_MIN_PER_CLASS = 10
_SAME_DISTANCE = 0.03  # in pixels: one picture, saved in two ways
# Public data sets repeat some pictures among their splits. Up to these shares, those are left out.
_MAX_SAME, _MAX_NEAR_COPIES = 0.05, 0.5
_PICTURES_AT_ONCE = 256


def measure_utility(options: ScoreOptions) -> dict[str, Any]:
    (location,) = options.locations()
    loaded = RunFolder(location).checkpoints.load(options.load_from)
    header = loaded.checkpoint.header
    if not header.settings.get("conditional"):
        raise UsageError(
            f"{setting('utility')} trains a classifier, and this run has no classes. "
            f"Train one with {setting('conditional', True)}."
        )
    with (
        open_source(options, loaded) as source,
        open_test_data(header, options.data_overrides, options.test_data) as test_data,
    ):
        assert source.labels
        reals, names = source.evaluator.reals, source.labels.names
        test_rows, test_labels, left_out = _test_set(source, test_data, bool(options.test_data))
        involved = reals.extractor.name, *backbone_models(header.settings.get("backbone", "none"))
        side = max(source.evaluator.catalog.preprocessing.size)
        judge = Judge(options.judge, involved, side, reals.extractor.device)

        pictures = map(test_data.references().picture, test_rows)
        test = Labelled(_features(judge, "Test", pictures, len(test_rows)), test_labels)
        count = reals.pictures.size
        features = _features(judge, "Reals", reals.pictures.first(count), count)
        real = Labelled(features, torch.from_numpy(source.labels.numbers[reals.positions]))
        per_class = max(DEFAULT_SAMPLES // len(names), _MIN_PER_CLASS)
        if options.num_images:
            per_class = math.ceil(options.num_images / len(names))
        synthetic = _synthetic(source, judge, per_class)
    utility = compare_training_sets(names, real.where(real.labels >= 0), synthetic, test)
    return {
        "name": None if loaded.number is None else location.name,
        "checkpoint": loaded.number,
        "step": header.step,
        "utility": utility | {"judge": judge.name, "left_out": left_out, "per_class": per_class},
    }


def _test_set(source: Source, catalog: Catalog, is_chosen: bool) -> tuple[list[int], Tensor, int]:
    """Its rows among the references, their classes, and how many were left out as repeats."""
    index = source.evaluator.copies.pixels
    assert source.labels and index
    names, references = source.labels.names, catalog.references()
    labels = catalog.labels_in(names)[references.indices]
    rows = np.flatnonzero(labels >= 0)[:_MAX_TEST_PICTURES]
    if len(np.unique(labels[rows])) < 2:
        raise UsageError(
            f"The test pictures need at least two of the model's classes: {short_list(names)}. "
            f"Give {setting('test_data')} a folder for each."
        )
    is_same = np.isin(catalog.digests[references.indices[rows]], source.trained_on)
    is_repeat = is_same.copy()
    for start in range(0, len(rows), _PICTURES_AT_ONCE):
        batch = [references.picture(row) for row in rows[start:][:_PICTURES_AT_ONCE]]
        for place, original in enumerate(index.originals(batch), start):
            is_repeat[place] |= original is not None
            is_same[place] |= original is not None and original.distance < _SAME_DISTANCE
    if is_same.mean() > (0 if is_chosen else _MAX_SAME) or is_repeat.mean() > _MAX_NEAR_COPIES:
        example = catalog.describe(references.indices[rows[(is_same + 1 * is_repeat).argmax()]])
        raise UsageError(
            f"The test pictures overlap the training data: {is_repeat.sum():,} of {len(rows):,} "
            f"repeat a training picture, such as {example}.\n"
            f"Remove those, or give others as {setting('test_data')}."
        )
    rows = rows[~is_repeat]
    return rows.tolist(), torch.from_numpy(labels[rows]), int(is_repeat.sum())


def _features(judge: Judge, title: str, pictures: Iterable[np.ndarray], count: int) -> Tensor:
    bar = {"iterable": pictures, "delay": 1, "leave": False}
    return judge.features(console.progress_bar(title, count, " pictures", **bar))


def _synthetic(source: Source, judge: Judge, per_class: int) -> Labelled:
    """The pictures that `gantrain dataset` would write."""
    screen = Screen(source.evaluator, source.sampler, source.labels, io.BytesIO())
    classes, labels = source.sampler.generator.classes, []

    def pictures() -> Iterable[np.ndarray]:
        for label in range(classes):
            for batch in screen.fill(label, Tally(), per_class):
                labels.extend([label] * len(batch.kept))
                yield from (sample.picture for sample in batch.kept)

    features = _features(judge, "Synthetic", pictures(), classes * per_class)
    return Labelled(features, torch.tensor(labels, dtype=torch.long))


def compare_training_sets(
    names: Sequence[str], real: Labelled, synthetic: Labelled, test: Labelled
) -> dict[str, Any]:
    """Balanced accuracies with 95% intervals, and what they say."""
    both = Labelled(*map(torch.cat, zip(real, synthetic, strict=True)))
    sets = {"real": real, "reweighted": real, "synthetic": synthetic, "both": both}
    is_right: dict[str, Tensor] = {}
    rows: dict[str, dict[str, Any]] = {}
    for title, own in sets.items():
        is_right[title] = torch.zeros(len(test.labels))
        if len(own.labels) > 1:
            classifier = Classifier(*own, len(names), balanced=title != "real")
            is_right[title] = (classifier.predict(test.features) == test.labels).float()
        accuracy, margin = _balanced_mean(is_right[title], test.labels, (0, 1))
        rows[title] = {
            "pictures": len(own.labels),
            "accuracy": accuracy,
            "interval": [max(0, accuracy - margin), min(1, accuracy + margin)],
            "by_class": {
                names[label]: float(is_right[title][test.labels == label].mean())
                for label in test.labels.unique().tolist()
            },
        }
    # Both are tested on the same pictures, so their difference is known better than either.
    rival = max(("reweighted", "real"), key=lambda title: rows[title]["accuracy"])
    gain, margin = _balanced_mean(is_right["both"] - is_right[rival], test.labels, (-1, 1))
    counts = synthetic.labels.bincount(minlength=len(names)).tolist()
    return {
        "test_pictures": len(test.labels),
        "training_sets": rows,
        "synthetic_pictures": dict(zip(names, counts, strict=True)),
        "gain": gain,
        "gain_interval": [gain - margin, gain + margin],
        "helps": gain > margin,
        "verdict": _verdict(gain, margin, rival),
    }


def _balanced_mean(values: Tensor, labels: Tensor, ends: tuple[int, int]) -> tuple[float, float]:
    """The mean of the classes' means, and half of its 95% interval.

    Each class's variance counts both `ends` once more, or a few equal values would seem certain.
    """
    classes = [values[labels == label].double() for label in labels.unique()]
    padded = [torch.cat([own, torch.tensor(ends)]) for own in classes]
    variance = sum(float(own.var()) / len(own) for own in padded)
    mean = sum(float(own.mean()) for own in classes) / len(classes)
    return mean, _Z_95 * math.sqrt(variance) / len(classes)


def _verdict(gain: float, margin: float, rival: str) -> str:
    alone = "reweighting the real pictures" if rival == "reweighted" else "the real pictures alone"
    points = f"{100 * gain:+.1f} ± {100 * margin:.1f} points against {alone}"
    if gain > margin:
        return f"Synthetic data helps: {points}."
    if gain < -margin:
        return f"Synthetic data does not help, and does harm: {points}."
    return f"Synthetic data does not help measurably: {points}."
