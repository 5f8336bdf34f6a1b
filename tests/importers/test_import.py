import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gantrain.errors import UsageError
from gantrain.importers import containers
from gantrain.importers.read import read_model
from gantrain.inference.sampler import to_uint8
from gantrain.networks.build import build_discriminator
from gantrain.networks.lucidrains.generator import UNIFORM_DEVIATION
from tests import foreign
from tests.foreign import PEER_FILE, QUICKLY, Call
from tests.support import (
    SHARED_DATA,
    differing,
    draw_classes,
    files_under,
    needs_shared_data,
    sampler_of,
    saved,
    steps_saved,
)


def networks_of(model):
    """The generator, its average and the discriminator, as commands would use them."""
    judge = build_discriminator(model.header.architecture, None)
    judge.load_state_dict({n: torch.from_numpy(x) for n, x in model.part("discriminator").items()})
    live, averaged = (sampler_of(model, part=p).generator for p in ("generator", "generator_ema"))
    return live, averaged, judge.requires_grad_(False)


def assert_same_networks(model, originals, *, truncation=0.5):
    z, classes = torch.randn(8, 7), originals[0].classes
    labels = torch.eye(classes)[torch.arange(8) % classes] if classes else None
    for ours, theirs in zip(networks_of(model)[:2], originals, strict=False):
        images = theirs(z, labels, truncation=truncation)
        torch.testing.assert_close(ours(z, labels, truncation=truncation), images)
    torch.testing.assert_close(
        networks_of(model)[2]([images], labels), originals[2]([images], labels)
    )


@needs_shared_data
def test_nvidias_file_gives_nvidias_images_and_logits(gantrain):
    gantrain("import", SHARED_DATA / "nvidia" / "network.pkl")
    expected = safetensors.torch.load_file(SHARED_DATA / "nvidia" / "expected.safetensors")
    _, generator, discriminator = networks_of(saved())
    z = expected.pop("z")
    computed = {
        "images": generator(z),
        "images_psi_0.5": generator(z, truncation=0.5),
        "logits": discriminator([expected["images"]])[0],
    }
    torch.testing.assert_close(computed, expected, atol=1e-4, rtol=1e-4)


def test_stylegan2_pytorchs_own_file_gives_its_images_and_logits():
    model = read_model(PEER_FILE)
    expected = safetensors.torch.load_file(PEER_FILE.with_name("expected.safetensors"))
    live, averaged, judge = networks_of(model)
    for name, generator in (("live", live), ("averaged", averaged)):
        generator.noise_const.copy_((expected["noise"].T - 0.5) / UNIFORM_DEVIATION)
        images = (generator(expected["z"]) + 1) / 2
        torch.testing.assert_close(images, expected[name], atol=1e-4, rtol=0)
    [logits], commitment = judge.judge([2 * expected["averaged"] - 1], None)
    torch.testing.assert_close(-logits[:, 0], expected["logits"], atol=1e-4, rtol=0)
    torch.testing.assert_close(commitment[None], expected["commitment"], atol=1e-4, rtol=0)
    config = json.loads(PEER_FILE.with_name(".config.json").read_text())
    assert config.items() <= json.loads(json.dumps(model.header.settings)).items()


def test_what_cl_reg_and_fp16_add_to_its_file_changes_nothing():
    content = torch.load(PEER_FILE, weights_only=True)
    content["amp"] = {"loss_scaler0": {"loss_scale": 65536.0, "unskipped": 3}}
    content["GAN"]["D_cl.projection.0.weight"] = torch.ones(64, 64)
    torch.save(content, "model_1.pt")
    shutil.copy(PEER_FILE.with_name(".config.json"), ".")
    assert differing(read_model(Path("model_1.pt")), read_model(PEER_FILE)) == []


def test_its_config_file_is_missed_aloud_and_must_be_the_models_own(gantrain):
    shutil.copy(PEER_FILE, ".")
    assert "--lr-mlp is taken to have been 0.1" in gantrain("import", "model_1.pt").err
    assert saved().header.architecture["generator"]["mapping_rate"] == 0.1
    for config, cause in (
        ('{"image_size": 64}', "has image_size 32"),
        ("{", "cannot be read"),
        ('{"lr_mlp": -1}', "--lr-mlp must be"),
    ):
        Path(".config.json").write_text(config)
        assert cause in gantrain("import", "model_1.pt", "--name", "b", status=2).err


