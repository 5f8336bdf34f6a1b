"""Scores for other programs: JSON and CSV files, and statistics over seeds."""

import json
import os
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gantrain.errors import UsageError, setting
from gantrain.evaluation.spreadsheet import csv_lines
from gantrain.runs.scores import NUMBERS
from gantrain.runtime.files import write_atomically

Row = Mapping[str, Any]

TABLE_SUFFIXES = (".json", ".csv")
_COLUMNS = (
    *("name", "statistic", "seed", "checkpoint", "step", *NUMBERS, "copies", "variety"),
    *("label", "protocol", "extractor", "real_count", "fake_count", "class_frequencies", "data"),
)
_METHOD_COLUMNS = _COLUMNS[_COLUMNS.index("label") :]


def seed_groups(runs: Sequence[tuple[Row, Row]]) -> list[dict[str, Any]]:
    """The mean and sample standard deviation over runs whose settings differ only in the seed.

    Each run is given as its settings and one row of scores.
    """
    groups: dict[str, dict[int, Row]] = {}
    for settings, row in runs:
        method = [row[name] for name in _METHOD_COLUMNS]
        key = json.dumps([{**settings, "seed": None}, method], sort_keys=True)
        # A second run with the same seed is no independent trial.
        groups.setdefault(key, {}).setdefault(row["seed"], row)
    return [_statistics(list(rows.values())) for rows in groups.values() if len(rows) > 1]


def _statistics(rows: Sequence[Row]) -> dict[str, Any]:
    return {
        "names": [row["name"] for row in rows],
        "seeds": [row["seed"] for row in rows],
        "mean": {name: statistics.fmean(row[name] for row in rows) for name in NUMBERS},
        "std": {name: statistics.stdev(row[name] for row in rows) for name in NUMBERS},
        **{name: rows[0][name] for name in _METHOD_COLUMNS},
    }


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise UsageError(f"{setting('out')} must end in .json or .csv, not {path.name}.")
    if os.path.lexists(path):
        raise UsageError(f"{path} exists. Choose another {setting('out')}.")


def write_table(path: Path, result: Row, rows: Sequence[Row]) -> None:
    """`result` as JSON; or as CSV, the `rows` and then the statistics of its "groups"."""
    summaries = [
        {**group, **group[statistic], "name": ",".join(group["names"]), "statistic": statistic}
        for group in result.get("groups", ())
        for statistic in ("mean", "std")
    ]
    _write(path, result, [_COLUMNS, *(map(row.get, _COLUMNS) for row in [*rows, *summaries])])


def write_utility(path: Path, result: Row) -> None:
    sets = result["utility"]["training_sets"].items()
    rows = [(title, own["pictures"], own["accuracy"], *own["interval"]) for title, own in sets]
    _write(path, result, [("trained_on", "pictures", "accuracy", "low", "high"), *rows])


def _write(path: Path, result: Row, rows: Iterable[Iterable[Any]]) -> None:
    check_table_path(path)
    is_json = path.suffix.lower() == ".json"
    text = json.dumps(result, indent=2) + "\n" if is_json else csv_lines(rows)
    write_atomically(path, text.encode(errors="backslashreplace"), overwrite=False)
