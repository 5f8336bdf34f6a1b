"""The EMA generator alone, in the checkpoint format: small, and safe to share."""

from typing import Any

import numpy as np

from gantrain.config.flags import flags_of
from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.inference.model import Model
from gantrain.inference.sampler import Sampler, to_uint8
from gantrain.recipes.registry import training_flags
from gantrain.runs.checkpoint import Checkpoint, Header


def generator_only(model: Model) -> Checkpoint:
    header, core = model.header, flags_of(Settings)
    shared = [name for name, flag in training_flags().items() if flag.exported]
    # A recipe may need its own settings to build the generator. Any text might be a path.
    settings = {
        name: value
        for name, value in header.settings.items()
        if name in shared or (name not in core and not _has_text(value))
    }
    imported = {"imported": True} if header.architecture.get("imported") else {}
    arrays = {f"generator_ema.{name}": array for name, array in model.weights.items()}
    if model.guided:
        arrays = model.from_maps() | arrays
        arrays.pop("generator_ema.example_guides", None)
    exported = Checkpoint(
        Header(
            step=header.step,
            images_seen=header.images_seen,
            seconds=header.seconds,
            rollbacks=header.rollbacks,
            micro_batch_limit=None,
            parent=None,
            settings=settings,
            architecture={"generator": header.architecture["generator"], **imported},
            classes=model.classes,
            data_fingerprint={},
            events=[],
            applied_once={},
        ),
        arrays | dict(model.sampler.statistics),
    )
    if not _generates_alike(exported, model):
        raise UsageError(
            f"The recipe {header.settings['recipe']} builds its generator from something that an "
            "export leaves out, such as a setting that is text.\n"
            "Export as .onnx, or share the checkpoint. In new runs, keep that value in "
            "architecture['generator']."
        )
    return exported


def _has_text(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_text, value))
    return not (value is None or isinstance(value, int | float))


def _generates_alike(exported: Checkpoint, model: Model) -> bool:
    try:
        rebuilt = Sampler.load(exported, model.sampler.device, model.recipe)
    except (KeyError, UsageError):
        return False
    inputs = rebuilt.inputs([0])
    one, other = (
        to_uint8(each.generator(*inputs)).astype(int) for each in (rebuilt, model.sampler)
    )
    return one.shape == other.shape and np.abs(one - other).mean() < 0.5
