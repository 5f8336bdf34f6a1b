"""`gantrain project PICTURE`, or a folder of them."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gantrain.cli.picture_options import OutputOptions
from gantrain.config import flags
from gantrain.config.flags import flag
from gantrain.config.machine import device_choice
from gantrain.errors import UsageError
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console

POSITIONAL = ("picture",)


@dataclass(frozen=True, kw_only=True)
class Options(OutputOptions):
    picture: str | None = flag(None, flags.path, "The picture to project, or a folder of them.")
    out: str | None = flag(None, flags.path, "A .safetensors file or a folder, for the latent.")
    steps: Annotated[int, Field(ge=1, le=100_000)] = flag(400, help="The length of the search.")
    class_: str | None = flag(None, help="Search in this class. Default: in all.")
    guides: str | None = flag(
        None, flags.path, "The picture's guide map, or a folder of maps by name.", alias="attn_data"
    )
    backbone: str | None = flag(
        None, flags.path, "Compares the pictures: a timm name, a weights file or none."
    )
    device: str = flag("auto", device_choice, "cpu, mps, cuda or cuda:1.")


def run(options: Options) -> None:
    if not options.picture:
        raise UsageError("Say which picture to project, as in: gantrain project photo.jpg")
    source = Path(options.picture)
    if not (source.is_file() or source.is_dir()):
        raise UsageError(f"{source} is not a file or a folder. Give the path of a picture.")
    loaded = options.load()

    from gantrain.inference.model import Model
    from gantrain.inference.project import Projector, comparison_path, write_projection

    out = _out(options, source, loaded.path)
    projector = Projector(
        Model(loaded, options.device, recipe=options.recipe),
        steps=options.steps,
        class_name=options.class_,
        guide=options.guides,
        backbone=options.backbone,
    )
    if source.is_dir():
        for projection in projector.folder(source, out):
            console.info(f"{projection.latent.name} matches at {projection.psnr:.1f} dB.")
        console.info(f"The latents, and each picture beside its match, are in {out}")
        return
    write_projection(projection := projector.picture(source), out)
    console.info(f"The latent is {out}")
    console.info(
        f"It matches at {projection.psnr:.1f} dB. The two side by side: {comparison_path(out)}"
    )


def _out(options: Options, source: Path, checkpoint: Path) -> Path:
    """The latent's file, or for a folder of pictures, the latents' folder."""
    from gantrain.inference.outputs import refuse_existing
    from gantrain.inference.project import comparison_path

    out, folder = options.out, Path(options.out or RunFolder(options).samples)
    if out and source.is_file() and folder.suffix.lower() == ".safetensors":
        refuse_existing(folder, comparison_path(folder))
        return folder
    if out and not folder.is_dir() and (folder.suffix[1:].isalpha() or os.path.lexists(folder)):
        raise UsageError("--out must be a folder, or for one picture end in .safetensors.")
    if source.is_dir():  # Always the same folder, so that the same command continues.
        return folder if out else folder / f"projected_{source.resolve().name}_{checkpoint.stem}"
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (folder / f"projected_{source.stem}{ending}.safetensors" for ending in endings)
    return next(x for x in paths if not any(map(os.path.lexists, (x, comparison_path(x)))))
