"""stylegan2_pytorch's command line, and the losses that it names."""

import shlex
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from gantrain.cli.commands import flags_of_command
from gantrain.loop.resolve import new_recipe
from gantrain.training.augment import TRANSFORMS
from gantrain.training.contrastive import Contrastive
from gantrain.training.losses import LOSSES
from tests.support import differing, draw_maps, log_rows, saved

STYLEGAN2_PYTORCH_FLAGS = """
    data results_dir models_dir name new load_from image_size network_capacity fmap_max transparent
    batch_size gradient_accumulate_every num_train_steps learning_rate lr_mlp ttur_mult
    rel_disc_loss num_workers save_every evaluate_every generate num_generate generate_interpolation
    interpolation_num_steps save_frames num_image_tiles trunc_psi mixed_prob fp16 no_pl_reg cl_reg
    fq_layers fq_dict_size attn_layers no_const aug_prob aug_types top_k_training
    generator_top_k_gamma generator_top_k_frac dual_contrast_loss dataset_aug_prob multi_gpus
    calculate_fid_every calculate_fid_num_images clear_fid_cache seed log
"""
SMALL = "--image-size 32 --fmap-max 8 --num-train-steps 1 --num-workers 0 --backbone none"
EVERY_LOSS = [
    *("--rel-disc-loss", "--dual-contrast-loss", "--top-k-training"),
    *("--generator-top-k-gamma", 0.5),
]


def test_every_flag_of_version_1_9_exists():
    assert set(STYLEGAN2_PYTORCH_FLAGS.split()) <= flags_of_command("train").keys()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {"recipe": "fast"}),
        ("--network-capacity 256", {"network_capacity": 256}),
        (
            "--new --batch-size 1 --gradient-accumulate-every 16 --network-capacity 10",
            {"batch_size": 2, "gradient_accumulate_every": 8},
        ),
        ("--multi-gpus --batch-size 32 --gradient-accumulate-every 1", {"batch_size": 32}),
        ("--aug-prob 0.25 --aug-types [translation,cutout,color]", {"aug_prob": 0.25}),
        ("--attn-layers [1,2]", {"attn_layers": [1, 2], "recipe": "stylegan2"}),
        (
            "--top-k-training --generate-top-k-frac 0.25 --generate-top-k-gamma 0.99",
            {"generator_top_k_frac": 0.25, "recipe": "fast"},
        ),
        ("--fq-layers [1,2] --fq-dict-size 512", {"fq_dict_size": 512, "recipe": "stylegan2"}),
        ("--no-const", {"no_const": True, "recipe": "stylegan2"}),
        ("--no-const false", {"recipe": "fast"}),
        ("--mixed-prob 0", {"mixed_prob": 0, "recipe": "stylegan2"}),
    ],
)
def test_its_command_lines_train_on_the_default_data_folder(gantrain, pictures, line, expected):
    shutil.copytree(pictures, "data")
    output = gantrain(*shlex.split(f"{line} {SMALL}")).out
    settings = saved().header.settings
    assert expected.items() <= settings.items()
    assert ("selects --recipe stylegan2" in output) == (settings["recipe"] == "stylegan2")


def test_generating_by_flag_writes_pictures_and_trains_nothing(gantrain, train):
    train(1)
    folder = Path("samples/default")
    before = set(folder.rglob("*"))
    output = train(5, "--generate", "--num-image-tiles", 2, "--trunc-psi", 0.5).out
    assert "Only training reads --backbone" in output and saved().header.step == 1
    grids = set(folder.rglob("*")) - before
    assert grids and {Image.open(path).info["trunc_psi"] for path in grids} == {"0.5"}
    gantrain("--generate-interpolation", "--interpolation-num-steps", 3, "--num-image-tiles", 1)
    [video] = folder.glob("*.gif")
    assert Image.open(video).n_frames == 3


def test_generating_by_flag_takes_guide_maps(train, pictures):
    guided = ["--attn-data", draw_maps(pictures), "--num-image-tiles", 2]
    train(0, *guided)
    train(0, *guided, "--generate")
    assert list(Path("samples/default").glob("generated_*"))


