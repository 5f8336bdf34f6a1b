"""The checkpoint file: arrays and JSON in a safetensors container, under one checksum."""

import dataclasses
import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy

from gantrain.errors import UsageError
from gantrain.runs.migration import migrate, migrate_arrays
from gantrain.runtime.version import __version__

# All formats have one layout. Their headers differ, and `migrate` knows how.
FORMAT_VERSION = 3
_MAX_HEADER_BYTES = 25_000_000  # as on the Hugging Face Hub

Arrays = Mapping[str, np.ndarray]


class DamagedCheckpoint(UsageError):
    """The file is truncated or corrupt."""


@dataclass(frozen=True, kw_only=True)
class Header:
    """Everything in a checkpoint but its arrays. Each field is one entry of JSON metadata."""

    step: int
    images_seen: int
    seconds: float  # spent on training steps, over all invocations
    rollbacks: int
    micro_batch_limit: int | None  # set when memory ran out
    parent: int | None
    settings: dict[str, Any]
    architecture: dict[str, Any]
    classes: list[str]
    data_fingerprint: dict[str, Any]
    events: list[dict[str, Any]]  # resumes, swaps and rollbacks, each with its step
    applied_once: dict[str, Any]  # the last "once" flags, and the job that applied them


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    arrays: Arrays

    def part(self, name: str) -> dict[str, np.ndarray]:
        """The arrays under `name.`, without that prefix."""
        prefix = f"{name}."
        return {
            key.removeprefix(prefix): array
            for key, array in self.arrays.items()
            if key.startswith(prefix)
        }


def digest(arrays: Arrays, metadata: Mapping[str, str] | None = None) -> str:
    """SHA-256 over names, types, shapes and values. The order within the file is not stable."""
    hasher = hashlib.sha256(json.dumps(metadata or {}, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        hasher.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def encode(checkpoint: Checkpoint) -> bytes:
    entries = {"format_version": FORMAT_VERSION, "gantrain_version": __version__}
    entries |= dataclasses.asdict(checkpoint.header)
    metadata = {key: json.dumps(value) for key, value in entries.items()}
    metadata["checksum"] = digest(checkpoint.arrays, metadata)
    return safetensors.numpy.save(dict(checkpoint.arrays), metadata)


def decode(content: bytes, origin: object) -> Checkpoint:
    """The checkpoint in `content`, verified. `origin` names it in errors."""
    metadata, _ = _read_metadata(io.BytesIO(content), origin)
    try:
        arrays = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise _corrupt(metadata, origin) from None
    # The checksum is the same in every format, so a corrupt version number counts as damage.
    if metadata.pop("checksum", None) != digest(arrays, metadata):
        raise DamagedCheckpoint(f"{origin} is damaged: its checksum does not match.")
    _refuse_newer_format(metadata, origin)
    return Checkpoint(
        _header(metadata, origin), arrays if _is_current(metadata) else migrate_arrays(arrays)
    )


def read(path: Path) -> Checkpoint:
    """A wrong file is refused by its header and its size, before the rest is read."""
    try:
        with path.open("rb") as file:
            metadata, size = _read_metadata(file, path)
            if file.seek(0, io.SEEK_END) != size:
                raise _corrupt(metadata, path)
            file.seek(0)
            return decode(file.read(), path)
    except OSError as error:
        # Not counted as damage: an older checkpoint is no cure for a permission or a lost mount.
        raise UsageError(f"Cannot read the checkpoint {path}: {error.strerror}.") from None


def read_header(path: Path) -> Header:
    """Only the header, which is fast but not verified."""
    try:
        with path.open("rb") as file:
            metadata, _ = _read_metadata(file, path)
    except OSError as error:
        raise DamagedCheckpoint(f"Cannot read the checkpoint {path}: {error.strerror}.") from None
    if int(metadata["format_version"]) > FORMAT_VERSION:
        return read(path).header  # Only the checksum can tell a newer format from damage.
    return _header(metadata, path)


def _read_metadata(file: BinaryIO, origin: object) -> tuple[dict[str, str], int]:
    """Also the size that the file should have.

    safetensors' own reader maps the file, and Windows could then not prune it.
    """
    length = int.from_bytes(file.read(8), "little")
    try:
        entries = json.loads(file.read(length) if length <= _MAX_HEADER_BYTES else b"")
        metadata = dict(entries.pop("__metadata__"))
        int(metadata["format_version"])
        ends = (entry["data_offsets"][1] for entry in entries.values())
        return metadata, 8 + length + max(ends, default=0)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise DamagedCheckpoint(f"{origin} is damaged, or is no gantrain checkpoint.") from None


def _corrupt(metadata: Mapping[str, str], origin: object) -> DamagedCheckpoint:
    _refuse_newer_format(metadata, origin)  # It may only look corrupt to this version.
    return DamagedCheckpoint(f"{origin} is damaged: it is truncated or corrupt.")


def _is_current(metadata: Mapping[str, str]) -> bool:
    return int(metadata["format_version"]) == FORMAT_VERSION


def _refuse_newer_format(metadata: Mapping[str, str], origin: object) -> None:
    if (version := int(metadata["format_version"])) > FORMAT_VERSION:
        raise UsageError(
            f"{origin} has format version {version}, and this gantrain reads up to version "
            f"{FORMAT_VERSION}. Upgrade gantrain to open it."
        )


def _header(metadata: Mapping[str, str], origin: object) -> Header:
    try:
        entries = {f.name: json.loads(metadata[f.name]) for f in dataclasses.fields(Header)}
        return Header(**(entries if _is_current(metadata) else migrate(entries)))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise DamagedCheckpoint(f"{origin} is damaged: its metadata is corrupt.") from None
