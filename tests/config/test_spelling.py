import ast
import pickle
import re
from pathlib import Path

import pytest

import gantrain
from gantrain.cli.commands import COMMANDS, flags_of_command
from gantrain.config.data_sources import PythonData
from gantrain.errors import (
    UsageError,
    as_flags,
    as_keywords,
    command,
    flag_name,
    renaming,
    setting,
    short_list,
    spell,
    spelled,
)


@pytest.mark.parametrize(
    ("message", "flags", "keywords"),
    [
        (setting("image_size"), "--image-size", "`image_size`"),
        (setting("image_size", "160x90"), "--image-size 160x90", "image_size='160x90'"),
        (setting("new", True), "--new", "new=True"),
        (setting("greyscale", False), "--greyscale false", "greyscale=False"),
        (setting("class_", "-a"), "--class=-a", "class_='-a'"),
        (setting("out", Path("a b")), "--out 'a b'", "out='a b'"),
        (command("train"), "gantrain train", "gantrain.train()"),
        (command("metrics", all=True), "gantrain metrics --all", "gantrain.score(all=True)"),
        (
            command("train", data=("a", "b"), name="$(x)", seed=None),
            "gantrain --data a,b --name '$(x)'",
            "gantrain.train(data=['a', 'b'], name='$(x)')",
        ),
    ],
)
def test_each_front_end_has_its_spelling(message, flags, keywords):
    assert spell(f"Try {message}.", as_flags) == f"Try {flags}."
    assert spell(f"Try {message}.", as_keywords) == f"Try {keywords}."


@pytest.mark.parametrize("text", ["--new", "{seed}", "a --seed 1", "\0mention[1]\0", "\0"])
def test_users_text_stays_text(text):
    assert str(UsageError(f"{text} and {setting('name', text)}")) == f"{text} and name={text!r}"


def test_an_error_is_spelled_by_the_process_that_shows_it():
    error = pickle.loads(pickle.dumps(UsageError(f"Try {setting('seed', 1)}")))
    assert (str(error), repr(error)) == ("Try seed=1", "UsageError('Try seed=1')")
    with spelled(as_flags):
        assert str(error) == "Try --seed 1"


def test_a_caller_renames_settings_but_not_those_of_a_command():
    with pytest.raises(UsageError) as caught, renaming(data="fake"):
        raise UsageError(f"{setting('data')}, {command('train', data='x')}")
    assert str(caught.value) == "`fake`, gantrain.train(data='x')"


def test_a_call_shows_no_data():
    call = command("train", data=(PythonData.of([1]),), recipe=UsageError)
    assert spell(call) == "gantrain.train(data=..., recipe=UsageError)"


def test_a_long_list_is_shortened():
    assert short_list(range(3)) == "0, 1, 2"
    assert short_list(range(5000), limit=4) == "0, 1, ..., 4998, 4999 (5,000 in all)"


def test_only_the_command_line_writes_a_flag_into_a_message():
    package, found = Path(gantrain.__file__).parent, []
    ours = {flag_name(field) for name in COMMANDS for field in flags_of_command(name)}
    for path in package.rglob("*.py"):
        if path.is_relative_to(package / "cli") or path.name == "model_card.py":
            continue  # A model card shows shell commands.
        tree = ast.parse(path.read_text("utf-8"))
        # Docstrings, and the help in a declaration, are no messages.
        exempt = {
            inner
            for node in ast.walk(tree)
            if (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
            or (isinstance(node, ast.Call) and getattr(node.func, "id", "") == "flag")
            for inner in ast.walk(node)
        }
        found += [
            f"{path.relative_to(package)}:{node.lineno} {name}"
            for node in ast.walk(tree)
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in exempt
            for name in re.findall(r"--[a-z][\w-]+", node.value)
            if name in ours
        ]
    assert found == []
