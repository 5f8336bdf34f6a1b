"""`gantrain metrics`."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

from gantrain.config.flags import flag
from gantrain.evaluation.options import ScoreOptions
from gantrain.reporting import scorecard
from gantrain.runs.scores import Score
from gantrain.runtime import console


@dataclass(frozen=True, kw_only=True)
class Options(ScoreOptions):
    json: bool = flag(False, help="Print JSON, for programs.")


def run(options: Options) -> None:
    from gantrain.reporting.metrics import measure

    is_comparison, scores = len(options.locations()) > 1, list[Score]()

    def print_row(row: dict[str, Any]) -> None:
        scores.append(Score.from_row(row))
        if len(scores) == 1:
            console.info(scorecard.heading(scores[0]))
        label = "--fake" if options.fake else "the checkpoint"
        if row.get("checkpoint") is not None:
            label = f"{row['name']} " * is_comparison + f"{row['checkpoint']}, step {row['step']:,}"
        console.info(scorecard.row(label, row))

    # With --json, stdout holds nothing else.
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        result = measure(options, print_row)
        if options.utility:
            console.info(scorecard.utility_table(result["utility"]))
        else:
            _print_notes(options, result, scores[-1])
        if options.out:
            console.info(f"The scores: {options.out}")
    if options.json:
        console.info(json.dumps(result, indent=2))


def _print_notes(options: Options, result: dict[str, Any], score: Score) -> None:
    if baseline := score.real_against_real:
        console.info(scorecard.row("real against real", baseline))
    for group in result.get("groups", ()):
        console.info(scorecard.seed_group(group))
    console.info("\n".join(["", *filter(None, (scorecard.legend(score), result["caveat"]))]))
    for run in result.get("runs", [result]):
        prefix = f"{run['name']}: " if "runs" in result else ""
        last = run.get("checkpoints", [run])[-1]
        if last["classes"]:
            console.info(f"\n{prefix}step {last['step']:,}, by class")
            console.info(scorecard.class_table(Score.from_row(last)) + "\n")
        for warning in run["warnings"]:
            suggestion = "" if options.fake else f"\n{warning['suggestion']}"
            console.warn(f"{prefix}{warning['message']}{suggestion}")
        if "headline" in run:
            console.info(prefix + run["headline"])
        if run.get("report"):
            console.info(f"The report, with nearest neighbours: {run['report']}")
    if options.nearest:
        console.info(f"Samples above their nearest real pictures: {options.nearest}")
    elif options.fake:
        console.info("To see samples beside their nearest real pictures, add --nearest pairs.png")
