"""Writing settings back as a command line, or as a Python call."""

import os
import shlex
import subprocess
from typing import Any

from gantrain.config.flags import ONCE, Overrides, flag_name, format_value
from gantrain.config.settings import Settings


def format_command(subcommand: str, /, *extra: str, **flags: Any) -> str:
    """A gantrain command, quoted for this system's shell. `extra` words follow the flags."""
    words = ["gantrain", *subcommand.split()]
    for name, value in flags.items():
        if value is True:
            words.append(flag_name(name))
        elif format_value(value).startswith("-"):
            words.append(f"{flag_name(name)}={format_value(value)}")
        elif value is not None:
            words += [flag_name(name), format_value(value)]
    words += extra
    if len(words) == 1:
        words.append("train")
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def resume_command(overrides: Overrides, **extra: Any) -> str:
    """The command that continues this run: the same flags, without those that apply only once."""
    return format_command("", **_repeatable(overrides) | extra)


def resume_call(overrides: Overrides, **extra: Any) -> str:
    """`resume_command` for Python. An object that has no literal form is shown as `...`."""
    arguments = (_repeatable(overrides) | extra).items()
    keywords = (f"{name}={_literal(value)}" for name, value in arguments if value is not None)
    return f"gantrain.train({', '.join(keywords)})"


def _repeatable(overrides: Overrides) -> dict[str, Any]:
    dropped = [*Settings.names_of_kind(ONCE), "config"]
    return {name: value for name, value in overrides.items() if name not in dropped}


def _literal(value: Any) -> str:
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, tuple):
        items = [_literal(item) for item in value]
        return items[0] if len(items) == 1 else f"[{', '.join(items)}]"
    return repr(value) if type(value) in (str, int, float, bool) else "..."
