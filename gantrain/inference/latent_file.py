"""Latent files: the safetensors that `project` writes, and NumPy's arrays of z or w."""

import math
import zipfile
from collections.abc import Sequence
from dataclasses import replace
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
from gantrain.networks.mapped import MappedGenerator
from gantrain.runtime import console

MAX_BYTES = 256_000_000  # of a file, and of the array in it
MAX_LATENTS = 100_000
_VERSION = "1"
_SUFFIXES = (".safetensors", ".npy", ".npz")
_CHANCE_DEVIATIONS = 4


def encode_latent(latent: Latent, metadata: Metadata) -> bytes:
    parts = {name: part for name, part in latent._asdict().items() if part is not None}
    tensors = {name: part.cpu().contiguous() for name, part in parts.items()}
    return safetensors.torch.save(tensors, {"gantrain_latent": _VERSION, **metadata})


def read_latents(
    parts: Sequence[Seeds], model: Model, class_name: str | None = None
) -> list[Sequence[Source]]:
    """What each part stands for. Latents are named after their files, and a z takes the class."""
    files = {n: _files(Path(part)) for n, part in enumerate(parts) if isinstance(part, str)}
    stems = iter(output_names(name for found in files.values() for name in found))
    read: dict[int, list[NamedLatent]] = {number: [] for number in files}
    for number, found in files.items():
        for path, stem in zip(found.values(), stems, strict=False):
            read[number] += _read(path, stem, model, class_name)
    names = iter(unique_names(each.name for latents in read.values() for each in latents))
    sources: list[Sequence[Source]] = []
    for number, part in enumerate(parts):
        if isinstance(part, range):
            sources.append(part)
        elif isinstance(part, str):
            sources.append([replace(each, name=next(names)) for each in read[number]])
        else:
            _require_same_model("This projection", part.metadata, model)
            sources.append([part.latent])
    return sources


def stored_metadata(path: Path) -> Metadata:
    try:
        with safetensors.safe_open(path, "pt") as opened:
            return opened.metadata() or {}
    except (OSError, safetensors.SafetensorError):
        return {}


def _files(path: Path) -> dict[str, Path]:
    """A file, or a folder's latent files, by their names within it."""
    if not path.is_dir():
        return {path.name: path}
    found = [file for file in sorted(path.rglob("[!.]*")) if file.suffix.lower() in _SUFFIXES]
    if not found:
        raise UsageError(f"{path} has no latent: no {', '.join(_SUFFIXES)} file.")
    return {file.relative_to(path).as_posix(): file for file in found}


def _require_same_model(what: object, metadata: Metadata, model: Model) -> None:
    if metadata.get("weights") != model.metadata["weights"]:
        raise UsageError(
            f"{what} is a latent of another model: the EMA generator of "
            f"{metadata.get('checkpoint')}, at step {metadata.get('step')}.\n"
            "Load that checkpoint, or project the picture again."
        )


def _read(path: Path, stem: str, model: Model, class_name: str | None) -> list[NamedLatent]:
    try:
        _check_size(path, path.stat().st_size)
        if not path.is_file():  # A pipe would never end.
            raise _not_a_latent(path)
        with path.open("rb") as file:  # safetensors' own errors don't say what is wrong.
            is_numpy = file.read(6).startswith((b"PK\x03\x04", b"\x93NUMPY"))
    except OSError as error:
        raise UsageError(f"Cannot read the latent {path}: {error.strerror or error}.") from None
    if is_numpy:
        return _from_array(path, stem, model, class_name)
    if (metadata := stored_metadata(path)).get("gantrain_latent") != _VERSION:
        raise _not_a_latent(path)
    _require_same_model(path, metadata, model)
    tensors = {name: x.float() for name, x in safetensors.torch.load_file(path).items()}
    example = model.latent(Picture(PictureRequest(), 0))
    shapes = {name: x.shape for name, x in example._asdict().items() if x is not None}
    if shapes != {name: x.shape for name, x in tensors.items() if x.isfinite().all()}:
        raise _not_a_latent(path)
    return [NamedLatent(stem, Latent(tensors["styles"], tensors.get("guide")))]


