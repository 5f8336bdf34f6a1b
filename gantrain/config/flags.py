"""Dataclass fields that are also flags: each has its help, and a parser that checks its value.

A parser takes the text of a command line, or a value from a config file or a checkpoint, and
raises ValueError with what it expected. Nothing is guessed from the look of a value, so
`--name 1e3` stays text.
"""

import dataclasses
import difflib
import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from gantrain.errors import UsageError

T = TypeVar("T")
Parser = Callable[[Any], Any]
Overrides = Mapping[str, Any]  # parsed values from a config file and the flags, by field name

# A setting's kind says what happens to it when a run is resumed.
MODEL = "Model (stored; another value is refused)"
TRAINING = "Training (stored; another value takes effect)"
MACHINE = "Machine (never stored)"
PLACE = "Place (never stored)"
ONCE = "Once (applied, then saved at once as a new checkpoint)"


@dataclasses.dataclass(frozen=True)
class Flag:
    default: Any
    parse: Parser
    help: str
    kind: str


def flag(default: T, parse: Parser, help: str, kind: str = "") -> T:
    return dataclasses.field(default=default, metadata={"flag": Flag(default, parse, help, kind)})


Declared = type | Mapping[str, Flag]  # a dataclass of flags, or the flags themselves


def flags_of(options: Declared) -> dict[str, Flag]:
    if isinstance(options, Mapping):
        return dict(options)
    return {field.name: field.metadata["flag"] for field in dataclasses.fields(options)}


def select(options: type[T], overrides: Overrides) -> T:
    """`options`, built from those of the `overrides` that it declares."""
    return options(**{name: overrides[name] for name in flags_of(options).keys() & overrides})


def flag_name(name: str) -> str:
    """A field's name as users type it."""
    return "--" + name.rstrip("_").replace("_", "-")


def format_value(value: Any) -> str:
    """A value as users type it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return ",".join(map(format_value, value)) or "none"
    return str(value)


def field_name(typed: str, known: Collection[str]) -> str:
    """The field that a typed flag means. An unknown flag is refused, with the likeliest one."""
    name = typed.strip().lstrip("-").replace("-", "_").lower()
    # No field can be named `class`, and stylegan2_pytorch's README misspells its top-k flags.
    for field in (name, f"{name}_", name.replace("generate_top_k", "generator_top_k")):
        if field in known:
            return field
    begun = [other for other in known if len(name) > 1 and other.startswith(name)]
    close = begun or difflib.get_close_matches(name, known, n=1)
    cure = f"Did you mean {' or '.join(map(flag_name, close))}?" if close else "See --help."
    raise UsageError(f"There is no flag {typed}. {cure}")


def parse_values(options: Declared, values: Mapping[str, Any]) -> dict[str, Any]:
    """Check and convert `values`, whose keys name fields of `options`."""
    flags = flags_of(options)
    parsed = {}
    for typed, value in values.items():
        name = field_name(typed, flags)
        unset = value is None and flags[name].default is None
        try:
            parsed[name] = None if unset else flags[name].parse(value)
        except ValueError as expected:
            raise UsageError(f"{flag_name(name)} must be {expected}, not {value!r}.") from None
    return parsed


def text(value: Any) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, int) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("some text")
    try:
        os.fsencode(value)
    except UnicodeEncodeError:
        raise ValueError("text that this locale can spell (or set PYTHONUTF8=1)") from None
    return value


def path(value: Any) -> str:
    # Shells leave the tilde of `--data=~/x` alone, and config files have no shell.
    return os.path.expanduser(text(value))  # noqa: PTH111 (Path would also rewrite the rest)


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def _as_float(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def integer(least: int, most: int = 2**53) -> Parser:
    def parse(value: Any) -> int:
        parsed = _as_float(value)
        if not (parsed.is_integer() and least <= parsed <= most):
            bounds = f"from {least} to {most}" if most < 2**53 else f"of {least} or more"
            raise ValueError(f"a whole number {bounds}")
        return int(parsed)

    return parse


def number(expected: str, accepts: Callable[[float], bool] = math.isfinite) -> Parser:
    def parse(value: Any) -> float:
        parsed = _as_float(value)
        if not (math.isfinite(parsed) and accepts(parsed)):
            raise ValueError(expected)
        return parsed

    return parse


positive = number("a number above 0", lambda value: value > 0)
not_negative = number("a number of 0 or more", lambda value: value >= 0)
probability = number("a number from 0 to 1", lambda value: 0 <= value <= 1)


def choice(*options: Any) -> Parser:
    by_word = {str(option): option for option in options}

    def parse(value: Any) -> Any:
        word = str(value).strip().lower().removesuffix(".0")
        if word not in by_word:
            raise ValueError(f"one of {', '.join(by_word)}")
        return by_word[word]

    return parse


def several(parse_one: Parser) -> Parser:
    """A list: `a,b`, `[a,b]`, or `none` for the empty one."""

    def parse(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            words = re.findall(r"""[^\s,\[\]()'"]+""", str(value))
            value = [word for word in words if word.lower() != "none"]
        return tuple(map(parse_one, value))

    return parse


def or_none(parse_other: Parser) -> Parser:
    """The word `none` turns off again what a run has stored."""
    parse = or_word("none", parse_other)
    return lambda value: None if (parsed := parse(value)) == "none" else parsed


def or_word(word: str, parse_other: Parser) -> Parser:
    def parse(value: Any) -> Any:
        try:
            return word if str(value).lower() == word else parse_other(value)
        except ValueError as expected:
            raise ValueError(f"{expected}, or {word}") from None

    return parse
