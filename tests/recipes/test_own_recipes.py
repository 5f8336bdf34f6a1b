"""Recipes from outside the package, by the files in examples/."""

from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import pytest
import torch

import gantrain as package
from gantrain.recipes import registry
from tests.support import differing, log_rows, saved

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICKLY = ["--extractor", "none", "--num-image-tiles", 1, "--log-every", 1]


@pytest.fixture(autouse=True)
def _examples_are_importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def test_each_example_is_under_40_lines():
    lengths = [len(path.read_text().splitlines()) for path in EXAMPLES.glob("*.py")]
    assert len(lengths) >= 4 and max(lengths) < 40


def test_ones_own_loss_penalty_and_flag_change_the_run_and_are_stored(train):
    own = ["--recipe", "loss:LeastSquares", *QUICKLY]
    train(1, "--name", "plain", *QUICKLY)
    train(1, "--name", "without", *own, "--smoothness", 0)
    train(1, *own, "--smoothness", 50)
    train(2, *own)
    plain, without, smooth = (
        saved(name, 1).part("generator") for name in ("plain", "without", "default")
    )
    assert differing(plain, without) and differing(without, smooth)
    assert saved().header.settings["smoothness"] == 50 and log_rows()[-1]["total_variation"] > 1


def test_ones_own_generator_resumes_exactly_and_opens_once_its_recipe_is_named(
    gantrain, train, monkeypatch
):
    own = ["--recipe", "generator:DCGAN", *QUICKLY]
    train(2, *own, "--name", "unbroken")
    train(1, *own)
    train(2, *own)
    assert differing(saved(), saved("unbroken")) == []
    assert "--recipe module:Class" in gantrain("generate", status=2).err
    gantrain("info", *own[:2])
    assert "DCGAN" in gantrain("info", "--recipe", "loss:LeastSquares", status=2).err
    generator = package.load_generator("checkpoints/default", recipe="generator:DCGAN")
    assert generator.pictures([0, 1])[1].tobytes() == generator.pictures([1])[0].tobytes()

    installed = EntryPoints([EntryPoint("dc", "generator:DCGAN", registry.ENTRY_POINT_GROUP)])
    monkeypatch.setattr(registry, "entry_points", installed.select)
    gantrain("generate", "--seeds", 0)
    assert registry.find_recipe("dc").name == "DCGAN"


def test_a_whole_recipe_of_ones_own_logs_its_penalties_and_its_lazy_one_when_due(train):
    train(5, "--recipe", "recipe:Plain", "--image-size", 16, *QUICKLY)
    assert all(row["r1"] > 0 for row in log_rows())
    assert [row["step"] for row in log_rows() if "drift" in row] == [1, 5]


@pytest.mark.parametrize("logits", [torch.zeros(4), [torch.zeros(4)], torch.zeros(4, 1)])
def test_a_discriminator_may_return_bare_or_flat_logits(logits):
    discriminator = package.Discriminator()
    discriminator.forward = lambda features, labels: logits
    assert [head.shape for head in discriminator.logits_and_loss([], None)[0]] == [(4, 1)]


def test_a_checkpoint_never_causes_an_import(monkeypatch):
    Path("planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(package.UsageError, match="not installed"):
        registry.stored_recipe({"recipe": "planted:Recipe"})


@pytest.mark.parametrize(
    ("choice", "said"),
    [
        ("fats", "one of fast, stylegan2, r3gan"),
        ("gone:X", "Cannot import"),
        ("loss:Gone", "Cannot import"),
        ("json:loads", "not a subclass"),
    ],
)
def test_a_wrong_recipe_names_the_cause(train, choice, said):
    assert said in train(0, "--recipe", choice, status=2).err


def test_a_bug_in_ones_own_module_keeps_its_traceback(monkeypatch):
    Path("buggy.py").write_text("import a_module_that_is_missing")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(ModuleNotFoundError):
        registry.find_recipe("buggy:Recipe")
