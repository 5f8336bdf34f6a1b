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
from tests.models import gap, pixels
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
    """The generator, its EMA and the discriminator, as commands would use them."""
    discriminator = build_discriminator(model.header.architecture, None)
    discriminator.load_state_dict(
        {n: torch.from_numpy(x) for n, x in model.part("discriminator").items()}
    )
    live, ema = (sampler_of(model, part=p).generator for p in ("generator", "generator_ema"))
    return live, ema, discriminator.requires_grad_(False)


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
    live, ema, discriminator = networks_of(model)
    for name, generator in (("live", live), ("averaged", ema)):
        generator.noise_const.copy_((expected["noise"].T - 0.5) / UNIFORM_DEVIATION)
        images = (generator(expected["z"]) + 1) / 2
        torch.testing.assert_close(images, expected[name], atol=1e-4, rtol=0)
    [logits], commitment = discriminator.logits_and_loss([2 * expected["averaged"] - 1], None)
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


def test_without_its_config_file_lr_mlp_is_asked_for_and_the_file_must_match(gantrain, pictures):
    shutil.copy(PEER_FILE, ".")
    assert "never changed: --lr-mlp 0.1" in gantrain("import", "model_1.pt", status=2).err
    assert not Path("checkpoints").exists()
    tuning = "--data", pictures, *QUICKLY, "--name", "tuned", "--init-from", "model_1.pt"
    assert "never changed: --lr-mlp 0.1" in gantrain(*tuning, status=2).err
    gantrain(*tuning, "--lr-mlp", 0.3, "--num-train-steps", 0, "--num-image-tiles", 1)
    gantrain("import", "model_1.pt", "--lr-mlp", 0.3)
    assert saved().header.architecture["generator"]["mapping_rate"] == 0.3
    said = gantrain("import", PEER_FILE, "--lr-mlp", 0.2, "--name", "b", status=2)
    assert "was trained with --lr-mlp" in said.err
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
def test_an_imported_run_generates_projects_exports_and_trains_on_exactly(
    gantrain, tmp_path, maker
):
    path = foreign.write_nvidia("a.pkl", classes=3) if maker == "NVIDIA" else PEER_FILE
    assert maker in gantrain("import", path).out
    assert json.loads(gantrain("info", "--json").out)["step"] == 0
    gantrain("generate", "--seeds", 5, "--trunc-psi", 0.5, "--out", "generated")
    [generated] = Path("generated").iterdir()
    sampler = sampler_of(read_model(path))
    expected = to_uint8(sampler.generator(*sampler.inputs([5]), 0.5))[0]
    assert np.array_equal(np.asarray(Image.open(generated)), expected)
    gantrain("project", generated, "--steps", 2, "--backbone", "none")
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


def nvidia_fork(change):
    live, ema, discriminator = foreign.style_networks()
    content = {"G": foreign.as_nvidia_module(live), "G_ema": foreign.as_nvidia_module(ema)}
    return foreign.dump(content | {"D": change(discriminator)}, "fork.pkl")


def with_skip_connections(discriminator):
    discriminator.b16.fromrgb = discriminator.b32.fromrgb
    return foreign.as_nvidia_module(discriminator)


@pytest.mark.parametrize(
    "change", [with_skip_connections, lambda _: torch.nn.Sequential(torch.nn.Linear(2, 2))]
)
def test_a_forks_discriminator_is_left_out(gantrain, change):
    said = gantrain("import", nvidia_fork(change))
    assert "Leaving out the discriminator" in said.err and "starts a new discriminator" in said.out
    z, original = torch.randn(2, 7), foreign.style_networks()[1]
    torch.testing.assert_close(sampler_of(saved()).generator(z), original(z))
    assert not saved().part("discriminator")


