"""Settings from a JSON or TOML file."""

import io
import json
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gantrain.config.flags import Flag, field_name, parse_values
from gantrain.errors import UsageError, setting

_MAX_BYTES = 1_000_000
_MAX_TOML_DOTS = 2000  # A dotted key takes tomllib time and memory in the square of its length.

Pairs = list[tuple[str, Any]]  # names and values, not yet parsed


@contextmanager
def blaming(path: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{setting('config', path)}: {error.message}") from None


def read_pairs(path: str) -> Pairs:
    text = _read_text(Path(path))
    # The content decides the format, because editors add suffixes such as .txt.
    first = text.lstrip()[:1]
    if first in ("", "["):
        raise UsageError(
            f"it {'starts with a JSON array or a TOML table' if first else 'is empty'}. "
            'Put the settings at the top level, as in {"seed": 1} or seed = 1.'
        )
    if first != "{" and text.count(".") > _MAX_TOML_DOTS:
        raise UsageError(f"TOML may have {_MAX_TOML_DOTS:,} dots at most. Write it as JSON.")
    try:
        if first == "{":
            return json.loads(text, object_pairs_hook=list)
        return list(tomllib.loads(text).items())
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"this is not valid {'JSON' if first == '{' else 'TOML'}: {error}.\n"
            'Write text in straight quotes ("), with / for each backslash, and true and false in '
            "lower case."
        ) from None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise UsageError("a config file has 1 MB at most. Check the path.")
        # PowerShell writes UTF-16.
        return io.StringIO(content.decode(json.detect_encoding(content)), newline=None).read()
    except OSError as error:
        raise UsageError(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError("this is not Unicode text. Save it as UTF-8.") from None


def parse_pairs(flags: Mapping[str, Flag], pairs: Pairs) -> dict[str, Any]:
    flags = {name: flag for name, flag in flags.items() if name != "config"}
    values = {}
    for key, value in pairs:
        if (name := field_name(key, flags)) in values:
            raise UsageError(f"{setting(name)} is set twice. Keep one.")
        values[name] = value
    return parse_values(flags, values)
