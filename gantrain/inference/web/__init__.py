"""A static page that runs a generator in the visitor's browser."""

import base64
import gzip
import json
from importlib import resources
from pathlib import Path

import jinja2
import torch
from torch import Tensor, nn

from gantrain.errors import UsageError, setting
from gantrain.inference.model import Model
from gantrain.inference.onnx_file import EXAMPLE_SEEDS, to_onnx
from gantrain.inference.outputs import as_text, write_new
from gantrain.inference.request import PictureRequest
from gantrain.inference.sampler import postprocess
from gantrain.inference.web.runtime import VERSION, runtime_files
from gantrain.runtime import console

_SLIDERS = 8
# The front matter makes the folder a static Space on Hugging Face.
_README = """---
title: {title}
sdk: static
---

A GAN trained with gantrain, which runs in the visitor's browser. Open `index.html`, or publish
this folder on any static host.

`runtime.js` holds onnxruntime-web {version} (copyright Microsoft Corporation, MIT License).
"""


def export_web(model: Model, out: Path, title: str, start: PictureRequest) -> None:
    """Write the page to an empty folder. It starts at this request's truncation and class."""
    truncation, class_index = start.trunc_psi, model.class_index(start.class_)
    if model.guided:
        raise UsageError(
            "A guided model needs guide maps, which the page has no way to take. "
            f"Export it with {setting('format', 'onnx')}."
        )
    if not 0 <= truncation <= 1.5:
        raise UsageError(
            f"The page's truncation slider goes from 0 to 1.5. Change {setting('trunc_psi')}."
        )

    runtime = {name: _pack(content) for name, content in runtime_files().items()}
    description = _describe(model) | {"truncation": truncation, "class_index": class_index}
    files = {
        path.name: path.read_text("utf-8")
        for path in (resources.files(__name__) / "page").iterdir()
    }
    files["runtime.js"] = f"const RUNTIME = {json.dumps(runtime)};\n"
    files["model.js"] = f"const MODEL = {json.dumps(description)};\n"
    files["README.md"] = _README.format(title=json.dumps(as_text(title)), version=VERSION)
    files["index.html"] = jinja2.Template(files["index.html"], autoescape=True).render(
        title=as_text(title), size=console.format_size(sum(map(len, files.values())))
    )
    # The page comes last, so that a folder which has one is complete.
    for name in sorted(files, key=lambda name: name == "index.html"):
        write_new(out / name, files[name].encode())


class _EditableGenerator(nn.Module):
    """A generator whose truncation [N, 1] and edits [N, directions] are inputs."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.generator = model.generator
        self.directions = nn.Buffer(model.directions[:_SLIDERS].clone())

    def forward(
        self, z: Tensor, truncation: Tensor, edits: Tensor, labels: Tensor | None = None
    ) -> Tensor:
        centre, full = (self.generator.styles(z, labels, psi) for psi in (0.0, 1.0))
        styles = centre + truncation[:, None] * (full - centre) + (edits @ self.directions)[:, None]
        return postprocess(self.generator.synthesize(styles)).contiguous()


def _describe(model: Model) -> dict[str, object]:
    generator, module = model.generator, _EditableGenerator(model).eval()
    z, labels, _ = model.sampler.inputs(EXAMPLE_SEEDS)
    edits = torch.zeros(len(z), len(module.directions))
    examples = {"z": z, "truncation": torch.ones(len(z), 1), "edits": edits}
    examples |= {} if labels is None else {"labels": labels}
    traits = ("latent_dim", "width", "height", "tileable", "pixel_art")
    return {name: getattr(generator, name) for name in traits} | {
        "classes": list(map(as_text, model.classes)),
        "directions": len(module.directions),
        "onnx": _pack(to_onnx(module, examples, {"step": model.metadata["step"]})),
    }


def _pack(content: bytes) -> str:
    """Binary files travel inside scripts, which even a page opened from disk may load."""
    return base64.b64encode(gzip.compress(content, compresslevel=4, mtime=0)).decode()
