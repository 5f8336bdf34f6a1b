"""`gantrain report`."""

from gantrain.api import operations
from gantrain.config.flags import Overrides
from gantrain.reporting import scorecard
from gantrain.reporting.export import ReportOptions as Options
from gantrain.runtime import console


def run(overrides: Overrides) -> None:
    result = operations.report(Options(**overrides))
    for run in result["runs"]:
        prefix = f"{run['name']}: " if len(result["runs"]) > 1 else ""
        console.info(prefix + run["headline"])
        for warning in run["warnings"]:
            console.warn(f"{prefix}{warning['message']}\n{warning['suggestion']}")
    for group in result["groups"]:
        mean, std = (scorecard.format_score(group[name]["fd"]) for name in ("mean", "std"))
        console.info(
            f"Over the seeds of {', '.join(group['names'])}: {group['label']} {mean} ± {std}"
        )
    console.info(f"The report: {result['path']}")
