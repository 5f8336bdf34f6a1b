"""`gantrain export`."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from gantrain.cli.options import ModelOptions
from gantrain.config import flags
from gantrain.config.flags import Overrides, flag
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.files import unused_path


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    out: str | None = flag(
        None, flags.path, "A .onnx or .safetensors file, or a folder. Default: among the samples."
    )
    format: str | None = flag(
        None,
        flags.choice("safetensors", "onnx", "hub", "web"),
        "safetensors, onnx, hub (a folder to upload) or web (a page). Default: --out's suffix.",
    )
    trunc_psi: float | None = flag(
        None, flags.number("a number"), "onnx: the truncation to build in. [1; for web, 0.75]"
    )
    class_: str | None = flag(None, flags.text, "onnx: a class to build in. web: the first shown.")


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    folder = RunFolder(options)
    loaded = folder.checkpoints.load(options.load_from)

    from gantrain.inference.export import FOLDER_FORMATS, export, export_format

    stem, format = loaded.path.stem, options.format or "safetensors"
    name = f"{format}_{stem}" if format in FOLDER_FORMATS else f"generator_{stem}.{format}"
    out = Path(options.out or unused_path(folder.samples / name))
    format = export_format(out, options.format)
    model = options.model(loaded)
    export(model, out, format, truncation=options.trunc_psi, class_name=options.class_)

    if format == "onnx" and options.trunc_psi is None:
        console.info("Truncation is 1. For what `gantrain generate` gives, pass --trunc-psi 0.75.")
    elif format == "hub":
        console.info(f"To publish it: hf upload USER/REPO {shlex.quote(str(out))} .")
    size = sum(path.stat().st_size for path in [out, *out.rglob("*")] if path.is_file())
    console.info(f"The generator of {loaded.path} ({console.format_size(size)}) is in {out}")
