"""Messages name flags. Python callers pass keywords, so their errors are translated."""

import re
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
# Shell commands stay as they are: in backticks, or from the program's name to the line's end.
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
    return "".join(parts)


def _as_keyword(flag: re.Match[str]) -> str:
    name, value = flag["name"].replace("-", "_"), flag["value"]
    if name == "help":
        return "`gantrain --help`"
    name += "_" * (name == "class")
    if value is None:
        return f"`{name}`"
    if value in ("true", "false"):
        return f"{name}={value.title()}"
    is_bare = value.isupper() or re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", value)
    return f"{name}={value}" if is_bare else f'{name}="{value}"'