def test_a_stylegan2_pytorch_fork_trains_on_with_a_new_discriminator(gantrain, pictures):
    Path("fork.pt").write_bytes(peer_file_with(lambda name: name.replace("to_logit", "head")))
    shutil.copy(PEER_FILE.with_name(".config.json"), ".")
    assert "starts a new discriminator" in gantrain("import", "fork.pt").out
    assert differing(saved().part("generator"), read_model(PEER_FILE).part("generator")) == []
    gantrain("--data", pictures, *QUICKLY, "--num-train-steps", 1)
    assert saved().header.architecture["loss"] == "hinge" and saved().part("discriminator")


@needs_shared_data
@pytest.mark.parametrize(
    ("file", "words", "expected"),
    [
        ("fork_pickles/four_deviation_channels.pkl", "--seeds=0", "expected_seed_0.png"),
        ("projected_npz/network.pkl", "--latents={}/projected_w.npz", "expected.png"),
    ],
)
def test_other_programs_files_give_their_pictures(gantrain, file, words, expected):
    path = SHARED_DATA / "cases" / file
    gantrain("import", path)
    gantrain("generate", words.format(path.parent), "--trunc-psi", 1, "--out", "out.png")
    assert gap(pixels("out.png"), pixels(path.with_name(expected))) <= 1


def test_a_fork_with_a_wide_first_map_keeps_its_meaning_however_it_names_its_blocks():
    originals = foreign.style_networks(shape={"image_size": "48x24", "first_map": [6, 3]})
    live, ema, discriminator = map(foreign.as_nvidia_module, originals)
    blocks = foreign.children(foreign.children(ema)["synthesis"])
    for size in (32, 16, 8, 4):
        blocks[f"b{3 * size // 2}"] = blocks.pop(f"b{size}")
    model = read_model(foreign.dump({"G": live, "G_ema": ema, "D": discriminator}, "wide.pkl"))
    assert model.header.settings["image_size"] == "48x24"
    assert_same_networks(model, originals)


@needs_shared_data
def test_a_real_forks_wide_model_generates_and_trains_on(gantrain, pictures):
    said = gantrain("import", SHARED_DATA / "cases" / "fork_pickles" / "wide_64x32.pkl")
    assert "discriminator" not in said.text
    gantrain("--data", pictures, *QUICKLY, "--num-train-steps", 1)
    gantrain("generate", "--seeds", 0, "--out", "wide.png")
    assert pixels("wide.png").shape == (32, 64, 3)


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


def nvidias_with(change, network=1):
    networks = foreign.style_networks()
    change(networks[network])
    return foreign.write_nvidia("made", networks=networks).read_bytes()


def peer_file_with(rename):
    state = torch.load(PEER_FILE, weights_only=True)["GAN"]
    return torch_saved({"GAN": {rename(name): tensor for name, tensor in state.items()}})


def lightweight_gan(layers, channels):
    state = {f"G.layers.{index}.0.3.weight": torch.ones(1) for index in range(layers)}
    return torch_saved({"GAN": state | {"G.out_conv.weight": torch.ones(channels, 8, 3, 3)}})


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
    "truncated or corrupt": lambda: PEER_FILE.read_bytes()[:200_000],
    "is not a model": lambda: b"<html>Quota exceeded</html>",
    "not a model that gantrain knows": lambda: torch_saved({"weight": torch.ones(1)}),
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
    "3 channels at 8 px": lambda: nvidias_with(lambda g: [*map(g.synthesis.pop, ("b16", "b32"))]),
    "discriminator whose b8.conv0.bias is NaN": lambda: nvidias_with(
        lambda d: d.b8.conv0.bias.data.fill_(torch.nan), network=2
    ),
    "1.8.2 to 1.8.4": lambda: peer_file_with(
        lambda name: name.replace("norm.g", "norm.weight").replace("norm.b", "norm.bias")
    ),
    "before its generator had a blur": lambda: peer_file_with(
        lambda name: "unused" if name.endswith(".f") else name
    ),
    "lightweight-gan, whose networks gantrain cannot import": lambda: lightweight_gan(3, 3),
    "gantrain --data FOLDER --image-size 64 --transparent": lambda: lightweight_gan(4, 4),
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
        with pytest.raises(UsageError, match=r"truncated|not a model"):
            read_model(Path("cut"))

    check()
