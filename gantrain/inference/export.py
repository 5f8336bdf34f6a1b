"""Exporting a generator: as one file, a folder for the Hugging Face Hub, or a web page."""

from pathlib import Path

from gantrain.errors import UsageError
from gantrain.inference.generator_file import generator_only
from gantrain.inference.model import Model
from gantrain.inference.model_card import SAMPLES_FILE, model_card
from gantrain.inference.onnx_file import generator_onnx, require_onnx
from gantrain.inference.outputs import refuse_existing, refuse_used_folder, write_new
from gantrain.inference.pictures import png
from gantrain.inference.spec import SEED_TRUNCATION
from gantrain.runs import checkpoint, hub
from gantrain.runtime import console

FILE_FORMATS = ("safetensors", "onnx")
FOLDER_FORMATS = ("hub", "web")


def export_format(out: Path, format: str | None) -> str:
    """The format to write, after checking that it can be written to `out`."""
    suffix = out.suffix.lower().removeprefix(".")
    if format in FOLDER_FORMATS:
        if suffix in (*FILE_FORMATS, "html"):
            raise UsageError(f"--format {format} writes several files. Give --out a folder.")
        refuse_used_folder(out)
    elif format not in (None, *FILE_FORMATS):
        raise UsageError(f"--format must be safetensors, onnx, hub or web, not {format!r}.")
    elif suffix not in ([format] if format else FILE_FORMATS):
        raise UsageError(
            f"--out must end in .{format or 'onnx or .safetensors'}. "
            "For a folder, pass --format hub or --format web."
        )
    else:
        refuse_existing(out)
    if (format or suffix) in ("onnx", "web"):
        require_onnx()
    return format or suffix


def export(
    model: Model,
    out: Path,
    format: str | None = None,
    *,
    truncation: float | None = None,
    class_name: str | None = None,
) -> None:
    """`truncation` and `class_name` are built into an ONNX file, and are where a page starts."""
    format = export_format(out, format)
    if format in ("safetensors", "hub"):
        for flag, value in (("--trunc-psi", truncation), ("--class", class_name)):
            if value is not None:
                raise UsageError(f"A {format} export has no use for {flag}. Drop it.")
    class_index = model.class_index(class_name)
    title = "Generator" if model.number is None else model.path.parent.name
    if format == "safetensors":
        write_new(out, checkpoint.encode(generator_only(model)))
    elif format == "onnx":
        write_new(
            out, generator_onnx(model, 1.0 if truncation is None else truncation, class_index)
        )
    elif format == "hub":
        _export_for_hub(model, out, title)
    else:
        from gantrain.inference.web import export_web

        psi = SEED_TRUNCATION if truncation is None else truncation
        export_web(model, out, title=title, truncation=psi, class_index=class_index)


def _export_for_hub(model: Model, folder: Path, title: str) -> None:
    files = {
        hub.MODEL_FILE: checkpoint.encode(generator_only(model)),
        SAMPLES_FILE: png(model.sampler.preview(truncation=SEED_TRUNCATION)),
        "README.md": model_card(model, title).encode(),
    }
    for name, content in files.items():
        write_new(folder / name, content)
    if model.guided:
        console.warn(
            f"A guided generator needs 16 of its training maps, so {hub.MODEL_FILE} holds them. "
            "Upload it only if those may be public."
        )
