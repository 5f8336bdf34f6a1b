"""The work of `info`, `report`, `metrics` and `import`.

The command line and the Python functions both call these, with parsed options, and get data back.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gantrain.config.flags import Overrides, flags_of
from gantrain.config.location import RunLocation
from gantrain.evaluation.options import ScoreOptions
from gantrain.recipes.registry import RECIPES, generator_factory
from gantrain.reporting import tables
from gantrain.reporting.export import ReportOptions, export
from gantrain.reporting.info import run_info
from gantrain.reporting.run_summary import RunSummary
from gantrain.runs.folder import RunFolder


def applicable_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Without the other recipes' settings, which early checkpoints also stored."""
    recipe = RECIPES.get(stored.get("recipe", ""))
    declared = flags_of(recipe.Settings) if recipe else stored
    return {name: value for name, value in stored.items() if name in declared}


def open_run(location: RunLocation) -> RunSummary:
    return RunSummary(location, applicable=applicable_settings)


def info(location: RunLocation, load_from: int | str | None) -> dict[str, Any]:
    return run_info(RunFolder(location).checkpoints, load_from, applicable_settings)


def report(options: ReportOptions) -> dict[str, Any]:
    return export(list(map(open_run, options.locations())), options)


def score(
    overrides: Overrides, on_score: Callable[[dict[str, Any]], object] = lambda row: None
) -> dict[str, Any]:
    options = ScoreOptions(**overrides)
    options.check(overrides)
    if options.out:
        tables.check_table_path(Path(options.out))

    from gantrain.reporting.metrics import measure

    return measure(options, generator_factory(options.recipe), applicable_settings, on_score)


def import_model(path: Path, location: RunLocation) -> dict[str, str]:
    from gantrain.importers.run import import_run

    return import_run(path, RunFolder(location))
