import dataclasses
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gantrain import flag, load_generator, train
from gantrain.api.pictures import TrainedGenerator
from gantrain.importers.read import read_model
from gantrain.inference.sampler import Sampler
from gantrain.networks.fast.generator import FastGenerator
from gantrain.recipes.fast import Fast
from gantrain.runs import checkpoint
from gantrain.runs.scores import Score, Scores
from tests.inference.stubs import PALETTE, LinearGenerator, model_around
from tests.models import CLASSES, TINY, both_recipes, gap, pixels, tiles
from tests.support import draw_picture, files_under


@both_recipes
def test_the_generator_alone_is_small_private_and_generates_the_same(gantrain, model, kind):
    full = model(kind, "conditional", "guided")
    gantrain("export", "--load-from", full, "--out", "g.safetensors")
    alone = Path("g.safetensors")
    parts = {name.partition(".")[0] for name in checkpoint.read(alone).arrays}
    assert parts == {"generator_ema", "calibration", "from_maps"}
    private = full.parents[2].parent.name.encode()  # The folder that the data is in.
    assert private in full.read_bytes() and private not in alone.read_bytes()

    draw_picture(3, mode="L").save("map.png")
    for source in (full, alone):
        words = ["--class", "roses", "--seeds", "0-3", "--out", f"{source.stem}.png"]
        words += ["--guides", "map.png", "--trunc-psi", 0.7, "--edit", "1:+2"]
        gantrain("generate", "--load-from", source, *words)
    assert gap(pixels("g.png"), pixels("model_1.png")) == 0
    gantrain("export", "--load-from", alone, "--out", "again.safetensors")
    assert checkpoint.read(Path("again.safetensors")).header == checkpoint.read(alone).header


def test_no_export_holds_or_shows_a_training_map(gantrain, model):
    full = model("fast", "conditional", "guided")
    maps = checkpoint.read(full).arrays["generator_ema.example_guides"]
    generator = load_generator(full)
    hub = generator.export("model", "hub")
    assert maps[0].tobytes() in full.read_bytes()
    assert not any(each.tobytes() in (hub / "model.safetensors").read_bytes() for each in maps)

    words = "--load-from", hub / "model.safetensors", "--seeds", 0, "--out", "drawn"
    assert "simple drawn shapes" in gantrain("generate", *words).err
    sample = tiles(hub / "samples.png")[0, 0]
    assert gap(sample, pixels("drawn/seed_0.png")) <= 1 < gap(sample, generator.pictures(0)[0])
    words = "--load-from", full, "--seeds", 0, "--out", "drawn"
    assert "holds something else" in gantrain("generate", *words, status=2).err


def test_a_guided_export_takes_its_checkpoints_latents_and_can_be_imported_and_trained(
    gantrain, model
):
    full = model("fast", "conditional", "guided")
    generator, data = load_generator(full), full.parents[2]
    found = generator.project(data / "photo.jpg", steps=1, backbone="none")
    gantrain("import", generator.export("g.safetensors"))
    for path in ("g.safetensors", "checkpoints/default"):
        assert gap(load_generator(path).pictures(found), [found.picture]) <= 1
    settings = {name: TINY[name] for name in ("batch_size", "num_workers", "backbone", "extractor")}
    tuned = train(data / "images", guides=data / "masks", num_train_steps=1, **settings)
    assert checkpoint.read(tuned.checkpoint).arrays["generator_ema.example_guides"].std() > 0


@both_recipes
def test_an_export_opens_without_calibrating(model, kind, monkeypatch):
    full = load_generator(model(kind))
    exported = full.export("g.safetensors")
    monkeypatch.delattr(Sampler, "_calibrate")
    pictures = (
        each.pictures(range(2), truncation=0.5) for each in (full, load_generator(exported))
    )
    assert gap(*pictures) == 0


def test_the_generator_alone_cannot_be_trained_or_used_raw(gantrain, train, model):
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
    first_map = checkpoint.read(path).arrays["generator_ema.example_guides"][0].tobytes()
    assert not any(private in Path("g.onnx").read_bytes() for private in (b".py", first_map))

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


