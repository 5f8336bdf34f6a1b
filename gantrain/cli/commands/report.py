"""`gantrain report`."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gantrain.config import flags
from gantrain.config.flags import Overrides, flag
from gantrain.config.location import RunLocation, run_name
from gantrain.errors import UsageError
from gantrain.reporting import advice
from gantrain.reporting.report import SIGNATURE, write_report
from gantrain.reporting.run_summary import RunSummary
from gantrain.runtime import console
from gantrain.runtime.files import unused_path

_LONGEST_STEM = 48  # letters, each of which may take four of a file name's 255 bytes


def run_names(value: Any) -> str:
    for name in flags.text(value).split(","):
        run_name(name)
    return flags.text(value)


@dataclass(frozen=True, kw_only=True)
class Options(RunLocation):
    name: str = flag(RunLocation.name, run_names, "The run's name; or a,b to compare runs.")
    out: str | None = flag(None, flags.path, "Write to this file, not among the run's pictures.")


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    is_one_name = os.path.isdir(Path(options.models_dir, options.name))  # noqa: PTH112 (too long)
    names = [options.name] if is_one_name else dict.fromkeys(options.name.split(","))
    folders = {"models_dir": options.models_dir, "results_dir": options.results_dir}
    stories = [RunSummary(RunLocation(name=name.strip(), **folders)) for name in names]

    path = stories[0].history.report_path
    if options.out:
        path = Path(options.out)
        if _holds_something_else(path):
            raise UsageError(f"{path} exists, and is no report. Choose another --out.")
    elif len(stories) > 1:
        stem = "_against_".join(story.name for story in stories)[:_LONGEST_STEM]
        path = Path(options.results_dir, f"{stem}.html")
        path = unused_path(path) if _holds_something_else(path) else path
    write_report(stories, path)

    for story in stories:
        whose = f"{story.name}: " * (len(stories) > 1)
        console.info(whose + advice.verdict(story).headline)
        for concern in advice.concerns(story):
            console.warn(f"{whose}{concern}")
    console.info(f"The report: {path}")


def _holds_something_else(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return SIGNATURE not in file.read(1000)
    return os.path.lexists(path)
