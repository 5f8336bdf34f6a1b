import pickle
from pathlib import Path

import pytest

from gantrain.config.data import PythonData
from gantrain.errors import (
    UsageError,
    as_flags,
    as_keywords,
    command,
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
