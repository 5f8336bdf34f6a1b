import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gantrain import load_generator
from gantrain.runs import checkpoint
from tests.models import CLASSES, both_recipes, gap, pixels
from tests.support import files_under


@both_recipes
def test_the_generator_alone_is_small_private_and_draws_the_same(gantrain, model, kind):
    whole = model(kind, "conditional", "guided")
    gantrain("export", "--load-from", whole, "--out", "g.safetensors")
    alone = Path("g.safetensors")
    assert all(name.startswith("generator_ema.") for name in checkpoint.read(alone).arrays)
    private = whole.parents[2].parent.name.encode()  # The folder that the data is in.
    assert private in whole.read_bytes() and private not in alone.read_bytes()

    for source in (whole, alone):
        words = ["--class", "roses", "--num-image-tiles", 2, "--out", f"{source.stem}.png"]
        gantrain("generate", "--load-from", source, *words)
    assert gap(pixels("g.png"), pixels("model_1.png")) == 0
    gantrain("export", "--load-from", alone, "--out", "again.safetensors")
    assert checkpoint.read(Path("again.safetensors")).header == checkpoint.read(alone).header


def test_the_generator_alone_cannot_be_trained_or_drawn_raw(gantrain, train, model):
    alone = gantrain("export", "--load-from", model("fast")).out.split()[-1]
    assert "only" in train(4, "--name", "other", "--load-from", alone, status=2).err
    assert "Drop --raw" in gantrain("generate", "--load-from", alone, "--raw", status=2).err
    assert "no raw grid" in gantrain("generate", "--load-from", alone, "--num-generate", 1).out
    assert json.loads(gantrain("info", "--load-from", alone, "--json").out)["step"] == 3


@pytest.mark.parametrize(
    ("kind", "fixed_class", "truncation"), [("fast", "roses", 1.0), ("stylegan2", None, 0.6)]
)
def test_onnxruntime_agrees_with_torch_at_any_batch_size(
    gantrain, model, kind, fixed_class, truncation
):
    onnxruntime = pytest.importorskip("onnxruntime")
    path = model(kind, "conditional", "guided")
    words = ["--class", fixed_class] if fixed_class else ["--trunc-psi", truncation]
    assert not gantrain("export", "--load-from", path, "--out", "g.onnx", *words).err
    assert list(files_under(".")) == [Path("g.onnx")]
    assert b".py" not in Path("g.onnx").read_bytes()

    session, generator = onnxruntime.InferenceSession("g.onnx"), load_generator(path)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes == ([fixed_class] if fixed_class else CLASSES)
    torch.manual_seed(0)
    for count in (1, 5):
        inputs = {"z": generator.latents(range(count)), "guides": torch.rand(count, 1, 32, 32)}
        inputs |= {} if fixed_class else {"labels": torch.rand(count, 3).softmax(1)}
        (images,) = session.run(["images"], {name: x.numpy() for name, x in inputs.items()})
        expected = generator(**{"labels": fixed_class, **inputs}, truncation=truncation)
        assert images.shape == expected.shape and np.abs(images - expected.numpy()).max() < 1e-3


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("--out g.pt", ".onnx or .safetensors"),
        ("--out g.onnx", '".[onnx]"'),
        ("--out mine.safetensors", "another --out"),
        ("--out g.safetensors --trunc-psi 0.5", "no use for --trunc-psi"),
    ],
)
def test_bad_input_names_the_cure_and_writes_nothing(gantrain, model, monkeypatch, words, cure):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    Path("mine.safetensors").write_text("mine")
    assert cure in gantrain("export", "--load-from", model("fast"), *words.split(), status=2).err
    assert files_under(".") == {Path("mine.safetensors"): b"mine"}
