"""report.html: one file that shows how a run is going, or how several compare."""

import base64
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import cycle
from pathlib import Path, PureWindowsPath
from typing import Any

from gantrain.errors import GantrainError, as_flags, flag_name, format_value
from gantrain.reporting import advice, scorecard
from gantrain.reporting.charts import COLOURS, Line, Mark, chart
from gantrain.reporting.comparison import RunComparison
from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.thumbnails import subsample, thumbnail
from gantrain.runs.scores import NUMBERS, Series, format_metric, format_score
from gantrain.runtime import console
from gantrain.runtime.files import write_atomically, writing
from gantrain.runtime.version import __version__

SIGNATURE = b'<meta name="generator" content="gantrain'
# These limits keep the file under 20 MB, however long the run.
_FRAMES_BYTES = 14_000_000
_MAX_FRAMES = 40
_MAX_ROWS = 100  # per table
_MAX_MARKS = 100  # per kind of event
_MARKS = {  # by event
    "resumed": ("#9aa2ad", "dotted"),
    "went back": ("#b45fd0", "dashed"),
    "swapped the discriminator": ("#1fa37a", "dashed"),
    "rolled back": ("#d6455d", "solid"),
}
_OTHER_MARK = ("#a08a2a", "dotted")


def write_report(runs: Sequence[RunSummary], path: Path) -> None:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gantrain.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": format_score,
        "percent": "{:.0%}".format,
        "last_part": _last_part,
        "plural": console.pluralize,
        "thousands": "{:,.0f}".format,
        "duration": console.format_duration,
    }
    marks, comparison = _marks(runs), RunComparison(runs)
    compared = comparison.series
    page = environment.get_template("report.html").render(
        version=__version__,
        now=datetime.now().astimezone(),
        metrics=NUMBERS,
        class_note=scorecard.CLASS_NOTE,
        following_note=scorecard.FOLLOWING_NOTE,
        is_unlearnt=advice.is_unlearnt,
        format_metric=format_metric,
        groups=comparison.groups,
        runs=[
            _section(run, colour, len(runs)) | {"compared": row and series[row["checkpoint"]]}
            for run, colour, series, row in zip(
                runs, cycle(COLOURS), compared, comparison.best_rows
            )
        ],
        charts=list(_charts(runs, compared, marks)),
        marks=marks,
        settings=_settings(runs),
    )
    _write(path, page.encode(errors="backslashreplace"))


def _write(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content, durable=False)
    except GantrainError as error:
        # Windows cannot replace a file that a viewer has open, but can usually write into it.
        if not (isinstance(error.__cause__, PermissionError) and path.is_file()):
            raise
        with writing(path):
            path.write_bytes(content)


def _section(run: RunSummary, colour: str, run_count: int) -> dict[str, Any]:
    existing = run.checkpoints.numbers()
    listed = sorted(
        {*existing[-_MAX_ROWS:], *[number for number in existing if number == run.best]}
    )
    with_pairs = [n for n in run.branch if run.history.nearest_path(n).is_file()]
    paired = run.best if run.best in with_pairs else max(with_pairs, default=None)
    # Beyond four runs, the pictures shrink.
    pixels = 768**2 * 4 // max(4, run_count)
    return {
        "summary": run,
        "colour": colour,
        "guided": bool(run.settings.get("guides")),
        "status": advice.status(run),
        "problems": [problem.as_dict(as_flags) for problem in advice.find_problems(run)],
        "score": None if run.best is None else run.series[run.best],
        "frames": _frames(run, pixels, _FRAMES_BYTES // run_count // min(2, run_count)),
        "reals": _picture(run, run.history.reals_path, pixels),
        "by_class": run.checkpoints.scores.latest("classes", run.branch),
        "paired": paired,
        "pairs": paired is not None and _picture(run, run.history.nearest_path(paired), pixels),
        "listed": listed[::-1],
        "unlisted": len(existing) - len(listed),
        "events": run.events[-_MAX_ROWS:],
    }


def _frames(run: RunSummary, pixels: int, max_bytes: int) -> list[dict[str, Any]]:
    grids = run.grids()
    numbers = {run.steps[number]: number for number in run.branch}
    steps = set(subsample(list(grids), _MAX_FRAMES))
    if run.best is not None:
        numbers[run.steps[run.best]] = run.best
        steps |= {run.steps[run.best]} & grids.keys()
    frames = []
    for step in sorted(steps):
        if picture := _picture(run, grids[step], pixels):
            saved = f", checkpoint {numbers[step]}" if step in numbers else ""
            frames.append(picture | {"caption": f"Step {step:,}{saved}"})
    while len(frames) > 1 and sum(len(frame["url"]) for frame in frames) > max_bytes:
        frames = frames[::-2][::-1]
    return frames


def _picture(run: RunSummary, path: Path, pixels: int) -> dict[str, Any] | None:
    small = thumbnail(path, pixels, pixel_art=run.pixel_art)
    if small is None:
        return None
    url = _url(small.format, small.content)
    return {"url": url, "width": small.width, "height": small.height}


def _url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _marks(runs: Sequence[RunSummary]) -> list[Mark]:
    steps: dict[str, set[int]] = {}
    for event in (event for run in runs for event in run.events):
        steps.setdefault(event["event"], set()).add(event["step"])
    return [
        Mark(kind, *_MARKS.get(kind, _OTHER_MARK), subsample(sorted(at), _MAX_MARKS))
        for kind, at in steps.items()
    ]


def _charts(
    runs: Sequence[RunSummary], compared: Sequence[Series], marks: Sequence[Mark]
) -> Iterator[dict[str, Any]]:
    score = next((series[max(series)] for series in compared if series), None)
    fd = score.label("fd") if score else "fd"
    yardsticks = (score and score.real_against_real) or {}
    topics = {
        f"Score ({fd})": ("Distance from the real pictures. Lower is better.", "fd"),
        "Coverage": ("Share of the data covered. Higher is better.", "coverage"),
        "Generator's loss": ("It says little of quality.", "generator_loss"),
        "Discriminator's loss": ("Near 0, the generator never fools it.", "discriminator_loss"),
        "Augmentation": ("The chance of each distortion in training.", "aug_prob"),
        "Speed": ("Images per second.", "images_per_second"),
    }
    last_step = max(1, *(run.position["step"] for run in runs))
    for title, (note, name) in topics.items():
        lines = []
        for run, colour, series in zip(runs, cycle(COLOURS), compared):
            points = run.score_curve(name, series) if name in NUMBERS else run.curve(name)
            lines.append(Line(run.name, colour, points))
        lines = [line for line in lines if line.points]
        is_fraction = name in ("coverage", "aug_prob")
        if sum(len(line.points) for line in lines) > 1:
            svg = chart(lines, marks, last_step, yardsticks.get(name), is_fraction=is_fraction)
            yield {"title": title, "note": note, "url": _url("svg+xml", svg)}


def _settings(runs: Sequence[RunSummary]) -> dict[str, list[str]]:
    """Each flag's value in each run, those that differ first."""
    stored = [run.settings for run in runs]
    values = {
        flag_name(name): [format_value(_last_part(own.get(name))) for own in stored]
        for settings in stored
        for name in settings
    }
    return dict(sorted(values.items(), key=lambda item: len(set(item[1])) == 1))


def _last_part(value: Any) -> Any:
    """A path's last part, on any system: a report is shared, and a path may name its owner."""
    if isinstance(value, list | tuple):
        return list(map(_last_part, value))
    is_path = isinstance(value, str) and ("/" in value or "\\" in value)
    return PureWindowsPath(value).name if is_path else value
