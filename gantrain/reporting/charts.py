"""Curves as SVG. The page adds titles and legends, so no user text reaches matplotlib."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

COLOURS = ("#2f7ed8", "#e8762c", "#1fa37a", "#b45fd0", "#d6455d", "#a08a2a")
_GREY = "#808893"  # legible on light and dark pages
_MAX_POINTS = 300
_STYLE: dict[str, Any] = {
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), _GREY),
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.2,
    "ytick.left": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "gantrain",  # The same run gives the same file.
}


class Line(NamedTuple):
    label: str
    colour: str
    points: Sequence[tuple[float, float]]  # (step, value)


class Mark(NamedTuple):
    label: str
    colour: str
    dashes: str  # a line style that both CSS and matplotlib know
    steps: Sequence[int]


def chart(
    lines: Sequence[Line],
    marks: Sequence[Mark],
    last_step: float,
    yardstick: float | None,
    *,
    is_fraction: bool,
) -> bytes:
    """`yardstick` is what real pictures score."""
    # Slow to import. pyplot is left out: it would choose a backend for the whole process.
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    with style.context(["default", _STYLE]):
        figure = Figure((4.8, 2.6))
        axes = figure.add_axes((0.115, 0.17, 0.855, 0.8))
        axes.set_xlabel("step", color=_GREY, labelpad=2)
        for mark in marks:
            axes.vlines(
                *(mark.steps, 0, 1, mark.colour, mark.dashes),  # type: ignore[arg-type]
                transform=axes.get_xaxis_transform(),
                linewidth=1,
            )
        for line in lines:
            dots = "o" if len(line.points) <= 30 else ""
            axes.plot(*smoothed(line.points).T, color=line.colour, marker=dots, markersize=3.5)
        if yardstick is not None:
            axes.axhline(yardstick, color=_GREY, linestyle="dashed", linewidth=1)
            offset = (0, -12 if is_fraction else 4)
            axes.annotate(
                "real pictures", (0, yardstick), offset, textcoords="offset points", color=_GREY
            )
        if is_fraction:
            axes.set_ylim(-0.03, 1.03)
        axes.set_xlim(-0.02 * last_step, 1.02 * last_step)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        content = io.BytesIO()
        figure.savefig(content, format="svg", transparent=True, metadata={"Date": None})
    return content.getvalue()


def smoothed(points: Sequence[tuple[float, float]]) -> np.ndarray:
    """[N, 2]: a long curve averaged down to a few hundred points."""
    parts = np.array_split(np.array(points, float), min(len(points), _MAX_POINTS))
    return np.array([part.mean(0) for part in parts])
