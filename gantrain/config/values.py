"""Checking what people type against an annotation, and saying in words what that allows."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

_LARGEST = 2**53  # JSON's readers round larger whole numbers.


def validate(annotation: Any, value: Any) -> Any:
    """`value` as that type. Raises ValueError with what was expected."""
    adapter = _adapter(annotation)
    for reading in _readings(value):
        with suppress(ValidationError):
            # Strictly, or true would pass for the number 1.
            parsed = adapter.validate_python(reading, strict=isinstance(reading, bool))
            if not (isinstance(parsed, int) and abs(parsed) > _LARGEST):
                return parsed
    raise ValueError(_describe(adapter.json_schema()))


def words(value: Any) -> list[Any]:
    """The items of a list, which may be typed as `a,b`, `[a,b]`, or `none` for the empty one."""
    if isinstance(value, list | tuple):
        return list(value)
    found = re.findall(r"""[^\s,\[\]()'"]+""", str(value))
    return [word for word in found if word.lower() != "none"]


@functools.cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _readings(value: Any) -> Iterator[Any]:
    """What a value may mean, the most literal first."""
    yield value
    if isinstance(value, bool):
        return
    word = str(value).strip().lower()
    yield None if word == "none" else word
    with suppress(ValueError):
        yield float(word)  # 1e5 is a whole number.
    yield words(value)
    yield words(word)


def _describe(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(map(_describe, schema["anyOf"]))
    if "const" in schema:
        return str(schema["const"])
    if "enum" in schema:
        return f"one of {', '.join(map(str, schema['enum']))}"
    if "items" in schema:
        return f"a list, each {_describe(schema['items'])}"
    low, high, above = (schema.get(key) for key in ("minimum", "maximum", "exclusiveMinimum"))
    if schema.get("type") == "integer" and above is not None:
        low, above = above + 1, None
    nouns = {"integer": "a whole number", "number": "a number", "boolean": "true or false"}
    text = (nouns | {"null": "none"}).get(schema.get("type", ""), "some text")
    if low is not None:
        return f"{text} of {low} or more" if high is None else f"{text} from {low} to {high}"
    text += "" if above is None else f" above {above}"
    text += "" if high is None else f", up to {high}"
    return text + (f", below {schema['exclusiveMaximum']}" if "exclusiveMaximum" in schema else "")
