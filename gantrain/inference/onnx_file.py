"""A generator as an ONNX graph, for any batch size."""

import contextlib
import importlib.util
import io
import json
import logging
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from gantrain.errors import GantrainError, UsageError, install_command
from gantrain.inference.model import Model
from gantrain.inference.outputs import Metadata
from gantrain.inference.request import PictureRequest
from gantrain.inference.sampler import postprocess

_OPSET = 18  # The oldest that torch writes directly, so the most runtimes read it.
EXAMPLE_SEEDS = (0, 1, 2)  # The tracer would take a batch of 1 for a constant.


def require_onnx() -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise UsageError(f"ONNX needs an extra: {install_command('onnx')}.")


def generator_onnx(model: Model, request: PictureRequest) -> bytes:
    """Its inputs are `z`, and `labels` and `guides` where the model needs them."""
    inputs = model.sampler.inputs(EXAMPLE_SEEDS)._asdict()
    truncation, class_index = request.trunc_psi, model.class_index(request.class_)
    classes, fixed_label = model.classes, None
    if class_index is not None:
        classes, fixed_label = [classes[class_index]], model.sampler.labels([class_index])
        del inputs["labels"]
    return to_onnx(
        _Graph(model, truncation, fixed_label),
        {name: tensor for name, tensor in inputs.items() if tensor is not None},
        {**model.metadata, "trunc_psi": str(truncation), "classes": json.dumps(classes)},
    )


def to_onnx(module: nn.Module, examples: dict[str, Tensor], metadata: Metadata) -> bytes:
    """`examples` are the module's keyword arguments, in batches of 2 or more. It gives `images`."""
    batch = torch.export.Dim("batch")
    with _silenced():
        try:
            program = torch.onnx.export(
                module.eval(),
                kwargs=examples,
                dynamic_shapes={name: {0: batch} for name in examples},
                input_names=list(examples),
                output_names=["images"],
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            reason = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise GantrainError(
                f"torch cannot write this generator as ONNX ({reason}).\n"
                "Upgrade torch and onnxscript, or export a .safetensors file."
            ) from None
    assert program is not None
    proto = program.model_proto
    if not proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise GantrainError("torch fixed the batch size of this generator. Upgrade torch.")

    # The exporter's own metadata holds stack traces, and so paths on this machine.
    for part in (proto.graph, *proto.graph.node, *proto.graph.value_info, *proto.graph.input):
        part.ClearField("metadata_props")
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=value)
    return proto.SerializeToString()


class _Graph(nn.Module):
    def __init__(self, model: Model, truncation: float, fixed_label: Tensor | None) -> None:
        super().__init__()
        self.generator, self.truncation = model.generator, truncation
        self.fixed_label = None if fixed_label is None else nn.Buffer(fixed_label)

    def forward(
        self, z: Tensor, labels: Tensor | None = None, guides: Tensor | None = None
    ) -> Tensor:
        if self.fixed_label is not None:
            labels = self.fixed_label.expand(z.shape[0], -1)
        return postprocess(self.generator(z, labels, guides, self.truncation)).contiguous()


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The exporter reports on its internals through logging, warnings and stderr."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
