"""The commands as Python functions. None of them imports torch before it needs it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gantrain.api import fetching, operations
from gantrain.api.operations import open_run as open_run
from gantrain.config.flags import parse_values
from gantrain.config.invocation import Invocation
from gantrain.config.keywords import errors_name_keywords
from gantrain.config.location import RunLocation
from gantrain.errors import UsageError, short_list
from gantrain.evaluation.options import ScoreOptions
from gantrain.recipes.registry import generator_factory
from gantrain.reporting.export import ReportOptions
from gantrain.runs import hub
from gantrain.runs.checkpoints import Checkpoints, LoadedCheckpoint, run_names
from gantrain.runs.folder import RunFolder

if TYPE_CHECKING:
    import torch

    from gantrain.inference.module import TrainedGenerator

Location = str | os.PathLike[str]


@errors_name_keywords()
def load_generator(
    path: Location,
    device: "str | torch.device" = "cpu",
    *,
    recipe: str | type | None = None,
    raw: bool = False,
) -> "TrainedGenerator":
    """The generator of a checkpoint, an exported file, a run's folder or `hf://user/repo`.

    A folder, such as `checkpoints/default`, gives its newest valid checkpoint. `raw` takes the
    generator as trained, and not its EMA. Truncation defaults to 1 here, and to 0.75 in
    `gantrain generate`.
    """
    loaded = _load_checkpoint(hub.local_path(os.fspath(path)).expanduser())

    from gantrain.evaluation.selection import pick
    from gantrain.inference.model import Model
    from gantrain.inference.module import TrainedGenerator

    return TrainedGenerator(Model(loaded, generator_factory(recipe), raw=raw), pick).to(device)


def _load_checkpoint(path: Path) -> LoadedCheckpoint:
    if not path.is_dir():
        return Checkpoints(path.parent).load(str(path.absolute()))
    if Checkpoints(path).numbers():
        return Checkpoints(path).load()
    runs = short_list([path / name for name in run_names(path)])
    raise UsageError(
        f"There is no checkpoint in {path}. Give a checkpoint's path, or a run's folder: "
        f"{runs or 'checkpoints/<name>'}."
    )


@errors_name_keywords()
def time_lapse(
    out: Location,
    name: str = RunLocation.name,
    *,
    fps: float = 20,
    models_dir: Location | None = None,
    results_dir: Location | None = None,
) -> Path:
    """Write a run's previews as a video, and return its path."""
    from gantrain.inference.time_lapse import write_time_lapse
    from gantrain.inference.video import VideoWriter

    location = _parsed(RunLocation, name=name, models_dir=models_dir, results_dir=results_dir)
    path = Path(out).expanduser()
    write_time_lapse(RunFolder(RunLocation(**location)), VideoWriter(path, fps=fps))
    return path


@errors_name_keywords()
def import_model(
    file: Location,
    name: str = RunLocation.name,
    *,
    models_dir: Location | None = None,
    results_dir: Location | None = None,
) -> dict[str, str]:
    """Make a run from another trainer's model. Returns its checkpoint, grid and description."""
    location = _parsed(RunLocation, name=name, models_dir=models_dir, results_dir=results_dir)
    return operations.import_model(Path(file).expanduser(), RunLocation(**location))


@errors_name_keywords()
def fetch(
    *,
    backbone: str | None = None,
    extractor: str | None = None,
    out: Location | None = None,
    extractor_out: Location | None = None,
) -> dict[str, str]:
    """Download the pretrained networks. Returns the keywords that make `train` use them."""
    files = {"out": out, "extractor_out": extractor_out}
    values = _parsed(fetching.FetchOptions, backbone=backbone, extractor=extractor, **files)
    return fetching.fetch(fetching.FetchOptions(**values))


def _parsed(options: type, /, **keywords: Any) -> dict[str, Any]:
    """Checked as the command line's flags are. None means "not given"."""
    given = {name: value for name, value in keywords.items() if value is not None}
    return parse_values(options, given)
