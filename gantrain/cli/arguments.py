"""From the words of a command line to a command and its checked options."""

import difflib
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import fire

from gantrain.cli.commands import COMMANDS, command
from gantrain.config import flags
from gantrain.config.file import read_config
from gantrain.config.flags import Declared, Flag, field_name, flag_name, flags_of, format_value
from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.recipes.registry import RECIPES, training_flags
from gantrain.runtime import console
from gantrain.runtime.version import __version__


def dispatch(words: list[str]) -> None:
    if words == ["--version"]:
        return console.info(f"gantrain {__version__}")
    if words[:1] == ["help"] or not words:
        words = [*words[1:], "--help"]
    name, words = ("train", words) if words[0].startswith("-") else (words[0], words[1:])
    if name not in COMMANDS:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        if close and not Path(name).exists():
            raise UsageError(f"There is no command {name!r}. Did you mean {close[0]}?")
        raise UsageError(
            f"There is no command {name!r}. To train on it, put --data before it. "
            f"The commands are: {', '.join(COMMANDS)}."
        )
    if {"--help", "-h"} & set(words):
        return console.info(_help(name, words))
    return command(name).run(parse(declared_flags(name, words), words, _positionals(name)))


def declared_flags(name: str, words: Sequence[str] = ()) -> dict[str, Flag]:
    """A command's flags. Those of a command that trains depend on its --recipe."""
    options = command(name).Options
    if not issubclass(options, Settings):
        return flags_of(options)
    split = [part for word in words for part in word.split("=", 1)]
    named = [value for flag, value in itertools.pairwise(split) if flag == "--recipe"]
    return training_flags(*named[-1:]) | flags_of(options)


def _positionals(name: str) -> tuple[str, ...]:
    """The fields that bare words fill, in order."""
    return getattr(command(name), "POSITIONAL", ())


def parse(options: Declared, words: list[str], positionals: Iterable[str] = ()) -> dict[str, Any]:
    """The checked values that `words` give, over those of any config file."""
    values: dict[str, str] = {}

    # fire only collects. Left to call a command, it would report a typo after the work was done,
    # and read `2024_01` as a number.
    @fire.decorators.SetParseFn(str)
    def collect(**collected: str) -> None:
        values.update(collected)

    fire.Fire(collect, command=list(_spelled_out(words, flags_of(options), iter(positionals))))
    overrides = flags.parse_values(options, values)
    return (
        read_config(Path(overrides["config"]), options) | overrides
        if "config" in overrides
        else overrides
    )


def _spelled_out(
    words: list[str], known: dict[str, Flag], positionals: Iterator[str]
) -> Iterator[str]:
    """Every flag as `--name=value`, the one form that fire cannot misread."""
    rest = words[::-1]
    while rest:
        word = rest.pop()
        if not _looks_like_a_flag(word):
            if positional := next(positionals, None):
                yield f"--{positional}={word}"
                continue
            raise UsageError(
                f"{word!r} belongs to no flag. Quote a value that has spaces in it, "
                "and part several values with commas."
            )
        typed, has_value, value = word.partition("=")
        negated = re.sub(r"^--no[-_]?", "", typed).replace("-", "_")
        if negated in known and known[negated].parse is flags.switch and not has_value:
            yield f"--{negated}=false"
            continue
        name = field_name(typed, known)
        if not has_value:
            if rest and not _looks_like_a_flag(rest[-1]):
                value = rest.pop()
            elif known[name].parse is flags.switch:
                value = "true"
            else:
                raise UsageError(f"{flag_name(name)} needs a value. {known[name].help}")
        yield f"--{name}={value}"


def _looks_like_a_flag(word: str) -> bool:
    return bool(re.match(r"--|-[a-zA-Z]", word))


def _help(name: str, words: list[str]) -> str:
    usage = " ".join(["gantrain", name, *map(str.upper, _positionals(name))])
    lines = [f"{usage}: {COMMANDS[name]}"]
    if name == "train":
        lines += ["", "  gantrain --data ./images", "", "Commands (each has its own --help)"]
        lines += [f"  {other:<13}{about}" for other, about in COMMANDS.items()]
    declared = declared_flags(name, words)
    for kind in dict.fromkeys(flag.kind for flag in declared.values()):
        lines += ["", kind]
        for field, flag in declared.items():
            if flag.kind == kind:
                about = textwrap.wrap(flag.help + _default(name, field, flag), 68)
                lines.append(f"  {flag_name(field):<29}" + f"\n{'':31}".join(about))
    return "\n".join(lines)


def _default(of_command: str, field: str, flag: Flag) -> str:
    defaults = {name: recipe.defaults.get(field, flag.default) for name, recipe in RECIPES.items()}
    if of_command == "train" and set(defaults.values()) != {flag.default}:
        return (
            f" [{'; '.join(f'{name}: {format_value(value)}' for name, value in defaults.items())}]"
        )
    is_unset = flag.default is None or flag.default is False or flag.default == ()
    return "" if is_unset else f" [{format_value(flag.default)}]"
