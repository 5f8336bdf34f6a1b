"""From a command line to a command and its checked flags."""

import difflib
import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import fire

from gantrain.cli import commands
from gantrain.cli.commands import COMMANDS, flags_of_command, positional_names, trains
from gantrain.cli.help import help_text
from gantrain.config.flags import Flag, field_name, normalized, parse_values
from gantrain.errors import UsageError, setting
from gantrain.loop.request import flags_and_config
from gantrain.runtime import console
from gantrain.runtime.version import __version__

_is_flag = re.compile(r"--|-[a-zA-Z]").match


def dispatch(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        return console.info(f"gantrain {__version__}")
    if arguments[:1] == ["help"] or not arguments:
        arguments = [*arguments[1:], "--help"]
    name, *rest = ["train", *arguments] if arguments[0].startswith("-") else arguments
    if name not in COMMANDS:
        raise _unknown_command(name)
    if nameless := [word for word in rest if re.match(r"--+(=|$)", word)]:
        raise UsageError(f"There is no flag {nameless[0]}. See --help.")

    # fire would read a bare `--noise` as "ise is false", so each gets its value here.
    words, bare = [], set()
    for word, following in itertools.pairwise([*rest, "--"]):
        if _is_flag(word) and "=" not in word and _is_flag(following):
            bare.add(normalized(word))
            word += "=true"
        words.append(word)
    # fire's own flags follow the last `--`. Its default separator would claim the value `-`.
    return fire.Fire(_as_function(name, bare), [*words, "--", "--separator=---"], "gantrain")


def _as_function(name: str, bare: Collection[str]) -> Callable[..., None]:
    # It accepts any flag, because fire would report an unknown one only after the command ran.
    # Values stay strings, because fire would read `2024_01` as a number and `false` as truthy.
    @fire.decorators.SetParseFn(str)
    def run(*positional: str, **named: str) -> None:
        _run(name, positional, {normalized(typed): v for typed, v in named.items()}, bare)

    return run


def _run(
    name: str, positional: Sequence[str], named: dict[str, str], bare: Collection[str]
) -> None:
    flags, configured = flags_of_command(name), dict[str, Any]()
    if trains(name):
        for typed in {"recipe", "config"} & {*bare}:  # These two are read before the others.
            _switch(typed, flags)
        flags, configured = flags_and_config(named, partial(flags_of_command, name))
    if "help" in named or "h" in named:
        console.info(help_text(name, flags, (configured | named).get("recipe")))
        return
    values = _by_name(name, positional)
    for typed, value in named.items():
        is_bare = typed in bare and value == "true"  # A later value wins.
        values.update([_switch(typed, flags) if is_bare else (typed, value)])
    commands.run_command(name, configured | parse_values(flags, values))


def _switch(typed: str, flags: Mapping[str, Flag]) -> tuple[str, Any]:
    """`--new` is true. `--no-new` and `--nonew` are false."""
    negated = re.sub(r"^no_?", "", typed)
    if typed not in flags and negated in flags and flags[negated].is_switch:
        return negated, False
    name = field_name(typed, flags)
    if not flags[name].is_switch:
        raise UsageError(f"{setting(name)} needs a value. {flags[name].help}")
    return name, True


def _by_name(name: str, positional: Sequence[str]) -> dict[str, Any]:
    fields = positional_names(name)
    if extra := positional[len(fields) :]:
        raise UsageError(
            f"{extra[0]!r} belongs to no flag. Quote a value that has spaces in it, "
            "and separate several values with commas."
        )
    return dict(zip(fields, positional, strict=False))


def _unknown_command(name: str) -> UsageError:
    close = difflib.get_close_matches(name, COMMANDS, n=1)
    if close and not Path(name).exists():
        return UsageError(f"There is no command {name!r}. Did you mean {close[0]}?")
    return UsageError(
        f"There is no command {name!r}. To train on it, put --data before it. "
        f"The commands are: {', '.join(COMMANDS)}."
    )
