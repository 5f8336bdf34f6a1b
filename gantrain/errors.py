"""Expected failures, which reach the user as a few plain lines, and the wording of messages.

`f"Try {setting('batch_size', 8)}."` holds the name and the value as data. The command line shows
it as `--batch-size 8`, and Python as `batch_size=8`. Errors and the console spell what they show.
Text that goes anywhere else, such as into a file or a result, goes through `spell`.
"""

import json
import os
import re
import shlex
import signal
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

# No path or argument can hold a NUL, so users' text is never taken for a mention.
_MENTION = re.compile("\0mention(.*?)\0")
_FUNCTIONS = {"metrics": "score", "import": "import_model", "doctor": "diagnose"}
_SHELL_ONLY = ("generate", "interpolate", "directions", "project", "export", "studio", "demo")


class GantrainError(Exception):
    """The work failed. The message names the cause and the cure."""

    exit_status = 1

    @property
    def message(self) -> str:
        """With its settings not yet spelled, to pass on or to make part of another message."""
        return super().__str__()

    def __str__(self) -> str:
        return spell(self.message)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class UsageError(GantrainError):
    """The command or its input is wrong."""

    exit_status = 2


class NanException(GantrainError):
    """A step produced a NaN or an infinity, and has been undone."""


class OutOfMemory(GantrainError):
    """A step did not fit in some rank's memory, and has been undone on all."""


class PeerLost(GantrainError):
    """Another process of this run died or timed out, so the cause lies there."""


class Stopped(BaseException):
    """A signal ended the work. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.signal_number).name}."


@contextmanager
def renaming(**names: str) -> Iterator[None]:
    """Errors call settings by the caller's names: `renaming(data="fake")`. Also a decorator."""
    try:
        yield
    except GantrainError as error:
        error.args = (rename(error.message, names),)
        raise


def install_command(extra: str) -> str:
    """How to install an extra, as a clause that fits into a sentence."""
    return f'run `pip install ".[{extra}]"` in your clone of gantrain'


def short_list(items: Collection[object], limit: int = 12) -> str:
    """Comma-separated, with the middle of a long list left out so that a message stays short."""
    names = [str(item) for item in items]
    if len(names) <= limit:
        return ", ".join(names)
    half = limit // 2
    return f"{', '.join([*names[:half], '...', *names[-half:]])} ({len(names):,} in all)"


class Named(NamedTuple):
    name: str
    typed: str | None = None  # its value on the command line, if the message gives one
    literal: str | None = None  # and in Python


Spelling = Callable[[str | None, list[Named]], str]  # from a command, if any, and its settings


def setting(name: str, *value: Any) -> str:
    """A setting, with or without a value: `setting("seed")`, `setting("new", True)`."""
    return _mention(None, [_named(name, *value) if value else Named(name)])


def command(name: str, /, **values: Any) -> str:
    """A whole command or call: `command("train", data="./images")`. None is left out."""
    return _mention(name, [_named(*item) for item in values.items() if item[1] is not None])


def as_flags(command: str | None, settings: list[Named]) -> str:
    words = [] if command is None else ["gantrain"]
    if command and (command != "train" or not settings):
        words.append(command)
    for name, typed, literal in settings:
        if typed is None or literal == "True":
            words.append(flag_name(name))
        elif typed.startswith("-"):
            words.append(f"{flag_name(name)}={typed}")
        else:
            words += [flag_name(name), typed]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def as_keywords(command: str | None, settings: list[Named]) -> str:
    if command in _SHELL_ONLY:
        return as_flags(command, settings)
    keywords = ", ".join(f"{s.name}={s.literal}" if s.literal else f"`{s.name}`" for s in settings)
    return f"gantrain.{_FUNCTIONS.get(command, command)}({keywords})" if command else keywords


_spelling: Spelling = as_keywords


@contextmanager
def spelled(spelling: Spelling) -> Iterator[None]:
    """Make `spelling` that of this whole process."""
    global _spelling
    before, _spelling = _spelling, spelling
    try:
        yield
    finally:
        _spelling = before


def spell(message: str, spelling: Spelling | None = None) -> str:
    """`message` as people read it, by default in the spelling of the front end that is running."""
    return _replace(message, spelling or _spelling)


def rename(message: str, names: Mapping[str, str]) -> str:
    """For a caller whose own settings have other names. Whole commands keep theirs."""

    def renamed(command: str | None, settings: list[Named]) -> str:
        others = [s._replace(name=names.get(s.name, s.name)) for s in settings]
        return _mention(command, settings if command else others)

    return _replace(message, renamed)


def flag_name(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def format_value(value: Any) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    if isinstance(value, tuple | list):
        return ",".join(map(format_value, value)) or "none"
    return str(value)


def _literal(value: Any) -> str:
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, tuple | list):
        items = [_literal(item) for item in value]
        return items[0] if len(items) == 1 else f"[{', '.join(items)}]"
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return repr(value) if type(value) in (str, int, float, bool, type(None)) else "..."


def _named(name: str, value: Any) -> Named:
    return Named(name, format_value(value), _literal(value))


def _mention(command: str | None, settings: list[Named]) -> str:
    return f"\0mention{json.dumps([command, settings])}\0"


def _replace(message: str, spelling: Spelling) -> str:
    def spell_one(match: re.Match[str]) -> str:
        try:
            command, settings = json.loads(match[1])
            return spelling(command, [Named(*named) for named in settings])
        except (AttributeError, TypeError, ValueError):  # Text from a file only looked like one.
            return match[0]

    return _MENTION.sub(spell_one, message)