def test_previews_follow_the_tile_count_and_truncation(train):
    for name, psi in (("full", 1), ("none", 0)):
        train(0, "--num-image-tiles", 2, "--trunc-psi", psi, "--name", name)
        grid = Image.open(f"samples/{name}/model_0.png")
        tiles = {grid.crop((left, 0, left + 32, 32)).tobytes() for left in (0, 32)}
        assert grid.size == (64, 64) and len(tiles) == 1 + psi


def test_each_flag_changes_the_generator(train):
    top_k = "--top-k-training --generator-top-k-gamma"
    lines = [
        *("", "--rel-disc-loss", "--dual-contrast-loss", "--no-pl-reg", "--mixed-prob 0"),
        *("--cl-reg", "--fp16 --precision auto", f"{top_k} 0.3", f"{top_k} 0"),
        f"{top_k} 0 --generator-top-k-frac 0.25",
    ]
    weights = set()
    for name, line in enumerate(lines):
        train(2, "--recipe", "stylegan2", "--fmap-max", 8, "--name", name, *line.split())
        weights.add(saved(str(name)).arrays["generator.synthesis.b8.conv0.weight"].tobytes())
    assert len(weights) == len(lines)


def test_the_extra_losses_resume_exactly_and_the_contrastive_head_is_swapped_too(
    train, monkeypatch
):
    monkeypatch.setattr(Contrastive, "fakes_from_step", 2)
    flags = [*EVERY_LOSS, "--cl-reg", "--log-every", 1, "--aug-prob", 0.5]
    flags += ["--aug-types", "lightcolor,offset"]
    train(4, *flags, "--name", "uninterrupted")
    train(1, *flags)
    train(4)
    assert differing(saved(), saved("uninterrupted")) == []
    assert all(row["contrastive_loss"] > 0 for row in log_rows())

    def head(number=None):
        return saved(number=number).part("discriminator.contrast_head")

    assert differing(head(), head(1))
    train(4, "--disc-load-from", 1)
    assert differing(head(), head(1)) == []


def test_the_dual_contrastive_loss_is_two_cross_entropies():
    def each_against_all(high, low):
        logits = torch.cat([high, low.T.expand(len(high), -1)], 1)
        return F.cross_entropy(logits, torch.zeros(len(high), dtype=torch.long))

    real, fake = torch.randn(5, 1), torch.randn(3, 1)
    expected = each_against_all(real, fake) + each_against_all(-fake, -real)
    torch.testing.assert_close(LOSSES["dual_contrast"].discriminator(real, fake), expected)


def hinge(**settings):
    return new_recipe(backbone="none", **settings).build().loss


def test_the_relativistic_loss_sees_only_the_gap_and_so_does_augmentation():
    real, fake = [torch.full([2, 1], -7.0)], [torch.full([2, 1], -7.25)]
    assert hinge(rel_disc_loss=True).discriminator(real, fake) == 2 * 0.75
    assert (hinge(rel_disc_loss=True).real_sign(real, fake), hinge().real_sign(real, fake)) == (
        1,
        -1,
    )


@pytest.mark.parametrize(("epochs", "kept"), [(0, 8), (1, 6), (2, 5), (50, 4)])
def test_top_k_keeps_fewer_of_the_best_fakes_each_epoch(epochs, kept):
    loss = hinge(top_k_training=True, generator_top_k_gamma=0.75)
    logits = torch.arange(8.0)[:, None]
    assert loss.generator(None, [logits], epochs) == -logits[-kept:].mean()


@pytest.mark.parametrize("name", ["color", "brightness", "saturation", "contrast"])
def test_a_light_augmentation_is_lighter(name):
    images, changes = torch.randn(50, 3, 4, 4), []
    for kind in (name, f"light{name}"):
        torch.manual_seed(0)
        changes.append((TRANSFORMS[kind](images, 1) - images).abs().mean())
    assert 0.45 < changes[1] / changes[0] < 0.85


@pytest.mark.parametrize(("name", "axis"), [("offset_v", 2), ("offset_h", 3)])
def test_an_offset_rolls_along_its_own_axis(name, axis):
    torch.manual_seed(0)
    image = torch.randn(1, 1, 4, 4)
    rolls = torch.cat([image.roll(shift, axis) for shift in range(4)])
    assert torch.equal(
        TRANSFORMS[name](image.expand(50, 1, 4, 4), 1).unique(dim=0), rolls.unique(dim=0)
    )
