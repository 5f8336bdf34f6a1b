"""gantrain's own files: a run's checkpoint, or an exported generator."""

from pathlib import Path

from gantrain.importers import lucidrains
from gantrain.importers.model import initial_checkpoint
from gantrain.inference.sampler import CALIBRATION, FROM_MAPS
from gantrain.runs.checkpoint import Checkpoint

# Regularizers hold the generator's mean path length. Everything else belongs to the old run.
_PARTS = (
    "generator.",
    "generator_ema.",
    "discriminator.",
    "regularizers.",
    CALIBRATION,
    f"{FROM_MAPS}.",
)


def is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(10)[8:] == b'{"'  # after the length of its JSON


def convert(saved: Checkpoint) -> Checkpoint:
    header = saved.header
    arrays = {f"generator.{name}": array for name, array in saved.part("generator_ema").items()}
    arrays |= {name: array for name, array in saved.arrays.items() if name.startswith(_PARTS)}
    architecture = dict(header.architecture)
    if header.step:
        architecture.pop("imported", None)  # Its stored mean style is now out of date.
    settings = header.settings
    if (
        "discriminator" not in architecture
        and architecture["generator"].get("kind") == lucidrains.KIND
    ):
        settings = {"fq_layers": (), "fq_dict_size": 256, **lucidrains.TRAINING_FLAGS, **settings}
        architecture |= lucidrains.training_architecture(architecture["generator"], settings)
    return initial_checkpoint(settings, architecture, header.classes, arrays)
