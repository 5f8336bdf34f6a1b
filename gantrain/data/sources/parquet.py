"""Parquet files, as the Hugging Face Hub stores image data sets."""

import importlib.util
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gantrain.data.labels.values import class_name, pick_column
from gantrain.data.sources.base import (
    MAX_FILE_BYTES,
    CorruptItem,
    Entry,
    NoPictures,
    Source,
    Unusable,
    check_count,
)
from gantrain.data.text import abbreviate
from gantrain.errors import UsageError, install_command
from gantrain.runtime.console import pluralize

_PAGE_ROWS = 1024  # Writers put up to this many rows in a page, which is decompressed at once.
_BATCH_BYTES = 16 << 20


def read_table(content: bytes, name: str) -> tuple[list[str], list[list[Any]]]:
    """The columns and rows of a table of labels."""
    if not importlib.util.find_spec("pyarrow"):
        raise UsageError(f"To read {name}, {install_command('parquet')}.")
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_count(file.metadata.num_rows, name)
        if sum(group.total_byte_size for group in groups) > MAX_FILE_BYTES:
            raise UsageError(f"{name} is past the limit of {MAX_FILE_BYTES >> 20} MiB.")
        table = file.read()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UsageError(f"{name} is damaged ({str(error)[:200]}). Save it again.") from None
    return table.column_names, [list(row.values()) for row in table.to_pylist()]


class ParquetFile(Source):
    is_sequential = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: Any = None
        self._rows: Iterator[bytes | Unusable] = iter(())
        self._next_row: int | None = None

    def entries(self, problems: list[str]) -> Iterator[Entry]:
        with self._reading() as file:
            column, count, stamp = self._image_column(), file.metadata.num_rows, self.stamp
            check_count(count, self.path)
            for group in range(file.num_row_groups):
                rows = max(1, file.metadata.row_group(group).num_rows)
                page_rows = min(rows, _PAGE_ROWS)
                if self._size_bytes(group, column) * page_rows / rows > MAX_FILE_BYTES:
                    raise UsageError(
                        f"{self.path} has {pluralize(page_rows, 'row')} in a row group past the "
                        f"limit of {MAX_FILE_BYTES >> 20} MiB.\n"
                        "Save it with smaller row groups, or as a folder."
                    )
        return (Entry(str(row), stamp, offset=row) for row in range(count))

    def load(self, entry: Entry) -> bytes:
        if self._next_row is None or not 0 <= entry.offset - self._next_row < _PAGE_ROWS:
            self._seek(entry.offset)
        assert self._next_row is not None
        for _ in range(self._next_row, entry.offset + 1):
            content = next(self._rows, CorruptItem("its row is missing"))
        self._next_row = entry.offset + 1
        if isinstance(content, Unusable):
            raise type(content)(*content.args)
        return content

    def labels(self, entries: Sequence[Entry], column: str | None) -> list[str] | None:
        with self._reading() as file:
            names = self._class_names()
            others = [name for name in file.schema_arrow.names if name != self._image_column()]
            class_columns = (name for name in others if name in names)
            column = pick_column(others, column, self.path) or next(class_columns, None)
            if column is None:
                return None
            sizes = (self._size_bytes(group, column) for group in range(file.num_row_groups))
            if sum(sizes) > MAX_FILE_BYTES:
                raise UsageError(f"{self.path}: the column {column} is too large to hold classes.")
            self.class_names = names.get(column, ())
            values = file.read([column]).column(0).to_pylist()
        return [
            class_name(values[entry.offset], self.describe(entry.name), self.class_names)
            for entry in entries
        ]

    def close(self) -> None:
        self._rows, self._next_row = iter(()), None
        if self._file:
            self._file.close()
            self._file = None

    def _seek(self, row: int) -> None:
        """To the start of the row group that holds `row`."""
        with self._reading() as file:
            group = first = 0
            while (
                group < file.num_row_groups
                and (after := first + file.metadata.row_group(group).num_rows) <= row
            ):
                group, first = group + 1, after
            self._rows, self._next_row = self._read_from(group, self._image_column()), first

    def _read_from(self, first_group: int, column: str) -> Iterator[bytes | Unusable]:
        """A corrupt row group costs only its own rows."""
        import pyarrow

        for group in range(first_group, self._file.num_row_groups):
            remaining = self._file.metadata.row_group(group).num_rows
            batch_size = _BATCH_BYTES * remaining // (self._size_bytes(group, column) + 1)
            problem: Unusable = CorruptItem("its row is missing")
            try:
                for batch in self._file.iter_batches(
                    min(max(batch_size, 1), 32), [group], [column], use_threads=False
                ):
                    for value in batch.column(0).to_pylist()[:remaining]:
                        remaining -= 1
                        content = value.get("bytes") if isinstance(value, dict) else value
                        yield content or CorruptItem("the file does not hold this picture's bytes")
            except MemoryError:
                problem = Unusable("too large for the memory that is free")
            except (pyarrow.ArrowException, OSError, ValueError) as error:
                problem = Unusable(f"damaged ({error})")
            for _ in range(remaining):
                yield problem

    def _image_column(self) -> str:
        import pyarrow.types as types

        def holds_bytes(kind: Any) -> bool:
            if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
                kind = kind.field("bytes").type
            return types.is_binary(kind) or types.is_large_binary(kind)

        schema = self._file.schema_arrow
        names = [field.name for field in schema if holds_bytes(field.type)]
        if not names:
            raise NoPictures(
                f"{self.path} has no column of pictures, only {abbreviate(schema.names)}.\n"
                "Use a file that holds the pictures' bytes, not links to them."
            )
        return next((name for name in names if name.lower() in ("image", "img")), names[0])

    def _size_bytes(self, group: int, column: str) -> int:
        metadata = self._file.metadata.row_group(group)
        chunks = map(metadata.column, range(metadata.num_columns))
        return sum(
            chunk.total_uncompressed_size
            for chunk in chunks
            if f"{chunk.path_in_schema}.".startswith(f"{column}.")
        )

    def _class_names(self) -> dict[str, list[str]]:
        """For each ClassLabel column, from the metadata that the `datasets` library writes."""
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            features = json.loads(self._file.schema_arrow.metadata[b"huggingface"])["info"]
            return {
                column: list(feature["names"])
                for column, feature in features["features"].items()
                if "names" in feature
            }
        return {}

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        import pyarrow.parquet

        try:
            # Buffered, so that a row group is read page by page and not all at once.
            self._file = self._file or pyarrow.parquet.ParquetFile(
                self.path, buffer_size=1 << 20, pre_buffer=False
            )
            yield self._file
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise UsageError(
                f"{self.path} is damaged ({str(error)[:200]}). Copy or download it again."
            ) from None
