"""Settings from a JSON or TOML file."""

import io
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gantrain.config.flags import (
    Declared,
    field_name,
    flag_name,
    flags_of,
    parse_one,
    parse_values,
)
from gantrain.errors import UsageError

# The likely cause of a syntax error, by a pattern in the file.
_HINTS = {
    "[\u201c\u201d\u2018\u2019]": 'Use straight quotes (").',
    "\xa0": "It holds a non-breaking space; type an ordinary one.",
    r"(?m)^\s*(```|//)": "Remove the lines that begin with ``` or //.",
    r"\\": "In paths, write / for each backslash.",
    r",\s*\}": "Remove the comma before the closing brace.",
    "": "Text needs double quotes, and true and false are lower case.",
}


class ConfigFile(NamedTuple):
    path: str
    pairs: list[tuple[str, Any]]  # not yet parsed


def parse_with_config(
    values: Mapping[str, Any], flags_for: Callable[[Any], Declared]
) -> dict[str, Any]:
    """Parse `values`, on top of those in the file that their `config` names.

    `flags_for(recipe)` gives the valid flags for the recipe that either of them names, or None.
    """
    config, recipe = find_config_and_recipe(values, flags_for(None))
    declared = flags_for(recipe)
    return (_parse(config, declared) if config else {}) | parse_values(declared, values)


def find_config_and_recipe(
    values: Mapping[str, Any], declared: Declared
) -> tuple[ConfigFile | None, Any]:
    """These two come before the other flags, because they decide which flags exist."""
    recipe = parse_one(declared, "recipe", values.items())
    path = parse_one(declared, "config", values.items())
    if path is None:
        return None, recipe
    with _blaming(path):
        pairs = list(_read_pairs(Path(path)))
        file_recipe = parse_one(declared, "recipe", pairs)
        if file_recipe and ":" in file_recipe:
            raise UsageError(
                f"a config file cannot import code, as its recipe {file_recipe!r} would.\n"
                "Remove that setting, and pass --recipe module:Class on the command line."
            )
    return ConfigFile(path, pairs), recipe or file_recipe


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"--config {path}: {error}") from None


def _read_pairs(path: Path) -> Iterable[tuple[str, Any]]:
    try:
        # Released versions read UTF-16 and UTF-32 too, as PowerShell writes them.
        content = path.read_bytes()
        text = io.StringIO(content.decode(json.detect_encoding(content)), newline=None).read()
    except OSError as error:
        raise UsageError(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError("this is not Unicode text. Save it as UTF-8.") from None
    if not text.strip():
        raise UsageError("the file is empty.")
    if text.lstrip().startswith("["):
        raise UsageError(
            "it starts with a JSON array or a TOML table. "
            'Put the settings at the top level, as in {"seed": 1} or seed = 1.'
        )
    # The content decides the format, because editors add suffixes such as .txt.
    is_json = bool(re.search(r"(?m)^\s*\{", text))
    try:
        return json.loads(text, object_pairs_hook=list) if is_json else tomllib.loads(text).items()
    except (ValueError, RecursionError) as error:
        hint = next(hint for pattern, hint in _HINTS.items() if re.search(pattern, text))
        language = "JSON" if is_json else "TOML"
        raise UsageError(f"this is not valid {language}: {error}. {hint}") from None


def _parse(config: ConfigFile, declared: Declared) -> dict[str, Any]:
    values = {}
    with _blaming(config.path):
        for key, value in config.pairs:
            name = field_name(key, {n: f for n, f in flags_of(declared).items() if n != "config"})
            if name in values:
                raise UsageError(f"{flag_name(name)} is set twice. Keep one.")
            values[name] = value
        return parse_values(declared, values)