def _from_array(path: Path, stem: str, model: Model, class_name: str | None) -> list[NamedLatent]:
    """An array does not name its model, so only its shape can be checked."""
    space, array = _load_array(path)
    num_ws, style_dim = model.latent(Picture(PictureRequest(), 0)).styles.shape
    latent_dim, sampler = model.generator.latent_dim, model.sampler
    fits_z = array.ndim <= 2 and array.shape[-1] == latent_dim and space != "w"
    fits_w = array.shape[-1] == style_dim and space != "z"
    if not (fits_z or (fits_w and (array.ndim <= 2 or array.shape[1:-1] in ((1,), (num_ws,))))):
        raise UsageError(
            f"{path} is a latent of another model: it has the shape {list(array.shape)}, and this "
            f"one takes z as [N, {latent_dim}] or w as [N, {num_ws}, {style_dim}].\n"
            "Generate from the model that it was made with."
        )
    rows = array.to(sampler.device) if array.ndim > 1 else array[None].to(sampler.device)
    is_z = fits_z and not (fits_w and _looks_like_w(rows, model, path))
    if not is_z and rows.ndim == 2:
        rows = rows[None] if len(rows) == num_ws else rows[:, None]
    if len(rows) > MAX_LATENTS:
        raise UsageError(
            f"{path} holds {len(rows):,} latents. Split it: the limit is {MAX_LATENTS:,}."
        )
    if space is None and array.ndim <= 2:
        console.info(f"Reading {path} as {len(rows):,} {'z' if is_z else 'w'}.")
    classes: list[int] = []
    if is_z:  # Row i has the class of seed i, as it has its map.
        index, count = model.class_index(class_name), len(model.classes) or 1
        classes = [row % count if index is None else index for row in range(len(rows))]
        rows = model.generator.styles(rows, sampler.labels(classes))
    maps, latents = model.generator.example_guides, []
    for row, styles in enumerate(rows):
        latent = Latent(styles.expand(num_ws, -1), None if maps is None else maps[row % len(maps)])
        latents.append(NamedLatent(stem, latent, classes[row] if is_z else None))
    return latents


def _load_array(path: Path) -> tuple[str | None, Tensor]:
    """With "z" or "w", if an .npz gives it that name. Nothing is unpickled."""
    try:
        if zipfile.is_zipfile(path):
            with np.load(path, allow_pickle=False) as arrays:
                space = "w" if "w" in arrays else "z"
                _check_size(path, arrays.zip.getinfo(f"{space}.npy").file_size)
                array = arrays[space]
        else:
            space, array = None, np.load(path, mmap_mode="r", allow_pickle=False)
        values = torch.from_numpy(array.astype(np.float32, casting="same_kind"))
    except UsageError:
        raise
    except Exception:  # A corrupt file can fail in any way.
        raise _not_a_latent(path) from None
    if not (values.ndim and values.numel() and values.isfinite().all()):
        raise _not_a_latent(path)
    return space, values


def _looks_like_w(rows: Tensor, model: Model, path: Path) -> bool:
    """For rows that are as wide as both. Every w leans towards the mean w, and a z only by chance.

    Without a mapping network there is no mean w, and both give the same pictures.
    """
    if not isinstance(model.generator, MappedGenerator):
        return False
    mean = model.generator.mapping.get_buffer("w_avg")
    typical = model.generator.styles(*model.sampler.inputs(range(64))[:2])[:, 0]
    given, of_w = (torch.cosine_similarity(x, mean[None]).mean() for x in (rows, typical))
    # By the width alone: the rows of a path through z are not independent.
    could_be_z, could_be_w = (
        abs(given) < _CHANCE_DEVIATIONS / math.sqrt(len(mean)),
        given > of_w / 2,
    )
    if could_be_z == could_be_w:
        raise UsageError(
            f"{path} could hold z or w. Say which: save it with numpy.savez, as z= or w=."
        )
    return bool(could_be_w)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(
            f"{path} holds {console.format_size(size)}, and a latent file may hold "
            f"{console.format_size(MAX_BYTES)}. Check the path, or split the file."
        )


def _not_a_latent(path: Path) -> UsageError:
    return UsageError(
        f"{path} is corrupt, or is not a latent. "
        "Give a file from `gantrain project`, or z or w in an .npy or .npz file."
    )