def test_onnx_holds_a_grown_wide_tileable_guided_pixel_art_generator():
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    shape = {"image_size": "37x19", "first_map": (5, 3), "resize": True, "coarse_outputs": [2]}
    spec = {"latent_dim": 8, "channels": 3, "guided": True, "tileable": True, "palette": PALETTE}
    generator = TrainedGenerator(model_around(FastGenerator(widths=[4] * 4, **shape, **spec)))
    session = onnxruntime.InferenceSession(generator.export("g.onnx"))
    z, guides = generator.latents(range(2)), torch.rand(2, 1, 19, 37)
    (images,) = session.run(["images"], {"z": z.numpy(), "guides": guides.numpy()})
    # Rounding may snap a pixel that lies between two colours to the other.
    matches = np.abs(images - generator(z, guides=guides).numpy()) < 1e-3
    assert images.shape == (2, 3, 19, 37) and matches.mean() > 0.99 and images.std() > 0.1


def test_the_hub_folder_has_the_generator_samples_and_a_card_and_no_path(gantrain, model):
    full = model("fast", "conditional", "guided")
    run = shutil.copytree(full.parent, Path("checkpoints", "my_[run]").absolute())
    numbers = dict.fromkeys(("kd", "precision", "recall", "density", "coverage", "copies"), 0.5)
    method = {"extractor": "dinov2", "is_fid": False, "real_count": 9, "fake_count": 999}
    Scores(run).add(1, 3, Score(fd=123.4, variety=None, data="", **numbers, **method))
    said = gantrain("export", "--name", run.name, "--format", "hub", "--out", "model")
    assert "hf upload" in said.out

    gantrain("export", "--load-from", run / full.name, "--format", "hub", "--out", "by_path")
    assert "| 123.4 |" in Path("by_path/README.md").read_text()

    files = {path.name: content for path, content in files_under("model").items()}
    assert files.keys() == {"README.md", "model.safetensors", "samples.png"}
    private = full.parents[2].parent.name.encode()
    assert not any(private in content for content in files.values())
    card = files["README.md"].decode()
    assert "| 123.4 |" in card and "daisy, roses, tulips" in card and "[run]" not in card

    snippet = card.split("```python\n")[1].split("```")[0]
    exec(snippet.replace("hf://USER/REPO", "model/model.safetensors"), {})
    assert gap(pixels("seed_0.png"), tiles("model/samples.png")[0, 0]) <= 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnSettings(Fast.Settings):
    gain: float = flag(1.0, help="Scales the pictures.")
    sign: str = flag("+", help="- inverts them.")
    notes_file: str = flag("/home/someone/notes.txt", help="Not used by the generator.")


class OwnRecipe(Fast):
    Settings = OwnSettings

    def new_architecture(self):
        return super().new_architecture() | {"generator": self.image_spec}  # It has no "kind".

    def generator(self):
        gain = float(f"{self.settings.sign}{self.settings.gain}")
        return LinearGenerator(32, latent_dim=64, gain=gain)


def test_an_export_keeps_a_users_recipes_own_settings_but_no_text(gantrain, pictures):
    own, reference = TINY | {"recipe": OwnRecipe, "num_train_steps": 1}, f"{__name__}:OwnRecipe"
    train(pictures, **own, gain=2.5)
    assert "--recipe" in gantrain("export", status=2).err
    gantrain("export", "--recipe", reference, "--out", "g.safetensors")
    assert b"someone" not in Path("g.safetensors").read_bytes()
    for name, source in (("full", 1), ("exported", "g.safetensors")):
        gantrain("generate", "--recipe", reference, "--load-from", source, "--out", f"{name}.png")
    assert gap(pixels("full.png"), pixels("exported.png")) == 0
    words = "--recipe", reference, "--steps", 1, "--backbone", "none"
    gantrain("project", pictures / "0.png", "--load-from", "g.safetensors", *words)
    assert read_model(Path("g.safetensors")).header.settings["gain"] == 2.5

    train(pictures, **own, name="inverted", sign="-")
    said = gantrain("export", "--name", "inverted", "--recipe", reference, status=2)
    assert "a setting that is text" in said.err


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("--out g.pt", ".onnx or .safetensors"),
        ("--out g.onnx", '".[onnx]"'),
        ("--out mine.safetensors", "another --out"),
        ("--out g.safetensors --trunc-psi 0.5", "no use for --trunc-psi"),
        ("--format onnx --out g.safetensors", "must end in .onnx"),
        ("--format hub --out g.onnx", "Give --out a folder"),
        ("--format hub --out .", "another --out"),
        ("--format hub --out model --class roses", "no use for --class"),
        ("--format web --out demo", '".[onnx]"'),
    ],
)
def test_bad_input_names_the_cure_and_writes_nothing(gantrain, model, monkeypatch, words, cure):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    Path("mine.safetensors").write_text("mine")
    assert cure in gantrain("export", "--load-from", model("fast"), *words.split(), status=2).err
    assert files_under(".") == {Path("mine.safetensors"): b"mine"}
