"""The flags of a recipe from outside the package."""

import sys
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import pytest

from gantrain import flag
from gantrain.config.flags import flags_of, parse_values
from gantrain.errors import UsageError
from tests.cli.test_cli import parsed
from tests.support import saved

RECIPE = """
from dataclasses import dataclass
import gantrain
from gantrain.recipes.fast import Fast

class Mine(Fast):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Fast.Settings):
        noise: float = gantrain.flag(0.5, help="How much noise: 0 is none.")
        depth: int = gantrain.flag(2, help="Layers.", kind="model")
"""


@pytest.fixture(autouse=True)
def _installed_recipe(monkeypatch, tmp_path):
    Path("mine.py").write_text(RECIPE)
    info = Path("mine-1.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[gantrain.recipes]\nmine = mine:Mine\n")
    Path("c.toml").write_text('noise = 0.25\nRecipe = "mine"')
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    "choice", ["--recipe mine:Mine", "--Recipe=mine:Mine", "-recipe mine", "--config c.toml"]
)
def test_they_parse_and_show_in_help(gantrain, choice):
    assert parsed(f"--depth 3 {choice}")["depth"] == 3
    assert "How much noise: 0 is none. [0.5] (training)" in gantrain(*choice.split(), "-h").out
    with pytest.raises(UsageError, match="noise` needs a value"):
        parsed(f"--noise {choice}")


def test_they_are_unknown_to_other_recipes():
    assert parsed("--config c.toml")["noise"] == 0.25
    with pytest.raises(UsageError, match=r"c\.toml': There is no setting .*noise"):
        parsed("--config c.toml --recipe fast")


@pytest.mark.parametrize("extra", [[], ["--help"], ["--recipe", "fast"]])
def test_a_config_file_never_imports_a_module(gantrain, extra):
    Path("c.toml").write_text('recipe = "mine:Mine"')
    error = gantrain("--config", "c.toml", *extra, status=2).err
    assert "pass --recipe module:Class" in error and "mine" not in sys.modules


def test_they_are_stored_with_the_run(train):
    train(0, "--config", "c.toml", "--depth", 3)
    train(1)
    assert {"noise": 0.25, "depth": 3}.items() <= saved().header.settings.items()
    assert "has --depth 3" in train(2, "--recipe", "mine", "--depth", 4, status=2).err


@pytest.mark.parametrize(
    ("arguments", "typed", "expected", "invalid"),
    [
        ((True,), "no", False, "2"),
        ((1,), "-3", -3, "1.5"),
        ((1.0,), "2", 2.0, "nan"),
        (("",), "007", "007", 1.5),
        (((1, 2),), "4,8", (4, 8), "4,x"),
        ((None, float), "1e-3", 1e-3, "x"),
    ],
)
def test_the_parser_follows_from_the_default(arguments, typed, expected, invalid):
    @dataclass
    class Options:
        value: object = flag(*arguments)

    value = parse_values(Options, {"value": typed})["value"]
    assert value == expected and type(value) is type(expected)
    assert parse_values(Options, {"value": arguments[0]}) == {"value": arguments[0]}
    with pytest.raises(UsageError, match="`value` must be"):
        parse_values(Options, {"value": invalid})


def test_a_wrong_declaration_names_the_cure():
    @dataclass
    class Options:
        plain: int = 1

    with pytest.raises(TypeError, match=r"Options\.plain with gantrain\.flag"):
        flags_of(Options)
    with pytest.raises(TypeError, match=r"flag\(None, float\)"):
        flags_of(make_dataclass("Untyped", [("value", object, flag(None))]))
    with pytest.raises(TypeError, match="Pass help='Layers'"):
        flag(2, "Layers")
    with pytest.raises(ValueError, match="one of model, training"):
        flag(2, kind="stored")
