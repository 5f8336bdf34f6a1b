"""Dataclass fields that are also flags. A declaration says all that there is to know of one.

pydantic checks a value against the field's annotation. A syntax of our own has a parser instead:
a function that raises ValueError with what it expected. Types are never guessed from the text, so
`--name 1e3` stays a string.
"""

import dataclasses
import difflib
import functools
import inspect
import os
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Self, TypeVar, Union, get_origin, get_type_hints

from pydantic import Field

from gantrain.config.values import validate as validate
from gantrain.errors import UsageError, setting

T = TypeVar("T")
Parser = Callable[[Any], Any]
Probability = Annotated[float, Field(ge=0, le=1)]
_PLAIN_TYPES = (bool, int, float, str)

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
    type: Any  # an annotation, or a parser
    help: str
    kind: str
    _: dataclasses.KW_ONLY
    needs: str | None = None  # another flag, without which this one does nothing
    alias: str | None = None  # another trainer's name for it
    instead_of: tuple[str, ...] = ()  # names that people try for it
    inherited: bool = False  # by a run that starts from this one's weights; model flags are
    adaptable: bool = False  # a model flag that such a run may change
    of_run: bool = False  # It belongs to the run, so going back to a checkpoint leaves it as it is.
    exported: bool = False  # It is safe to share, and stored with an exported generator.
    cached: bool = False  # It changes the pixels, so it is part of the cache's key.
    # Whether a value names a file. That is stored absolute, and may differ between machines.
    is_path: Callable[[str], bool] | None = None

    def parse(self, value: Any) -> Any:
        if self.default in (None, "") and type(value) is type(self.default) and not value:
            return value
        if self.type in (str, str | None):
            return text(value)
        if self.type in _PLAIN_TYPES or get_origin(self.type):
            return validate(self.type, value)
        return self.type(value)

    @property
    def is_switch(self) -> bool:
        return self.type in (bool, bool | None)


def flag(default: T, parse: Any = None, help: str = "", kind: str = TRAINING, **roles: Any) -> T:
    """A field of a recipe's `Settings` that is also a flag: `flag(0.1, help="The weight.")`.

    Values are checked against the field's annotation, which may have pydantic's constraints. Or
    `parse` is a type, or a function that converts a value and raises ValueError with what it
    expected.

    The value is stored with the run. Pass `kind="model"` if it must not change when the run is
    resumed, or `kind="machine"` if it should not be stored.
    """
    if kind not in KINDS:
        raise ValueError(f"A flag's kind is one of {', '.join(KINDS)}, not {kind!r}.")
    if isinstance(parse, str):
        raise TypeError(f"A flag's second argument is its parser. Pass help={parse!r}.")
    roles.setdefault("inherited", kind == MODEL)
    declared = Flag(default, parse, help, kind, **roles)
    return dataclasses.field(default=default, metadata={"flag": declared})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Flags:
    """The base of every dataclass of flags."""

    # The names whose values were chosen, rather than left to a default.
    given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)

    @classmethod
    def parse(cls, /, **values: Any) -> Self:
        """From Python's keywords, where None means "not given"."""
        return cls.of(parse_values(flags_of(cls), values, skip_none=True))

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From parsed values, of which it takes those that it declares."""
        own = {name: value for name, value in values.items() if name in flags_of(cls)}
        options = cls(**own, given=frozenset(own))
        options.refuse_unmet_needs(own)
        return options

    def refuse_unmet_needs(self, names: Iterable[str]) -> None:
        for name in names:
            declared = flags_of(type(self))[name]
            is_set = getattr(self, name) != declared.default
            if declared.needs and is_set and _is_off(getattr(self, declared.needs)):
                raise UsageError(
                    f"{setting(name)} does nothing without {setting(declared.needs)}. Add that."
                )


def _is_off(value: Any) -> bool:
    return value is None or value is False or value == ()  # A seed of 0 is not.


def flags_of(options: Any) -> Mapping[str, Flag]:
    """The declarations of a dataclass of flags."""
    return options if isinstance(options, Mapping) else _flags_of(options)


@functools.cache
def _flags_of(options: Any) -> Mapping[str, Flag]:
    flags = {}
    for field in dataclasses.fields(options):
        if declared := field.metadata.get("flag"):
            kind = declared.type or _annotation(options, field.name) or _type_of(declared.default)
            flags[field.name] = dataclasses.replace(declared, type=kind)
        elif field.name != "given":
            raise TypeError(f"Declare {options.__name__}.{field.name} with gantrain.flag(default).")
    return flags


def _annotation(options: type, name: str) -> Any:
    """None unless it is of plain data, which a checkpoint can store."""
    owner = next(base for base in options.__mro__ if name in inspect.get_annotations(base))
    # By itself, as the class's other annotations may name what only a type checker imports.
    alone = SimpleNamespace(__annotations__={name: inspect.get_annotations(owner)[name]})
    try:
        namespace = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        hint = get_type_hints(alone, namespace, include_extras=True)[name]
    except NameError:
        return None
    is_compound = get_origin(hint) in (Annotated, Literal, Union, UnionType, tuple)
    return hint if is_compound or hint in _PLAIN_TYPES else None


def _type_of(default: Any) -> Any:
    if isinstance(default, tuple) and default:
        return tuple[_type_of(default[0]), ...]  # type: ignore[misc]
    if type(default) not in _PLAIN_TYPES:
        raise TypeError(
            f"The default {default!r} does not tell a flag's type. "
            "Annotate it, or pass the type, as in flag(None, float)."
        )
    return type(default)


def normalized(typed: str) -> str:
    """`--Batch-Size` as `batch_size`."""
    return typed.strip().lstrip("-").replace("-", "_").lower()


def field_name(typed: str, flags: Mapping[str, Flag]) -> str:
    """The field that a typed name means. An unknown one is refused, with a suggestion."""
    name = normalized(typed)[:100]
    # No field can be named `class`, and stylegan2_pytorch's README misspells its top-k flags.
    for field in (name, f"{name}_", name.replace("generate_top_k", "generator_top_k")):
        if field in flags:
            return field
    if own := next((other for other in flags if flags[other].alias == name), None):
        return own
    prefixed = [other for other in flags if len(name) > 1 and other.startswith(name)]
    if meant := next((other for other in flags if name in flags[other].instead_of), None):
        cure = f"Use {setting(meant)}. {flags[meant].help}"
    elif close := prefixed or difflib.get_close_matches(name, flags, n=1, cutoff=0.75):
        cure = f"Did you mean {' or '.join(map(setting, close))}?"
    else:
        cure = "`gantrain help COMMAND` lists them."
    raise UsageError(f"There is no setting {setting(name)}. {cure}")


def parse_values(
    flags: Any, values: Mapping[str, Any], *, skip_none: bool = False
) -> dict[str, Any]:
    """Check and convert `values`, whose keys name `flags` in any spelling."""
    flags = flags_of(flags)
    parsed = {}
    for typed, value in values.items():
        name = field_name(typed, flags)
        if value is None and skip_none:
            continue
        try:
            parsed[name] = flags[name].parse(value)
        except ValueError as expected:
            shown = _SHORT.repr(value)
            raise UsageError(f"{setting(name)} must be {expected}, not {shown}.") from None
    return parsed


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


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


def or_none(parse: Parser) -> Parser:
    """Also accept `none`, which unsets a value that a run has stored."""

    def parse_or_none(value: Any) -> Any:
        try:
            return None if str(value).lower() == "none" else parse(value)
        except ValueError as expected:
            raise ValueError(f"{expected}, or none") from None

    return parse_or_none
