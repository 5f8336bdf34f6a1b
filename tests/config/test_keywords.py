import pytest

from gantrain.config.command_line import resume_call
from gantrain.config.data import PythonData
from gantrain.config.keywords import errors_name_keywords, with_keywords
from gantrain.errors import UsageError, short_list


@pytest.mark.parametrize(
    ("message", "translated"),
    [
        ("Try --batch-size 9.", "Try batch_size=9."),
        ("It has --image-size 160x90, not 64.", "It has image_size='160x90', not 64."),
        ("Drop --image-size to go on (--new).", "Drop `image_size` to go on (`new`)."),
        ("Pass --precision fp32 or --name OTHER", "Pass precision='fp32' or name=OTHER"),
        ("It has --greyscale false", "It has greyscale=False"),
        ("As in: gantrain --data 'a b' --new", "As in: gantrain.train(data='a b', new=True)"),
        ("Run `gantrain metrics --all` on a--b", "Run `gantrain metrics --all` on a--b"),
    ],
)
def test_flags_become_keywords(message, translated):
    assert with_keywords(message) == translated


def test_the_error_keeps_its_type():
    with pytest.raises(UsageError, match=r"^Try seed=1$"), errors_name_keywords():
        raise UsageError("Try --seed 1")


def test_the_resume_call_drops_once_flags_and_shows_no_data():
    overrides = {"data": (PythonData.of([1]),), "new": True, "name": "a'b", "recipe": UsageError}
    assert resume_call(overrides) == """gantrain.train(data=..., name="a'b", recipe=UsageError)"""


def test_a_long_list_is_shortened():
    assert short_list(range(3)) == "0, 1, 2"
    assert short_list(range(5000), limit=4) == "0, 1, ..., 4998, 4999 (5,000 in all)"
