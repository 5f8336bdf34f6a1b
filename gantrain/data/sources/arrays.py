"""Stacks of pictures in .npy and .npz files, read one picture at a time and never unpickled."""

import math
import re
import tokenize
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from gantrain.data.labels.values import class_name, is_label_column, pick_column
from gantrain.data.sources.archives import ARCHIVE_ERRORS
from gantrain.data.sources.base import MAX_FILE_BYTES, Entry, Source, Unusable, check_count
from gantrain.data.text import abbreviate
from gantrain.errors import UsageError, setting

MAX_PICTURE_BYTES = 128 << 20
PICTURE_WORDS = {"x", "data", "image", "images", "img", "imgs", "pictures"}


def channels_last(array: np.ndarray) -> np.ndarray:
    """[H, W], [H, W, C] or [C, H, W] as [H, W, C]."""
    if array.dtype.kind not in "buif" or not is_picture_shape(array.shape):
        raise Unusable(f"an array of {array.dtype} and shape {list(array.shape)} is not a picture")
    if array.ndim == 2:
        return array[..., None]
    return array if array.shape[2] <= 4 else np.moveaxis(array, 0, 2)


def is_picture_shape(shape: tuple[int, ...]) -> bool:
    has_channels = len(shape) == 3 and min(shape[0], shape[2]) <= 4
    return (len(shape) == 2 or has_channels) and min(shape) > 0


