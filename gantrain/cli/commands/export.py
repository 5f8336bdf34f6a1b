"""`gantrain export`."""

import shlex
from dataclasses import dataclass
from typing import Literal

from gantrain.cli.picture_options import OutputOptions
from gantrain.config import flags
from gantrain.config.flags import flag
from gantrain.inference.request import PictureRequest
from gantrain.runtime import console


@dataclass(frozen=True, kw_only=True)
class Options(OutputOptions):
    out: str | None = flag(
        None, flags.path, "A .onnx or .safetensors file, or a folder. Default: among the samples."
    )
    format: Literal["safetensors", "onnx", "hub", "web"] | None = flag(
        None,
        help="safetensors, onnx, hub (to upload) or web (a page). Default: --out's suffix.",
    )
    trunc_psi: float = flag(1.0, help="onnx: the truncation to build in. web: the first shown.")
    class_: str | None = flag(None, help="onnx: a class to build in. web: the first shown.")


def run(options: Options) -> None:
    loaded = options.load()

    from gantrain.inference.export import FOLDER_FORMATS, export
    from gantrain.inference.model import Model

    stem, kind = loaded.path.stem, options.format or "safetensors"
    out = options.out_or(f"{kind}_{stem}" if kind in FOLDER_FORMATS else f"generator_{stem}.{kind}")
    request = PictureRequest(trunc_psi=options.trunc_psi, class_=options.class_)
    export(Model(loaded, recipe=options.recipe), out, options.format, request)
    if kind == "hub":
        console.info(f"To publish it: hf upload USER/REPO {shlex.quote(str(out))} .")
    size = sum(path.stat().st_size for path in [out, *out.rglob("*")] if path.is_file())
    console.info(f"The generator of {loaded.path} ({console.format_size(size)}) is in {out}")
