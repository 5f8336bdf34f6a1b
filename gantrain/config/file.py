"""Settings from a JSON or TOML file, in whatever way an editor has saved it."""

import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gantrain.config.flags import Declared, field_name, flag_name, flags_of, parse_values
from gantrain.errors import UsageError


def read_config(path: Path, options: Declared) -> dict[str, Any]:
    try:
        values = {}
        for key, value in _pairs(_text(path)):
            name = field_name(key, set(flags_of(options)) - {"config"})
            if name in values:
                raise UsageError(f"{flag_name(name)} is set twice. Keep one.")
            values[name] = value
        return parse_values(options, values)
    except UsageError as error:
        raise UsageError(f"--config {path}: {error}") from None


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        # JSON's rule knows UTF-8, -16 and -32, with or without a byte-order mark, and fits TOML.
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise UsageError(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError("this is not Unicode text. Save it as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text).strip("\x1a")


def _pairs(text: str) -> Iterable[tuple[str, Any]]:
    """The content tells the format, since editors add suffixes of their own."""
    if not text.strip():
        raise UsageError("the file is empty.")
    is_json = bool(re.search(r"^\s*\{", text, re.MULTILINE))
    try:
        if is_json:
            return json.loads(text, object_pairs_hook=list)
        return tomllib.loads(text).items()
    except (ValueError, RecursionError) as error:
        hint = ""
        if re.search("[\u201c\u201d\u2018\u2019]", text):
            hint = ' Use straight quotes (").'
        elif "\xa0" in text:
            hint = " It holds a non-breaking space; type an ordinary one."
        elif re.search(r"^\s*(```|//)", text, re.MULTILINE):
            hint = " Remove the lines that begin with ``` or //."
        elif "\\" in text:
            hint = " In paths, write / for each backslash."
        elif not is_json:
            hint = " Text needs quotes, and true and false are lower case."
        raise UsageError(
            f"this is not valid {'JSON' if is_json else 'TOML'}: {error}.{hint}"
        ) from None