@pytest.mark.parametrize(
    "options",
    [
        {"classes": 3},
        {"channels": 1, "rate": 0.1, "clamp": 1.5, "deviation_group": 2},
        # as in NVIDIA's conditional CIFAR-10 model
        {"classes": 3, "residual": False, "label_dim": 5, "label_layers": 0},
        {"classes": 2, "label_layers": 2, "label_rate": 0.1},
    ],
)
def test_nvidias_variants_keep_their_meaning(options):
    originals = foreign.style_networks(**options)
    assert_same_networks(read_model(foreign.write_nvidia("a.pkl", networks=originals)), originals)
    assert not Path("ran").exists()


def test_rosinalitys_file_keeps_its_meaning_and_gains_a_mean_style():
    model, originals = read_model(foreign.write_rosinality("a.pt")), foreign.style_networks()
    assert_same_networks(model, originals, truncation=1)
    styles = originals[1].mapping(torch.randn(20_000, 7), None).detach()
    error = model.arrays["generator_ema.mapping.w_avg"] - styles.mean(0).numpy()
    assert np.abs(error).max() < 0.05 * styles.std(0).max()


def test_a_converted_file_has_no_discriminator_says_so_and_still_trains(gantrain, pictures):
    content = {"g_ema": foreign.rosinality_generator(foreign.style_networks()[1])}
    content["latent_avg"] = torch.arange(9.0)
    torch.save(content, "a.pt", _use_new_zipfile_serialization=False)  # as torch did in 2020
    assert "It has no discriminator" in gantrain("import", "a.pt").out
    assert sampler_of(saved()).generator.mapping.w_avg.tolist() == list(range(9))
    gantrain("--data", pictures, *QUICKLY, "--num-train-steps", 1)
    assert saved().header.step == 1 and saved().part("discriminator")


@pytest.mark.parametrize("maker", ["NVIDIA", "stylegan2_pytorch"])
def test_an_imported_run_draws_projects_exports_and_trains_on_exactly(gantrain, tmp_path, maker):
    path = foreign.write_nvidia("a.pkl", classes=3) if maker == "NVIDIA" else PEER_FILE
    assert maker in gantrain("import", path).out
    assert json.loads(gantrain("info", "--json").out)["step"] == 0
    gantrain("generate", "--seeds", 5, "--trunc-psi", 0.5, "--out", "drawn")
    [drawn] = Path("drawn").iterdir()
    sampler = sampler_of(read_model(path))
    expected = to_uint8(sampler.generator(*sampler.inputs([5]), 0.5))[0]
    assert np.array_equal(np.asarray(Image.open(drawn)), expected)
    gantrain("project", drawn, "--steps", 2, "--backbone", "none")
    gantrain("export", "--out", "g.safetensors")

    shutil.copytree("checkpoints/default", "checkpoints/broken")
    flags = ["--data", draw_classes(tmp_path / "classes"), *QUICKLY, "--num-train-steps"]
    gantrain(*flags, 2)
    for steps in (1, 2):
        gantrain(*flags, steps, "--name", "broken")
    assert steps_saved() == [0, 0, 2] and differing(saved(), saved("broken")) == []
    for part in ("generator", "generator_ema", "discriminator"):
        imported, first, last = (saved(number=number).part(part) for number in range(3))
        assert differing(imported, first) == [] and differing(first, last)
        assert all(
            np.abs(last[n] - a).max() < 0.05 * max(1, np.abs(a).max()) for n, a in first.items()
        )

    # Its export can be trained too, at the rate that its networks need.
    gantrain(*flags, 1, "--name", "exported", "--init-from", "g.safetensors")
    ours, theirs = (saved(name).header for name in ("exported", "default"))
    assert ours.settings["learning_rate"] == theirs.settings["learning_rate"]
    assert ours.architecture["loss"] == theirs.architecture["loss"]


def test_a_run_can_go_back_to_its_import_or_take_its_discriminator(gantrain, pictures):
    gantrain("import", foreign.write_nvidia("a.pkl"))
    gantrain("--data", pictures, *QUICKLY, "--num-train-steps", 1)
    gantrain(*QUICKLY, "--disc-load-from", 0)
    for part in ("discriminator", "discriminator_optimizer"):
        assert differing(saved().part(part), saved(number=1).part(part)) == []
    gantrain(*QUICKLY, "--load-from", 0)
    assert steps_saved() == [0, 0, 1, 1, 0, 1] and differing(saved(), saved(number=2)) == []


