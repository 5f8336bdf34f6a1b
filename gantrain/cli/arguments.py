"""From a command line to a command and its checked flags."""

import difflib
import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import fire

from gantrain.cli.commands import COMMANDS, flags_of_command, positional_names, run_command
from gantrain.cli.help import help_text
from gantrain.config.file import find_config_and_recipe, parse_with_config
from gantrain.config.flags import NO_VALUE
from gantrain.errors import UsageError
from gantrain.runtime import console
from gantrain.runtime.version import __version__

Action = Callable[[str, Sequence[str], dict[str, str]], None]  # command, positional, named


def dispatch(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        return console.info(f"gantrain {__version__}")
    if arguments[:1] == ["help"] or not arguments:
        arguments = [*arguments[1:], "--help"]
    name, *rest = ["train", *arguments] if arguments[0].startswith("-") else arguments
    if name not in COMMANDS:
        raise _unknown_command(name)
    action = _show_help if {"--help", "-h"} & set(rest) else _run
    return fire.Fire(
        {other: _fire_command(action, other) for other in COMMANDS},
        # fire's own flags follow the last `--`. Its default separator would claim the value `-`.
        [name, *_mark_bare_flags(rest), "--", "--separator=\0separator"],
    )


def _fire_command(action: Action, name: str) -> Callable[..., None]:
    # It accepts any flag, because fire would report an unknown one only after the command ran.
    # Values stay strings, because fire would read `2024_01` as a number and `false` as truthy.
    @fire.decorators.SetParseFn(str)
    def run(*positional: str, **named: str) -> None:
        action(name, positional, {f"--{k.replace('_', '-')}": v for k, v in named.items()})

    return run


def _mark_bare_flags(arguments: list[str]) -> list[str]:
    """fire would turn a bare `--data` into the path "True", and `--no-const` into `_const`."""
    if nameless := [argument for argument in arguments if re.match(r"--+(=|$)", argument)]:
        raise UsageError(f"There is no flag {nameless[0]}. See --help.")
    is_flag = re.compile(r"--|-[a-zA-Z]").match
    return [
        f"{this}={NO_VALUE}" if is_flag(this) and "=" not in this and is_flag(following) else this
        for this, following in itertools.pairwise([*arguments, "--"])
    ]


def _run(name: str, positional: Sequence[str], named: dict[str, str]) -> None:
    fields = positional_names(name)
    if extra := positional[len(fields) :]:
        raise UsageError(
            f"{extra[0]!r} belongs to no flag. Quote a value that has spaces in it, "
            "and separate several values with commas."
        )
    values = dict(zip(fields, positional, strict=False)) | named
    run_command(name, parse_with_config(values, partial(flags_of_command, name)))


def _show_help(name: str, positional: Sequence[str], named: dict[str, str]) -> None:
    _, recipe = find_config_and_recipe(named, flags_of_command(name))
    console.info(help_text(name, recipe))


def _unknown_command(name: str) -> UsageError:
    close = difflib.get_close_matches(name, COMMANDS, n=1)
    if close and not Path(name).exists():
        return UsageError(f"There is no command {name!r}. Did you mean {close[0]}?")
    return UsageError(
        f"There is no command {name!r}. To train on it, put --data before it. "
        f"The commands are: {', '.join(COMMANDS)}."
    )
