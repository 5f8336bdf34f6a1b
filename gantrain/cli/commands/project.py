"""`gantrain project PICTURE`."""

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
    picture: str | None = flag(None, flags.path, "The picture to project.")
    out: str | None = flag(None, flags.path, "A .safetensors file or a folder, for the latent.")
    steps: Annotated[int, Field(ge=1, le=100_000)] = flag(400, help="The length of the search.")
    class_: str | None = flag(None, help="Search in this class. Default: in all.")
    attn_data: str | None = flag(None, flags.path, "The picture's guide map.")
    backbone: str | None = flag(
        None, flags.path, "Compares the pictures: a timm name, a weights file or none."
    )
    device: str = flag("auto", device_choice, "cpu, mps, cuda or cuda:1.")


def run(options: Options) -> None:
    if not options.picture:
        raise UsageError("Say which picture to project, as in: gantrain project photo.jpg")
    if not Path(options.picture).is_file():
        raise UsageError(f"{options.picture} is not a file. Give the path of one picture.")
    loaded, samples = options.load(), RunFolder(options).samples
    latent_path, picture_path = _outputs(options.out, samples, Path(options.picture).stem)

    from gantrain.inference.model import Model
    from gantrain.inference.outputs import write_new
    from gantrain.inference.project import project

    projection = project(
        Model(loaded, options.device, recipe=options.recipe),
        options.picture,
        steps=options.steps,
        class_name=options.class_,
        guide=options.attn_data,
        backbone=options.backbone,
    )
    projection.save(latent_path)
    write_new(picture_path, projection.comparison_png())
    console.info(f"The latent is {latent_path}")
    console.info(f"It matches at {projection.psnr:.1f} dB. The two side by side: {picture_path}")


def _outputs(out: str | None, samples: Path, stem: str) -> tuple[Path, Path]:
    from gantrain.inference.outputs import refuse_existing

    def pair(latent: Path) -> tuple[Path, Path]:
        return latent, latent.with_name(f"{latent.stem}_compared.png")

    folder = Path(out or samples)
    if out and folder.suffix.lower() == ".safetensors":
        refuse_existing(*pair(folder))
        return pair(folder)
    if out and not folder.is_dir() and (folder.suffix[1:].isalpha() or os.path.lexists(folder)):
        raise UsageError("--out must be a folder, or end in .safetensors.")
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    pairs = (pair(folder / f"projected_{stem}{ending}.safetensors") for ending in endings)
    return next(paths for paths in pairs if not any(map(os.path.lexists, paths)))
