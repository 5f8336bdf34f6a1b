"""Messages name flags. Python callers pass keywords, so their errors are translated."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from gantrain.errors import GantrainError

# After a flag, these words are its value. Any other word belongs to the sentence.
_VALUE_WORDS = (
    "all|auto|best|none|true|false|cpu|mps|cuda|fp16|fp32|bf16|gloo|nccl|"
    "fast|stylegan2|r3gan|dinov2|inception|crop|pad|stretch|module:Class"
)
_VALUE = rf"(?:-?\d|\.?/|cuda:)\S*?|[A-Z]+|{_VALUE_WORDS}"
_FLAG = re.compile(
    rf"(?<![^\s(])--(?P<name>[a-z][a-z0-9-]*)(?: (?P<value>{_VALUE})(?=[.,;:)?]*(?:\s|$)))?"
)
# A shell command: in backticks, or from the program's name to the end of the line.
_COMMAND = re.compile(r"(`[^`\n]*`|(?:(?<=: )|(?<=  ))(?:gantrain|torchrun) .*)")


@contextmanager
def errors_name_keywords() -> Iterator[None]:
    """Make errors say `image_size=64` instead of `--image-size 64`. Also works as a decorator."""
    try:
        yield
    except GantrainError as error:
        error.args = (with_keywords(str(error)),)
        raise


def with_keywords(message: str) -> str:
    parts = _COMMAND.split(message)
    parts[::2] = (_FLAG.sub(_as_keyword, prose) for prose in parts[::2])
    parts[1::2] = map(_as_call, parts[1::2])
    return "".join(parts)


def _as_call(command: str) -> str:
    """A training command becomes a call. Other commands are still for the shell."""
    if not command.startswith("gantrain --"):
        return command
    try:
        words = shlex.split(command, posix=os.name != "nt")[1:]
    except ValueError:
        return command
    values: dict[str, str] = {}
    for word in words:
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            values[name] = value or "true"
        else:
            values[name] = word.strip('"')
    return f"gantrain.train({', '.join(_keyword(*pair) for pair in values.items())})"


def _as_keyword(flag: re.Match[str]) -> str:
    return "`gantrain --help`" if flag["name"] == "help" else _keyword(flag["name"], flag["value"])


def _keyword(flag: str, value: str | None) -> str:
    name = "class_" if flag == "class" else flag.replace("-", "_")
    if value is None:
        return f"`{name}`"
    if value in ("true", "false"):
        return f"{name}={value.title()}"
    is_number_or_placeholder = re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?|[A-Z]+", value)
    return f"{name}={value if is_number_or_placeholder else repr(value)}"
