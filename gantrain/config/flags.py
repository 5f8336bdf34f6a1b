"""Dataclass fields that are also flags: each has a help text, and a parser that checks its value.

A parser takes a string from the command line, or a value from a config file or a checkpoint, and
raises ValueError with what it expected. Types are never guessed from the text, so `--name 1e3`
stays a string.
"""

import dataclasses
import difflib
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from gantrain.errors import UsageError

T = TypeVar("T")
Parser = Callable[[Any], Any]
Overrides = Mapping[str, Any]  # parsed values from a config file and the flags, by field name

# Stands for the value of a flag that was typed without one. No real argument contains a NUL.
NO_VALUE = "\0no value"

# A setting's kind says what happens to it when a run is resumed.
MODEL, TRAINING, MACHINE, PLACE, ONCE = "model", "training", "machine", "place", "once"
KINDS = {
    MODEL: "stored with the run; another value is refused",
    TRAINING: "stored with the run; another value takes effect",
    MACHINE: "never stored",
    PLACE: "never stored",
    ONCE: "applied once, and saved as a new checkpoint",
}


@dataclasses.dataclass(frozen=True)
class Flag:
    default: Any
    parse: Parser
    help: str
    kind: str


def flag(default: T, parse: Parser | None = None, help: str = "", kind: str = TRAINING) -> T:
    """A field of a recipe's `Settings` that is also a flag: `flag(0.1, help="The weight.")`.

    `parse` is bool, int, float, str, or a function that converts a value and raises ValueError
    with what it expected. By default it follows from `default`: one of those types, or a tuple.

    The value is stored with the run. Pass `kind="model"` if it must not change when the run is
    resumed, or `kind="machine"` if it should not be stored.
    """
    if kind not in KINDS:
        raise ValueError(f"A flag's kind is one of {', '.join(KINDS)}, not {kind!r}.")
    if parse is None:
        parse = _parser_for(default)
    elif not callable(parse):
        raise TypeError(f"A flag's second argument is its parser. Pass help={parse!r}.")
    declared = Flag(default, _PARSERS_BY_TYPE.get(parse, parse), help, kind)
    return dataclasses.field(default=default, metadata={"flag": declared})


def _parser_for(default: Any) -> Parser:
    if isinstance(default, tuple) and default:
        return several(_parser_for(default[0]))
    if type(default) not in _PARSERS_BY_TYPE:
        raise TypeError(
            f"The default {default!r} does not tell a flag's type. "
            "Pass the type too, as in flag(None, float), or use a tuple for several values."
        )
    return _PARSERS_BY_TYPE[type(default)]


Declared = type | Mapping[str, Flag]  # a dataclass of flags, or the flags themselves


def flags_of(options: Declared) -> dict[str, Flag]:
    if isinstance(options, Mapping):
        return dict(options)
    fields = dataclasses.fields(options)
    if plain := [field.name for field in fields if "flag" not in field.metadata]:
        raise TypeError(f"Declare {options.__name__}.{plain[0]} with gantrain.flag(default).")
    return {field.name: field.metadata["flag"] for field in fields}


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


def normalized(typed: str) -> str:
    """`--Batch-Size` as `batch_size`."""
    return typed.strip().lstrip("-").replace("-", "_").lower()


def field_name(typed: str, known: Collection[str]) -> str:
    """The field that a typed flag means. An unknown flag is refused, with a suggestion."""
    name = normalized(typed)
    # No field can be named `class`, and stylegan2_pytorch's README misspells its top-k flags.
    for field in (name, f"{name}_", name.replace("generate_top_k", "generator_top_k")):
        if field in known:
            return field
    prefixed = [other for other in known if len(name) > 1 and other.startswith(name)]
    close = prefixed or difflib.get_close_matches(name, known, n=1)
    cure = f"Did you mean {' or '.join(map(flag_name, close))}?" if close else "See --help."
    raise UsageError(f"There is no flag {typed}. {cure}")


def parse_values(options: Declared, values: Mapping[str, Any]) -> dict[str, Any]:
    """Check and convert `values`, whose keys name fields of `options`."""
    flags = flags_of(options)
    parsed = {}
    for typed, value in values.items():
        if isinstance(value, str) and value == NO_VALUE:
            typed, value = _bare_switch(typed, flags)
        name = field_name(typed, flags)
        unset = value is None and flags[name].default is None
        try:
            parsed[name] = None if unset else flags[name].parse(value)
        except ValueError as expected:
            raise UsageError(f"{flag_name(name)} must be {expected}, not {value!r}.") from None
    return parsed


def _bare_switch(typed: str, flags: Mapping[str, Flag]) -> tuple[str, bool]:
    """`--new` is true. `--no-new` and `--nonew` are false."""
    negated = re.sub(r"^no_?", "", normalized(typed))
    is_negation = normalized(typed) not in flags and negated in flags
    if is_negation and flags[negated].parse is switch:
        return negated, False
    name = field_name(typed, flags)
    if flags[name].parse is not switch:
        raise UsageError(f"{flag_name(name)} needs a value. {flags[name].help}")
    return name, True


def parse_one(options: Declared, name: str, pairs: Iterable[tuple[str, Any]]) -> Any:
    """The parsed value of the flag `name` among `pairs`, in any spelling. None if it is absent."""
    found = {typed: value for typed, value in pairs if normalized(typed) == name}
    return parse_values(options, found).get(name)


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
        raise ValueError("text that this locale can encode (or set PYTHONUTF8=1)") from None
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


def integer(minimum: int = -(2**53), maximum: int = 2**53) -> Parser:
    expected = "a whole number"
    if maximum < 2**53:
        expected += f" from {minimum} to {maximum}"
    elif minimum > -(2**53):
        expected += f" of {minimum} or more"

    def parse(value: Any) -> int:
        parsed = _as_float(value)
        if not (parsed.is_integer() and minimum <= parsed <= maximum):
            raise ValueError(expected)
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

_PARSERS_BY_TYPE: dict[Any, Parser] = {
    bool: switch,
    int: integer(),
    float: number("a number"),
    str: lambda value: value if value == "" else text(value),  # A default may be empty.
}


def choice(*options: Any) -> Parser:
    by_word = {str(option): option for option in options}

    def parse(value: Any) -> Any:
        word = str(value).strip().lower().removesuffix(".0")
        if word not in by_word:
            raise ValueError(f"one of {', '.join(by_word)}")
        return by_word[word]

    return parse


def several(parse_item: Parser) -> Parser:
    """A list: `a,b`, `[a,b]`, or `none` for the empty one."""

    def parse(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            words = re.findall(r"""[^\s,\[\]()'"]+""", str(value))
            value = [word for word in words if word.lower() != "none"]
        return tuple(map(parse_item, value))

    return parse


def or_none(parse_other: Parser) -> Parser:
    """Also accept `none`, which unsets a value that a run has stored."""
    parse = or_word("none", parse_other)
    return lambda value: None if (parsed := parse(value)) == "none" else parsed


def or_word(word: str, parse_other: Parser) -> Parser:
    def parse(value: Any) -> Any:
        try:
            return word if str(value).lower() == word else parse_other(value)
        except ValueError as expected:
            raise ValueError(f"{expected}, or {word}") from None

    return parse
