"""`gantrain import`."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveFloat

from gantrain.config import flags
from gantrain.config.flags import flag, flags_of
from gantrain.config.location import RunLocation
from gantrain.errors import UsageError, command
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console

POSITIONAL = ("file",)


@dataclass(frozen=True, kw_only=True)
class Options(RunLocation):
    file: str | None = flag(
        None, flags.path, "NVIDIA's .pkl, rosinality's .pt or stylegan2_pytorch's model_N.pt."
    )
    lr_mlp: PositiveFloat | None = flag(
        None, help="stylegan2_pytorch: what it was trained with, if its .config.json is lost."
    )


def run(options: Options) -> None:
    if options.file is None:
        raise UsageError("Say which file, as in: gantrain import network.pkl --name NAME")

    from gantrain.importers.run import import_run

    result = import_run(Path(options.file), RunFolder(options), options.lr_mlp)
    console.info(f"Imported {options.file}: {result['description']}")
    console.info(f"It is saved as {result['checkpoint']}. Its pictures: {result['grid']}")
    location = {
        name: getattr(options, name) for name in flags_of(RunLocation) if name in options.given
    }
    console.info(f"To train it further: {command('train', **location, data='FOLDER')}")
