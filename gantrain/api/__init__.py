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
from gantrain.errors import UsageError
from gantrain.evaluation.options import ScoreOptions
from gantrain.reporting.export import ReportOptions

if TYPE_CHECKING:
    import torch

    from gantrain.inference.module import TrainedGenerator

Location = str | os.PathLike[str]


@errors_name_keywords()
def load_generator(
    path: Location, device: "str | torch.device" = "cpu", *, recipe: str | type | None = None
) -> "TrainedGenerator":
    """The generator in a checkpoint, an exported .safetensors file, or a run's folder.

    Of a folder, such as `checkpoints/default`, it takes the newest checkpoint that is valid.
    """
    from gantrain.runs.checkpoints import Checkpoints

    location = Path(path).expanduser()
    if not location.is_dir():
        found = Checkpoints(location.parent).load(str(location.absolute()))
    elif Checkpoints(location).numbers():
        found = Checkpoints(location).load()
    else:
        runs = sorted({str(file.parent) for file in location.glob("*/model_*.safetensors")})
        raise UsageError(
            f"There is no checkpoint in {location}. Give a checkpoint's path, or a run's folder: "
            f"{', '.join(runs) or 'checkpoints/<name>'}."
        )

    from gantrain.inference.model import Model
    from gantrain.inference.module import TrainedGenerator
    from gantrain.recipes.registry import generator_factory

    return TrainedGenerator(Model(found, generator_factory(recipe))).to(device)


@errors_name_keywords()
def score(name: str | Sequence[str] | None = None, **options: Any) -> dict[str, Any]:
    """Score one run or several, or `fake=` against `data=`, as `gantrain metrics --json` does.

    Each flag is a keyword: `load_from="best"`, `num_images=5000`, `protocol="fid50k"`.
    """
    return operations.score(_parsed(ScoreOptions, name=name, **options))


@errors_name_keywords()
def report(
    name: str | Sequence[str] = RunLocation.name,
    *,
    out: Location | None = None,
    models_dir: Location | None = None,
    results_dir: Location | None = None,
) -> dict[str, Any]:
    """Write the report of one run or several, and return its path and its numbers."""
    folders = {"models_dir": models_dir, "results_dir": results_dir}
    return operations.report(ReportOptions(**_parsed(ReportOptions, name=name, out=out, **folders)))


@errors_name_keywords()
def info(
    name: str = RunLocation.name,
    *,
    load_from: int | Location | None = None,
    models_dir: Location | None = None,
) -> dict[str, Any]:
    """A run's progress, settings and checkpoints."""
    location = RunLocation(**_parsed(RunLocation, name=name, models_dir=models_dir))
    return operations.info(location, _parsed(Invocation, load_from=load_from).get("load_from"))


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
