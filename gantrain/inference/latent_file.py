"""The file that `project` writes: a latent in safetensors, with the model that it belongs to."""

from pathlib import Path

import safetensors.torch

from gantrain.errors import UsageError
from gantrain.inference.model import Model
from gantrain.inference.outputs import Notes
from gantrain.inference.sampler import Latent

_VERSION = "1"


def encode_latent(latent: Latent, notes: Notes) -> bytes:
    parts = {name: part for name, part in latent._asdict().items() if part is not None}
    tensors = {name: part.cpu().contiguous() for name, part in parts.items()}
    return safetensors.torch.save(tensors, {"gantrain_latent": _VERSION, **notes})


def read_latent(path: Path, model: Model) -> Latent:
    not_a_latent = UsageError(
        f"--latents: {path} is damaged, or is no latent. Give a file that `gantrain project` wrote."
    )
    try:
        path.open("rb").close()  # safetensors' own errors don't say what is wrong.
        with safetensors.safe_open(path, "pt") as opened:
            notes = opened.metadata() or {}
            if notes.get("gantrain_latent") != _VERSION:
                raise not_a_latent
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    except OSError as error:
        raise UsageError(f"--latents: cannot read {path}: {error.strerror or error}.") from None
    except safetensors.SafetensorError:
        raise not_a_latent from None

    if notes.get("weights") != model.notes["weights"]:
        raise UsageError(
            f"{path} is a latent of another model: the averaged generator of "
            f"{notes.get('checkpoint')}, at step {notes.get('step')}.\n"
            "Choose that one with --name and --load-from, or project the picture again."
        )
    usual = model.latent(0, None, 1.0)._asdict()
    shapes = {name: part.shape for name, part in usual.items() if part is not None}
    if shapes != {name: part.shape for name, part in tensors.items()}:
        raise not_a_latent
    tensors = {name: part.float().to(model.sampler.device) for name, part in tensors.items()}
    if not all(part.isfinite().all() for part in tensors.values()):
        raise not_a_latent
    return Latent(tensors["styles"], tensors.get("guide"))
