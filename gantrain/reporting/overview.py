"""A run as plain data, ready for JSON."""

from typing import Any

from gantrain.errors import Spelling
from gantrain.reporting import advice
from gantrain.reporting.charts import smoothed
from gantrain.reporting.run_summary import RunSummary


def overview(run: RunSummary, spelling: Spelling | None = None) -> dict[str, Any]:
    position, existing = run.position, set(run.checkpoints.numbers())
    scores = {number: score.as_dict() for number, score in run.series.items()}
    logged = sorted({name for row in run.log for name in row} - {"step"})
    curves = {name: run.curve(name) for name in logged}
    curves |= {name: run.score_curve(name, run.series) for name in ("fd", "coverage")}
    return {
        "name": run.name,
        "step": position["step"],
        "num_train_steps": run.setting("num_train_steps"),
        "finished": run.header.step >= run.setting("num_train_steps"),
        "images_seen": position["images"],
        "seconds": position["seconds"],
        "best": run.best,
        "winner": run.board.winner,
        "runoff_note": run.board.runoff_note,
        "score": None if run.best is None else scores.get(run.best),
        **advice.status(run)._asdict(),
        "warnings": [problem.as_dict(spelling) for problem in advice.find_problems(run)],
        "checkpoints": [
            {
                "number": number,
                "step": run.steps[number],
                "path": str(run.checkpoints.path(number)),
                "score": scores.get(number),
            }
            for number in run.branch
            if number in existing
        ],
        "curves": {name: smoothed(points).tolist() for name, points in curves.items() if points},
        "settings": run.settings,
        "classes": run.header.classes,
        "events": run.events,
    }
