"""Scores as text: the table that `gantrain metrics` prints, and the notes under it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gantrain.errors import setting, short_list
from gantrain.runs.scores import DISTANCES, NUMBERS, Score, format_metric

CLASS_NOTE = (
    "A sample is recognised if a classifier of the real pictures gives it its class. "
    "Small classes get higher distances and coverage."
)
FOLLOWING_NOTE = "At 0 the results ignore their guides, and at 1 they are their targets."
_ENOUGH_PICTURES = 1000
_TRAINING_SETS = {
    "real": "real",
    "reweighted": "real, classes reweighted",
    "synthetic": "synthetic",
    "both": "both, classes reweighted",
}


def heading(score: Score) -> str:
    return f"{score.description}\n\n{_line('', score.label)}"


def row(label: str, metrics: Mapping[str, float]) -> str:
    return _line(label, lambda name: format_metric(name, metrics[name]))


def class_table(score: Score) -> str:
    heads = "reals", "samples", score.label("fd"), "coverage", "recognised", "of reals", "copies"
    lines = [_columns("class", heads)]
    for own in score.classes:
        cells = [f"{own[name]:,}" for name in ("real_count", "fake_count")]
        cells += [format_metric(name, own[name]) for name in ("fd", "coverage")]
        cells += [f"{own[name]:.0%}" for name in ("recognised", "real_recognised", "copies")]
        lines.append(_columns(own["name"], cells))
    return "\n".join([*lines, CLASS_NOTE])


def utility_table(utility: Mapping[str, Any]) -> str:
    lines = [
        f"A linear classifier on {utility['judge']}, tested on {utility['test_pictures']:,} real "
        "pictures that the run never saw",
        "",
        f"{'trained on':<28}{'pictures':>8}   balanced accuracy (95% interval)",
    ]
    for title, own in utility["training_sets"].items():
        accuracy = "{:.1%} ({:.1%} to {:.1%})".format(own["accuracy"], *own["interval"])
        lines.append(f"{_TRAINING_SETS[title]:<28}{own['pictures']:>8,}   {accuracy}")
    lines.append("")
    if left_out := utility["left_out"]:
        lines.append(f"Test pictures left out, as they resemble a training picture: {left_out:,}.")
    counts = utility["synthetic_pictures"].items()
    if short := [f"{name} {count:,}" for name, count in counts if count < utility["per_class"]]:
        lines.append(f"Too few samples passed the filters in some classes: {short_list(short)}.")
    return "\n".join([*lines, utility["verdict"]])


def _columns(label: str, cells: Iterable[str]) -> str:
    return label.ljust(20) + "".join(cell.rjust(11) for cell in cells)


def seed_group(group: Mapping[str, Any]) -> str:
    title = f"\n{', '.join(group['names'])} differ only in their seed:"
    return "\n".join([title, row("mean", group["mean"]), row("standard deviation", group["std"])])


def _line(label: str, cell: Callable[[str], str]) -> str:
    cells = (cell(name).rjust(12 if name in DISTANCES else 10) for name in NUMBERS)
    return label.ljust(24) + "".join(cells)


def legend(score: Score) -> str:
    lines = [
        score.meaning,
        f"Lower is better for {score.label('kd')} too, and higher for the rest.",
    ]
    copies = f"Near copies of a real picture: {score.copies:.0%} of the samples"
    if score.held_out_copies is not None:
        copies += f", and {score.held_out_copies:.0%} of the held-out pictures"
    lines.append(f"{copies}.")
    if score.following is not None:
        lines.append(f"Following of held-out guides: {score.following:.2f}. {FOLLOWING_NOTE}")
    if not score.protocol:
        lines.append(f"To compare with published numbers, use {setting('protocol', 'fid50k')}.")
    return "\n".join(lines)


def caveat(score: Score) -> str | None:
    count = min(score.real_count, score.fake_count)
    if count >= _ENOUGH_PICTURES:
        return None
    meaning = "mean little" if count < 100 else "are rough"
    return (
        f"With only {count} pictures on one side, these numbers {meaning}, and "
        f"{score.label('fd')} comes out too high. Compare only at equal counts."
    )
