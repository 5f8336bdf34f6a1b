"""From a file of any known format to its networks."""

from pathlib import Path

from gantrain.errors import UsageError
from gantrain.importers import containers, lucidrains, native, nvidia, rosinality
from gantrain.importers.containers import Unsupported
from gantrain.runs import checkpoint
from gantrain.runs.checkpoint import Checkpoint
from gantrain.runtime.console import pluralize

# Each format is told by a key of its outermost dictionary.
FORMATS = {"G_ema": nvidia, "g_ema": rosinality, "GAN": lucidrains}


def read_model(path: Path) -> Checkpoint:
    """The networks in `path`, checked, as a checkpoint at step 0 that has seen no data."""
    try:
        if native.is_safetensors(path):
            return native.convert(checkpoint.read(path))
        return _convert(containers.load(path), path)
    except Unsupported as reason:
        raise UsageError(f"{path} {reason}") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _convert(content: object, path: Path) -> Checkpoint:
    for key, importer in FORMATS.items():
        if isinstance(content, dict) and key in content:
            try:
                return importer.convert(content, path)
            except KeyError as missing:
                difference = f"it lacks {missing.args[0]}"
            except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
                difference = str(error).partition("\n")[0][:200]
            raise Unsupported(f"is not laid out as {importer.NAME} files are: {difference}.")
    raise Unsupported(
        "is no model that gantrain knows.\nIt reads NVIDIA's .pkl, rosinality's .pt, "
        "stylegan2_pytorch's model_N.pt and its own .safetensors."
    )


def describe(model: Checkpoint) -> str:
    header = model.header
    # An export says only that it was imported, and not from where.
    maker = header.architecture.get("imported")
    words = f"a {header.settings['image_size']} px model"
    if isinstance(maker, str):
        words += f" in {maker}'s format"
    classes = header.architecture["generator"].get("classes")
    words += f", with {pluralize(classes, 'class', 'classes')}." if classes else "."
    if not model.part("discriminator"):
        words += (
            "\nIt has no discriminator. It draws as it did, but training begins with a new one, "
            "and the pictures get worse until that has learnt."
        )
    return words


in_words = describe  # the old name
