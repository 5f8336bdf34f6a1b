"""What `gantrain info` tells of a run."""

import dataclasses
from typing import Any

from gantrain.config.flags import flag_name, format_value
from gantrain.reporting.advice import figure
from gantrain.runs.checkpoints import Checkpoints
from gantrain.runs.scores import Score
from gantrain.runtime.console import format_duration, pluralize


def summary(checkpoints: Checkpoints, choice: int | str | None) -> dict[str, Any]:
    found = checkpoints.load(choice)
    header, links = found.checkpoint.header, checkpoints.lineage()
    own = [number for number in checkpoints.numbers() if number in links]
    series = checkpoints.scores.series(checkpoints.branch())
    listed = [
        {"number": number, **links[number]._asdict(), "path": str(checkpoints.path(number))}
        | ({"score": dataclasses.asdict(series[number])} if number in series else {})
        for number in own
    ]
    if found.number is None:
        listed = [{"number": None, "step": header.step, "parent": None, "path": str(found.path)}]
    return {
        "checkpoint": str(found.path),
        "step": header.step,
        "finished": header.step >= header.settings.get("num_train_steps", 0),
        "images_seen": header.images_seen,
        "seconds": header.seconds,
        "pictures": header.data_fingerprint.get("pictures", 0),
        "classes": header.classes,
        "settings": header.settings,
        "events": header.events,
        "best": None if found.number is None else next(iter(checkpoints.ranking()), None),
        "checkpoints": listed,
    }


def in_words(facts: dict[str, Any]) -> str:
    state = "finished" if facts["finished"] else f"of {facts['settings']['num_train_steps']:,}"
    lines = [
        f"{facts['checkpoint']}: step {facts['step']:,} ({state})",
        f"{facts['images_seen']:,} images seen in {format_duration(facts['seconds'])}, "
        f"from {pluralize(facts['pictures'], 'picture')}",
        "",
        "Settings",
        *(
            f"  {flag_name(name)} {format_value(value)}"
            for name, value in facts["settings"].items()
        ),
        "",
        "Checkpoints",
        *(_checkpoint_in_words(row, facts["best"]) for row in facts["checkpoints"]),
    ]
    if notable := [event for event in facts["events"] if event["event"] != "resumed"]:
        lines += ["", "Events", *(f"  step {e['step']:>9,}  {e['event']}" for e in notable)]
    return "\n".join(lines)


def _checkpoint_in_words(row: dict[str, Any], best: int | None) -> str:
    line = f"  step {row['step']:>9,}  {row['path']}"
    if "score" in row:
        score = Score(**row["score"])
        line += f"  {score.label('fd')} {figure(score.fd)}" + ", the best" * (row["number"] == best)
    return line
