"""What Python programs may rely on. Every process imports this, so its imports are deferred."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from gantrain.errors import UsageError

if TYPE_CHECKING:
    import torch

    from gantrain.inference.module import TrainedGenerator

Location = str | os.PathLike[str]


def load_generator(
    path: Location, device: "str | torch.device" = "cpu", *, recipe: str | type | None = None
) -> "TrainedGenerator":
    """The generator in a checkpoint, an exported .safetensors file, or a run's folder.

    Of a folder, such as `checkpoints/default`, it takes the newest checkpoint that is whole.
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
