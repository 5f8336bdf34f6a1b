"""The work of `info`, `report`, `metrics` and `import`.

The command line and the Python functions both call these, with parsed options, and get data back.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gantrain.config.flags import Overrides, flags_of
from gantrain.config.location import RunLocation
from gantrain.errors import UsageError
from gantrain.evaluation.options import ScoreOptions
from gantrain.recipes.registry import RECIPES, generator_factory
from gantrain.reporting import tables
from gantrain.reporting.export import ReportOptions, export
from gantrain.reporting.info import run_info
from gantrain.reporting.run_summary import RunSummary
from gantrain.runs.folder import RunFolder
from gantrain.runtime.files import write_atomically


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
    folder = RunFolder(location)
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Pass the model's own file, not its folder.")
    _refuse_existing_run(folder)

    from gantrain.importers.read import describe
    from gantrain.inference.pictures import png
    from gantrain.inference.sampler import Sampler
    from gantrain.loop.importing import read_weights

    # Anything that can go wrong with the file does so before anything is written.
    model = read_weights(path)
    model.header.events.append({"event": "imported", "step": 0, "source": str(path.absolute())})
    preview = png(Sampler.of(model, generator_factory()).preview())
    with folder.claimed():
        _refuse_existing_run(folder)
        number = folder.checkpoints.write(model)
        grid_path = folder.history.grid_path(number)
        if not grid_path.exists():
            write_atomically(grid_path, preview, durable=False)
    return {
        "checkpoint": str(folder.checkpoints.path(number)),
        "grid": str(grid_path),
        "description": describe(model),
    }


def _refuse_existing_run(folder: RunFolder) -> None:
    if folder.checkpoints.numbers():
        raise UsageError(
            f"There is already a run {folder.name!r}, in {folder.checkpoints.folder}. "
            "Import under another --name."
        )
