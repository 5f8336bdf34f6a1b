from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from gantrain import UsageError, load_generator, train
from gantrain.api.pictures import blend
from gantrain.importers.read import read_weights
from gantrain.runs import checkpoint
from tests.models import TINY, gap
from tests.support import draw_pictures, files_under

PEER_FILE = Path(__file__).parents[1] / "peer_files/stylegan2_pytorch/model_1.pt"
# For each family: tensors at 4, 8, 16 and 32 px.
LEVELS = {
    "fast": ("stem.", "blocks.0.", "blocks.1.", "to_image."),
    "stylegan2": ("mapping.fc", "synthesis.b8.", "synthesis.b16.", "synthesis.b32."),
    "r3gan": ("scales.", "levels.1.", "levels.2.", "to_image."),
    "lucidrains": ("mapping.layers.", "blocks.1.", "blocks.2.", "blocks.3."),
}


def changed(saved, path, change):
    """As an export, whose history cannot be known."""
    torch.manual_seed(0)
    weights = saved.part("generator_ema")
    arrays = {
        f"generator_ema.{name}": change(torch.tensor(x)).numpy() for name, x in weights.items()
    }
    Path(path).write_bytes(checkpoint.encode(replace(saved, arrays=arrays)))
    return path


def weights_of(path):
    return checkpoint.read(Path(path)).part("generator_ema")


@pytest.mark.parametrize("kind", LEVELS)
def test_it_mixes_by_weight_and_by_level(model, kind):
    switches = ["tileable"] * (kind == "r3gan")
    saved = (
        read_weights(PEER_FILE) if kind == "lucidrains" else checkpoint.read(model(kind, *switches))
    )
    base = changed(saved, "base.safetensors", lambda x: x)
    torch.manual_seed(0)  # No change is near 0, where it would be lost in a large weight.
    tuned = changed(saved, "tuned.safetensors", lambda x: x + 0.02 * (1 + torch.rand_like(x)))
    one, other = weights_of(base), weights_of(tuned)

    def shares(**options):
        mixed = weights_of(blend(base, tuned, **options))
        by_name = {
            name: np.median((mixed[name] - x) / (other[name] - x)) for name, x in one.items()
        }
        return [
            {round(float(x), 2) for name, x in by_name.items() if name.startswith(level)}
            for level in LEVELS[kind]
        ]

    assert shares() == [{0.5}] * 4
    assert shares(fine_from=16) == [{0}, {0}, {1}, {1}]
    assert shares(fine_from=8, weight=0.25) == [{0}, {0.25}, {0.25}, {0.25}]
    for weight, path in ((0, base), (1, tuned)):
        pictures = [
            load_generator(x).pictures([0, 1]) for x in (path, blend(base, tuned, weight=weight))
        ]
        assert gap(*pictures) == 0


def test_a_run_that_grew_and_gained_classes_blends_with_its_parent(gantrain, model):
    base = model("fast")
    settings = TINY | {"image_size": 64, "conditional": True, "num_image_tiles": 1}
    tuned = train(base.parents[2] / "images", init_from=base, num_train_steps=1, **settings)
    gantrain("blend", base, "checkpoints/default", "--weight", 0, "--out", "none.safetensors")
    gantrain("blend", base, "checkpoints/default", "--fine-from", 16)
    start, end = (load_generator(tuned.checkpoint.with_stem(f"model_{n}")) for n in (0, 1))
    none, mixed = map(load_generator, ("none.safetensors", "samples/blend.safetensors"))
    assert (mixed.image_size, mixed.classes) == (64, end.classes)
    assert gap(none.pictures(0), start.pictures(0)) <= 1
    paths = "none.safetensors", "samples/blend.safetensors", tuned.checkpoint
    before, blended, after = (weights_of(path)["to_image.weight"] for path in paths)
    assert not before.any() and after.any() and np.array_equal(blended, after)


def test_unrelated_models_and_bad_input_are_refused_with_the_reason(gantrain, model):
    base = model("stylegan2")
    shuffled = changed(checkpoint.read(base), "random.safetensors", torch.randn_like)
    data = draw_pictures(Path("other"), range(50, 54))
    separate = train(data, **TINY, recipe="stylegan2", num_train_steps=0, num_image_tiles=1)
    before = files_under(".")
    for words, reason in (
        ([model("fast")], "one is a stylegan2 network, and the other a fast one"),
        ([shuffled], "their weights have nothing in common"),
        ([separate.checkpoint], "neither started from the other"),
        (["default"], "Give that run's folder"),
        ([base, "--fine-from", 64], "a level: 8, 16, 32"),
        ([base, "--fine-from", 4], "a level: 8, 16, 32"),
        ([base, "--weight", 2], "from 0 to 1"),
        ([base, "--out", shuffled], "exists"),
        ([base, "--out", "g.onnx"], ".safetensors"),
        ([], "Name two models"),
    ):
        assert reason in gantrain("blend", base, *words, status=2).err
    assert files_under(".") == before


def test_guided_models_need_the_maps_of_a_checkpoint(model):
    full = model("fast", "conditional", "guided")
    exported = load_generator(full).export("g.safetensors")
    assert "example_guides" not in weights_of(blend(exported, full))
    with pytest.raises(UsageError, match="Give its run's checkpoint"):
        blend(full, exported)
