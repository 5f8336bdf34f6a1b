"""The result of `gantrain metrics`: scores, their baseline, warnings, and an updated report."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gantrain.config.location import RunLocation
from gantrain.errors import GantrainError
from gantrain.evaluation.options import ScoreOptions
from gantrain.evaluation.results import Evaluation
from gantrain.evaluation.scoring import score_checkpoints, score_folder
from gantrain.reporting import advice, scorecard, tables
from gantrain.reporting.report import write_report
from gantrain.reporting.run_summary import RunSummary
from gantrain.runs.checkpoint import Header
from gantrain.runtime import console
from gantrain.synthetic.utility import measure_utility

Row = dict[str, Any]


@dataclasses.dataclass
class _ScoredRun:
    location: RunLocation
    header: Header  # of its last scored checkpoint
    rows: list[Row]


def measure(
    options: ScoreOptions, on_score: Callable[[Row], object] = lambda row: None
) -> dict[str, Any]:
    """`on_score` gets each row as soon as it is known, as scoring many can take hours."""
    if options.out:
        tables.check_table_path(Path(options.out))
    if options.utility:
        result = measure_utility(options)
        if options.out:
            tables.write_utility(Path(options.out), result)
        return result
    if options.fake:
        with score_folder(options) as (evaluation, image_size):
            rows = [evaluation.score.as_dict() | {"image_size": image_size}]
            on_score(rows[0])
            result = rows[0] | _context(options, evaluation)
        result["warnings"] = [problem.as_dict() for problem in _sample_problems(rows[0], True)]
    else:
        runs: dict[RunLocation, _ScoredRun] = {}
        with score_checkpoints(options) as scored:
            for location, loaded, evaluation in scored:
                header = loaded.checkpoint.header
                row = evaluation.score.as_dict() | {
                    "name": None if loaded.number is None else location.name,
                    "seed": header.settings.get("seed"),
                    "checkpoint": loaded.number,
                    "step": header.step,
                    "path": str(loaded.path),
                }
                on_score(row)
                earlier = runs[location].rows if location in runs else []
                runs[location] = _ScoredRun(location, header, [*earlier, row])
            context = _context(options, evaluation)
        rows = [row for run in runs.values() for row in run.rows]
        result = _result(options, list(runs.values())) | context
    if options.out:
        tables.write_table(Path(options.out), result, rows)
    return result


def _context(options: ScoreOptions, evaluation: Evaluation) -> Row:
    if options.nearest:
        evaluation.write_nearest_pairs(Path(options.nearest))
    return {
        "caveat": scorecard.caveat(evaluation.score),
    }


def _result(options: ScoreOptions, runs: list[_ScoredRun]) -> Row:
    results = [_run_result(options, run) for run in runs]
    if len(runs) == 1:
        return results[0]
    best_rows = [(run.header.settings, min(run.rows, key=lambda row: row["fd"])) for run in runs]
    yardstick = {"real_against_real": runs[-1].rows[-1]["real_against_real"]}
    return {"runs": results, "groups": tables.seed_groups(best_rows)} | yardstick


def _run_result(options: ScoreOptions, scored: _ScoredRun) -> Row:
    row = scored.rows[-1]
    own = _sample_problems(row, scored.header.images_seen >= advice.WARMUP_IMAGES)
    if row["checkpoint"] is None:  # a file from outside the run
        return row | {"warnings": [problem.as_dict() for problem in own]}

    run = RunSummary(scored.location)
    problems = advice.find_problems(run)
    if options.all:
        result = {"name": run.name, "best": run.best, "checkpoints": scored.rows}
        result["real_against_real"] = row["real_against_real"]
    else:  # The run's own findings about samples are of its newest checkpoint.
        result = row
        problems = [p for p in problems if p.kind not in ("collapse", "copying", "classes")] + own
    return result | {
        "warnings": [problem.as_dict() for problem in problems],
        "headline": advice.status(run).headline,
        "report": _update_report(run),
    }


def _sample_problems(row: Row, is_past_warmup: bool) -> list[advice.Problem]:
    collapse = advice.collapse(row["variety"], is_past_warmup)
    problems = collapse, advice.copying(row), advice.unlearnt_classes(row)
    return [problem for problem in problems if problem]


def _update_report(run: RunSummary) -> str | None:
    try:
        write_report([run], run.history.report_path)
    except GantrainError as error:
        console.warn("The report is not up to date. " + error.message.partition("\n")[0])
        return None
    return str(run.history.report_path)
