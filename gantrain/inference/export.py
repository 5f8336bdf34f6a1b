"""Exporting a generator: as one file, a folder for the Hugging Face Hub, or a web page."""

from pathlib import Path

from gantrain.errors import UsageError, setting
from gantrain.inference.generator_file import generator_only
from gantrain.inference.model import Model
from gantrain.inference.model_card import SAMPLES_FILE, model_card
from gantrain.inference.onnx_file import generator_onnx, require_onnx
from gantrain.inference.outputs import refuse_existing, refuse_used_folder, write_new
from gantrain.inference.pictures import png
from gantrain.inference.request import PictureRequest
from gantrain.inference.sampler import Sampler
from gantrain.runs import checkpoint, hub

FILE_FORMATS = ("safetensors", "onnx")
FOLDER_FORMATS = ("hub", "web")


def _checked_format(out: Path, format: str | None) -> str:
    """The format to write, after checking that it can be written to `out`."""
    suffix = out.suffix.lower().removeprefix(".")
    if format in FOLDER_FORMATS:
        if suffix in (*FILE_FORMATS, "html"):
            raise UsageError(
                f"{setting('format', format)} writes several files. Give {setting('out')} a folder."
            )
        refuse_used_folder(out)
    elif format not in (None, *FILE_FORMATS):
        raise UsageError(
            f"{setting('format')} must be safetensors, onnx, hub or web, not {format!r}."
        )
    elif suffix not in ([format] if format else FILE_FORMATS):
        raise UsageError(
            f"{setting('out')} must end in .{format or 'onnx or .safetensors'}. "
            f"For a folder, pass {setting('format', 'hub')} or {setting('format', 'web')}."
        )
    else:
        refuse_existing(out)
    if (format or suffix) in ("onnx", "web"):
        require_onnx()
    return format or suffix


def export(model: Model, out: Path, format: str | None, request: PictureRequest) -> None:
    """The request's truncation and class are built into ONNX, and are where a page starts."""
    format = _checked_format(out, format)
    if format in ("safetensors", "hub") and request.flags:
        raise UsageError(
            f"A {format} export has no use for {setting(min(request.flags))}. Drop it."
        )
    title = "Generator" if model.number is None else model.path.parent.name
    if format == "safetensors":
        write_new(out, checkpoint.encode(generator_only(model)))
    elif format == "onnx":
        write_new(out, generator_onnx(model, request))
    elif format == "hub":
        _export_for_hub(model, out, title)
    else:
        from gantrain.inference.web import export_web

        export_web(model, out, title, request)


def _export_for_hub(model: Model, folder: Path, title: str) -> None:
    exported = generator_only(model)
    files = {
        hub.MODEL_FILE: checkpoint.encode(exported),
        # From the export, because a guided model's own samples would show its training maps.
        SAMPLES_FILE: png(Sampler.load(exported, model.sampler.device, model.recipe).preview()),
        "README.md": model_card(model, title).encode(),
    }
    for name, content in files.items():
        write_new(folder / name, content)
