"""`gantrain import`."""

from dataclasses import dataclass
from pathlib import Path

from gantrain.config import flags
from gantrain.config.command_line import resume_command
from gantrain.config.flags import Overrides, flag
from gantrain.config.location import RunLocation
from gantrain.errors import UsageError
from gantrain.recipes.registry import generator_factory
from gantrain.runs.folder import RunFolder
from gantrain.runs.history import History
from gantrain.runtime import console
from gantrain.runtime.files import write_atomically

POSITIONAL = ("file",)


@dataclass(frozen=True, kw_only=True)
class Options(RunLocation):
    file: str | None = flag(
        None, flags.path, "NVIDIA's .pkl, rosinality's .pt or stylegan2_pytorch's model_N.pt."
    )


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    if options.file is None:
        raise UsageError("Say which file, as in: gantrain import network.pkl --name NAME")
    path, folder = Path(options.file), RunFolder(options)
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Pass the model's own file, not its folder.")
    _refuse_a_taken_name(folder)

    from gantrain.importers.read import in_words
    from gantrain.inference.pictures import png
    from gantrain.inference.sampler import Sampler
    from gantrain.loop.importing import read_weights

    # All that can go wrong with the file does so before anything is written.
    model = read_weights(path)
    model.header.events.append({"event": "imported", "step": 0, "source": str(path.absolute())})
    preview = png(Sampler.of(model, generator_factory()).preview())
    with folder.claimed():
        _refuse_a_taken_name(folder)
        number = folder.checkpoints.write(model)
        grid_path = History(folder.samples).grid_path(number)
        if not grid_path.exists():
            write_atomically(grid_path, preview, durable=False)

    console.info(f"Imported {path}: {in_words(model)}")
    console.info(f"It is saved as {folder.checkpoints.path(number)}. Its pictures: {grid_path}")
    place = {name: value for name, value in overrides.items() if name != "file"}
    console.info(f"To train it further: {resume_command(place, data='FOLDER')}")


def _refuse_a_taken_name(folder: RunFolder) -> None:
    if folder.checkpoints.numbers():
        raise UsageError(
            f"There is already a run {folder.name!r}, in {folder.checkpoints.folder}. "
            "Import under another --name."
        )
