"""Finding the label among a table's columns, and turning its values into class names."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from gantrain.data.text import abbreviate, shorten
from gantrain.errors import UsageError, setting

# In order of preference.
_LABEL_COLUMNS = (
    *("label", "labels", "class", "classes", "classname", "labelname", "category", "target"),
    *("targets", "classid", "finelabel", "cls", "y"),
)


def column_key(name: str) -> str:
    """The same for "File Name", "file_name" and "filename"."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


def is_label_column(name: str) -> bool:
    return column_key(name) in _LABEL_COLUMNS


def pick_column(columns: Sequence[str], wanted: str | None, table: object) -> str | None:
    """The column that --label-column names, or else one with a usual name for labels."""
    for key in [column_key(wanted)] if wanted else _LABEL_COLUMNS:
        matches = [name for name in columns if column_key(name) == key]
        if len(matches) > 1 and columns.count(wanted) != 1:
            raise UsageError(f"{table} has several columns named {matches[0]}. Keep one of them.")
        if matches:
            return wanted if wanted in matches else matches[0]
    if wanted:
        raise UsageError(
            f"{table} has no column {shorten(wanted)} ({setting('label_column')}). "
            f"It has: {abbreviate(columns) or 'no others'}."
        )
    return None


def class_name(value: Any, where: str, names: Sequence[str] = ()) -> str:
    """From text, a class number (looked up in `names`) or a one-hot vector. "" for no class."""
    label = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(label, list | tuple):
        if len(label) == 1:
            label = label[0]
        elif label.count(1) == 1 and label.count(0) == len(label) - 1:
            label = label.index(1)
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str | bool):
        return unicodedata.normalize("NFC", str(label).strip("\0").strip())
    if label is None or (isinstance(label, float) and math.isnan(label)):
        return ""
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        if not names:
            return str(int(label))
        # Hugging Face gives unlabelled pictures the class -1.
        return str(names[int(label)]) if 0 <= label < len(names) else ""
    if isinstance(label, list | tuple):
        cause = f"the vector {shorten(str(label), 40)}, which is not one-hot"
    else:
        cause = f"{label}, which is not a whole number" if isinstance(label, float) else "no class"
    raise UsageError(
        f"{where}: the label is {cause}.\n"
        "Give each picture one class: a name, a whole number or a one-hot vector."
    )
