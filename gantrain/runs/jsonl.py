"""Append-only files of JSON lines, whose last line a kill may have truncated."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gantrain.runtime.files import writing


def append_row(path: Path, row: Mapping[str, Any]) -> None:
    with writing(path), path.open("a+b") as file:
        file.seek(max(0, file.tell() - 1))
        is_truncated = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * is_truncated + json.dumps(row).encode() + b"\n")


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The valid rows, each of which has a step. A missing file has none."""
    with suppress(OSError), path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(row, dict) and isinstance(row.get("step"), int):
                yield row
