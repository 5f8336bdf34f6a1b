"""Matching the data's classes to those that a model already has."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gantrain.data.text import abbreviate
from gantrain.errors import UsageError
from gantrain.runtime import console

# A checkpoint's arrays: each picture's digest, and its class. Older files have only the first.
DIGESTS, LABELS = "data.digests", "data.labels"


class Classes(NamedTuple):
    names: Sequence[str]
    digests: np.ndarray | None = None  # of the pictures
    labels: np.ndarray | None = None  # each picture's index in `names`

    @classmethod
    def stored(cls, names: Sequence[str], arrays: Mapping[str, np.ndarray] | None) -> "Classes":
        return cls(names, *((arrays or {}).get(name) for name in (DIGESTS, LABELS)))


def match_classes(data: Classes, model: Classes, new_run_command: str = "") -> np.ndarray:
    """The model's number for each class of the data. Pictures decide first, and then names."""
    cure = new_run_command and f"\nOr start a new run from this one: {new_run_command}"
    matched = _match_by_pictures(data, model, cure)
    free = set(model.names) - set(matched.values())
    matched |= {name: name for name in data.names if name not in matched and name in free}

    new = [name for name in data.names if name not in matched]
    gone = sorted(set(model.names) - set(matched.values()))
    if new and len(new) == len(gone) and _may_be_renamed(new, data, model):
        if len(new) > 1:
            raise UsageError(
                f"Cannot tell which of the classes {abbreviate(new)} was which of "
                f"{abbreviate(gone)}.\nGive them their old names, or rename one at a time.{cure}"
            )
        matched[new.pop()] = gone[0]
    if new:
        raise UsageError(
            f"This model has the classes {abbreviate(model.names)}, and cannot take in "
            f"{abbreviate(new)}.\nMove the new pictures out of the data.{cure}"
        )
    if renamed := [name for name in data.names if matched[name] != name]:
        old = [matched[name] for name in renamed]
        console.info(f"The data's classes {abbreviate(renamed)} stand in for {abbreviate(old)}.")
    numbers = {name: number for number, name in enumerate(model.names)}
    return np.array([numbers[matched[name]] for name in data.names], np.int64)


def _match_by_pictures(data: Classes, model: Classes, cure: str) -> dict[str, str]:
    """A model's class goes to the class that now holds over half of its remaining pictures."""
    if model.labels is None:
        return {}
    now, before = _label_by_digest(data), _label_by_digest(model)
    moves = Counter((before[digest], now[digest]) for digest in now.keys() & before.keys())
    remaining = Counter(before[digest] for digest in now.keys() & before.keys())
    origins: dict[str, list[str]] = {}
    for (old, new), count in sorted(moves.items()):
        if 2 * count > remaining[old]:
            origins.setdefault(data.names[new], []).append(model.names[old])
    for name, olds in origins.items():
        if len(olds) > 1 and name not in olds:
            raise UsageError(
                f"The class {name} holds the pictures of {abbreviate(olds)}, so it could be any "
                f"of them.\nGive it one of those names.{cure}"
            )
    return {name: name if name in olds else olds[0] for name, olds in origins.items()}


def _label_by_digest(classes: Classes) -> dict[int, int]:
    """Without the pictures that are in several classes, which identify none."""
    assert classes.digests is not None and classes.labels is not None
    pairs = set(zip(classes.digests.tolist(), classes.labels.tolist(), strict=True))
    uses = Counter(digest for digest, _ in pairs)
    return {digest: label for digest, label in pairs if uses[digest] == 1 and label >= 0}


def _may_be_renamed(new: list[str], data: Classes, model: Classes) -> bool:
    """False where the pictures show that one of the `new` classes really is new."""
    if model.digests is None or data.digests is None or data.labels is None:
        return True
    is_known = np.isin(data.digests, model.digests)
    known_classes = {data.names[label] for label in np.unique(data.labels[is_known])}
    return not known_classes or known_classes.issuperset(new)
