"""`dataset`, for Python programs."""

from typing import Any

from gantrain.synthetic.options import DatasetOptions


def dataset(name: str = DatasetOptions.name, **options: Any) -> dict[str, Any]:
    """Write a labelled synthetic data set, and return its `path` and each class's counts.

    Each flag is a keyword: `per_class=300`, `out="more"`, `top_up=True`. If a class cannot be
    filled, this raises `GantrainError` after it has written the others.
    """
    parsed = DatasetOptions.parse(name=name, **options)

    from gantrain.synthetic.dataset import write_dataset

    return write_dataset(parsed)
