"""`gantrain import`."""

from dataclasses import dataclass
from pathlib import Path

from gantrain import console, flags
from gantrain.config import Place
from gantrain.errors import UsageError
from gantrain.files import write_atomically
from gantrain.flags import flag
from gantrain.reporting.history import History
from gantrain.resolve import Given, resume_command
from gantrain.runs.folder import RunFolder

POSITIONAL = ("file",)


@dataclass(frozen=True, kw_only=True)
class Options(Place):
    file: str | None = flag(
        None, flags.path, "NVIDIA's .pkl, rosinality's .pt or stylegan2_pytorch's model_N.pt."
    )


def run(given: Given) -> None:
    options = Options(**given)
    if options.file is None:
        raise UsageError("Say which file, as in: gantrain import network.pkl --name NAME")
    path, folder = Path(options.file), RunFolder(options)
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Pass the model's own file, not its folder.")
    _refuse_a_taken_name(folder)

    from gantrain.importers.read import in_words, read_model
    from gantrain.inference.pictures import png
    from gantrain.inference.sampler import Sampler

    # All that can go wrong with the file does so before anything is written.
    model = read_model(path)
    model.header.events.append({"event": "imported", "step": 0, "source": str(path.absolute())})
    preview = png(Sampler.of(model).preview())
    with folder.claimed():
        _refuse_a_taken_name(folder)
        number = folder.checkpoints.write(model)
        grid_path = History(folder.samples).grid_path(number)
        if not grid_path.exists():
            write_atomically(grid_path, preview, durable=False)

    console.say(f"Imported {path}: {in_words(model)}")
    console.say(f"It is saved as {folder.checkpoints.path(number)}. Its pictures: {grid_path}")
    place = {name: value for name, value in given.items() if name != "file"}
    console.say(f"To train it further: {resume_command(place, data='FOLDER')}")


def _refuse_a_taken_name(folder: RunFolder) -> None:
    if folder.checkpoints.numbers():
        raise UsageError(
            f"There is already a run {folder.name!r}, in {folder.checkpoints.folder}. "
            "Import under another --name."
        )