def is_npz(path: Path) -> bool:
    with suppress(*ARCHIVE_ERRORS), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        return bool(names) and all(name.endswith(".npy") for name in names)
    return False


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    start: int  # of the data, in bytes

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class NumpyFile(Source):
    """A .npy file holds one array, whose name here is "". A .npz file holds several."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stack = ExitStack()
        self._current: tuple[str, IO[bytes] | np.ndarray] | None = None

    @cached_property
    def is_sequential(self) -> bool:  # type: ignore[override]
        return is_npz(self.path)

    def entries(self, problems: list[str]) -> Iterator[Entry]:
        check_count(sum(header.shape[0] for header in self._stacks.values()), self.path)
        stamp = self.stamp
        for name, header in self._stacks.items():
            prefix = f"{name}/" if name else ""
            for index in range(header.shape[0]):
                yield Entry(f"{prefix}{index}", stamp, offset=index)

    def load(self, entry: Entry) -> np.ndarray:
        name = entry.name.rpartition("/")[0]
        header = self._stacks[name]
        with self._reading():
            if not self._current or self._current[0] != name:
                self.close()
                if header.fortran_order:  # Each picture is spread over the whole file.
                    self._current = name, self._read_array(name).reshape(header.shape)
                else:
                    self._current = name, self._stack.enter_context(self._open(name))
            content = self._current[1]
            if isinstance(content, np.ndarray):
                return channels_last(content[entry.offset])
            length = header.size_bytes // header.shape[0]
            content.seek(header.start + entry.offset * length)
            values = np.frombuffer(content.read(length), header.dtype)
            return channels_last(values.reshape(header.shape[1:]))

    def labels(self, entries: Sequence[Entry], column: str | None) -> list[str] | None:
        arrays = {name: self._label_array(name, column) for name in self._stacks}
        if all(values is None for values in arrays.values()):
            return None
        return [
            "" if values is None else class_name(values[entry.offset], self.describe(entry.name))
            for entry in entries
            for values in [arrays[entry.name.rpartition("/")[0]]]
        ]

    def close(self) -> None:
        self._current = None
        self._stack.close()

    def _label_array(self, stack: str, column: str | None) -> np.ndarray | None:
        """Such as y_train for x_train."""
        others = [name for name, header in self._headers.items() if len(header.shape) in (1, 2)]
        if column and column not in others and len(self._stacks) == 1:
            pick_column(others, column, self.path)
        split = words(stack) - PICTURE_WORDS if len(self._stacks) > 1 else set()
        fitting = [
            name
            for name in others
            if self._headers[name].shape[0] == self._stacks[stack].shape[0]
            and words(name) >= split
            and (column in name if column else any(map(is_label_column, words(name))))
        ]
        if len(fitting) > 1 and column not in fitting:
            raise UsageError(
                f"{self.path} has the labels {abbreviate(fitting)}. "
                f"Choose with {setting('label_column')}."
            )
        if not fitting:
            return None
        with self._reading():
            return self._read_array(column if column in fitting else fitting[0])

    @cached_property
    def _stacks(self) -> dict[str, _Header]:
        """The arrays that hold pictures."""
        headers = self._headers
        names = [name for name in headers if len(headers[name].shape) > 2 or len(headers) == 1]
        if len(names) > 1:
            names = [name for name in names if words(name) & PICTURE_WORDS]
        if not names:
            found = [f"{name} {list(header.shape)}" for name, header in headers.items()]
            raise UsageError(
                f"Cannot tell which array of {self.path} holds the pictures: {abbreviate(found)}."
                "\nSave them as one array [N, H, W, C] named images."
            )
        return {name: self._as_stack(headers[name]) for name in names}

    def _as_stack(self, header: _Header) -> _Header:
        shape = header.shape
        if len(shape) == 3 and shape[2] in (3, 4):  # one colour picture, not N very thin ones
            shape = (1, *shape)
        if header.dtype.kind not in "buif":
            kind = "pickled Python objects" if header.dtype.hasobject else header.dtype
            raise UsageError(f"{self.path} holds {kind}. Save the pictures as an array of numbers.")
        if not is_picture_shape(shape[1:]):
            raise UsageError(
                f"{self.path} holds an array of shape {list(shape)}.\n"
                "Reshape it to [N, H, W], [N, H, W, C] or [N, C, H, W], with 1 to 4 channels."
            )
        if math.prod(shape[1:]) * header.dtype.itemsize > MAX_PICTURE_BYTES:
            raise UsageError(
                f"{self.path} holds pictures of shape {list(shape[1:])}, past the limit of "
                f"{MAX_PICTURE_BYTES >> 20} MiB each. Make them smaller."
            )
        if header.fortran_order and header.size_bytes > MAX_FILE_BYTES:
            raise UsageError(
                f"{self.path} is in Fortran order, and past the limit of {MAX_FILE_BYTES >> 20} "
                "MiB for that. Save np.ascontiguousarray of it."
            )
        return header._replace(shape=shape)

    @cached_property
    def _headers(self) -> dict[str, _Header]:
        headers = {}
        with self._reading():
            sizes = {"": self.path.stat().st_size}
            if self.is_sequential:
                with zipfile.ZipFile(self.path) as archive:
                    sizes = {m.filename[: -len(".npy")]: m.file_size for m in archive.infolist()}
            for name, size in sizes.items():
                with self._open(name) as file:
                    if np.lib.format.read_magic(file) == (1, 0):
                        fields = np.lib.format.read_array_header_1_0(file)
                    else:
                        fields = np.lib.format.read_array_header_2_0(file)
                    headers[name] = header = _Header(*fields, file.tell())
                if not header.dtype.hasobject and header.start + header.size_bytes > size:
                    raise ValueError("it is cut short")
        return headers

    def _read_array(self, name: str) -> np.ndarray:
        if self._headers[name].dtype.hasobject:
            raise UsageError(f"{self.path}: {name} is pickled. Save it as numbers or as text.")
        if self._headers[name].size_bytes > MAX_FILE_BYTES:
            raise UsageError(
                f"{self.path}: {name} is past the limit of {MAX_FILE_BYTES >> 20} MiB."
            )
        with self._open(name) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def _open(self, name: str) -> IO[bytes]:
        if not self.is_sequential:
            return self.path.open("rb")
        with zipfile.ZipFile(self.path) as archive:  # The member keeps the file open.
            return archive.open(f"{name}.npy")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (*ARCHIVE_ERRORS, ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
            self.close()
            raise UsageError(
                f"{self.path} is damaged ({str(error)[:200]}). Copy or save it again."
            ) from None


def words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower()))
