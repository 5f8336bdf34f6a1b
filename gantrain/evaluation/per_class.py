"""A conditional model's scores, class by class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from gantrain.evaluation.classifier import Classifier, cross_validated
from gantrain.evaluation.distances import MIN_PICTURES, compare


class Labelled(NamedTuple):
    features: Tensor
    labels: Tensor  # -1 for none

    def where(self, mask: Tensor) -> "Labelled":
        return Labelled(self.features[mask], self.labels[mask])


def class_scores(
    names: Sequence[str], reals: Labelled, fakes: Labelled, is_copy: Tensor
) -> list[dict[str, Any]]:
    """For each class that has a few pictures on both sides.

    `recognised` is the share of its samples that a classifier of the real pictures gives that
    class, and `real_recognised` the same for real pictures that the classifier did not see.
    """
    reals = reals.where(reals.labels >= 0)
    if len(reals.labels) < MIN_PICTURES:
        return []
    is_right = Classifier(*reals, len(names)).predict(fakes.features) == fakes.labels
    is_real_right = cross_validated(*reals, len(names)).argmax(1) == reals.labels
    rows = []
    for number, name in enumerate(names):
        real, fake = reals.labels == number, fakes.labels == number
        if min(int(real.sum()), int(fake.sum())) >= MIN_PICTURES:
            metrics = compare(reals.features[real], fakes.features[fake])
            row = {
                "name": name,
                "fd": metrics["fd"],
                "coverage": metrics["coverage"],
                "recognised": _share(is_right[fake]),
                "real_recognised": _share(is_real_right[real]),
                "copies": _share(is_copy[fake]),
                "real_count": int(real.sum()),
                "fake_count": int(fake.sum()),
            }
            rows.append(row)
    return rows


def _share(mask: Tensor) -> float:
    return int(mask.sum()) / len(mask)
