"""`gantrain report`."""

from gantrain.reporting.export import ReportOptions as Options
from gantrain.reporting.export import export
from gantrain.runs.scores import format_score
from gantrain.runtime import console


def run(options: Options) -> None:
    result = export(options)
    for run in result["runs"]:
        prefix = f"{run['name']}: " if len(result["runs"]) > 1 else ""
        console.info(prefix + run["headline"])
        if score := run["score"]:
            console.info(f"{prefix}{score['summary']}. {score['meaning']}")
        for warning in run["warnings"]:
            console.warn(f"{prefix}{warning['message']}\n{warning['suggestion']}")
    for group in result["groups"]:
        mean, std = (format_score(group[name]["fd"]) for name in ("mean", "std"))
        console.info(
            f"Over the seeds of {', '.join(group['names'])}: {group['label']} {mean} ± {std}"
        )
    console.info(f"The report: {result['path']}")
