"""report.html: one file that tells how a run is going, or how several compare."""

import base64
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from gantrain.config.flags import flag_name, format_value
from gantrain.reporting import advice
from gantrain.reporting.charts import COLOURS, Line, Mark, chart
from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.thumbnails import spread, thumbnail
from gantrain.runs.scores import NUMBERS, Series
from gantrain.runtime import console
from gantrain.runtime.files import write_atomically
from gantrain.runtime.version import __version__

SIGNATURE = b'<meta name="generator" content="gantrain'
# These limits hold the file under 20 MB, however long the run.
_FRAMES_BYTES = 14_000_000
_MOST_FRAMES = 40
_MOST_ROWS = 100  # of a table
_MOST_MARKS = 100  # of a kind
_MARKS = {  # by event
    "resumed": ("#9aa2ad", "dotted"),
    "went back": ("#b45fd0", "dashed"),
    "swapped the discriminator": ("#1fa37a", "dashed"),
    "rolled back": ("#d6455d", "solid"),
}
_OTHER_MARK = ("#a08a2a", "dotted")


def write_report(stories: Sequence[RunSummary], path: Path) -> None:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gantrain.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": advice.figure,
        "thousands": "{:,.0f}".format,
        "duration": console.format_duration,
    }
    marks, compared = _marks(stories), _comparable_series(stories)
    page = environment.get_template("report.html").render(
        version=__version__,
        numbers=NUMBERS,
        runs=[
            _run(story, colour, series, len(stories))
            for story, colour, series in zip(stories, cycle(COLOURS), compared)
        ],
        charts=list(_charts(stories, compared, marks)),
        marks=marks,
        settings=_settings(stories),
    )
    write_atomically(path, page.encode(errors="backslashreplace"), durable=False)


def _comparable_series(stories: Sequence[RunSummary]) -> list[Series]:
    """Each run's scores by the one method that most of them share."""
    by_method = [{s[max(s)].method: s for s in story.all_series} for story in stories]
    methods = [method for own in by_method for method in own]
    common = max(methods, key=methods.count, default=None)
    return [own.get(common, {}) if common else {} for own in by_method]


def _run(story: RunSummary, colour: str, compared: Series, run_count: int) -> dict[str, Any]:
    kept = story.checkpoints.numbers()
    listed = sorted({*kept[-_MOST_ROWS:], *[number for number in kept if number == story.best]})
    with_pairs = [n for n in story.branch if story.history.nearest_path(n).is_file()]
    paired = story.best if story.best in with_pairs else max(with_pairs, default=None)
    # Many runs share the room of a few.
    pixels = 768**2 * 4 // max(4, run_count)
    return {
        "story": story,
        "colour": colour,
        "verdict": advice.verdict(story),
        "concerns": advice.concerns(story),
        "score": None if story.best is None else story.series[story.best],
        "compared": min(compared.values(), key=lambda score: score.fd, default=None),
        "frames": _frames(story, pixels, _FRAMES_BYTES // run_count // min(2, run_count)),
        "reals": _picture(story.history.reals_path, pixels),
        "paired": paired,
        "pairs": paired is not None and _picture(story.history.nearest_path(paired), pixels),
        "listed": listed[::-1],
        "unlisted": len(kept) - len(listed),
        "events": story.events[-_MOST_ROWS:],
    }


def _frames(story: RunSummary, pixels: int, most_bytes: int) -> list[dict[str, Any]]:
    grids = story.grids()
    numbers = {story.steps[number]: number for number in story.branch}
    steps = set(spread(list(grids), _MOST_FRAMES))
    if story.best is not None:
        numbers[story.steps[story.best]] = story.best
        steps |= {story.steps[story.best]} & grids.keys()
    frames = []
    for step in sorted(steps):
        if picture := _picture(grids[step], pixels):
            saved = f", checkpoint {numbers[step]}" if step in numbers else ""
            frames.append(picture | {"caption": f"Step {step:,}{saved}"})
    while len(frames) > 1 and sum(len(frame["url"]) for frame in frames) > most_bytes:
        frames = frames[::-2][::-1]
    return frames


def _picture(path: Path, pixels: int) -> dict[str, Any] | None:
    small = thumbnail(path, pixels)
    if small is None:
        return None
    return {"url": _url("jpeg", small.jpeg), "width": small.width, "height": small.height}


def _url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _marks(stories: Sequence[RunSummary]) -> list[Mark]:
    steps: dict[str, set[int]] = {}
    for event in (event for story in stories for event in story.events):
        steps.setdefault(event["event"], set()).add(event["step"])
    return [
        Mark(kind, *_MARKS.get(kind, _OTHER_MARK), spread(sorted(at), _MOST_MARKS))
        for kind, at in steps.items()
    ]


def _charts(
    stories: Sequence[RunSummary], compared: Sequence[Series], marks: Sequence[Mark]
) -> Iterator[dict[str, Any]]:
    fd = next((score.label("fd") for series in compared for score in series.values()), "fd")
    topics = {
        f"Score ({fd})": ("Distance from the data; lower is better.", "fd"),
        "Coverage": ("Share of the data with a sample nearby.", "coverage"),
        "Generator's loss": ("It says little of quality.", "generator_loss"),
        "Discriminator's loss": ("Near 0, it has won.", "discriminator_loss"),
        "Augmentation": ("How often each kind fires.", "aug_prob"),
        "Speed": ("Images a second.", "images_per_second"),
    }
    last_step = max(1, *(story.position["step"] for story in stories))
    for title, (note, name) in topics.items():
        lines = []
        for story, colour, series in zip(stories, cycle(COLOURS), compared):
            scored = series.items() if name in NUMBERS else ()
            points = [(story.steps[number], getattr(score, name)) for number, score in scored]
            lines.append(Line(story.name, colour, points or story.curve(name)))
        lines = [line for line in lines if line.points]
        is_share = name in ("coverage", "aug_prob")
        if sum(len(line.points) for line in lines) > 1:
            yield {
                "title": title,
                "note": note,
                "url": _url("svg+xml", chart(lines, marks, last_step, is_share=is_share)),
            }


def _settings(stories: Sequence[RunSummary]) -> dict[str, list[str]]:
    """Each flag's value in each run, those that differ first."""
    stored = [story.header.settings for story in stories]
    values = {
        flag_name(name): [
            "none" if own.get(name) is None else format_value(own[name]) for own in stored
        ]
        for settings in stored
        for name in settings
    }
    return dict(sorted(values.items(), key=lambda item: len(set(item[1])) == 1))
