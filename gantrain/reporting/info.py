"""What `gantrain info` shows of a run."""

from typing import Any

from gantrain.config.location import CheckpointLocation
from gantrain.errors import flag_name, format_value
from gantrain.runs.folder import RunFolder
from gantrain.runtime.console import format_duration, pluralize


def run_info(options: CheckpointLocation) -> dict[str, Any]:
    checkpoints = RunFolder(options).checkpoints
    loaded = checkpoints.load(options.load_from)
    header, links = loaded.checkpoint.header, checkpoints.lineage()
    board = checkpoints.scoreboard()
    series, is_own = board.series, loaded.number is not None
    listed = [
        {"number": number, **links[number]._asdict(), "path": str(checkpoints.path(number))}
        | ({"score": series[number].as_dict()} if number in series else {})
        for number in checkpoints.numbers()
        if number in links
    ]
    if not is_own:
        listed = [{"number": None, "step": header.step, "parent": None, "path": str(loaded.path)}]
    return {
        "checkpoint": str(loaded.path),
        "step": header.step,
        "finished": header.step >= header.settings.get("num_train_steps", 0),
        "images_seen": header.images_seen,
        "seconds": header.seconds,
        "pictures": header.data_fingerprint.get("pictures", 0),
        "classes": header.classes,
        "settings": header.settings | {"attn_data": header.settings.get("guides")},
        "events": header.events,
        "best": board.best if is_own else None,
        "winner": board.winner if is_own else None,
        "runoff_note": board.runoff_note,
        "checkpoints": listed,
    }


def format_info(info: dict[str, Any]) -> str:
    settings, checkpoints = info["settings"], info["checkpoints"]
    state = "finished" if info["finished"] else f"of {settings['num_train_steps']:,}"
    lines = [
        f"{info['checkpoint']}: step {info['step']:,} ({state})",
        f"{info['images_seen']:,} images seen in {format_duration(info['seconds'])}, "
        f"from {pluralize(info['pictures'], 'picture')}",
        "",
        "Settings",
        *(
            f"  {flag_name(name)} {format_value(value)}"
            for name, value in settings.items()
            if name != "attn_data"
        ),
        "",
        "Checkpoints",
        *(_format_checkpoint(row, info["winner"]) for row in checkpoints),
    ]
    if score := next((row["score"] for row in checkpoints if "score" in row), None):
        notes = f"Each score is of {score['description']}.", score["meaning"], info["runoff_note"]
        lines += [f"  {note}" for note in notes if note]
    if notable := [event for event in info["events"] if event["event"] != "resumed"]:
        lines += ["", "Events", *(f"  step {e['step']:>9,}  {e['event']}" for e in notable)]
    return "\n".join(lines)


def _format_checkpoint(row: dict[str, Any], winner: int | None) -> str:
    line = f"  step {row['step']:>9,}  {row['path']}"
    if score := row.get("score"):
        line += f"  {score['summary']}"
        line += ", the best" if row["number"] == winner else ""
    return line