def test_importing_never_overwrites_a_run(gantrain):
    gantrain("import", PEER_FILE)
    before = files_under("checkpoints", "samples")
    assert Path("samples/default/model_0.png") in before
    assert "another --name" in gantrain("import", foreign.write_nvidia("a.pkl"), status=2).err
    assert files_under("checkpoints", "samples") == before


class Toucher:
    def __reduce__(self):
        return open, ("ran", "w")


def torch_saved(content):
    torch.save(content, buffer := io.BytesIO())
    return buffer.getvalue()


def nvidias_with(change):
    networks = foreign.style_networks()
    change(networks[1])
    return foreign.write_nvidia("made", networks=networks).read_bytes()


def pickled(content):
    return foreign.dump(content, "made").read_bytes()


def stylegan3():
    synthesis = foreign.persistent(_modules={"input": foreign.persistent()})
    return pickled({"G_ema": foreign.persistent(_modules={"synthesis": synthesis})})


REFUSALS = {
    "open, which is not on the list": lambda: pickled({"G_ema": Toucher()}),
    "io.open, which is not": lambda: torch_saved({"g_ema": Toucher()}),
    # The inner pickle is the one that torch's own function would run.
    "open, which is not": lambda: pickled(
        {"G_ema": Call("torch.storage._load_from_bytes", torch_saved(Toucher()))}
    ),
    "TensorFlow": lambda: pickled((Call("dnnlib.tflib.network.Network"),) * 3),
    "StyleGAN3": stylegan3,
    "SWAGAN": lambda: torch_saved({"g_ema": {"to_rgbs.0.iwt.ll": torch.ones(2, 2)}}),
    "is truncated": lambda: foreign.write_nvidia("made").read_bytes()[:-2000],
    "truncated or damaged": lambda: PEER_FILE.read_bytes()[:200_000],
    "is no model": lambda: b"<html>Quota exceeded</html>",
    "no model that gantrain knows": lambda: torch_saved({"weight": torch.ones(1)}),
    "it lacks synthesis": lambda: pickled({"G_ema": foreign.persistent()}),
    "not laid out as rosinality": lambda: torch_saved({"g_ema": 3}),
    "b8.conv0.bias is NaN": lambda: nvidias_with(
        lambda g: g.synthesis.b8.conv0.bias.data.fill_(torch.nan)
    ),
    "gantrain's has no extra": lambda: nvidias_with(
        lambda g: g.register_buffer("extra", torch.ones(1))
    ),
    "has no synthesis.b8.torgb.bias": lambda: nvidias_with(
        lambda g: delattr(g.synthesis.b8.torgb, "bias")
    ),
    "has shape [3], not [9]": lambda: nvidias_with(
        lambda g: g.mapping.register_buffer("w_avg", torch.ones(3))
    ),
    "3 channels at 16 px": lambda: nvidias_with(lambda g: g.synthesis.pop("b32")),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_file_is_refused_by_name_and_leaves_no_run(gantrain, cause):
    Path("bad.pkl").write_bytes(REFUSALS[cause]())
    error = gantrain("import", "bad.pkl", status=2).err
    assert cause in error and "bad.pkl" in error
    assert not any(Path(name).exists() for name in ("ran", "checkpoints", "samples"))


def test_a_pickle_cannot_change_what_stands_in_for_its_functions():
    # It takes the function, and sets the attribute `marked` on it.
    Path("a.pkl").write_bytes(b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n}U\x06markedK\x01sb.")
    assert containers.load(Path("a.pkl")).marked == 1
    assert not hasattr(containers._view, "marked")


def test_a_file_cut_anywhere_is_refused():
    contents = [foreign.write_nvidia("a.pkl").read_bytes(), PEER_FILE.read_bytes()]

    @given(st.sampled_from([0, 1]), st.floats(0, 0.999))
    def check(which, share):
        Path("cut").write_bytes(contents[which][: int(share * len(contents[which]))])
        with pytest.raises(UsageError, match=r"truncated|no model"):
            read_model(Path("cut"))

    check()
