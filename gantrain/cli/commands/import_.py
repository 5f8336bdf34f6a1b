"""`gantrain import`."""

from dataclasses import dataclass
from pathlib import Path

from gantrain.api.operations import import_model
from gantrain.config import flags
from gantrain.config.command_line import resume_command
from gantrain.config.flags import Overrides, flag
from gantrain.config.location import RunLocation
from gantrain.errors import UsageError
from gantrain.runtime import console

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
    result = import_model(Path(options.file), options)
    console.info(f"Imported {options.file}: {result['description']}")
    console.info(f"It is saved as {result['checkpoint']}. Its pictures: {result['grid']}")
    location = {name: value for name, value in overrides.items() if name != "file"}
    console.info(f"To train it further: {resume_command(location, data='FOLDER')}")
