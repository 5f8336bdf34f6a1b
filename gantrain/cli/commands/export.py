"""`gantrain export`."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

from gantrain.cli.drawing import refuse_unused
from gantrain.cli.options import ModelOptions
from gantrain.config import flags
from gantrain.config.flags import Overrides, flag
from gantrain.errors import UsageError, install_command
from gantrain.recipes.registry import generator_factory
from gantrain.runs import checkpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.files import unused_path


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    out: str | None = flag(
        None, flags.path, "A .onnx or .safetensors file. Default: the latter, among the samples."
    )
    trunc_psi: float = flag(1.0, flags.number("a number"), "ONNX: the truncation to build in.")
    class_: str | None = flag(None, flags.text, "ONNX: a class to build in, in place of labels.")


def run(overrides: Overrides) -> None:
    from gantrain.inference.generator_file import generator_alone
    from gantrain.inference.outputs import new_file, refuse_taken

    options = Options(**overrides)
    suffix = Path(options.out).suffix.lower() if options.out else ".safetensors"
    if suffix == ".safetensors":
        refuse_unused(
            overrides, "A .safetensors file keeps every choice open, and", "trunc_psi", "class_"
        )
    elif suffix != ".onnx":
        raise UsageError("--out must end in .onnx or .safetensors, as in --out g.onnx.")
    elif not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise UsageError(f"ONNX needs an extra: {install_command('onnx')}.")
    folder = RunFolder(options)
    found = folder.checkpoints.load(options.load_from)
    out = Path(options.out or unused_path(folder.samples / f"generator_{found.path.stem}{suffix}"))
    refuse_taken(out)

    if suffix == ".onnx":
        from gantrain.inference.model import Model
        from gantrain.inference.onnx_file import as_onnx

        model = Model(found, generator_factory(options.recipe))
        content = as_onnx(model, options.trunc_psi, model.class_index(options.class_))
    else:
        content = checkpoint.encode(generator_alone(found.checkpoint))
    with new_file(out) as file:
        file.write(content)
    console.info(f"The generator of {found.path} ({console.format_size(len(content))}) is in {out}")
