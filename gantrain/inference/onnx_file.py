"""A generator as an ONNX graph, for any batch size."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from gantrain.errors import GantrainError
from gantrain.inference.model import Model
from gantrain.inference.module import TrainedGenerator

_OPSET = 18  # The oldest that torch writes directly, so the most runtimes read it.
_EXAMPLE_SEEDS = (0, 1, 2)  # The tracer would take a batch of 1 for a constant.


def as_onnx(model: Model, truncation: float, class_index: int | None) -> bytes:
    """Takes `z`, and `labels` and `guides` where the model needs them. Gives `images`."""
    inputs = model.sampler.inputs(_EXAMPLE_SEEDS, class_index)._asdict()
    fixed_label = None if class_index is None else inputs.pop("labels")[:1]
    examples = {name: tensor for name, tensor in inputs.items() if tensor is not None}
    batch = torch.export.Dim("batch")
    with _quietly():
        try:
            program = torch.onnx.export(
                _Graph(model, truncation, fixed_label).eval(),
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
    graph = program.model_proto
    if not graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise GantrainError("torch fixed the batch size of this generator. Upgrade torch.")

    # The exporter's notes hold stack traces, and so paths on this machine.
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.input):
        part.ClearField("metadata_props")
    classes = model.classes if class_index is None else [model.classes[class_index]]
    notes = {**model.notes, "trunc_psi": str(truncation), "classes": json.dumps(classes)}
    for key, value in notes.items():
        graph.metadata_props.add(key=key, value=value)
    return graph.SerializeToString()


class _Graph(nn.Module):
    def __init__(self, model: Model, truncation: float, fixed_label: Tensor | None) -> None:
        super().__init__()
        self.generator, self.truncation = TrainedGenerator(model), truncation
        self.fixed_label = None if fixed_label is None else nn.Buffer(fixed_label)

    def forward(
        self, z: Tensor, labels: Tensor | None = None, guides: Tensor | None = None
    ) -> Tensor:
        if self.fixed_label is not None:
            labels = self.fixed_label.expand(z.shape[0], -1)
        return self.generator(z, labels, guides, self.truncation)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter talks of its own insides, in every way that Python has."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
