"""`gantrain studio`."""

import importlib.util
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from gantrain.config import flags
from gantrain.config.flags import Flags, flag
from gantrain.config.location import RunLocation
from gantrain.config.machine import device_choice
from gantrain.config.method import recipe_choice
from gantrain.errors import UsageError, install_command


@dataclass(frozen=True, kw_only=True)
class Options(Flags):
    models_dir: str = flag(RunLocation.models_dir, flags.path, "Holds each run's checkpoints.")
    results_dir: str = flag(RunLocation.results_dir, flags.path, "Holds each run's pictures.")
    port: Annotated[int, Field(ge=0, le=65535)] | None = flag(
        None, help="0 takes any free port. Default: the first free from 7470."
    )
    open: bool = flag(True, help="Open the page in a browser. --no-open does not.")
    recipe: str | type | None = flag(
        None, recipe_choice, "module:Class, for runs whose recipe is not installed."
    )
    device: str = flag("cpu", device_choice, "cuda or mps are faster, but compete with training.")
    backbone: str | None = flag(
        None, flags.path, "Compares pictures in projection: a timm name, a weights file or none."
    )


def run(options: Options) -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise UsageError(f"The studio needs an extra: {install_command('studio')}.")

    from gantrain.studio import server
    from gantrain.studio.explorer import Explorer
    from gantrain.studio.runs import Runs

    runs = Runs(options.models_dir, options.results_dir)
    explorer = Explorer(runs, options.recipe, options.device, options.backbone)
    server.serve(explorer, options.port, open_browser=options.open)
