"""Label tables: NVIDIA's dataset.json, JSON lines, Parquet, and CSV as spreadsheets save it."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gantrain.data.labels.values import class_name, column_key, is_label_column, pick_column
from gantrain.data.sources.parquet import read_table
from gantrain.data.text import abbreviate, shorten
from gantrain.errors import UsageError, setting

# In order of preference.
_FILE_COLUMNS = (
    *("filename", "filepath", "file", "path", "imagepath", "imagefilename", "imagename"),
    *("image", "img", "picture", "imageid", "name", "id"),
)
_CAPTION_COLUMNS = ("text", "caption", "prompt", "description", "additionalfeature")
_MAX_TITLE_ROWS = 50
_SNIFFED_CHARACTERS = 1 << 14

IsPicture = Callable[[str], bool]


class NoLabelColumn(UsageError):
    """The table is readable, but may hold only captions or other metadata."""


class Row(NamedTuple):
    file: str
    label: str


class _Table(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]


def read_labels(content: bytes, name: str, column: str | None, is_picture: IsPicture) -> list[Row]:
    """Each row's file name and class. Raises UsageError, with the table's `name` and the cause."""
    if content.startswith(b"PAR1"):
        return _labelled_rows(_Table(*read_table(content, name)), name, column, is_picture)
    try:
        text = content.decode("utf-8-sig").replace("\0", "")
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    if not name.lower().endswith((".json", ".jsonl", ".ndjson")):
        table = _parse_csv(text, name, column, is_picture)
    else:
        values = _parse_json(text, name)
        if len(values) == 1 and isinstance(values[0], list):
            values = values[0]
        elif len(values) == 1 and not any(
            column_key(key) in _FILE_COLUMNS for key in _keys(values)
        ):
            return _nvidia_rows(values[0], name)
        if not all(isinstance(value, dict) for value in values):
            raise UsageError(f'{name} must hold objects like {{"file_name": "a.png", "label": 0}}.')
        columns = _keys(values)
        table = _Table(columns, [[value.get(key) for key in columns] for value in values])
    return _labelled_rows(table, name, column, is_picture)


def _keys(values: list[Any]) -> list[str]:
    return list(dict.fromkeys(key for value in values if isinstance(value, dict) for key in value))


def _parse_json(text: str, name: str) -> list[Any]:
    """One value, or one on each line."""
    decoder, values, end = json.JSONDecoder(), [], 0
    next_value = re.compile(r"\S")
    try:
        while start := next_value.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not valid JSON ({error}). Correct it.") from None
    return values


def _nvidia_rows(document: Any, name: str) -> list[Row]:
    listed = document.get("labels", ...) if isinstance(document, dict) else ...
    if isinstance(listed, dict):
        listed = list(map(list, listed.items()))
    if not isinstance(listed, list | None):
        raise UsageError(f'{name} has no list of labels, as in {{"labels": [["a.png", 0]]}}.')
    rows = []
    for row in listed or []:
        if not isinstance(row, list) or len(row) != 2 or not isinstance(row[0], str):
            has_more = isinstance(row, list) and len(row) > 2
            cause = f"has {len(row) - 1} columns of labels" if has_more else "is not a pair"
            raise UsageError(
                f"{name}: the row {shorten(json.dumps(row))} {cause}.\n"
                'Give each picture one class, as in ["a.png", 0].'
            )
        rows.append(Row(row[0], class_name(row[1], f"{name}, {shorten(row[0])}")))
    return rows


def _parse_csv(text: str, name: str, column: str | None, is_picture: IsPicture) -> _Table:
    import clevercsv  # csv.Sniffer gives up on a title or a short row.

    dialect = clevercsv.Sniffer().sniff(text[:_SNIFFED_CHARACTERS], list("\t;|,"))
    # Lists such as CelebA's use spaces.
    delimiter = (dialect and dialect.delimiter) or ("," if "," in text else " ")
    lines = {}  # rows that are not empty, by line number
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(row := [cell.strip() for cell in cells if cell or delimiter != " "]):
                lines[reader.line_num] = row
            if any("\n" in cell and is_picture(_last_line_start(cell, delimiter)) for cell in row):
                raise csv.Error("a quote is not closed")
    except csv.Error as error:
        raise UsageError(f"{name}, line {reader.line_num}: {error}. Correct it.") from None

    top = list(lines.items())[:_MAX_TITLE_ROWS]
    top = [(line, row) for line, row in top if sum(map(bool, row)) > 1]
    if not top:
        raise UsageError(f"{name} needs a column of file names and a column of labels.")
    header_line, header = max(top, key=lambda item: _header_score(item[1], column))
    if _header_score(header, column)[0] == 0 and any(map(is_picture, header)):
        header_line, header = 0, [f"column {number + 1}" for number in range(len(header))]
    below = [row for line, row in top if line > header_line]
    is_unnamed = below and all(len(row) == len(header) + 1 and row[-1] for row in below)
    if is_unnamed and not set(map(column_key, header)) & set(_FILE_COLUMNS):
        header = ["file", *header]  # R and CelebA give the first column no name.
    rows = []
    for line, row in lines.items():
        if line > header_line and row != header:
            if any(row[len(header) :]) and any(map(is_picture, row)):
                raise UsageError(
                    f"{name}, line {line}: there are more cells than the header has. "
                    f"Put quotes around text that holds {delimiter!r}."
                )
            rows.append(row + [""] * (len(header) - len(row)))
    return _Table(header, rows)


def _last_line_start(cell: str, delimiter: str) -> str:
    """A file name here means that an open quote has swallowed the rows below it."""
    start, found, _ = cell.rpartition("\n")[2].partition(delimiter)
    return start if found else ""


def _header_score(row: list[str], column: str | None) -> tuple[int, int]:
    """By the usual column names, since sniffers go by types and all these cells are text."""
    keys = set(map(column_key, row))
    has_label = column_key(column) in keys if column else False
    known = bool(keys & set(_FILE_COLUMNS)), has_label or any(map(is_label_column, row))
    return (sum(known), sum(map(bool, row))) if any(known) else (0, 0)


def _labelled_rows(
    table: _Table, name: str, wanted: str | None, is_picture: IsPicture
) -> list[Row]:
    file_index = _file_column(table, name, wanted, is_picture)
    others = {
        index: column
        for index, column in enumerate(table.columns)
        if index != file_index and column and not column.startswith("Unnamed:")
    }
    rows = [row for row in table.rows if row[file_index] not in (None, "")]
    columns = list(others.values())
    column = pick_column(columns, wanted, name)
    if column is None and len(columns) == 1 and column_key(columns[0]) not in _CAPTION_COLUMNS:
        values = [str(row[next(iter(others))]) for row in rows]
        column = columns[0] if len(set(values)) < len(values) else None  # Classes repeat.
    if column is not None:
        index = next(index for index in others if others[index] == column)
        labels = [_whole_number(row[index]) for row in rows]
    elif one_hot := _one_hot_columns([[row[index] for index in others] for row in rows], columns):
        labels = one_hot
    else:
        raise NoLabelColumn(
            f"{name} has no column named label or class. "
            f"Choose one with {setting('label_column')}: "
            f"{abbreviate(columns) or 'it has no others'}."
        )
    return [
        Row(file, class_name(label, f"{name}, {shorten(file)}"))
        for row, label in zip(rows, labels, strict=True)
        for file in [str(row[file_index])]
    ]


def _file_column(table: _Table, name: str, wanted: str | None, is_picture: IsPicture) -> int:
    if not table.rows or not table.columns:
        raise UsageError(f"{name} has no rows. List each picture's file name and label.")
    cells = {
        index: {str(row[index]) for row in table.rows}
        for index, column in enumerate(table.columns)
        if not is_label_column(column) and not (wanted and column_key(column) == column_key(wanted))
    }

    def preference(index: int) -> tuple[bool, int]:
        """Row numbers match numbered pictures too, so suffixes and column names count first."""
        key = column_key(table.columns[index])
        has_suffixes = any("." in cell for cell in cells[index])
        return not has_suffixes, (*_FILE_COLUMNS, key).index(key)

    for _, group in itertools.groupby(sorted(cells, key=preference), preference):
        matches = {index: sum(map(is_picture, cells[index])) for index in group}
        if any(matches.values()):
            return max(matches, key=matches.__getitem__)
    raise UsageError(
        f"{name} names none of the pictures: its first row is "
        f"{abbreviate(list(map(str, table.rows[0])))}.\n"
        "Give it a column file_name, with paths relative to the table."
    )


def _whole_number(cell: Any) -> Any:
    """Spreadsheets and pandas may write the class 3 as 3.0 or 3E+00."""
    match = (
        re.fullmatch(r"(-?[0-9]+)(?:[.,]0{1,2}|(?:\.0+)?E\+00)", cell)
        if isinstance(cell, str)
        else None
    )
    return match[1] if match else cell


def _one_hot_columns(rows: Sequence[list[Any]], columns: list[str]) -> list[str]:
    """The classes, if each has a column of its own with a 1 for its pictures."""
    flags = [[str(_whole_number(cell)) for cell in row] for row in rows]
    if len(columns) > 1 and all(sorted(row) == ["0"] * (len(row) - 1) + ["1"] for row in flags):
        return [columns[row.index("1")] for row in flags]
    return []
