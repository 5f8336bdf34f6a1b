"""Latent files: the safetensors that `project` writes, and the .npz of NVIDIA's projector."""

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from gantrain.errors import UsageError
from gantrain.inference.model import Model, NamedLatent, Picture, Source
from gantrain.inference.outputs import Metadata, output_names, unique_names
from gantrain.inference.request import PictureRequest, Seeds
from gantrain.inference.sampler import Latent

_VERSION = "1"
_MAX_NPZ_BYTES = 1 << 28


def encode_latent(latent: Latent, metadata: Metadata) -> bytes:
    parts = {name: part for name, part in latent._asdict().items() if part is not None}
    tensors = {name: part.cpu().contiguous() for name, part in parts.items()}
    return safetensors.torch.save(tensors, {"gantrain_latent": _VERSION, **metadata})


def read_latents(parts: Sequence[Seeds], model: Model) -> list[Sequence[Source]]:
    """What each part stands for. A file may hold several latents, which are named after it."""
    files = {n: _read(Path(part), model) for n, part in enumerate(parts) if isinstance(part, str)}
    stems = zip(output_names(Path(str(parts[n])).name for n in files), files.values(), strict=True)
    names = iter(unique_names(stem for stem, latents in stems for _ in latents))
    sources: list[Sequence[Source]] = []
    for number, part in enumerate(parts):
        if isinstance(part, range):
            sources.append(part)
        elif isinstance(part, str):
            sources.append([NamedLatent(next(names), latent) for latent in files[number]])
        else:
            _require_same_model("This projection", part.metadata, model)
            sources.append([part.latent])
    return sources


def _require_same_model(what: object, metadata: Metadata, model: Model) -> None:
    if metadata.get("weights") != model.metadata["weights"]:
        raise UsageError(
            f"{what} is a latent of another model: the EMA generator of "
            f"{metadata.get('checkpoint')}, at step {metadata.get('step')}.\n"
            "Load that checkpoint, or project the picture again."
        )


def _read(path: Path, model: Model) -> list[Latent]:
    example = model.latent(Picture(PictureRequest(), 0))
    try:
        with path.open("rb") as file:  # safetensors' own errors don't say what is wrong.
            is_npz = file.read(4) == b"PK\x03\x04"
        latents = _read_npz(path, example) if is_npz else [_read_safetensors(path, model)]
    except OSError as error:
        raise UsageError(f"Cannot read the latent {path}: {error.strerror or error}.") from None
    for latent in latents:
        parts = [part for part in latent if part is not None]
        if _shapes(latent) != _shapes(example) or not all(x.isfinite().all() for x in parts):
            raise _not_a_latent(path)
    return latents


def _read_safetensors(path: Path, model: Model) -> Latent:
    try:
        with safetensors.safe_open(path, "pt") as opened:
            metadata, names = opened.metadata() or {}, opened.keys()
            if metadata.get("gantrain_latent") != _VERSION or "styles" not in names:
                raise _not_a_latent(path)
            tensors = {name: opened.get_tensor(name).float() for name in names}
    except safetensors.SafetensorError:
        raise _not_a_latent(path) from None
    _require_same_model(path, metadata, model)
    return Latent(tensors["styles"], tensors.get("guide"))


def _read_npz(path: Path, example: Latent) -> list[Latent]:
    """It holds `w`, [N, num_ws, style_dim], and does not say which model that belongs to."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo("w.npy").file_size > _MAX_NPZ_BYTES:
                raise ValueError("too large")
            with archive.open("w.npy") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
        styles = torch.from_numpy(array.astype(np.float32))
    except Exception:  # A corrupt archive can fail in any way.
        raise _not_a_latent(path) from None
    expected = example.styles.shape
    if styles.ndim > 3 or styles.shape[-2:] != expected or not math.prod(styles.shape):
        raise UsageError(
            f"{path} is a latent of another model: its w has the shape {list(styles.shape)}, and "
            f"this one takes [N, {expected[0]}, {expected[1]}].\n"
            "Import the .pkl that it was projected with, and generate from that."
        )
    return [Latent(row, example.guide) for row in styles.reshape(-1, *expected)]


def _shapes(latent: Sequence[Tensor | None]) -> list[torch.Size | None]:
    return [None if part is None else part.shape for part in latent]


def _not_a_latent(path: Path) -> UsageError:
    return UsageError(
        f"{path} is corrupt, or is not a latent. "
        "Give a file from `gantrain project`, or the .npz from NVIDIA's projector."
    )
