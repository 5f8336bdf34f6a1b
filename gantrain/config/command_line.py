"""Writing settings back as a command line."""

import os
import shlex
import subprocess
from typing import Any

from gantrain.config.flags import ONCE, Overrides, flag_name, format_value
from gantrain.config.settings import Settings


def resume_command(overrides: Overrides, **extra: Any) -> str:
    """The command that continues this run: what was given, less what applies only once."""
    spent = [*Settings.names_of_kind(ONCE), "config"]
    words = ["gantrain"]
    for name, value in {**{n: v for n, v in overrides.items() if n not in spent}, **extra}.items():
        if value is True:
            words.append(flag_name(name))
        elif format_value(value).startswith("-"):
            words.append(f"{flag_name(name)}={format_value(value)}")
        elif value is not None:
            words += [flag_name(name), format_value(value)]
    if len(words) == 1:
        words.append("train")
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
