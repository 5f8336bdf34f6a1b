"""What `gantrain info` tells of a run."""

from typing import Any

from gantrain.console import counted, time_in_words
from gantrain.flags import shown, spelled
from gantrain.runs.checkpoints import Checkpoints


def summary(checkpoints: Checkpoints, choice: int | str | None) -> dict[str, Any]:
    found = checkpoints.load(choice)
    header, links = found.checkpoint.header, checkpoints.lineage()
    own = [number for number in checkpoints.numbers() if number in links]
    listed = [
        {"number": number, **links[number]._asdict(), "path": str(checkpoints.path(number))}
        for number in own
    ]
    if found.number is None:
        listed = [{"number": None, "step": header.step, "parent": None, "path": str(found.path)}]
    return {
        "checkpoint": str(found.path),
        "step": header.step,
        "finished": header.step >= header.settings["num_train_steps"],
        "images_seen": header.images_seen,
        "seconds": header.seconds,
        "pictures": header.data_fingerprint["pictures"],
        "classes": header.classes,
        "settings": header.settings,
        "events": header.events,
        "checkpoints": listed,
    }


def in_words(facts: dict[str, Any]) -> str:
    state = "finished" if facts["finished"] else f"of {facts['settings']['num_train_steps']:,}"
    lines = [
        f"{facts['checkpoint']}: step {facts['step']:,} ({state})",
        f"{facts['images_seen']:,} images seen in {time_in_words(facts['seconds'])}, "
        f"from {counted(facts['pictures'], 'picture')}",
        "",
        "Settings",
        *(f"  {spelled(name)} {shown(value)}" for name, value in facts["settings"].items()),
        "",
        "Checkpoints",
        *(f"  step {row['step']:>9,}  {row['path']}" for row in facts["checkpoints"]),
    ]
    if notable := [event for event in facts["events"] if event["event"] != "resumed"]:
        lines += ["", "Events", *(f"  step {e['step']:>9,}  {e['event']}" for e in notable)]
    return "\n".join(lines)
