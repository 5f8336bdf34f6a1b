"""Making a run from another trainer's model."""

import math
from pathlib import Path

from gantrain.errors import UsageError, setting
from gantrain.importers.read import describe, read_weights
from gantrain.inference.pictures import png
from gantrain.inference.sampler import Sampler
from gantrain.runs.folder import RunFolder
from gantrain.runtime.files import write_atomically


def import_run(path: Path, folder: RunFolder, lr_mlp: float | None = None) -> dict[str, str]:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Pass the model's own file, not its folder.")
    _refuse_existing_run(folder)
    # Anything that can go wrong with the file does so before anything is written.
    model = read_weights(path, lr_mlp=lr_mlp)
    own = model.header.settings.get("lr_mlp")
    if lr_mlp and not (own and math.isclose(own, lr_mlp, rel_tol=1e-3)):
        said = f"was trained with {setting('lr_mlp', own)}" if own else "has no such rate"
        raise UsageError(f"{path} {said}. Drop {setting('lr_mlp')}.")
    model.header.events.append({"event": "imported", "step": 0, "source": str(path.absolute())})
    preview = png(Sampler.load(model).preview())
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
            f"Import under another {setting('name')}."
        )
